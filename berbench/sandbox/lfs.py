"""Files in Git LFS, with their content in place of their pointers."""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from berbench.errors import UserError
from berbench.git import FETCH_SECONDS, Git, GitError
from berbench.text import listed, printable
from berbench.units import format_size

MARK = b"version https://git-lfs.github.com/spec/v1"
MAX_BYTES = 1024**3  # of one commit's files together

Origins = Mapping[str, tuple[Git, str]]
"""Where a tree's files come from: a repository and its commit, by the prefix of their paths."""

_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(re.escape(MARK) + rb"\r?\noid sha256:(\w+)\r?\nsize (\d{1,18})\s*")


def put_content(index: Git, origins: Origins, only: Collection[str] | None = None) -> None:
    """Replaces the pointers in a private repository's index, or those at the paths `only`."""
    listing = os.fsdecode(index.run("ls-files", "--stage", "-z")).split("\0")[:-1]
    entries = {path: about.split() for about, path in (line.split("\t", 1) for line in listing)}
    if not any(path.endswith(".gitattributes") for path in entries):
        return
    paths = [path for path in entries if only is None or path in only]
    pointers = _pointers(index, {path: entries[path][1] for path in _filtered(index, paths)})
    if (total := sum(size for _, size in pointers.values())) > MAX_BYTES:
        largest = sorted(pointers, key=lambda path: -pointers[path][1])
        raise UserError(
            f"The files in Git LFS come to {format_size(total)}, over the limit of "
            f"{format_size(MAX_BYTES)}. The largest: {printable(listed(largest))}.",
            "Choose pull requests from before they were added.",
            cause="git_lfs",
        )
    files: dict[str, Path] = {}
    for prefix in sorted(origins, reverse=True):  # a submodule before the repository around it
        own = {p: pointers[p][0] for p in pointers.keys() - files.keys() if p.startswith(prefix)}
        if own:
            files |= _stored(*origins[prefix], own)
    if files:
        names = os.fsencode("".join(f"{file}\n" for file in files.values()))
        ids = index.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=names).split()
        lines = (f"{entries[path][0]} {id}\t{path}\0" for path, id in zip(files, ids, strict=True))
        index.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))


def _filtered(index: Git, paths: Collection[str]) -> list[str]:
    """Those of the paths that the attributes give to Git LFS."""
    asked = os.fsencode("".join(f"{path}\0" for path in paths))
    answer = index.run("check-attr", "--cached", "-z", "--stdin", "filter", stdin=asked)
    fields = os.fsdecode(answer).split("\0")
    return [path for path, value in zip(fields[::3], fields[2::3], strict=False) if value == "lfs"]


def _pointers(index: Git, blobs: Mapping[str, str]) -> dict[str, tuple[str, int]]:
    """The hash and size that each pointer names. A file that was committed whole is none."""
    if not blobs:
        return {}
    ids = "".join(f"{id}\n" for id in set(blobs.values())).encode()
    described = index.run("cat-file", "--batch-check", stdin=ids).splitlines()
    small = [
        words[0]
        for words in map(bytes.split, described)
        if words[1] == b"blob" and int(words[2]) <= _MAX_POINTER_BYTES
    ]
    output = index.run("cat-file", "--batch", stdin=b"".join(id + b"\n" for id in small))
    by_id = {}
    start = 0
    for id in small:
        header = output.index(b"\n", start)
        end = header + 1 + int(output[start:header].split()[2])
        if pointer := _POINTER.fullmatch(output, header + 1, end):
            by_id[id.decode()] = pointer[1].decode(), int(pointer[2])
        start = end + 1
    return {path: by_id[id] for path, id in blobs.items() if id in by_id}


def _stored(repository: Git, commit: str, hashes: Mapping[str, str]) -> dict[str, Path]:
    """Each path's content in the clone's own store, into which Git LFS fetches what it lacks."""
    git_folder = repository.path / repository.text("rev-parse", "--git-common-dir")
    store = git_folder / repository.text("config", "--default=lfs", "--get", "lfs.storage")
    files = {path: store / "objects" / h[:2] / h[2:4] / h for path, h in hashes.items()}
    missing = [path for path in sorted(files) if not _is_whole(files[path])]
    causes = ""
    for remote in sorted(repository.remotes(), key=lambda name: name != "origin"):
        if missing:
            try:
                fetch = ("lfs", "fetch", "--include=", "--exclude=", "--", remote, commit)
                repository.run(*fetch, timeout_seconds=5 * FETCH_SECONDS)
            except GitError as error:
                causes += f"\n{remote}: {error.message.splitlines()[0]}"
            missing = [path for path in missing if not _is_whole(files[path])]
    if missing:
        raise UserError(
            printable(
                f"Commit {commit[:12]} keeps {listed(missing)} in Git LFS, "
                f"and the content is not in this clone.{causes}"
            ),
            "Install Git LFS, and fetch the files: git lfs fetch --all",
            cause="git_lfs",
        )
    return files


def _is_whole(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.name
    return False
