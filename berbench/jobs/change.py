"""What the steps of a take do to the tree: each one's patch, and the patch of them all."""

from functools import cache

from berbench.grading.redact import Redactor
from berbench.grading.snapshot import MAX_PATCH_BYTES, Guard, TooLarge
from berbench.grading.trees import Patch
from berbench.grading.workspace import Workspace
from berbench.store import layout


class Change:
    """Starts from the workspace's current tree."""

    def __init__(self, workspace: Workspace, redactor: Redactor, reference_patch: bytes) -> None:
        self.ignored: set[str] = set()
        self._workspace, self._violation = workspace, ""
        self._diff = cache(workspace.trees.diff)  # a lone step's patch is the whole one too
        # A fix may need a file that the repository ignores, as the reference did.
        needed = cache(lambda: workspace.trees.paths(reference_patch))
        self._guard = Guard(workspace.current, redactor, keep=lambda path: path in needed())

    def after_step(self) -> tuple[Patch, list[str]]:
        """The step's patch, and any note. A later step may still clear up what is too large."""
        before = self._workspace.current
        try:
            after, self._violation = self._workspace.snapshot(self._guard), ""
        except TooLarge as error:
            self._violation = str(error)
            return Patch(), []
        self.ignored.update(after.ignored)
        notes = ["A secret was redacted from the patch."] if after.redacted else []
        return self._diff(before.tree, after.tree), notes

    def whole(self) -> tuple[Patch, str]:
        """The patch, or an empty one and the limit that it breaks."""
        if self._violation:
            return Patch(), self._violation
        patch = self._diff(self._guard.baseline.tree, self._workspace.current.tree)
        if len(patch.data) > 2 * MAX_PATCH_BYTES:
            return Patch(), str(TooLarge({layout.PATCH: len(patch.data)}))
        return patch, ""
