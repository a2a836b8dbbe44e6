"""A fresh sandbox with a patch in it, as its author left it: with its own tests, and no others."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from berbench.grading.overlay import write
from berbench.grading.rebuild import repeatable_setup
from berbench.grading.trees import Edits
from berbench.grading.workspace import SetupError, Workspace
from berbench.jobs.grade import hidden_tests
from berbench.jobs.sandboxes import SandboxFactory
from berbench.plan.exam import Exam
from berbench.records.grade import Proof


@dataclass(frozen=True)
class Trial:
    """A challenge on the machine that has its image."""

    sandboxes: SandboxFactory
    exam: Exam
    proof: Proof

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        exam = self.exam
        with self.sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
            yield workspace

    def lay(self, workspace: Workspace, edits: Edits) -> None:
        """Writes the edits, and builds again. If that fails, the workspace keeps the error."""
        if not edits:
            return
        setup = self.proof.setup_again
        if setup is None:
            setup = tuple(repeatable_setup(workspace, hidden_tests(workspace, self.exam)))
        write(workspace, edits)
        try:
            for command in setup:
                workspace.set_up_again(command)
        except SetupError as error:
            workspace.broken_build = error.message


def edits_of(workspace: Workspace, pre_patch: bytes, patch: bytes) -> tuple[Edits, Edits]:
    """What `pre` changed, and what the agent did. Raises PatchError if one does not apply."""
    trees = workspace.trees
    start = workspace.current.tree
    baseline = trees.apply(start, pre_patch)
    return trees.edits(start, baseline), trees.edits(baseline, trees.apply(baseline, patch))
