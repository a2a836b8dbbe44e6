"""Who wrote a challenge's prompt: the pull request's author, a model, or someone since.

berbench notes the digest of each text that it puts there: the first in the challenge's file, under
`harvest.raw`, and later ones in `prompt.json`. Any other text is a person's. The first release
passes over both, and its own challenges have neither.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from berbench import __version__
from berbench.challenges.wording import as_typed
from berbench.config.challenge import Challenge
from berbench.config.files import read_text, shown, write_atomically
from berbench.errors import UserError
from berbench.git import Git, GitError
from berbench.paths import cache_dir
from berbench.records.base import Record, digest

Origin = Literal["issue", "pr_description", "commit_messages", "written", "edited"]
ORIGINS: tuple[Origin, ...] = get_args(Origin)

NOTES_FILE = "prompt.json"

_FIRST_TEXT = "prompt_digest"
_SOURCES: dict[str, Origin] = {
    "issue": "issue",
    "pr_description": "pr_description",
    "pull_request": "pr_description",
    "commit_messages": "commit_messages",
}
# What the first release's `lint --fix` appends.
_APPENDED = re.compile(
    r"(?:^## Interface\n"
    r"(?:\nUse these new names:\n\n(?:- `.*`\n)+)?"
    r'(?:\nUse these exact texts:\n\n(?:- ".*"\n)+)?\n?){1,20}\Z',
    re.MULTILINE,
)
_SAME_MOMENT_SECONDS = 1

# What git's history shows of a prompt that has no notes.
_Evidence = Literal["edited", "unedited", "unknown"]
_EVIDENCE: tuple[_Evidence, ...] = get_args(_Evidence)


class PromptNotes(Record):
    """The content of prompt.json."""

    origins: dict[str, str] = {}
    """By the digest of each text that berbench wrote."""
    latest: str = ""
    """Which of them it wrote last. Their order cannot tell, since formatters sort keys."""
    model: str = ""
    """The API's id of the model that wrote the prompt."""
    written_at: str = ""
    key: str = ""
    """Of the request that a model last answered."""
    unfair: str = ""
    """Why a model found that no prompt could make the challenge fair, and which model."""

    def origin_of(self, text: str) -> Origin:
        noted = self.origins.get(text_digest(text))
        if not noted:
            before_appendix = text_digest(_without_appendix(text))
            if before_appendix == (self.latest or next(reversed(self.origins), None)):
                noted = self.origins.get(before_appendix)
        return next((origin for origin in ORIGINS if origin == noted), "edited")

    def with_text(self, text: str, origin: str) -> "PromptNotes":
        new = text_digest(text)
        earlier = {key: value for key, value in self.origins.items() if key != new}
        return self.model_copy(update={"origins": earlier | {new: origin}, "latest": new})

    def to_bytes(self) -> bytes:
        return f"{self.model_dump_json(indent=2, exclude_defaults=True)}\n".encode()


def text_digest(text: str) -> str:
    """Hashes a text without its white space, which editors and commit hooks change."""
    return digest(" ".join(as_typed(text).split()).encode(errors="replace"))


def first_note(text: str) -> dict[str, str]:
    """Gives the `harvest.raw` of a new challenge."""
    return {_FIRST_TEXT: text_digest(text)}


def read_notes(folder: Path) -> PromptNotes | None:
    """Reads the prompt.json in a challenge's folder, if it has one."""
    path = folder / NOTES_FILE
    if not path.exists():
        return None
    try:
        return PromptNotes.model_validate_json(read_text(path))
    except ValueError:
        raise UserError(
            f"{shown(path)}: is not the JSON that berbench wrote.",
            "Put it back from git, or delete it: it only tells who wrote the prompt.",
        ) from None


def prompt_origin(challenge: Challenge) -> Origin:
    """Says where the prompt's present text comes from. What `lint --fix` does is no edit."""
    try:
        text = read_text(challenge.prompt_path)
        notes = _stored_notes(challenge)
    except UserError:  # whoever needs the file says what is wrong with it
        return "edited"
    if notes:
        return notes.origin_of(text)
    source = _SOURCES.get(challenge.file.harvest.prompt_source)
    if not source or _shows_an_edit(challenge, source, _without_appendix(text)):
        return "edited"
    return source


def notes_of(challenge: Challenge) -> PromptNotes:
    """Gives the challenge's notes. For one that has none, it works out what they would say."""
    if notes := _stored_notes(challenge):
        return notes
    return PromptNotes().with_text(read_text(challenge.prompt_path), prompt_origin(challenge))


def write_notes(challenge: Challenge, notes: PromptNotes) -> None:
    write_atomically(challenge.path.parent / NOTES_FILE, notes.to_bytes())


def replace_prompt(challenge: Challenge, text: str, origin: Origin, **fields: str) -> None:
    """Writes a new prompt. The notes go first, so that a kill cannot make it look edited."""
    write_notes(challenge, notes_of(challenge).with_text(text, origin).model_copy(update=fields))
    write_atomically(challenge.prompt_path, text)


def _stored_notes(challenge: Challenge) -> PromptNotes | None:
    harvest = challenge.file.harvest
    notes = read_notes(challenge.path.parent)
    if not notes and (first := harvest.raw.get(_FIRST_TEXT)):
        return PromptNotes(origins={first: _SOURCES.get(harvest.prompt_source, "edited")})
    return notes


def _without_appendix(text: str) -> str:
    """Gives the text as it was typed, less what the first release's `lint --fix` appends."""
    return _APPENDED.sub("", as_typed(text).rstrip() + "\n")


# A challenge without notes


def _shows_an_edit(challenge: Challenge, source: Origin, text: str) -> bool:
    """Whether the prompt's form, its history, or else its file's time shows an edit."""
    if source != "commit_messages" and not text.startswith("#"):
        return True
    evidence = _remembered_evidence(challenge, source, text)
    if evidence == "unknown":
        return _saved_later(challenge)
    return evidence == "edited"


def _remembered_evidence(challenge: Challenge, source: Origin, text: str) -> _Evidence:
    """Asks git once for each state of the prompt, so that reports and lists need not run it."""
    git = Git(challenge.root)
    folder = git.common_folder()
    if not folder:
        return "unknown"
    file = challenge.file
    watched = (challenge.prompt_path, folder / "shallow")  # which changes as a clone deepens
    times = [path.stat().st_mtime_ns for path in watched if path.exists()]
    facts = (__version__, source, file.source.base_commit, file.fix_commit, file.harvest.title)
    stamp = text_digest(f"{facts} {times} {text}")
    memory = cache_dir() / "origins" / digest(os.fsencode(challenge.prompt_path))
    with suppress(OSError):
        remembered = memory.read_text(errors="replace")
        for evidence in _EVIDENCE:
            if remembered == f"{stamp} {evidence}":
                return evidence
    try:
        if source == "commit_messages" and file.fix_commit:
            evidence = _evidence_of_messages(git, challenge, text)
        else:
            evidence = _evidence_of_file(git, challenge, text)
    except GitError:  # this is not remembered, since a fetch may bring what is missing
        with suppress(GitError):
            return _evidence_of_file(git, challenge, text)
        return "unknown"
    with suppress(OSError):
        write_atomically(memory, f"{stamp} {evidence}")
    return evidence


def _evidence_of_messages(git: Git, challenge: Challenge, text: str) -> _Evidence:
    """Compares the text with the commit messages that it was made from."""
    is_theirs = any(_is_cut_from(raw, text) for raw in commit_texts(git, challenge))
    return "unedited" if is_theirs else "edited"


def _evidence_of_file(git: Git, challenge: Challenge, text: str) -> _Evidence:
    """Compares the text with the first that was committed, which may have been edited already."""
    first = _first_committed(git, challenge.prompt_path)
    if first and not _is_cut_from(_without_appendix(first), text):
        return "edited"
    return "unknown"


def commit_texts(git: Git, challenge: Challenge) -> list[str]:
    """The prompt that commit messages give, for a pull request and for a plain range."""
    # Imported here, since a report seldom needs them and they load all that `create` uses.
    from berbench.challenges.history import CommitRange, read_commits
    from berbench.challenges.prompt import from_commit_messages

    file = challenge.file
    if not re.fullmatch(r"[0-9a-fA-F]{7,40}", file.fix_commit):
        raise GitError(f"'{file.fix_commit}' is not a commit id.")
    plain = CommitRange(None, file.harvest.title, file.source.base_commit, fix=file.fix_commit)
    commits = read_commits(git, "--reverse", f"{plain.base}..{plain.fix}")
    return [from_commit_messages(commits, landed) for landed in (plain._replace(number=1), plain)]


def _is_cut_from(raw: str, text: str) -> bool:
    """Whether `text` is `raw`, less at most a part of the lines that can hold an identifier."""
    raw = as_typed(raw)
    words = re.findall(r"\w+", text)
    remaining = iter(re.findall(r"\w+", raw))
    if not all(word in remaining for word in words):
        return False
    whole = " ".join(text.split())
    plain = (line for line in raw.splitlines() if not re.search(r"\d|\w\.\w+[:/]", line))
    return all(" ".join(line.split()) in whole for line in plain)


def _first_committed(git: Git, path: Path) -> str:
    """The file as it was last added to the repository. Empty if it never was."""
    name = path.relative_to(git.path).as_posix()
    options = ("--max-count=1", "--diff-filter=A", "--no-renames", "--format=%H")
    commit = git.text("log", *options, "--", name)
    if not commit:
        return ""
    return git.run("cat-file", "blob", f"{commit}:{name}").decode("utf-8-sig", errors="replace")


def _saved_later(challenge: Challenge) -> bool:
    """Whether the prompt is newer than the reference, which was written or checked out with it."""
    try:
        if _APPENDED.search(as_typed(read_text(challenge.prompt_path))):  # `lint --fix` saved it
            return False
        gap = challenge.prompt_path.stat().st_mtime - challenge.reference_path.stat().st_mtime
    except (OSError, UserError):
        return False
    return gap > _SAME_MOMENT_SECONDS
