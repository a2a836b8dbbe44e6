"""Checks on a challenge that cost nothing: does its prompt give too much away, or too little?"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from berbench.challenges.fairness import Needs, unstated_needs
from berbench.challenges.forge.site import Site
from berbench.challenges.identifiers import Identifiers
from berbench.challenges.leaks import leaks
from berbench.challenges.split import matcher
from berbench.challenges.tree import Tree, scratch_tree
from berbench.config.challenge import Challenge, challenge_id
from berbench.config.files import read_text, shown, write_atomically
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import GitError
from berbench.text import listed, plural

_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    where: str
    message: str
    is_error: bool = True
    fixable: bool = False


@dataclass(frozen=True)
class Linted:
    findings: list[Finding]  # what remains
    fixed: list[str]


def lint(project: Project, challenge: Challenge, fix: bool = False) -> Linted:
    prompt = original = read_text(challenge.prompt_path)
    reference, tests = challenge.reference_patch, challenge.tests_patch
    identifiers, fixed = _identifiers(project, challenge), []
    if fix and (found := identifiers.find(prompt)):
        prompt = identifiers.remove(prompt)
        fixed.append(f"removed {plural(len(found), 'identifier')} from the prompt")
    where = shown(challenge.prompt_path)
    findings = [
        Finding(f"{where}:{line}", f"{kind} leads to the published fix: {text}", fixable=True)
        for line, kind, text in identifiers.find(prompt)
    ]
    if not prompt.strip():
        findings.append(Finding(where, "the prompt is empty"))
    if not reference:
        findings.append(Finding(shown(challenge.reference_path), "the reference patch is empty"))
    with ExitStack() as stack:
        base, solved, needs = None, None, Needs((), ())
        commit = challenge.file.source.base_commit
        if (project.root / ".git").exists() and (full := project.git.commit_id(commit)):
            base = stack.enter_context(scratch_tree(project.git, full))
            try:
                solved = _applied(base, reference, shown(challenge.reference_path))
                tested = _applied(base, tests, shown(challenge.tests_path))
            except UserError as error:
                findings.append(Finding(error.message, error.hint))
            else:
                findings += _protected_reference(challenge, base, solved)
                needs = unstated_needs(base, solved, tested, prompt)
        else:
            absent = f"{commit[:12]} is not here, so fairness was not checked; run git fetch"
            findings.append(Finding(challenge.file.where("source", "base_commit"), absent, False))
        for leak in leaks(prompt, reference, base, solved):
            message = f"a line of the reference patch leaks the fix: {leak.code}"
            findings.append(Finding(f"{where}:{leak.line}", message, not leak.may_be_a_requirement))
    if fix and needs and prompt.strip():
        # A name that is also an identifier would be an error at the next lint.
        prompt = identifiers.remove(needs.appended_to(prompt))
        fixed.append("appended the names and texts that the tests need to the prompt")
    else:
        findings += _unfair(where, needs)
    if prompt != original:
        write_atomically(challenge.prompt_path, prompt)
    return Linted(findings, fixed)


def _identifiers(project: Project, challenge: Challenge) -> Identifiers:
    source = challenge.file.source
    numbers = (challenge_id(source.pull_request), challenge.id)
    urls = (source.remote, source.pull_request, *challenge.file.issues)
    return Identifiers(
        project.git,
        next(filter(str.isdecimal, numbers), ""),
        (source.base_commit, challenge.file.fix_commit.lower()),
        (*urls, Site.of(project).url, project.remote_url, *project.remotes.values()),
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
        yield Finding(where, f"the reference changes {path}, but an agent may not: it is protected")


def _unfair(where: str, needs: Needs) -> Iterator[Finding]:
    for kind, items in (("names", needs.names), ("texts", tuple(map(repr, needs.texts)))):
        if items:
            message = (
                f"may be unfair: the hidden tests need {kind} that neither the prompt nor the "
                f"base has: {listed(items, _SHOWN)}"
            )
            yield Finding(where, message, is_error=False, fixable=True)
