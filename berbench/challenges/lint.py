"""Checks on a challenge that cost nothing: does its prompt give too much away, or too little?"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal

from berbench.challenges.fairness import private_needs, unstated_needs, with_needs
from berbench.challenges.forge.site import Site
from berbench.challenges.identifiers import Identifiers
from berbench.challenges.leaks import leaks, may_be_a_requirement
from berbench.challenges.origin import prompt_origin, replace_prompt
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


def lint(project: Project, challenge: Challenge, fix: bool = False) -> list[Finding]:
    """Checks a challenge. With `fix`, it rewrites the prompt, and lists those changes first."""
    prompt = original = read_text(challenge.prompt_path)
    where = shown(challenge.prompt_path)
    reference = challenge.reference_patch
    tests = challenge.tests_patch
    identifiers = _identifiers(project, challenge)
    fixed = []
    if fix and (found := identifiers.find(prompt)):
        prompt = identifiers.remove(prompt)
        fixed.append(f"removed {plural(len(found), 'identifier')} from the prompt")

    findings = []
    for line, kind, text in identifiers.find(prompt):
        message = f"{kind} leads to the published fix: {text}"
        findings.append(Finding("error", f"{where}:{line}", message, fixable=True))
    if not prompt.strip():
        findings.append(Finding("error", where, "the prompt is empty"))
    if not reference:
        findings.append(
            Finding("error", shown(challenge.reference_path), "the reference patch is empty")
        )

    names: list[str] = []
    texts: list[str] = []
    private: list[str] = []
    with ExitStack() as stack:
        base = solved = None
        commit = challenge.file.source.base_commit
        if (project.root / ".git").exists() and (full := project.git.commit_id(commit)):
            base = stack.enter_context(scratch_tree(project.git, full))
            try:
                solved = _applied(base, reference, shown(challenge.reference_path))
                start = with_empty_list(base) if inline.has_list(tests) else base
                tested = _applied(start, tests, shown(challenge.tests_path))
            except UserError as error:
                findings.append(Finding("error", error.message, error.hint))
            else:
                findings += _protected_reference(challenge, base, solved)
                private = private_needs(base, solved, tested, prompt=prompt)
                names, texts = unstated_needs(base, solved, tested, prompt=prompt)
                names = [name for name in names if name not in private]
        else:
            absent = f"{commit[:12]} is not here, so fairness was not checked; run git fetch"
            findings.append(
                Finding("warning", challenge.file.where("source", "base_commit"), absent)
            )
        findings += _leaked(where, leaks(prompt, reference, base=base, solved=solved))

    if fix and (names or texts or private) and prompt.strip():
        # A name that is also an identifier would be an error at the next lint.
        prompt = identifiers.remove(with_needs(prompt, [*names, *private], texts))
        fixed.append("appended the names and texts that the tests need to the prompt")
    else:
        findings += _unfair(where, names, texts)
        if private:
            message = (
                "is unfair: the hidden tests reach private items that only the reference has: "
                f"{listed(private, _SHOWN)}"
            )
            findings.append(Finding("warning", where, message, fixable=True))
    if prompt != original:
        replace_prompt(challenge, prompt, prompt_origin(challenge))
    return [Finding("fixed", where, message) for message in fixed] + findings


def _identifiers(project: Project, challenge: Challenge) -> Identifiers:
    source = challenge.file.source
    numbers = (challenge_id(source.pull_request), challenge.id)
    urls = (source.remote, source.pull_request, *challenge.file.issues)
    return Identifiers(
        project.git,
        number=next(filter(str.isdecimal, numbers), ""),
        commits=(source.base_commit, challenge.file.fix_commit.lower()),
        urls=(*urls, Site.of(project).url, project.remote_url, *project.remotes.values()),
    )


def _applied(base: Tree, patch: bytes, where: str) -> Tree:
    try:
        return base.with_patch(patch)
    except GitError as error:
        reason = error.message.splitlines()[-1].rpartition("error: ")[2]
        raise UserError(where, f"does not apply to the base commit: {reason}") from None


def _protected_reference(challenge: Challenge, base: Tree, solved: Tree) -> Iterator[Finding]:
    where = challenge.file.where("verify")
    is_protected = matcher(challenge.file.verify.protected, where)
    for path in filter(is_protected, base.paths_changed_in(solved)):
        message = f"the reference changes {path}, but an agent may not: it is protected"
        yield Finding("error", where, message)


def _leaked(where: str, lines: list[tuple[int, str]]) -> Iterator[Finding]:
    for line, code in lines:
        yield Finding(
            "warning" if may_be_a_requirement(code) else "error",
            f"{where}:{line}",
            f"a line of the reference patch leaks the fix: {code}",
        )


def _unfair(where: str, names: list[str], texts: list[str]) -> Iterator[Finding]:
    for kind, items in (("names", names), ("texts", list(map(repr, texts)))):
        if items:
            message = (
                f"may be unfair: the hidden tests need {kind} that neither the prompt nor the "
                f"base has: {listed(items, _SHOWN)}"
            )
            yield Finding("warning", where, message, fixable=True)
