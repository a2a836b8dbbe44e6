"""`berbench skill`: instructions that teach the user's own coding agent to use berbench."""

import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Literal, get_args

from berbench.api.arguments import require_choice
from berbench.api.bench import Bench, as_names
from berbench.config.files import MAX_TEXT_BYTES, read_bytes, read_text, shown, write_atomically
from berbench.errors import UserError

__all__ = ["Target", "install", "text"]

Target = Literal["claude-code", "agents-md"]

_PATHS = {"claude-code": ".claude/skills/berbench/SKILL.md", "agents-md": "AGENTS.md"}
_FRONT_MATTER = """\
---
name: berbench
description: Benchmark coding agents and models on this repository with berbench. Use it to set up \
challenges, mend their environments, review their prompts, or plan a run.
---

"""
_START = "<!-- berbench: `berbench skill install` rewrites what is between these two marks. -->"
_END = "<!-- /berbench -->"
_SECTION = re.compile(r"^<!-- berbench:.*?^<!-- /berbench -->", re.MULTILINE | re.DOTALL)
_MARK = re.compile(r"^<!-- (?:berbench:|/berbench -->)", re.MULTILINE)
# With none, a file is UTF-8. UTF-32's little-endian mark starts with UTF-16's.
_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


def text() -> str:
    """Gives the instructions, as a section of Markdown."""
    body = files("berbench").joinpath("skill.md").read_text(encoding="utf-8")
    return f"## Benchmarking with berbench\n\n{body}"


def install(bench: Bench, targets: Iterable[str] = ()) -> dict[Path, bool]:
    """Writes the instructions for these agents, or for all, and says which files changed.

    In a file that exists, all that is outside their own marked section stays as it was saved.
    """
    wanted = as_names(targets) or get_args(Target)
    for target in wanted:
        require_choice("target", target, Target)
    # Every file is checked before any is written.
    contents = {bench.root / _PATHS[each]: _with_section(bench.root, each) for each in wanted}
    changed = {}
    for path, content in contents.items():
        changed[path] = not path.exists() or path.read_bytes() != content
        if changed[path]:
            mode = path.stat().st_mode if path.exists() else None
            write_atomically(path, content)
            if mode:
                path.chmod(mode)
    return changed


def _with_section(root: Path, target: str) -> bytes:
    path = root / _PATHS[target]
    section = f"{_START}\n{text()}{_END}"
    if not path.resolve().is_relative_to(root.resolve()):
        raise UserError(
            f"{shown(path)} leads out of the repository, to {path.resolve()}.",
            "Add the text there yourself: berbench skill install --print",
        )
    if not path.exists():
        start = _FRONT_MATTER if target == "claude-code" else ""
        return f"{start}{section}\n".encode()
    old = read_text(path)
    marks = len(_MARK.findall(old))
    if marks == 2 and _SECTION.search(old):
        new = _SECTION.sub(lambda _: section, old)
    elif marks:
        raise UserError(
            f"{shown(path)}: the marks around berbench's section are not one pair.",
            f"Delete the section, or end it with the line {_END}",
        )
    elif target == "claude-code":
        raise UserError(
            f"{shown(path)} is not berbench's own, and was left as it is.",
            "Move it away, or add: --for agents-md",
        )
    else:
        new = f"{old.rstrip()}\n\n{section}\n".lstrip("\n")
    return _saved_like(read_bytes(path, MAX_TEXT_BYTES), new)


def _saved_like(old: bytes, new: str) -> bytes:
    """Encodes `new` with the byte-order mark and the line ends of `old`."""
    encoding = next((each for each in _ENCODINGS if old.startswith("\ufeff".encode(each))), None)
    if "\r\n".encode(encoding or "utf-8") in old:
        new = new.replace("\n", "\r\n")
    return f"\ufeff{new}".encode(encoding) if encoding else new.encode()
