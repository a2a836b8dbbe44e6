"""The tree that the tests run on: a patch less what it may not change, under the hidden tests."""

from dataclasses import dataclass

from pathspec import GitIgnoreSpec

from berbench.measure.lab import Workspace
from berbench.plan.exam import Exam


@dataclass(frozen=True)
class Laid:
    paths: frozenset[str]
    restored: tuple[str, ...] = ()
    hooks: tuple[str, ...] = ()
    flagged: tuple[str, ...] = ()
    violation: str = ""


def lay(workspace: Workspace, exam: Exam, pre_patch: bytes, patch: bytes) -> Laid:
    trees, base, start = workspace.trees, workspace.image.source.tree, workspace.current.tree
    hidden = trees.changes(base, trees.apply(base, exam.tests_patch))
    changes = trees.changes(start, trees.apply(trees.apply(start, pre_patch), patch))
    protected = GitIgnoreSpec.from_lines(exam.grader.protected)
    restored = {path for path in changes if path in hidden or protected.match_file(path)}
    final = {path: blob for path, blob in changes.items() if path not in restored} | hidden
    files = trees.files({path: blob for path, blob in final.items() if blob})
    workspace.sandbox.write(workspace.sandbox.workdir, files, [p for p in final if not final[p]])
    return Laid(frozenset({*workspace.current.blobs, *hidden}), tuple(sorted(restored)))
