"""A base commit as sandboxes get it: its tree less `.ber/` and its tags, with no history."""

import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from berbench.errors import UserError
from berbench.git import Git, GitError
from berbench.paths import cache_dir
from berbench.sandbox import lfs, submodules
from berbench.sandbox.tags import add_tags, list_tags
from berbench.text import printable

_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (
        ("NAME", "base"),
        ("EMAIL", "base@example.invalid"),
        ("DATE", "2000-01-01T00:00:00Z"),
    )
}
_AGENT_GIT_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tbare = false
[user]
\tname = agent
\temail = agent@example.invalid
"""
_TAGS = "tags"  # among the packed files
_EMPTY = "empty"  # the file that lists the submodules which are left out
_warned_of: set[tuple[Path, str]] = set()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """A private repository, never changed, that holds nothing but the one commit."""

    git: Git
    tree: str
    origin: Git  # the repository that it was made from, which a worker does not have
    commit: str  # there

    @classmethod
    def of(cls, repository: Git, commit: str, skip: Sequence[str] = ()) -> "Source":
        """Makes it, or finds it in the cache. `skip` are the submodules to leave out."""
        folder = _folder(commit, skip)
        if not folder.is_dir():
            if _sent(commit, skip).is_dir() and not repository.commit_id(commit):
                folder = _sent(commit, skip)
            else:
                folder = _make(repository, commit, skip)
        tree = (folder / "tree").read_text()
        return cls(Git(folder, private=True), tree, origin=repository, commit=commit)

    @cached_property
    def left_out(self) -> list[str]:
        """The submodules that are skipped, or could not be had. Each is an empty folder."""
        with suppress(FileNotFoundError):
            return os.fsdecode((self.git.path / _EMPTY).read_bytes()).split("\0")
        return []

    def left_out_in(self, output: str) -> str:
        """The first submodule that is left out and that `output` names, if any."""
        for path in self.left_out:
            as_path = rf"(?:(?<![\w/.-])|/workspace/|\./){re.escape(path)}[/'\"`]"
            as_module = rf"['\"`]{re.escape(path.rpartition('/')[2])}['\"`.]"
            if re.search(f"{as_path}|{as_module}", output):
                return printable(path)
        return ""

    @cached_property
    def tags(self) -> str:
        """The tags that a checkout gets: today's or, on a worker, those that it was sent."""
        try:
            return list_tags(self.origin, self.commit)
        except GitError:
            with suppress(FileNotFoundError):
                return os.fsdecode(_tags_file(self.commit).read_bytes())
            return ""

    @property
    def id(self) -> str:
        """Names all that a checkout holds."""
        if self.tags:
            return f"{self.tree}-{hashlib.sha256(os.fsencode(self.tags)).hexdigest()[:16]}"
        return self.tree

    def packed(self) -> dict[str, bytes]:
        """Its files, for a machine that has no checkout."""
        folder = self.git.path
        files = (path for path in folder.rglob("*") if path.is_file())
        packed = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
        return packed | {_TAGS: os.fsencode(self.tags)}

    @staticmethod
    def is_here(commit: str, skip: Sequence[str] = ()) -> bool:
        return _sent(commit, skip).is_dir() and _tags_file(commit).is_file()

    @staticmethod
    def unpack(commit: str, files: Mapping[str, bytes], skip: Sequence[str] = ()) -> None:
        """Keeps the files that `packed` gave on another machine, for `of` to find."""

        def write(staging: Path) -> Path:
            made = Git.create(staging / "made").path
            for name in files.keys() - {_TAGS}:
                (made / name).parent.mkdir(parents=True, exist_ok=True)
                (made / name).write_bytes(files[name])
            return made

        folder = made_once(_sent(commit, skip), write)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".new-") as staging:
            Path(staging, _TAGS).write_bytes(files[_TAGS])
            Path(staging, _TAGS).replace(_tags_file(commit))

    def checkout(self, folder: Path) -> None:
        """Fills the empty `folder` with the tree, byte for byte, and a `.git` of its own."""
        own = folder / ".git"
        shutil.copytree(self.git.path, own, ignore=shutil.ignore_patterns("tree", _EMPTY))
        (own / "config").write_text(_AGENT_GIT_CONFIG)
        # Outranks the tree's own attributes, which could rewrite line ends or run filters.
        (own / "info").mkdir(exist_ok=True)
        (own / "info" / "attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
        git = Git(own, private=True)
        git.run("read-tree", "--reset", "-u", "HEAD", env={"GIT_WORK_TREE": str(folder)})
        for path in self.left_out:
            (folder / path).mkdir(parents=True, exist_ok=True)
        if self.tags:
            add_tags(git, self.tags)
            shutil.rmtree(own / "logs", ignore_errors=True)  # they name this machine's user


def _folder(commit: str, skip: Sequence[str], missing: Sequence[str] = ()) -> Path:
    """Names a source's folder. One that lacks a submodule has its own, so a later fetch counts."""
    name = commit
    if skip or missing:
        left_out = ascii([sorted(skip), sorted(missing)]).encode()
        name += f"-{hashlib.sha256(left_out).hexdigest()[:16]}"
    return cache_dir() / "sources" / name


def _sent(commit: str, skip: Sequence[str]) -> Path:
    """Where a worker keeps what it was sent."""
    return _folder(commit, skip).with_suffix(".sent")


def _tags_file(commit: str) -> Path:
    return cache_dir() / "sources" / f"{commit}.tags"


def made_once(folder: Path, make: Callable[[Path], Path]) -> Path:
    """`folder`, whole. If it is absent, `make` gets a staging folder and returns its work there."""
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".new-") as staging:
            made = make(Path(staging))
            try:
                made.rename(folder)
            except OSError:
                if not folder.is_dir():  # else another thread or process was quicker
                    raise
    return folder


def _make(repository: Git, commit: str, skip: Sequence[str]) -> Path:
    _fetch_if_absent(repository, commit)
    origins = {"": (repository, commit)}
    empty = []
    for path, found, pinned in submodules.locate(repository, commit, skip):
        if found:
            origins[f"{path}/"] = found, pinned
        else:
            empty.append(path)
    missing = [path for path in empty if not submodules.is_skipped(path, skip)]
    for path in missing:
        if (repository.path, path) not in _warned_of:
            _warned_of.add((repository.path, path))
            log.warning(
                f"The submodule {printable(path)} is not in this clone, so sandboxes do without. "
                "If the tests need it: git submodule update --init --recursive. "
                "If not, name it in environment.skip_submodules."
            )
    folder = _folder(commit, skip, missing)
    return made_once(folder, lambda staging: _extract(origins, empty, staging))


def _extract(origins: lfs.Origins, empty: Sequence[str], staging: Path) -> Path:
    scratch = Git.create(staging / "scratch")
    entries = [
        entry for prefix in origins for entry in _copy_tree(*origins[prefix], scratch, prefix)
    ]
    scratch.run("update-index", "-z", "--index-info", stdin=b"".join(e + b"\0" for e in entries))
    lfs.put_content(scratch, origins)
    tree = scratch.text("write-tree")
    head = scratch.text("commit-tree", "-m", "Base", tree, env=_AUTHOR)

    # Packed anew, so that nothing that the commit does not reach comes along.
    made = Git.create(staging / "made")
    pack = made.objects() / "pack"
    pack.mkdir()
    scratch.run("pack-objects", "-q", "--revs", str(pack / "pack"), stdin=f"{head}\n".encode())
    (made.path / "refs" / "heads" / "main").write_text(f"{head}\n")
    (made.path / "tree").write_text(tree)
    if empty:
        (made.path / _EMPTY).write_bytes(os.fsencode("\0".join(empty)))
    return made.path


def _fetch_if_absent(repository: Git, commit: str) -> None:
    if repository.commit_id(commit):
        return
    from filelock import FileLock

    # One at a time: git refuses a second fetch into a shallow clone, rather than wait.
    git_folder = repository.path / repository.text("rev-parse", "--git-common-dir")
    with ExitStack() as stack:
        with suppress(OSError):  # then git cannot write there either, and will say so
            stack.enter_context(FileLock(git_folder / "berbench-fetch"))
        if not repository.commit_id(commit):
            _fetch(repository, commit)


def _fetch(repository: Git, commit: str) -> None:
    shallow = repository.text("rev-parse", "--is-shallow-repository") == "true"
    depth = []
    hint = "Fetch the history that holds it: git fetch --all"
    if shallow:
        depth = ["--depth=1"]
        hint = "Fetch the history that holds it: git fetch --unshallow"
    causes = ""
    for remote in sorted(repository.remotes(), key=lambda name: name != "origin"):
        try:
            repository.run("fetch", "-q", "--no-tags", *depth, "--", remote, commit)
            return
        except GitError as error:
            causes += f"\n{remote}: {error.message}"
    raise UserError(
        f"The base commit {commit} is not in {repository.path}, and could not be fetched.{causes}",
        hint,
        cause="missing_commit",
    )


def _copy_tree(repository: Git, commit: str, scratch: Git, prefix: str) -> list[bytes]:
    """Copies the tree's objects, and lists its files below `prefix`."""
    tree = repository.run("rev-parse", f"{commit}^{{tree}}")
    pack = repository.run("pack-objects", "-q", "--revs", "--stdout", stdin=tree)
    scratch.run("index-pack", "--stdin", stdin=pack)
    entries = []
    for entry in repository.run("ls-tree", "-r", "-z", "--full-tree", commit).split(b"\0")[:-1]:
        description, _, path = entry.partition(b"\t")
        path = os.fsencode(prefix) + path
        if not path.startswith(b".ber/") and not description.startswith(b"160000"):
            entries.append(description + b"\t" + path)
    return entries
