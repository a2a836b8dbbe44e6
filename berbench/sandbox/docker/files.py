"""A container's files, handled by root with the system's programs, which the agent cannot alter.

Each folder lies at or below a `base`, which the agent cannot replace. Anything below that may be a
link, and is checked before it is entered. The shell must have run `FUNCTIONS`.
"""

import os
import string
from collections.abc import Iterator, Sequence
from shlex import join, quote
from typing import TypeVar

import xxhash

from berbench.sandbox.common import locate, path_parts
from berbench.sandbox.docker.archive import packed, spool, unpacked
from berbench.sandbox.docker.shell import Shell
from berbench.sandbox.protocol import File, FileKind, Stat

T = TypeVar("T")

_BATCH = 200  # paths on one command line
# Up to these, printf is quicker than an upload.
_PRINTED_FILES = 100
_PRINTED_BYTES = 384 * 1024
_PRINTED_BYTES_IN_ANY_SHELL = 24 * 1024
_PLAIN = f"{string.ascii_letters}{string.digits} _.,:/()="
_ESCAPES = [chr(byte) if chr(byte) in _PLAIN else f"\\{byte:03o}" for byte in range(256)]
_FIND = r"find . -name .git -prune -o \( -type f -o -type l \) -printf '%y %m %s %i/%T@/%C@ %P\0'"
FUNCTIONS = """
plain() { for each; do [ -d "$each" ] && [ ! -L "$each" ] || return; done; }
folder() { plain "$1" || { rm -f "$1"; mkdir "$1"; chown "$owner" "$1"; }; }
"""


def scan(shell: Shell, folder: str, *, base: str, gnu_find: bool) -> dict[str, Stat]:
    """Lists the files and links below `folder`, less any `.git`."""
    if not shell.run_in_place(f"! plain {join(_parents(base, folder))} || echo found"):
        return {}
    if not gnu_find:
        return {
            file.path: Stat(file.kind, len(file.content), xxhash.xxh3_128_hexdigest(file.content))
            for file in _download(shell, folder)
            if ".git" not in file.path.split("/")
        }
    found = {}
    listing = shell.run(f"cd {quote(folder)}; {_FIND}")
    for line in os.fsdecode(listing).split("\0")[:-1]:
        letter, mode, size, stamp, path = line.split(" ", 4)
        kind: FileKind = "file"
        if letter == "l":
            kind = "symlink"
        elif int(mode, 8) & 0o100:
            kind = "executable"
        found[path] = Stat(kind, int(size), stamp)
    return found


def read(
    shell: Shell, folder: str, paths: Sequence[str], *, base: str, tar: bool
) -> Iterator[File]:
    """Yields those of the files and links that are there."""
    present = []
    for batch in _batches(paths):
        present += _present(shell, folder, batch, base=base)
    if present and not tar:
        wanted = set(present)
        yield from (file for file in _download(shell, folder) if file.path in wanted)
        return
    for batch in _batches(present):
        with spool() as archive:
            names = join(f"./{path}" for path in batch)
            # Exit 1 is for a file that a kept process changed meanwhile.
            shell.run(
                f"cd {quote(folder)}; tar -cf - {names} || [ $? = 1 ]",
                archive.write,  # type: ignore[arg-type]
            )
            yield from unpacked(archive)


def write(
    shell: Shell,
    folder: str,
    files: Sequence[File],
    *,
    remove: Sequence[str] = (),
    base: str,
    owner: str,
) -> None:
    """Removes `remove`, then writes `files` in place of whatever is in their way."""
    script = [f"owner={owner}"]
    for path in remove:
        way = join(_parents(base, folder, path))
        script.append(f"! plain {way} || rm -rf {quote(f'{folder}/{path}')}")
    parents = _parents(base, folder)
    parents += [up for file in files for up in _parents(base, folder, file.path)]
    script += [f"folder {quote(parent)}" for parent in dict.fromkeys(parents)]
    targets = [join(batch) for batch in _batches([f"{folder}/{file.path}" for file in files])]
    script += [f"rm -rf {batch}" for batch in targets]
    if _quicker_to_print(shell, files):
        script += [_creation(quote(f"{folder}/{file.path}"), file) for file in files]
        if programs := [f"{folder}/{file.path}" for file in files if file.kind == "executable"]:
            script.append(f"chmod 755 {join(programs)}")
    else:
        shell.run("\n".join(script))
        with packed(files) as archive:
            shell.engine.api.put_archive(shell.container, folder, archive)
        script = []
    shell.run("\n".join([*script, *(f"chown -h {owner} {batch}" for batch in targets)]))


def _parents(base: str, folder: str, path: str = "") -> list[str]:
    """Lists the folders below `base` that lead to `folder`, and on to `path` in it."""
    _, parts = locate(folder, [base])
    if path:
        parts += path_parts(path)[:-1]
    return ["/".join([base, *parts[: depth + 1]]) for depth in range(len(parts))]


def _present(shell: Shell, folder: str, paths: Sequence[str], base: str) -> list[str]:
    script = [
        f"plain {join(_parents(base, folder, path))} && file={quote(f'{folder}/{path}')} && "
        f'{{ [ -L "$file" ] || [ -f "$file" ]; }} && echo {index}'
        for index, path in enumerate(paths)
    ]
    found = shell.run_in_place("\n".join([*script, ":"]))
    return [paths[int(index)] for index in found.split()]


def _download(shell: Shell, folder: str) -> Iterator[File]:
    chunks, _ = shell.engine.api.get_archive(shell.container, folder)
    with spool() as archive:
        for chunk in chunks:
            archive.write(chunk)
        yield from unpacked(archive)


def _quicker_to_print(shell: Shell, files: Sequence[File]) -> bool:
    size = sum(len(file.content) for file in files)
    if len(files) > _PRINTED_FILES or size > _PRINTED_BYTES:
        return False
    if size <= _PRINTED_BYTES_IN_ANY_SHELL:
        return True
    # Bash reads its script a byte at a time, and a printf that is a program takes no long argument.
    return shell.run_in_place('command -v printf; echo "${BASH_VERSION-}"').strip() == b"printf"


def _creation(target: str, file: File) -> str:
    if file.kind == "symlink":
        return f"ln -s -- {quote(os.fsdecode(file.content))} {target}"
    text = file.content.decode("latin-1").translate(_ESCAPES)
    return f"printf '{text}' >{target}"


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))
