"""Paths as the words of a shell command."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath

ROOT = PurePosixPath()


def words(paths: Iterable[object]) -> list[str]:
    """Quotes each path once, so that no program takes it for an option."""
    names = dict.fromkeys(map(str, paths))
    return [shlex.quote(f"./{name}" if name.startswith(("-", "@")) else name) for name in names]


def command(start: str, arguments: Iterable[str] = (), folder: PurePosixPath = ROOT) -> str:
    line = " ".join((start, *arguments))
    if folder == ROOT:
        return line
    return f"cd {words([folder])[0]} && {line}"


def by_folder(
    paths: Sequence[str], folder_of: Callable[[str], PurePosixPath]
) -> dict[PurePosixPath, list[PurePosixPath]]:
    """Groups the paths, each relative to its folder. No paths give the root, with none."""
    groups = defaultdict(list)
    for path in paths:
        folder = folder_of(path)
        groups[folder].append(PurePosixPath(path).relative_to(folder))
    return groups or {ROOT: []}
