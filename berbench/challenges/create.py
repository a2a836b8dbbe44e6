"""A pull request or a commit, written out as a challenge's folder."""

import logging
import re
import tempfile
from pathlib import Path

import yaml

from berbench.challenges.forge.protocol import GITLAB_KEYWORDS, PullRequest, closed_by
from berbench.challenges.forge.site import shareable
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import DEEPEN, CommitRange, is_shallow, read_commits
from berbench.challenges.identifiers import Identifiers
from berbench.challenges.locate import locate
from berbench.challenges.origin import first_note
from berbench.challenges.prompt import choose_prompt, issues_for_prompt
from berbench.challenges.runners import runnable, suite_command
from berbench.challenges.split import make_patches
from berbench.challenges.suitability import checked_commands, checked_split
from berbench.challenges.tree import Tree
from berbench.config.challenge import Challenge, challenge_id
from berbench.config.challenge_file import ChallengeFile
from berbench.config.files import shown
from berbench.config.model import API_VERSION
from berbench.config.project import Project
from berbench.config.schemas import editor_line
from berbench.errors import UserError
from berbench.records.base import now

log = logging.getLogger(__name__)


def from_pull_request(harvester: Harvester, name: str) -> Challenge:
    """Writes the challenge of the pull request that 123, #123, !123 or its URL names."""
    number = _number(harvester, name)
    _refuse_existing(harvester.project, str(number))
    pull = harvester.ask(lambda forge: forge.pull_request(number))
    landed = pull and harvester.ask(lambda forge: locate(harvester.history, forge, pull))
    return _create(harvester, str(number), landed or harvester.history.find(number), pull=pull)


def from_commits(harvester: Harvester, revision: str, id: str = "") -> Challenge:
    """Writes the challenge of one commit, or of BASE..FIX."""

    def resolve(name: str) -> str:
        if commit := harvester.git.commit_id(name):
            return commit
        hint = DEEPEN if is_shallow(harvester.git) else "Give one commit, or a range: BASE..FIX."
        raise UserError(f"'{name}' is not a commit of this repository.", hint)

    older, is_range, newer = revision.rpartition("..")
    fix = resolve(newer)
    commit = read_commits(harvester.git, "--max-count=1", fix)[fix]
    base = resolve(older) if is_range else commit.first_parent
    if is_range and harvester.git.text("rev-list", "--max-count=1", f"{fix}..{base}"):
        raise UserError(
            f"'{older}' is not an ancestor of '{newer}'.", "Give the range as BASE..FIX."
        )
    if found := commit.mention:
        landed = CommitRange(found.number, found.title, base=base, fix=fix)
        id = challenge_id(id) or str(found.number)
    else:
        landed = CommitRange(None, commit.message.partition("\n")[0], base=base, fix=fix)
        id = challenge_id(id) or fix[:12]
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", id, re.ASCII):
        raise UserError(
            f"'{id}' cannot name a challenge.",
            "Use letters, digits, '.', '_' and '-', and start with a letter or a digit.",
        )
    _refuse_existing(harvester.project, id)
    return _create(harvester, id, landed, pull=None)


def folder_of(project: Project, id: str) -> Path | None:
    """Gives what already stands where this challenge would be written."""
    for parent in project.challenge_folders:
        path = parent / id
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            return path
    return None


def _refuse_existing(project: Project, id: str) -> None:
    if folder := folder_of(project, id):
        raise UserError(
            f"Challenge {id} already exists in {shown(folder)}, and was left as it is.",
            "To make it anew, remove that folder first.",
            cause="exists",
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


def _create(
    harvester: Harvester, id: str, landed: CommitRange, pull: PullRequest | None
) -> Challenge:
    project = harvester.project
    fix = Tree(harvester.git, landed.fix)
    split = checked_split(harvester, id, landed)
    commands = checked_commands(harvester, id, fix, split=split)
    tests = runnable(split.with_tests, harvester.test_command)
    sources = [change.path for change in split.reference]
    suite = suite_command(fix, tests, harvester.test_command, sources=sources)
    reference_patch, tests_patch = make_patches(harvester.git, landed.base, fix.id, split=split)
    protected = harvester.splitter.protected(split)
    harvester.splitter.log_moves(split)
    if harvester.names_test_files and not tests:
        log.warning(f"{id} changes only test helpers or data, so it runs the whole suite.")
    if landed.unsuitable:
        log.warning(f"{id} {landed.unsuitable}. It may make a poor challenge.")

    url = pull.url if pull else ""
    if not url and landed.number:
        url = harvester.site.pull_request_url(landed.number)
    issues = issues_for_prompt(harvester, id, landed, pull=pull)
    issue_urls = [issue.url for issue in issues if issue.url]
    text, origin = choose_prompt(harvester, landed, pull, issues=issues)
    text = _without_identifiers(harvester, id, landed, text=text, urls=[url, *issue_urls])
    if not text.strip():
        log.warning(
            f"{id} has no text to make a prompt from. "
            f"Write it with: berbench challenge edit {id} --file prompt"
        )

    source = {
        "remote": shareable(project.real_url(project.remote_url)),
        "pull_request": url,
        "issues": issue_urls,
        "base_commit": landed.base,
    }
    source = {name: value for name, value in source.items() if value}
    notes: dict[str, object] = {"at": f"{now():%Y-%m-%dT%H:%M:%SZ}", "title": landed.title}
    notes["raw"] = first_note(text)
    prompt_bytes = text.encode(errors="replace")
    challenges_folder, tasks_folder = project.challenge_folders
    if project.second_spelling:
        path = tasks_folder / id / "task.yaml"
        files = {"prompt.md": prompt_bytes, "reference.patch": reference_patch}
        source["fix_commit"] = landed.fix
        notes["prompt_source"] = origin.replace("pr_description", "pull_request")
        document = _second_spelling(
            source, notes, commands=commands, protected=protected, suite=suite
        )
    else:
        path = challenges_folder / id / "challenge.yaml"
        files = {"issue.md": prompt_bytes, "gold.patch": reference_patch}
        notes |= {"prompt_source": origin, "fix_commit": landed.fix}
        document = _first_spelling(
            source, notes, commands=commands, protected=protected, suite=suite
        )
    files["tests.patch"] = tests_patch
    files[path.name] = (editor_line(project, "challenge", path) + to_yaml(document)).encode()
    _write_whole(path.parent, files)
    return Challenge(id, ChallengeFile.read(path), project.root)


def _without_identifiers(
    harvester: Harvester, id: str, landed: CommitRange, text: str, urls: list[str]
) -> str:
    """Gives a prompt's text, less all that would lead an agent to the published fix."""
    project = harvester.project
    site = harvester.site
    closed = closed_by([text], GITLAB_KEYWORDS, site.path)  # they include GitHub's
    issues = [str(issue) for path, issue in closed if path == site.path]
    if id.isdecimal():
        issues.append(id)
    identifiers = Identifiers(
        harvester.git,
        number=str(landed.number or ""),
        commits=(landed.base, landed.fix),
        urls=(*urls, site.url, project.remote_url, *project.remotes.values()),
        issues=tuple(issues),
    )
    return identifiers.remove(text)


def _first_spelling(
    source: object, notes: object, commands: list[str], protected: list[str], suite: str | None
) -> dict[str, object]:
    guard = {"protect": protected, "apply_patch": "tests.patch"}
    verify: dict[str, object] = {"guard": guard, "script": commands}
    if suite:
        verify["suite"] = suite
    return {
        "source": source,
        "prompt": {"file": "issue.md"},
        "verify": verify,
        "reference": {"patch": "gold.patch"},
        "harvest": notes,
    }


def _second_spelling(
    source: object, notes: object, commands: list[str], protected: list[str], suite: str | None
) -> dict[str, object]:
    *setup, command = commands
    verify = {"protected_paths": protected, "tests_patch": "tests.patch"}
    if setup:
        verify["setup"] = setup
    verify["command"] = command
    if suite:
        verify["suite"] = suite
    return {
        "apiVersion": API_VERSION,
        "kind": "Task",
        "source": source,
        "prompt": "prompt.md",
        "verify": verify,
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
