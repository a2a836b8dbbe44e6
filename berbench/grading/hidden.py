"""A challenge's hidden tests: all that grading knows before it sees a patch."""

from collections.abc import Callable, Iterable, Sequence

from pathspec import GitIgnoreSpec

from berbench.errors import UserError
from berbench.grading.hooks.roles import Roles
from berbench.grading.trees import Edits, PatchError, Trees
from berbench.grading.workspace import Workspace


class HiddenTests:
    """The tests' files and commands, and the rules for what a patch may change.

    They are worked out in one fresh workspace, and hold for every other of the same image.
    `test_id` gives the id under which proofs and grades know a test of that name.
    """

    def __init__(
        self,
        workspace: Workspace,
        *,
        challenge: str,
        tests_patch: bytes,
        reference_patch: bytes,
        commands: Sequence[str],
        timeout_seconds: float,
        protected: Sequence[str],
        test_id: Callable[[str], str],
    ) -> None:
        trees = workspace.trees
        start = workspace.current
        self.commands = commands
        self.timeout_seconds = timeout_seconds
        self.test_id = test_id
        self.files = _edits_of(trees, workspace.base_tree, tests_patch, name="tests")
        self.reference = _edits_of(trees, start.tree, reference_patch, name="reference")
        self.protected = _patterns(challenge, protected)
        base = frozenset(start.blobs)
        self.paths = base.union(self.files, self.reference)  # before the pull request and after it
        known = {**self.reference, **self.files}

        def read(paths: Iterable[str]) -> dict[str, str]:
            wanted = set(paths)
            missing = {path: start.blobs[path] for path in wanted - known.keys()}
            known.update((file.path, file) for file in trees.files(missing))
            files = filter(None, map(known.get, wanted))
            return {file.path: file.content.decode(errors="replace") for file in files}

        self.roles = Roles(commands, base, hidden=self.files, fixed=self.reference, read=read)


def _edits_of(trees: Trees, tree: str, patch: bytes, name: str) -> Edits:
    try:
        return trees.edits(tree, trees.apply(tree, patch))
    except PatchError as error:
        raise PatchError(
            f"The {name} patch does not apply: {error.message}",
            "Check that it was made against the base commit, "
            "and that the Dockerfile and setup leave its files as they are.",
        ) from None


def _patterns(challenge: str, protected: Sequence[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(protected)
    except ValueError as error:
        raise UserError(
            f"Challenge {challenge} protects a path wrongly: {error}.",
            "Write patterns as in a .gitignore file.",
        ) from None
