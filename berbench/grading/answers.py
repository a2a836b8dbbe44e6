"""All that grading knows of a challenge before it sees a patch. It is worked out once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pathspec import GitIgnoreSpec

from berbench.errors import UserError
from berbench.grading.hooks.roles import Roles
from berbench.grading.trees import PatchError, Trees
from berbench.grading.workspace import Workspace
from berbench.plan.exam import Exam
from berbench.sandbox.protocol import File

Edits = Mapping[str, File | None]
"""What each path is to become: None where it goes."""


@dataclass(frozen=True)
class Answers:
    hidden: Edits
    reference: Edits
    protected: GitIgnoreSpec
    roles: Roles
    paths: frozenset[str]  # before the pull request and after it


_KNOWN: WeakKeyDictionary[Exam, Answers] = WeakKeyDictionary()


def answers_of(workspace: Workspace, exam: Exam) -> Answers:
    if exam not in _KNOWN:
        _KNOWN[exam] = _work_out(workspace, exam)
    return _KNOWN[exam]


def edits(trees: Trees, old: str, new: str) -> Edits:
    changes = trees.changes(old, new)
    files = trees.files({path: blob for path, blob in changes.items() if blob})
    return dict.fromkeys(changes) | {file.path: file for file in files}


def _work_out(workspace: Workspace, exam: Exam) -> Answers:
    trees, start = workspace.trees, workspace.current

    def applied(name: str, tree: str, patch: bytes) -> Edits:
        try:
            return edits(trees, tree, trees.apply(tree, patch))
        except PatchError as error:
            raise PatchError(
                f"The {name} patch does not apply: {error.message}",
                "Check that it was made against the base commit, "
                "and that the Dockerfile and setup leave its files as they are.",
            ) from None

    hidden = applied("tests", workspace.image.source.tree, exam.tests_patch)
    reference = applied("reference", start.tree, exam.reference_patch)
    known = {**reference, **hidden}

    def read(paths: Iterable[str]) -> dict[str, str]:
        wanted = set(paths)
        missing = {path: start.blobs[path] for path in wanted - known.keys()}
        known.update((file.path, file) for file in trees.files(missing))
        files = filter(None, map(known.get, wanted))
        return {file.path: file.content.decode(errors="replace") for file in files}

    try:
        protected = GitIgnoreSpec.from_lines(exam.grader.protected)
    except ValueError as error:
        raise UserError(
            f"Challenge {exam.id} protects a path wrongly: {error}.",
            "Write patterns as in a .gitignore file.",
        ) from None
    base = frozenset(start.blobs)
    roles = Roles(exam.grader.commands, base, hidden, reference, read)
    return Answers(hidden, reference, protected, roles, base.union(hidden, reference))
