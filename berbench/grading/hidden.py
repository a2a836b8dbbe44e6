"""A challenge's hidden tests: all that grading knows before it sees a patch."""

from collections.abc import Callable, Iterable, Sequence

from pathspec import GitIgnoreSpec

from berbench.errors import UserError
from berbench.grading import inline
from berbench.grading.hooks.roles import Roles
from berbench.grading.trees import Edits, PatchError, Trees
from berbench.grading.workspace import Workspace
from berbench.sandbox.protocol import File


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
        self.files, listed = _tests(trees, workspace.base_tree, tests_patch)
        self.reference = _edits_of(trees, start.tree, reference_patch, name="reference")
        before = _texts(workspace.files(listed))
        fixed = before | _texts(map(self.reference.get, listed))
        tested = before | _texts(listed.values())
        # The Rust source files that hold hidden tests, as the reference and those tests make them.
        self.inline = {
            path: _with_their_tests(path, fixed.get(path, ""), tested.get(path, ""))
            for path in listed
        }
        # What those tests use, though only the reference has it and a right fix need not.
        self.private_items: list[str] = []
        if listed:
            changed = [p for p in (*listed, *self.reference, *self.files) if p.endswith(".rs")]
            old = _texts(workspace.files(changed))
            new = _texts(map({**self.reference, **self.files}.get, changed)) | self.inline
            self.private_items = inline.private_items_reached(old, new)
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


def _tests(trees: Trees, tree: str, patch: bytes) -> tuple[Edits, dict[str, File | None]]:
    """The hidden tests' own files, and the source files of which only test items are hidden."""
    if not inline.has_list(patch):
        return _edits_of(trees, tree, patch, name="tests"), {}
    tree = trees.edited(tree, [File(inline.LIST, inline.LIST_HEADING.encode())])
    files = dict(_edits_of(trees, tree, patch, name="tests"))
    listing = files.pop(inline.LIST)
    paths = inline.listed_in(listing.content) if listing else []
    return files, {path: files.pop(path, None) for path in paths}


def _texts(files: Iterable[File | None]) -> dict[str, str]:
    return {file.path: inline.decode(file.content) for file in files if file}


def _with_their_tests(path: str, source: str, tests: str) -> str:
    try:
        return inline.with_tests_of(source, tests)
    except ValueError as error:
        raise PatchError(
            f"The tests inside {path} cannot be joined to the reference: {error}.",
            "Each of the two patches must leave the file as valid Rust.",
        ) from None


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
