"""Who wrote a challenge's prompt: the pull request's author, a model, or someone since.

berbench notes the digest of each text that it puts there: the first in the challenge's file, under
`harvest.raw`, and later ones in `prompt.json`. Any other text is a person's. The first release
passes over both, and its own challenges have neither.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from berbench.config.challenge import Challenge
from berbench.config.files import read_text, shown, write_atomically
from berbench.errors import UserError
from berbench.git import Git, GitError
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
    r'(?:\nUse these exact texts:\n\n(?:- ".*"\n)+)?\n?)+\Z',
    re.MULTILINE,
)
_SAME_MOMENT_SECONDS = 1


class PromptNotes(Record):
    """The content of prompt.json."""

    origins: dict[str, str] = {}
    """By the digest of each text that berbench wrote, the latest last."""
    model: str = ""
    """The API's id of the model that wrote the prompt."""
    written_at: str = ""
    key: str = ""
    """Of the request that a model last answered."""
    unfair: str = ""
    """Why a model found that no prompt could make the challenge fair, and which model."""

    def origin_of(self, text: str) -> Origin:
        noted = self.origins.get(text_digest(text))
        if not noted and [text_digest(_without_appendix(text))] == list(self.origins)[-1:]:
            noted = self.origins[text_digest(_without_appendix(text))]
        return next((origin for origin in ORIGINS if origin == noted), "edited")

    def with_text(self, text: str, origin: str) -> "PromptNotes":
        new = text_digest(text)
        earlier = {key: value for key, value in self.origins.items() if key != new}
        return self.model_copy(update={"origins": earlier | {new: origin}})

    def to_bytes(self) -> bytes:
        return f"{self.model_dump_json(indent=2, exclude_defaults=True)}\n".encode()


def text_digest(text: str) -> str:
    """White space does not count, since editors and commit hooks change it."""
    return digest(" ".join(text.split()).encode(errors="replace"))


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
    return _APPENDED.sub("", text.rstrip() + "\n") if "## Interface" in text else text


# A challenge without notes


def _shows_an_edit(challenge: Challenge, source: Origin, text: str) -> bool:
    """Commit messages can be read again. A forge's text cannot, so its file has to tell."""
    if source != "commit_messages" and not text.startswith("#"):
        return True
    if (challenge.root / ".git").exists():
        git = Git(challenge.root)
        if source == "commit_messages" and challenge.file.fix_commit:
            with suppress(GitError):
                return not any(_is_cut_from(raw, text) for raw in commit_texts(git, challenge))
        with suppress(GitError):
            first = _first_committed(git, challenge.prompt_path)
            if first and not _is_cut_from(_without_appendix(first), text):
                return True
    return _saved_later(challenge)


def commit_texts(git: Git, challenge: Challenge) -> list[str]:
    """The prompt that commit messages give, for a pull request and for a plain range."""
    from berbench.challenges.history import CommitRange
    from berbench.challenges.prompt import from_commit_messages

    file = challenge.file
    if not re.fullmatch(r"[0-9a-fA-F]{7,40}", file.fix_commit):
        raise GitError(f"'{file.fix_commit}' is not a commit id.")
    ranges = (
        CommitRange(number, file.harvest.title, base=file.source.base_commit, fix=file.fix_commit)
        for number in (1, None)
    )
    return [from_commit_messages(git, landed) for landed in ranges]


def _is_cut_from(raw: str, text: str) -> bool:
    """Whether `text` is `raw`, less at most a part of the lines that can hold an identifier."""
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
        if _APPENDED.search(read_text(challenge.prompt_path)):  # then `lint --fix` saved it
            return False
        gap = challenge.prompt_path.stat().st_mtime - challenge.reference_path.stat().st_mtime
    except (OSError, UserError):
        return False
    return gap > _SAME_MOMENT_SECONDS
