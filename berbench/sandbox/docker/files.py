"""A container's files, handled by root with the system's programs, which the agent cannot alter."""

import os
import re
from collections.abc import Iterator, Sequence
from shlex import join, quote
from typing import TypeVar

import xxhash

from berbench.sandbox.common import locate, path_parts
from berbench.sandbox.docker.archive import packed, spool, unpacked
from berbench.sandbox.docker.engine import Engine
from berbench.sandbox.docker.shell import Shell
from berbench.sandbox.protocol import File, FileKind, Stat

T = TypeVar("T")

_BATCH = 200  # paths on one command line
_INLINE_BYTES = 24 * 1024  # up to here, printf is quicker than an upload
_FIND = r"find . -name .git -prune -o \( -type f -o -type l \) -printf '%y %m %s %i/%T@/%C@ %P\0'"
_FUNCTIONS = """
plain() { for each; do [ -d "$each" ] && [ ! -L "$each" ] || return; done; }
folder() { plain "$1" || { rm -f "$1"; mkdir "$1"; chown "$owner" "$1"; }; }
"""


class ContainerFiles:
    """Works in folders at or below `bases`, which the agent cannot replace. Anything below a base
    may be a link, and is checked before it is entered."""

    def __init__(
        self, engine: Engine, shell: Shell, bases: Sequence[str], *, gnu_find: bool, tar: bool
    ) -> None:
        self._bases = bases
        self._api = engine.api
        self._shell = shell
        self._gnu_find = gnu_find
        self._tar = tar
        shell.run_in_place(_FUNCTIONS)

    def scan(self, folder: str) -> dict[str, Stat]:
        if not self._shell.run_in_place(f"! plain {join(self._parents(folder))} || echo found"):
            return {}
        if not self._gnu_find:
            return {
                file.path: Stat(
                    file.kind, len(file.content), xxhash.xxh3_128_hexdigest(file.content)
                )
                for file in self._download(folder)
                if ".git" not in file.path.split("/")
            }
        found = {}
        listing = self._shell.run(f"cd {quote(folder)}; {_FIND}")
        for line in os.fsdecode(listing).split("\0")[:-1]:
            letter, mode, size, stamp, path = line.split(" ", 4)
            kind: FileKind = "executable" if int(mode, 8) & 0o100 else "file"
            found[path] = Stat("symlink" if letter == "l" else kind, int(size), stamp)
        return found

    def read(self, folder: str, paths: Sequence[str]) -> Iterator[File]:
        present = [path for batch in _batches(paths) for path in self._present(folder, batch)]
        if present and not self._tar:
            wanted = set(present)
            yield from (file for file in self._download(folder) if file.path in wanted)
            return
        for batch in _batches(present):
            with spool() as archive:
                names = join(f"./{path}" for path in batch)
                # Exit 1 is for a file that a kept process changed meanwhile.
                self._shell.run(
                    f"cd {quote(folder)}; tar -cf - {names} || [ $? = 1 ]",
                    archive.write,  # type: ignore[arg-type]
                )
                yield from unpacked(archive)

    def write(self, folder: str, files: Sequence[File], remove: Sequence[str], owner: str) -> None:
        script = [f"owner={owner}"]
        for path in remove:
            script.append(
                f"! plain {join(self._parents(folder, path))} || rm -rf {quote(f'{folder}/{path}')}"
            )
        parents = self._parents(folder)
        parents += [up for file in files for up in self._parents(folder, file.path)]
        script += [f"folder {quote(parent)}" for parent in dict.fromkeys(parents)]
        targets = [join(batch) for batch in _batches([f"{folder}/{file.path}" for file in files])]
        script += [f"rm -rf {batch}" for batch in targets]
        if sum(len(file.content) + 256 for file in files) <= _INLINE_BYTES:
            script += [_creation(quote(f"{folder}/{file.path}"), file) for file in files]
        else:
            self._shell.run("\n".join(script))
            with packed(files) as archive:
                self._api.put_archive(self._shell.container, folder, archive)
            script = []
        self._shell.run("\n".join([*script, *(f"chown -h {owner} {batch}" for batch in targets)]))

    def _parents(self, folder: str, path: str = "") -> list[str]:
        """The folders below the base that lead to `folder`, and on to `path` in it."""
        base, parts = locate(folder, self._bases)
        if path:
            parts += path_parts(path)[:-1]
        return ["/".join([base, *parts[: depth + 1]]) for depth in range(len(parts))]

    def _present(self, folder: str, paths: Sequence[str]) -> list[str]:
        script = [
            f"plain {join(self._parents(folder, path))} && file={quote(f'{folder}/{path}')} && "
            f'{{ [ -L "$file" ] || [ -f "$file" ]; }} && echo {index}'
            for index, path in enumerate(paths)
        ]
        found = self._shell.run_in_place("\n".join([*script, ":"]))
        return [paths[int(index)] for index in found.split()]

    def _download(self, folder: str) -> Iterator[File]:
        chunks, _ = self._api.get_archive(self._shell.container, folder)
        with spool() as archive:
            for chunk in chunks:
                archive.write(chunk)
            yield from unpacked(archive)


def _creation(target: str, file: File) -> str:
    if file.kind == "symlink":
        return f"ln -s -- {quote(os.fsdecode(file.content))} {target}"
    text = re.sub(rb"[^A-Za-z0-9 _.,:/()=]", lambda byte: b"\\%03o" % byte[0][0], file.content)
    mode = f"; chmod 755 {target}" if file.kind == "executable" else ""
    return f"printf '{text.decode()}' >{target}{mode}"


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))
