"""Instructions of a Dockerfile, in which a repository's text stays text."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterable
from pathlib import PurePosixPath

WORKSPACE = PurePosixPath("/workspace")
CARGO_TARGET = PurePosixPath("/home/agent/target")
_WIDTH = 96
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def run(*commands: str) -> str:
    return "RUN " + " \\\n    && ".join(filter(None, commands))


def quote(word: object) -> str:
    """Quotes a word for the shell. A line break would end the instruction, so it becomes `?`."""
    return shlex.quote(_CONTROL.sub("?", str(word)))


def wrapped(words: Iterable[object]) -> str:
    """Quotes the words, and puts them on continuation lines of their own."""
    # Spaces within a word are hidden from textwrap.
    text = " ".join(quote(word).replace(" ", "\0") for word in words)
    lines = textwrap.wrap(text, _WIDTH - 8, break_long_words=False, break_on_hyphens=False)
    return "".join(f" \\\n        {line}" for line in lines).replace("\0", " ")


def write(lines: Iterable[str], path: str) -> str:
    """Gives the command that writes these lines into a file."""
    return f"printf '%s\\n'{wrapped(lines) or ' ' + quote('')} >{path}"


def env(name: str, value: str) -> str:
    escaped = re.sub(r'["$\\]', r"\\\g<0>", _CONTROL.sub(" ", value))
    return f'ENV {name}="{escaped}"'


def inside(folder: PurePosixPath) -> str:
    return f"cd {quote(WORKSPACE / folder)}"


def copy(paths: Iterable[PurePosixPath], to: PurePosixPath = WORKSPACE) -> list[str]:
    """Copies files of the tree to the same places below `to`, with one step for each folder."""
    by_folder: dict[PurePosixPath, list[str]] = {}
    for path in sorted(set(paths)):
        if not re.search(r"""[*?\[$\\"']""", str(path)):  # COPY would expand these
            by_folder.setdefault(path.parent, []).append(str(path))
    steps = []
    for folder, files in by_folder.items():
        words = [*files, f"{to / folder}/"]
        if all(re.fullmatch(r"[\w.@/][\w.@/+-]*", word) for word in words):
            steps.append(f"COPY {' '.join(words)}")
        else:
            steps.append(f"COPY {json.dumps(words)}")
    return steps
