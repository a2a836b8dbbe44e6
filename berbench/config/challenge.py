"""A challenge's folder: finding it, reading its files, and recording its validation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from berbench.config.challenge_file import ChallengeFile
from berbench.config.files import (
    add_once,
    read_patch,
    read_text,
    shown,
    write_atomically,
    yaml_files,
)
from berbench.config.project import Project
from berbench.config.yaml_reader import LOADER, read_yaml
from berbench.errors import UserError, suggest
from berbench.git import Git
from berbench.records.base import now

_PULL_REQUEST = (
    r"[#!](\d+)|https?://\S+/(?:pull|pulls|pull-requests|merge_requests)/(\d+)(?:[/?#.]\S*)?"
)


def challenge_id(text: str) -> str:
    """`123`, `#123`, `!123` and the pull request's URL all name challenge 123."""
    match = re.fullmatch(_PULL_REQUEST, text.strip())
    return (match[1] or match[2]) if match else text.strip()


@dataclass(frozen=True)
class Challenge:
    """A challenge's YAML file, and the files beside it, which are read when first needed."""

    id: str
    file: ChallengeFile
    root: Path

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def prompt_path(self) -> Path:
        return self._beside(self.file.prompt, "issue.md", "prompt.md")

    @property
    def tests_path(self) -> Path:
        return self._beside(self._tests_name, "tests.patch")

    @property
    def reference_path(self) -> Path:
        named = self.file.reference or self.file.reference_patch
        return self._beside(named, "gold.patch", "reference.patch")

    @cached_property
    def base_commit(self) -> str:
        """The base commit's id in full. Only an abbreviated one needs the history."""
        written = self.file.source.base_commit
        commit = written if len(written) == 40 else Git(self.root).commit_id(written)
        if not commit:
            raise UserError(
                f"{self.file.where('source', 'base_commit')}: commit {written} is not here.",
                "Write all 40 digits of its id, or fetch the history: git fetch --unshallow",
            )
        return commit

    @cached_property
    def prompt(self) -> str:
        text = read_text(self.prompt_path)
        if not text.strip():
            raise UserError(
                f"{shown(self.prompt_path)}: the prompt is empty.",
                f"Write it with: berbench challenge edit {self.id} --file prompt",
            )
        return text

    @cached_property
    def tests_patch(self) -> bytes:
        """The hidden tests. Empty if they are all at the base already."""
        path = self.tests_path
        return read_patch(path) if self._tests_name or path.exists() else b""

    @cached_property
    def reference_patch(self) -> bytes:
        return read_patch(self.reference_path)

    @property
    def _tests_name(self) -> str:
        return self.file.verify.guard.apply_patch or self.file.verify.tests_patch

    def _beside(self, named: str | None, *usual: str) -> Path:
        folder = self.path.parent
        name = named or next((name for name in usual if (folder / name).exists()), usual[0])
        path = folder / name
        leaves_folder = "/" in name or path.is_symlink()
        if leaves_folder and not any(map(path.resolve().is_relative_to, (self.root, folder))):
            raise UserError(
                f"{shown(self.path)}: '{name}' is outside the repository.",
                "Keep a challenge's files in its folder.",
            )
        return path

    def record_environment(self, environment: dict[str, object]) -> "Challenge":
        """Rewrites the `environment:` block alone, and gives the challenge as it is then."""
        write_atomically(self.path, _with_entry(self.path, "environment", environment))
        return Challenge(self.id, ChallengeFile.read(self.path), self.root)

    def record_validation(self, base_fail: bool, gold_pass: bool, grader: str) -> None:
        """Rewrites the `validated:` block, and keeps the rest of the file as it was typed."""
        at = f"{now():%Y-%m-%dT%H:%M:%SZ}"
        block: dict[str, str | bool]
        if self.file.validation or (self.file.apiVersion and not self.file.validated):
            name = "validation"
            block = {"at": at, "fingerprint": grader}
            block |= {"base_failed": base_fail, "reference_passed": gold_pass}
        else:
            name = "validated"
            block = {"at": at, "base_fail": base_fail, "gold_pass": gold_pass}
        text = _with_entry(self.path, name, block)
        if self.base_commit != self.file.source.base_commit:  # a shallow clone needs it in full
            short = rf"(?i)(base_commit: *)(['\"]?){self.file.source.base_commit}\2(?![0-9a-f])"
            text = re.sub(short, rf'\1"{self.base_commit}"', text)
        write_atomically(self.path, text)


def _with_entry(path: Path, name: str, block: object) -> str:
    """Returns a YAML file's text with one top-level entry replaced or added."""
    data, _ = read_yaml(path)
    text = read_text(path)
    entry = yaml.safe_dump({name: block}, sort_keys=False)
    documents = yaml.compose_all(text, Loader=LOADER)  # the loaders differ in what they accept
    mapping = next(node for node in documents if isinstance(node, yaml.MappingNode))
    if mapping.flow_style or mapping.value[0][0].start_mark.column:
        rest = {key: value for key, value in data.items() if key != name}
        return yaml.safe_dump(rest, sort_keys=False, allow_unicode=True) + entry
    start = end = mapping.end_mark.index
    for key, value in mapping.value:
        if key.value == name:
            while isinstance(value, yaml.CollectionNode) and not value.flow_style:
                last = value.value[-1]  # a block's own end lies after the comments below it
                value = last[1] if isinstance(value, yaml.MappingNode) else last
            start = key.start_mark.index
            end = (text + "\n").index("\n", value.end_mark.index) + 1
    before = text[:start]
    if before and not before.endswith("\n"):
        before += "\n"
    return before + entry + text[end:]


def challenge_paths(project: Project) -> dict[str, Path]:
    """Each challenge's YAML file by id, numbers in their order."""
    found: dict[str, Path] = {}
    for parent in project.challenge_folders:
        for folder in parent.iterdir() if parent.is_dir() else ():
            if folder.name.startswith(".") or not folder.is_dir():
                continue
            files = yaml_files(folder)
            own = [path for name, path in files.items() if name.lower() in ("challenge", "task")]
            if not own and any(folder.iterdir()):
                raise UserError(
                    f"{shown(folder)}: has no challenge.yaml or task.yaml.",
                    "Add the file, or move the folder away.",
                )
            for path in own:
                add_once(found, folder.name, path)
    order = sorted(found, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(20), name))
    return {name: found[name] for name in order}


def load_challenges(project: Project, ids: Sequence[str] = ()) -> list[Challenge]:
    """The challenges that `ids` name, or all of them."""
    paths = challenge_paths(project)
    wanted = {name if name in paths else challenge_id(name) for name in ids}
    for name in sorted(wanted - paths.keys()):
        raise UserError(
            f"There is no challenge '{name}' in {shown(project.folder)}.",
            f"{suggest(name, paths)} Make it with: berbench challenge create {name}".strip(),
        )
    return [
        Challenge(name, ChallengeFile.read(path), project.root)
        for name, path in paths.items()
        if name in wanted or not ids
    ]
