"""Checks on a challenge that cost nothing: does its prompt give too much away, or too little?"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from berbench.challenges import wording
from berbench.challenges.context_leaks import context_leaks
from berbench.challenges.fairness import PatchedTrees, pinned_outputs, private_needs, unstated_needs
from berbench.challenges.forge.site import Site
from berbench.challenges.identifiers import Identifiers
from berbench.challenges.interface import stated_messages, with_needs
from berbench.challenges.leaks import leaks, may_be_a_requirement
from berbench.challenges.origin import NOTES_FILE, prompt_origin, read_notes, replace_prompt
from berbench.challenges.split import matcher, with_empty_list
from berbench.challenges.tree import Tree, scratch_tree
from berbench.config.challenge import Challenge, challenge_id
from berbench.config.files import read_text, shown
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import GitError
from berbench.grading import inline
from berbench.text import listed, plural

_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    """Something wrong with a challenge, or something that was put right."""

    level: Literal["error", "warning", "fixed"]
    where: str  # a file, and often its line
    message: str
    fixable: bool = False
    in_context: bool = False  # it is about a context's file, and not the challenge's own


def lint(project: Project, challenge: Challenge, fix: bool = False) -> list[Finding]:
    """Checks a challenge. With `fix`, it first rewrites the prompt, and lists those changes."""
    prompt = read_text(challenge.prompt_path)
    where = shown(challenge.prompt_path)
    identifiers = identifiers_of(project, challenge)
    findings = []
    with ExitStack() as stack:
        trees = None
        if problem := _absent_base(project, challenge):
            findings.append(problem)
        else:
            base = stack.enter_context(scratch_tree(project.git, challenge.base_commit))
            patched = _patched(base, challenge)
            if isinstance(patched, Finding):
                findings.append(patched)
            else:
                trees = patched
        if trees:
            findings += _protected_reference(challenge, trees)
        fixed = []
        if fix:
            prompt, notes = _fixed(prompt, identifiers, trees)
            if notes:
                replace_prompt(challenge, prompt, prompt_origin(challenge))
            fixed = [Finding("fixed", where, note) for note in notes]
        # The new text is checked like any other, so what a fix leaves is still reported.
        findings += findings_in(prompt, challenge, identifiers, trees)
        for path, lines in context_leaks(project, challenge.reference_patch, trees):
            for found in _leaked(path, lines):
                message = f"{found.message} (challenge {challenge.id})"
                findings.append(Finding(found.level, found.where, message, in_context=True))
    if not challenge.reference_patch:
        empty = "the reference patch is empty"
        findings.append(Finding("error", shown(challenge.reference_path), empty))
    noted = read_notes(challenge.path.parent)
    if noted and noted.unfair and noted.origin_of(prompt) != "edited":
        path = shown(challenge.path.parent / NOTES_FILE)
        findings.append(Finding("warning", path, f"may be unfair, says {noted.unfair}"))
    return fixed + findings


def findings_in(
    prompt: str, challenge: Challenge, identifiers: Identifiers, trees: PatchedTrees | None
) -> Iterator[Finding]:
    """Checks a text as the challenge's prompt. Without the trees, it checks what it can."""
    where = shown(challenge.prompt_path)
    if not prompt.strip():
        yield Finding("error", where, "the prompt is empty")
        return
    for line, kind, text in identifiers.find(prompt):
        message = f"{kind} leads to the published fix: {text}"
        yield Finding("error", f"{where}:{line}", message, fixable=True)
    yield from _leaked(where, leaks(prompt, challenge.reference_patch, trees))
    yield from _poor_wording(where, prompt, challenge.reference_patch)
    if trees:
        yield from _unfair(where, prompt, trees)


@contextmanager
def opened(project: Project, challenge: Challenge) -> Iterator[PatchedTrees]:
    """Applies the challenge's patches to its base, in a throwaway repository."""
    with scratch_tree(project.git, challenge.base_commit) as base:
        patched = _patched(base, challenge)
        if isinstance(patched, Finding):
            raise UserError(f"{patched.where}: {patched.message}")
        yield patched


def _patched(base: Tree, challenge: Challenge) -> PatchedTrees | Finding:
    """Applies each patch to the base, or else reports the first that does not apply."""
    tests = challenge.tests_patch
    try:
        solved = base.with_patch(challenge.reference_patch)
    except GitError as error:
        return _does_not_apply(challenge.reference_path, error)
    start = with_empty_list(base) if inline.has_list(tests) else base
    try:
        return PatchedTrees(base, solved, start.with_patch(tests))
    except GitError as error:
        return _does_not_apply(challenge.tests_path, error)


def _does_not_apply(patch: Path, error: GitError) -> Finding:
    reason = error.message.splitlines()[-1].rpartition("error: ")[2]
    return Finding("error", shown(patch), f"does not apply to the base commit: {reason}")


def _absent_base(project: Project, challenge: Challenge) -> Finding | None:
    commit = challenge.file.source.base_commit
    if (project.root / ".git").exists() and project.git.commit_id(commit):
        return None
    absent = f"{commit[:12]} is not here, so fairness was not checked; run git fetch"
    return Finding("warning", challenge.file.where("source", "base_commit"), absent)


def _fixed(
    prompt: str, identifiers: Identifiers, trees: PatchedTrees | None
) -> tuple[str, list[str]]:
    """Gives the prompt with all that can be mended without judgement, and says what that was."""
    notes = []
    if found := identifiers.find(prompt):
        prompt = identifiers.remove(prompt)
        notes.append(f"removed {plural(len(found), 'identifier')} from the prompt")
    if lines := wording.noise(prompt):
        prompt = wording.without_noise(prompt)
        notes.append(f"removed {plural(len(lines), 'line')} of merge noise from the prompt")
    if trees and prompt.strip():
        names, texts = unstated_needs(trees, prompt)
        names = list(dict.fromkeys([*names, *private_needs(trees, prompt)]))
        if names or texts:
            # A name that is also an identifier would be an error at the next lint.
            prompt = identifiers.remove(with_needs(prompt, trees, names, texts))
            notes.append("appended the names and texts that the tests need to the prompt")
    return prompt, notes


def identifiers_of(project: Project, challenge: Challenge) -> Identifiers:
    source = challenge.file.source
    numbers = (challenge_id(source.pull_request), challenge.id)
    urls = (source.remote, source.pull_request, *challenge.file.issues)
    return Identifiers(
        project.git,
        number=next(filter(str.isdecimal, numbers), ""),
        commits=(source.base_commit, challenge.file.fix_commit.lower()),
        urls=(*urls, Site.of(project).url, project.remote_url, *project.remotes.values()),
    )


def _protected_reference(challenge: Challenge, trees: PatchedTrees) -> Iterator[Finding]:
    where = challenge.file.where("verify")
    is_protected = matcher(challenge.file.verify.protected, where)
    for path in filter(is_protected, trees.base.paths_changed_in(trees.solved)):
        message = f"the reference changes {path}, but an agent may not: it is protected"
        yield Finding("error", where, message)


def _leaked(where: str, lines: list[tuple[int, str]]) -> Iterator[Finding]:
    for line, code in lines:
        yield Finding(
            "warning" if may_be_a_requirement(code) else "error",
            f"{where}:{line}",
            f"a line of the reference patch leaks the fix: {code}",
        )


def _poor_wording(where: str, prompt: str, reference: bytes) -> Iterator[Finding]:
    if reason := wording.thinness(prompt, reference):
        yield Finding("warning", where, f"is too thin: {reason}")
    elif stated_messages(prompt) and wording.is_only_subjects(prompt):
        message = "may be unfair: the prompt lists messages, but does not say when each appears"
        yield Finding("warning", where, message)
    if lines := wording.noise(prompt):
        texts = listed([repr(text) for _, text in lines], _SHOWN)
        first, _ = lines[0]
        yield Finding("warning", f"{where}:{first}", f"has merge noise: {texts}", fixable=True)
    for line, kind, address in wording.needed_links(prompt):
        message = f"depends on {kind} that no agent can open, so put it in words: {address}"
        yield Finding("warning", f"{where}:{line}", message)


def _unfair(where: str, prompt: str, trees: PatchedTrees) -> Iterator[Finding]:
    private = private_needs(trees, prompt)
    names, texts = unstated_needs(trees, prompt)
    names = [name for name in names if name not in private]
    for kind, items in (("names", names), ("texts", list(map(repr, texts)))):
        if items:
            message = (
                f"may be unfair: the hidden tests need {kind} that neither the prompt nor the "
                f"base has: {listed(items, _SHOWN)}"
            )
            yield Finding("warning", where, message, fixable=True)
    if private:
        message = (
            "is unfair: the hidden tests reach private items that only the reference has: "
            f"{listed(private, _SHOWN)}"
        )
        yield Finding("warning", where, message, fixable=True)
    if outputs := pinned_outputs(trees, prompt):
        message = (
            "may be unfair: the hidden tests pin long exact output that the prompt does not show, "
            f"up to {max(outputs.values()):,} characters, in {listed(sorted(outputs))}"
        )
        yield Finding("warning", where, message)
