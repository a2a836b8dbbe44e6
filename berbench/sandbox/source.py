"""A base commit as sandboxes get it: its tree less `.ber/` and its tags, with no history."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from berbench.errors import UserError
from berbench.git import Git, GitError
from berbench.paths import cache_dir
from berbench.sandbox.tags import add_tags, list_tags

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
_LFS_POINTER = "^version https://git-lfs[.]github[.]com/spec/v1$"


@dataclass(frozen=True)
class Source:
    """A private repository, never changed, that holds nothing but the one commit."""

    git: Git
    tree: str
    origin: Git  # the repository that it was made from, which a worker does not have
    commit: str  # there

    @classmethod
    def of(cls, repository: Git, commit: str) -> "Source":
        folder = made_once(_folder(commit), lambda staging: _extract(repository, commit, staging))
        tree = (folder / "tree").read_text()
        return cls(Git(folder, private=True), tree, origin=repository, commit=commit)

    @cached_property
    def tags(self) -> str:
        """Those that a checkout gets: today's or, on a worker, those that it was sent."""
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
    def is_here(commit: str) -> bool:
        return _folder(commit).is_dir() and _tags_file(commit).is_file()

    @staticmethod
    def unpack(commit: str, files: Mapping[str, bytes]) -> None:
        def write(staging: Path) -> Path:
            made = Git.create(staging / "made").path
            for name in files.keys() - {_TAGS}:
                (made / name).parent.mkdir(parents=True, exist_ok=True)
                (made / name).write_bytes(files[name])
            return made

        made_once(_folder(commit), write)
        with tempfile.TemporaryDirectory(dir=_folder(commit).parent, prefix=".new-") as staging:
            Path(staging, _TAGS).write_bytes(files[_TAGS])
            Path(staging, _TAGS).replace(_tags_file(commit))

    def checkout(self, folder: Path) -> None:
        """Fills the empty `folder` with the tree, byte for byte, and a `.git` of its own."""
        own = folder / ".git"
        shutil.copytree(self.git.path, own, ignore=shutil.ignore_patterns("tree"))
        (own / "config").write_text(_AGENT_GIT_CONFIG)
        # Outranks the tree's own attributes, which could rewrite line ends or run filters.
        (own / "info").mkdir(exist_ok=True)
        (own / "info" / "attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
        git = Git(own, private=True)
        git.run("read-tree", "--reset", "-u", "HEAD", env={"GIT_WORK_TREE": str(folder)})
        if self.tags:
            add_tags(git, self.tags)
            shutil.rmtree(own / "logs", ignore_errors=True)  # they name this machine's user


def _folder(commit: str) -> Path:
    return cache_dir() / "sources" / commit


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


def _extract(repository: Git, commit: str, staging: Path) -> Path:
    _fetch_if_absent(repository, commit)
    bench = Git.create(staging / "bench")
    entries = _copy_tree(repository, commit, bench, prefix=b"")
    bench.run("update-index", "-z", "--index-info", stdin=b"".join(e + b"\0" for e in entries))
    tree = bench.text("write-tree")
    _refuse_lfs(bench, tree, commit)
    head = bench.text("commit-tree", "-m", "Base", tree, env=_AUTHOR)

    # Packed anew, so that nothing that the commit does not reach comes along.
    made = Git.create(staging / "made")
    pack = made.objects() / "pack"
    pack.mkdir()
    bench.run("pack-objects", "-q", "--revs", str(pack / "pack"), stdin=f"{head}\n".encode())
    (made.path / "refs" / "heads" / "main").write_text(f"{head}\n")
    (made.path / "tree").write_text(tree)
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
    depth = ["--depth=1"] if shallow else []
    causes = ""
    for remote in sorted(repository.remotes(), key=lambda name: name != "origin"):
        try:
            repository.run("fetch", "-q", "--no-tags", *depth, "--", remote, commit)
            return
        except GitError as error:
            causes += f"\n{remote}: {error.message}"
    raise UserError(
        f"The base commit {commit} is not in {repository.path}, and could not be fetched.{causes}",
        "Fetch the history that holds it: git fetch" + (" --unshallow" if shallow else " --all"),
        cause="missing_commit",
    )


def _copy_tree(repository: Git, commit: str, bench: Git, prefix: bytes) -> list[bytes]:
    """Copies the tree's objects and lists its files, with submodules as plain files."""
    tree = repository.run("rev-parse", f"{commit}^{{tree}}")
    pack = repository.run("pack-objects", "-q", "--revs", "--stdout", stdin=tree)
    bench.run("index-pack", "--stdin", stdin=pack)
    entries = []
    for entry in repository.run("ls-tree", "-r", "-z", "--full-tree", commit).split(b"\0")[:-1]:
        description, _, path = entry.partition(b"\t")
        if (prefix + path).startswith(b".ber/"):
            continue
        if not description.startswith(b"160000"):
            entries.append(description + b"\t" + prefix + path)
            continue
        submodule = Git(repository.path / os.fsdecode(path))
        pinned = description[-40:].decode()
        if not (submodule.path / ".git").exists() or not submodule.commit_id(pinned):
            raise UserError(
                f"The submodule {os.fsdecode(prefix + path)} is not here at commit {pinned}.",
                "Fetch it with: git submodule update --init --recursive",
                cause="missing_submodule",
            )
        entries += _copy_tree(submodule, pinned, bench, prefix + path + b"/")
    return entries


def _refuse_lfs(bench: Git, tree: str, commit: str) -> None:
    def files_with(pattern: str, *paths: str) -> list[str]:
        try:
            found = bench.text("grep", "-l", "-z", "-I", "-E", pattern, tree, "--", *paths)
        except GitError:  # no match
            return []
        return [name.partition(":")[2] for name in found.split("\0") if name]

    names = bench.text("ls-files", "-z").split("\0")
    attributes = [name for name in names if re.search(r"(^|/)\.gitattributes$", name)]
    if attributes and files_with("filter=lfs", *attributes) and (found := files_with(_LFS_POINTER)):
        raise UserError(
            f"Commit {commit[:12]} keeps {', '.join(found[:5])} in Git LFS, "
            "so a sandbox would get pointers in place of the content.",
            "Git LFS is not supported: choose pull requests whose base has no LFS files.",
            cause="git_lfs",
        )
