"""Git trees: what is in one, and what differs between two."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from berbench.challenges.background import run_on_each
from berbench.git import Git, GitError
from berbench.sandbox import lfs

SUBMODULE_MODE = "160000"
_RAW_DIFF = ("-r", "-z", "--no-renames", "--ignore-submodules=none")


class FileChange(NamedTuple):
    raw: str  # as git prints it: ":OLD-MODE NEW-MODE OLD-ID NEW-ID STATUS"
    path: str

    @property
    def deleted(self) -> bool:
        return self.raw[-1] == "D"

    @property
    def blobs(self) -> list[str]:
        """The ids of the old content and the new. One is all zeros where there is no file."""
        return self.raw.split()[2:4]

    @property
    def is_plain_file(self) -> bool:
        return all(mode[:3] in ("100", "000") for mode in self.raw[1:].split()[:2])

    @property
    def submodule(self) -> bool:
        return SUBMODULE_MODE in self.raw[:15]


def changes_between(git: Git, old: str, new: str) -> list[FileChange]:
    """Lists the paths that differ between two commits. A rename is two paths."""
    fields = os.fsdecode(git.run("diff-tree", *_RAW_DIFF, old, new, "--")).split("\0")[:-1]
    return list(map(FileChange, fields[::2], fields[1::2]))


def changes_in_batches(
    git: Git, batches: Iterable[Sequence[tuple[str, str]]], at_a_time: int
) -> Iterator[list[list[FileChange]]]:
    """Does the same for batches of pairs of trees, old then new, with one call of git a batch.

    Given commits in place of trees, git would spend a quarter of its time on reading them.
    """
    asked, ahead = tee(batches)
    inputs = ("".join(f"{old} {new}\n" for old, new in pairs).encode() for pairs in ahead)
    listings = run_on_each(git, ("diff-tree", *_RAW_DIFF, "--stdin"), inputs, at_a_time=at_a_time)
    for pairs, listing in zip(asked, listings, strict=True):
        found = _changes_by_pair(listing)
        if len(found) != len(pairs):  # git passes over a pair that it cannot read
            raise GitError("git lacks a commit's tree.", "Fetch it with: git fetch --refetch")
        yield found


def _changes_by_pair(listing: bytes) -> list[list[FileChange]]:
    found: list[list[FileChange]] = []
    fields = iter(os.fsdecode(listing).split("\0"))
    for field in fields:
        # git repeats each pair on a line, before that pair's changes.
        *echoed, raw = field.split("\n")
        for _ in echoed:
            found.append([])
        if raw:
            found[-1].append(FileChange(raw, next(fields)))
    return found


def read_blobs(git: Git, ids: Sequence[str]) -> list[bytes]:
    """Gives each blob's content in one call of git. An id of zeros gives none."""
    wanted = [id for id in ids if id.strip("0")]
    found = {}
    if wanted:
        output = git.run("cat-file", "--batch", stdin="".join(f"{id}\n" for id in wanted).encode())
        stream = io.BytesIO(output)
        for id in wanted:
            header = stream.readline().split()
            if header[1] == b"missing":
                raise GitError(f"git lacks the object {id}.", "Fetch it with: git fetch --refetch")
            found[id] = stream.read(int(header[2]) + 1)[:-1]
    return [found.get(id, b"") for id in ids]


@dataclass(frozen=True)
class Tree:
    git: Git
    id: str  # of a tree, or of its commit

    @cached_property
    def _entries(self) -> dict[str, list[str]]:
        """Each path's mode, type and id."""
        listing = os.fsdecode(self.git.run("ls-tree", "-r", "-z", "--full-tree", self.id))
        entries = (entry.split("\t", 1) for entry in listing.split("\0")[:-1])
        return {path: fields.split() for fields, path in entries}

    @cached_property
    def modes(self) -> dict[str, str]:
        return {path: fields[0] for path, fields in self._entries.items()}

    def __contains__(self, path: object) -> bool:
        return str(path) in self.modes

    def read(self, path: str | PurePosixPath) -> str:
        """Gives a file's text, which is empty if it is not there."""
        if self.modes.get(str(path), SUBMODULE_MODE) == SUBMODULE_MODE:
            return ""
        return self.git.run("cat-file", "blob", f"{self.id}:{path}").decode(errors="replace")

    def read_many(self, paths: Iterable[str]) -> dict[str, str]:
        """Gives the text of each of these files that is there."""
        files = [path for path in paths if self.modes.get(path, SUBMODULE_MODE) != SUBMODULE_MODE]
        contents = read_blobs(self.git, [self._entries[path][2] for path in files])
        return {p: data.decode(errors="replace") for p, data in zip(files, contents, strict=True)}

    def nearest(self, path: str, *names: str) -> PurePosixPath:
        """The closest folder above `path` that holds one of `names`, or else the root."""
        folders = PurePosixPath(path).parents
        return next((f for f in folders if any(f / name in self for name in names)), folders[-1])

    def paths_changed_in(self, other: "Tree") -> list[str]:
        options = ("-r", "-z", "--no-renames", "--name-only")
        return os.fsdecode(self.git.run("diff-tree", *options, self.id, other.id)).split("\0")[:-1]

    def mentions(self, text: str, whole_word: bool = False) -> bool:
        """Whether any text file holds this text."""
        options = ["-q", "-I", "-F"]
        if whole_word:
            options.append("-w")
        try:
            self.git.run("grep", *options, "-f", "-", self.id, stdin=text.encode(errors="replace"))
        except GitError:  # no match
            return False
        return True

    def files_that_mention(self, texts: Iterable[str]) -> list[str]:
        patterns = os.fsencode("\n".join(filter(None, texts)))
        options = ("-l", "-z", "-I", "-F", "--full-name", "--no-color", "-f", "-")
        try:
            listing = self.git.run("grep", *options, self.id, stdin=patterns)
        except GitError:  # no match
            return []
        return [entry.partition(":")[2] for entry in os.fsdecode(listing).split("\0")[:-1]]

    # What follows writes objects, so it is for the trees that `scratch_tree` gives.

    def with_changes(self, changes: Iterable[FileChange]) -> "Tree":
        fields = ((change.raw.split(), change.path) for change in changes)
        entries = "".join(f"{raw[1]} {raw[3]}\t{path}\0" for raw, path in fields)
        return self._after("update-index", "-z", "--index-info", stdin=os.fsencode(entries))

    def with_files(self, contents: Mapping[str, bytes]) -> "Tree":
        """Adds or replaces these files. One that is there already keeps its mode."""
        entries = ""
        for path, content in contents.items():
            id = self.git.text("hash-object", "-w", "--no-filters", "--stdin", stdin=content)
            entries += f"{self.modes.get(path, '100644')} {id}\t{path}\0"
        if not entries:
            return self
        return self._after("update-index", "-z", "--index-info", stdin=os.fsencode(entries))

    def with_patch(self, patch: bytes) -> "Tree":
        return self._after("apply", "--cached", stdin=patch) if patch else self

    def patch_to(self, other: "Tree") -> bytes:
        options = ("-r", "-p", "--binary", "--full-index", "--no-renames")
        return self.git.run("diff-tree", *options, self.id, other.id)

    def with_lfs_content(self, patch: bytes, repository: Git, commits: Sequence[str]) -> bytes:
        """Rewrites a patch of this tree for a sandbox, which has no pointers into Git LFS.

        `commits` are the base and the fix. Raises UserError if their content cannot be had.
        """
        if lfs.MARK not in patch:
            return patch
        other = self.with_patch(patch)
        changed = set(self.paths_changed_in(other))
        trees = []
        for tree, commit in zip((self, other), commits, strict=True):
            self.git.run("read-tree", tree.id)
            lfs.put_content(self.git, {"": (repository, commit)}, only=changed)
            trees.append(Tree(self.git, self.git.text("write-tree", "--missing-ok")))
        return trees[0].patch_to(trees[1])

    def _after(self, *command: str, stdin: bytes) -> "Tree":
        self.git.run("read-tree", self.id)
        self.git.run(*command, stdin=stdin)
        return Tree(self.git, self.git.text("write-tree", "--missing-ok"))


@contextmanager
def scratch_tree(repository: Git, commit: str) -> Iterator[Tree]:
    """The commit's tree in a throwaway repository, out of reach of the user's git settings."""
    with tempfile.TemporaryDirectory(prefix="berbench-") as folder:
        git = Git.create(Path(folder), repository)
        yield Tree(git, git.text("rev-parse", f"{commit}^{{tree}}"))
