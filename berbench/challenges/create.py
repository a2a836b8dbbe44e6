"""A pull request or a commit, written out as a challenge's folder."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from berbench.challenges import prompt as prompts
from berbench.challenges.forge.keywords import GITLAB, closed_by
from berbench.challenges.forge.protocol import PullRequest
from berbench.challenges.forge.site import shareable
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import DEEPEN, Landing, is_shallow, read_commits
from berbench.challenges.identifiers import Identifiers
from berbench.challenges.landing import locate
from berbench.challenges.material import Material, gather
from berbench.challenges.messages import mention
from berbench.config.challenge import Challenge, challenge_id
from berbench.config.challenge_file import ChallengeFile
from berbench.config.files import shown
from berbench.config.model import API_VERSION
from berbench.config.project import Project
from berbench.config.schemas import editor_line
from berbench.errors import UserError
from berbench.records.base import now


@dataclass(frozen=True)
class Prompt:
    text: str
    source: str
    issues: tuple[str, ...] = ()


def from_pull_request(harvester: Harvester, name: str) -> Challenge:
    """`name` is 123, #123, !123 or the URL."""
    number = _number(harvester, name)
    _refuse_existing(harvester.project, str(number))
    pull = harvester.ask(lambda forge: forge.pull_request(number))
    landing = pull and harvester.ask(lambda forge: locate(harvester.history, forge, pull))
    return _create(harvester, str(number), landing or harvester.history.find(number), pull)


def from_commits(harvester: Harvester, revision: str, id: str = "") -> Challenge:
    """`revision` is one commit, or BASE..FIX."""

    def resolve(name: str) -> str:
        if commit := harvester.git.commit_id(name):
            return commit
        hint = DEEPEN if is_shallow(harvester.git) else "Give one commit, or a range: BASE..FIX."
        raise UserError(f"'{name}' is not a commit of this repository.", hint)

    older, is_range, newer = revision.rpartition("..")
    fix = resolve(newer)
    commit = read_commits(harvester.git, "--max-count=1", fix)[fix]
    base = resolve(older) if is_range else next(iter(commit.parents), "")
    if is_range and harvester.git.text("rev-list", "--max-count=1", f"{fix}..{base}"):
        raise UserError(
            f"'{older}' is not an ancestor of '{newer}'.", "Give the range as BASE..FIX."
        )
    found = mention(commit.message)
    title = found.title if found else commit.message.partition("\n")[0]
    id = challenge_id(id) or (str(found.number) if found else fix[:12])
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", id, re.ASCII):
        raise UserError(
            f"'{id}' cannot name a challenge.",
            "Use letters, digits, '.', '_' and '-', and start with a letter or a digit.",
        )
    _refuse_existing(harvester.project, id)
    return _create(harvester, id, Landing(found.number if found else None, title, base, fix), None)


def folder_of(project: Project, id: str) -> Path | None:
    folders = (parent / id for parent in project.challenge_folders)
    return next((f for f in folders if f.is_file() or (f.is_dir() and any(f.iterdir()))), None)


def _refuse_existing(project: Project, id: str) -> None:
    if folder := folder_of(project, id):
        raise UserError(
            f"Challenge {id} already exists in {shown(folder)}, and was left as it is.",
            "To make it anew, remove that folder first.",
        )


def _number(harvester: Harvester, name: str) -> int:
    number = challenge_id(name)
    if not re.fullmatch(r"[0-9]{1,9}", number):
        raise UserError(
            f"'{name}' is not a pull request's number or URL.",
            "Give 123, '#123', '!123' or the URL. For a commit, use --commit REV.",
        )
    site = harvester.site
    if "://" in name and not site.owns(name.strip(), harvester.project):
        raise UserError(
            f"Pull request {number} of that URL is in another repository; "
            f"this one is {site.url or site.path}.",
            f"Run the command in a clone of it, or set `source` in {harvester.project.where()}.",
        )
    return int(number)


def _create(harvester: Harvester, id: str, landing: Landing, pull: PullRequest | None) -> Challenge:
    material = gather(harvester, id, landing)
    if landing.unsuitable:
        harvester.warn(f"{id} {landing.unsuitable}. It may make a poor challenge.")
    prompt = _prompt(harvester, id, landing, pull)
    project, site = harvester.project, harvester.site
    url = (pull and pull.url) or (site.pull_request_url(landing.number) if landing.number else "")
    number = str(landing.number or "")
    urls = (url, *prompt.issues, site.url, project.remote_url, *project.remotes.values())
    closed = closed_by([prompt.text], GITLAB, site.path)  # its keywords include GitHub's
    issues = tuple(str(issue) for path, issue in closed if path == site.path)
    issues += (id,) if id.isdecimal() else ()
    commits = (landing.base, landing.fix)
    text = Identifiers(harvester.git, number, commits, urls, issues).remove(prompt.text)
    if not text.strip():
        harvester.warn(
            f"{id} has no text to make a prompt from. "
            f"Write it with: berbench challenge edit {id} --file prompt"
        )
    source = {
        "remote": shareable(project.remote_url),
        "pull_request": url,
        "issues": list(prompt.issues),
        "base_commit": landing.base,
    }
    source = {name: value for name, value in source.items() if value}
    notes = {"at": f"{now():%Y-%m-%dT%H:%M:%SZ}", "title": landing.title}
    if project.second_spelling:
        names = ("task.yaml", "prompt.md", "reference.patch")
        notes["prompt_source"] = prompt.source.replace("pr_description", "pull_request")
        document = _second_spelling(source | {"fix_commit": landing.fix}, notes, material)
    else:
        names = ("challenge.yaml", "issue.md", "gold.patch")
        notes |= {"prompt_source": prompt.source, "fix_commit": landing.fix}
        document = _first_spelling(source, notes, material)
    folder = project.challenge_folders[project.second_spelling] / id
    contents = (
        (editor_line(project, "challenge", folder / names[0]) + to_yaml(document)).encode(),
        text.encode(errors="replace"),
        material.patches.reference,
    )
    files = dict(zip(names, contents, strict=True)) | {"tests.patch": material.patches.tests}
    _write_whole(folder, files)
    return Challenge(id, ChallengeFile.read(folder / names[0]), project.root)


def _prompt(harvester: Harvester, id: str, landing: Landing, pull: PullRequest | None) -> Prompt:
    wanted = harvester.project.settings.harvest.prompt_source
    if pull and wanted in ("auto", "issue"):
        # A keyword in a commit message closes an issue without linking the pull request.
        commits = read_commits(harvester.git, f"{landing.base}..{landing.fix}").values()
        texts = (pull.title, pull.body, *(commit.message for commit in commits))
        issues = harvester.ask(lambda forge: forge.issues(pull, texts))
        if issues:
            if any(issue.may_be_edited for issue in issues):
                harvester.warn(
                    f"{id}: the issue may have been edited after the pull request was opened, and "
                    "the API gave no earlier text. Read the prompt for hints at the fix."
                )
            text = prompts.from_texts(*((issue.title, issue.body) for issue in issues))
            return Prompt(text, "issue", tuple(issue.url for issue in issues if issue.url))
        if wanted == "issue" and issues is not None:
            raise UserError(
                f"Pull request {id} closes no issue that can be read.",
                f"Set harvest.prompt_source to auto in "
                f"{harvester.project.where('harvest', 'prompt_source')} to use its description.",
            )
    if pull and wanted != "commit_messages" and (wanted != "auto" or prompts.tidy(pull.body)):
        return Prompt(prompts.from_texts((pull.title, pull.body)), "pr_description")
    if wanted != "commit_messages":
        harvester.warn(
            "A prompt made from commit messages is weaker than an issue: it can say too little, "
            "or describe the fix. Read it before you run."
        )
    return Prompt(prompts.from_commit_messages(harvester.git, landing), "commit_messages")


def _first_spelling(source: object, notes: object, material: Material) -> dict[str, object]:
    guard = {"protect": material.protected, "apply_patch": "tests.patch"}
    return {
        "source": source,
        "prompt": {"file": "issue.md"},
        "verify": {"guard": guard, "script": material.commands},
        "reference": {"patch": "gold.patch"},
        "harvest": notes,
    }


def _second_spelling(source: object, notes: object, material: Material) -> dict[str, object]:
    *setup, command = material.commands
    verify = {"protected_paths": material.protected, "tests_patch": "tests.patch"}
    return {
        "apiVersion": API_VERSION,
        "kind": "Task",
        "source": source,
        "prompt": "prompt.md",
        "verify": verify | ({"setup": setup} if setup else {}) | {"command": command},
        "reference_patch": "reference.patch",
        "harvest": notes,
    }


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


# YAML 1.2 reads 12e34 as a number, and a commit id can look like that.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[0-9]+(?:e[0-9]+)?$"), list("0123456789")
)


def to_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)


def _write_whole(folder: Path, files: dict[str, bytes]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".new-") as staging:
        new = Path(staging, folder.name)
        new.mkdir()
        for name, content in files.items():
            (new / name).write_bytes(content)
        new.rename(folder)  # fails, and replaces nothing, if another process was quicker
