"""Which prompts a model should write, and what becomes of its reply."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from berbench.challenges import brief
from berbench.challenges.fairness import PatchedTrees
from berbench.challenges.leaks import leaks, may_be_a_requirement
from berbench.challenges.lint import Finding, findings_in, identifiers_of, opened
from berbench.challenges.origin import (
    commit_texts,
    notes_of,
    prompt_origin,
    replace_prompt,
    write_notes,
)
from berbench.challenges.standing import Standing
from berbench.challenges.wording import without_needs
from berbench.config.challenge import Challenge
from berbench.config.files import read_text, shown, write_atomically
from berbench.config.project import Project
from berbench.errors import BerbenchError, UserError
from berbench.git import GitError
from berbench.jobs.write import Writer, stored
from berbench.plan.exam import exam_of
from berbench.records.prompt import WrittenPrompt
from berbench.store import Store
from berbench.store.cache import Cache
from berbench.store.kinds import PROMPT, PROOF

_LOG_BYTES = 200_000


@dataclass(frozen=True)
class Assignment:
    """A prompt to write."""

    challenge: Challenge
    why: str
    keys: tuple[str, str]  # of the first request, and of the one after a leak
    parts: Mapping[str, str]  # what the writer is shown
    is_paid_for: bool  # the store has every reply that it needs

    @property
    def key(self) -> str:
        return self.keys[0]

    @property
    def has_failure(self) -> bool:
        return brief.FAILURE in self.parts


@dataclass(frozen=True)
class Outcome:
    """What became of one prompt. Only `written` has changed it."""

    challenge: str
    status: Literal["written", "unfair", "failed"]
    message: str
    findings: tuple[Finding, ...] = ()
    """What lint still warns of in the new prompt."""


def original_path(challenge: Challenge) -> Path:
    """Where the pull request's own text is kept, once a model has written the prompt."""
    path = challenge.prompt_path
    return challenge.path.parent / f"{path.stem}.original{path.suffix}"


def assign(
    project: Project,
    standing: Standing,
    writer: Writer,
    *,
    store: Store,
    cache: Cache,
    named: bool,
    every: bool,
) -> Assignment | str:
    """Prepares the writing of a prompt, or says why it stays."""
    challenge = standing.challenge
    text = read_text(challenge.prompt_path)
    is_empty = not text.strip()
    if standing.prompt == "edited" and not is_empty:
        return "a person edited it; empty the file to have it written"
    original = text
    if standing.prompt == "written" or is_empty:
        kept = original_path(challenge)
        original = read_text(kept) if kept.exists() else ""
    keys = writer.keys(challenge, without_needs(original))
    notes = notes_of(challenge)
    if notes.key == keys[0] or not named:
        if notes.unfair:
            return f"may be unfair, says {notes.unfair}"
        if standing.prompt == "written" and not is_empty:
            return f"{notes.model or 'a model'} has written it"
    if not project.git.commit_id(challenge.base_commit):
        raise UserError(
            f"{challenge.file.where('source', 'base_commit')}: that commit is not here.",
            "Fetch the history: git fetch --unshallow",
        )
    with opened(project, challenge) as trees:
        findings = findings_in(text, challenge, identifiers_of(project, challenge), trees)
        why = next((finding.message for finding in findings), "")
        if not why and standing.prompt == "commit_messages":
            why = "is raw commit messages"
        if not (why or named or every):
            return "lint finds nothing wrong with it"
        pull_request = _pull_request(project, challenge, original)
        failure = _failure(project, challenge, store=store, cache=cache)
        parts = brief.material(trees, pull_request, failure)
        cache.pull(map(PROMPT.subject, keys))
        reply = stored(store, keys[0])
        if reply and _leaks(reply.text, challenge, trees):
            reply = stored(store, keys[1])
    why = why or "was asked for"
    return Assignment(challenge, why, keys=keys, parts=parts, is_paid_for=bool(reply))


def _pull_request(project: Project, challenge: Challenge, original: str) -> str:
    """Joins the prompt and the commit messages, each paragraph once."""
    texts = [without_needs(original), challenge.file.harvest.title]
    with suppress(GitError):
        texts += commit_texts(project.git, challenge)[:1]
    paragraphs = (part.strip("\n") for text in texts for part in text.split("\n\n"))
    return identifiers_of(project, challenge).remove("\n\n".join(dict.fromkeys(paragraphs)))


def _failure(project: Project, challenge: Challenge, store: Store, cache: Cache) -> str:
    """Gives the end of the tests' log at the base, if a proof has it."""
    with suppress(UserError, OSError):
        grader = exam_of(project, challenge).grader.key
        cache.pull([PROOF.subject(grader)])
        for proof in store.proofs(grader):
            log = store.paths.proof(grader, proof.id) / "base-1.log"
            return log.read_bytes()[-_LOG_BYTES:].decode(errors="replace")
    return ""


def rewrite(
    project: Project,
    assignment: Assignment,
    reply_to: Callable[[Assignment, bool], WrittenPrompt],
) -> Outcome:
    """Gets a reply, and a second if the first leaks the fix, and makes it the prompt."""
    challenge = assignment.challenge
    identifiers = identifiers_of(project, challenge)
    with opened(project, challenge) as trees:
        for after_a_leak in (False, True):
            reply = reply_to(assignment, after_a_leak)
            if reply.problem:
                return Outcome(challenge.id, "failed", reply.problem)
            if not _leaks(reply.text, challenge, trees):
                break
        else:
            message = "both drafts gave away code of the fix; try another model, or edit it"
            return Outcome(challenge.id, "failed", message)
        text = identifiers.remove(reply.text)
        findings = tuple(findings_in(text, challenge, identifiers, trees))

    facts = {"key": assignment.key}
    if reply.unfair:
        facts["unfair"] = f"{reply.model}: {reply.unfair}"
        write_notes(challenge, notes_of(challenge).model_copy(update=facts))
        return Outcome(challenge.id, "unfair", reply.unfair)
    if not text.strip():
        return Outcome(challenge.id, "failed", "the reply has nothing but links to the fix")
    facts |= {"model": reply.model, "written_at": f"{reply.created_at:%Y-%m-%dT%H:%M:%SZ}"}
    _replace(challenge, text, facts)
    return Outcome(challenge.id, "written", shown(challenge.prompt_path), findings)


def _leaks(text: str, challenge: Challenge, trees: PatchedTrees) -> bool:
    found = leaks(text, challenge.reference_patch, trees)
    return any(not may_be_a_requirement(code) for _, code in found)


def _replace(challenge: Challenge, text: str, facts: Mapping[str, str]) -> None:
    """Keeps the old text, and writes the new one."""
    old = read_text(challenge.prompt_path)
    origin = prompt_origin(challenge)
    if origin == "edited" and old.strip():
        raise BerbenchError("someone edited the prompt meanwhile, so it stays")
    if origin != "written" and old.strip():
        write_atomically(original_path(challenge), old)
    replace_prompt(challenge, text, "written", unfair="", **facts)
