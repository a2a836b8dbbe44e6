"""Which of the user's stores are a repository's, when no setting names one.

A store is named after the repository's remote, or else after its folder. Either can change, so
the names in use are noted in `.git`, which moves with the repository and serves all its worktrees.
"""

import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from berbench.config.files import write_atomically
from berbench.git import Git, Remote
from berbench.paths import cache_dir, data_dir
from berbench.records.base import digest

_NOTE = "berbench-stores"
_NAME = re.compile(r"[A-Za-z0-9.-]+-[0-9a-f]{8}(-[0-9]+)?")


def own_stores(root: Path, remote_url: str) -> list[Path]:
    """The store to use, and then any others that this repository has used."""
    git_folder = Git(root).common_folder()
    if not git_folder:
        by_folder = data_dir() / _name(root)
        return [by_folder if by_folder.is_dir() else data_dir() / _name(root, remote_url)]

    main_worktree = git_folder.parent if git_folder.name == ".git" else root
    # Marks are read before the note and written after it, so that two first runs agree.
    by_folders = [name for name in (_name(main_worktree), _name(root)) if not _mark(name).exists()]
    unused = _unmarked(_name(main_worktree))
    noted = _read_note(git_folder / _NOTE)
    by_remote = [_name(main_worktree, remote_url)] if remote_url else []

    known = dict.fromkeys([*noted, *by_folders, *by_remote])
    existing = [name for name in known if (data_dir() / name).is_dir()]
    names = existing or by_remote or noted[:1] or [unused]
    with suppress(OSError):  # a checkout that cannot be written goes by the names alone
        if names != noted:
            write_atomically(git_folder / _NOTE, "".join(f"{name}\n" for name in names))
        for name in names:
            if not _mark(name).exists():
                write_atomically(_mark(name), "")
    return [data_dir() / name for name in names]


def _name(root: Path, remote_url: str = "") -> str:
    remote = Remote.parse(remote_url)
    if remote:
        identity = f"{remote.host}/{remote.path}".lower()
        label = identity
    else:
        identity = str(root / remote_url).removesuffix(".git").rstrip("/")
        label = os.path.basename(identity)
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', label)[-80:]}-{digest(identity)[:8]}"


def _mark(name: str) -> Path:
    """Says that a repository has noted this name: another one in its old folder must not use it."""
    return cache_dir() / "stores" / name


def _unmarked(name: str) -> str:
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(each for each in names if not _mark(each).exists())


def _read_note(path: Path) -> list[str]:
    try:
        lines = path.read_text(errors="replace").split()
    except OSError:
        return []
    return [line for line in lines if _NAME.fullmatch(line)]
