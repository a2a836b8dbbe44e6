"""A challenge's Dockerfile, made to read the base tree from a stage and to need no arguments.

The tree cannot be the build context: its own Dockerfile, docker-compose.yaml and .dockerignore
would take effect there, and its links and odd names would not survive being passed around.
"""

import re
from collections.abc import Mapping

from berbench.errors import UserError
from berbench.sandbox.dockerfile import QUOTED, parse, sets_escape

TREE_ARCHIVE = "tree.tar.gz"

_STAGE = "berbench-tree"
_REMOTE = re.compile(r"[a-z]+://|git@")
_MAY_UNPACK = re.compile(r"\.(?:tar|t?gz|t?bz2?|t?xz|zst)$|[$*?]")
_NO_ADD = "Write it as COPY, and unpack it with RUN, in a copy to export with --dockerfile COPY."


def standalone(text: str, build_args: Mapping[str, str]) -> str:
    if sets_escape(text):
        raise UserError("its Dockerfile sets `escape`.", "Use the backslash.")
    parts = []
    staged = False
    for word, flags, rest, written, bodies in parse(text):
        if word == "FROM" and not staged:
            parts.append(f"FROM scratch AS {_STAGE}\nADD {TREE_ARCHIVE} /\n\n")
            staged = True
        if word in ("COPY", "ADD", "RUN"):
            word, changed = _reading_the_stage(word, flags, rest)
            if changed != flags:
                written = f"{word} {changed}{rest}\n"
        parts += [written, bodies]
        if word == "ARG":
            declared = re.findall(r"(?:^|\s)(\w+)(?==|\s|$)", QUOTED.sub("", rest))
            parts += [
                setting("ARG", name, build_args[name]) for name in declared if name in build_args
            ]
    if not staged:
        raise UserError("its Dockerfile has no FROM.", "Write a starting one with: berbench init")
    return "".join(parts)


def _reading_the_stage(word: str, flags: str, rest: str) -> tuple[str, str]:
    # The new stage is the first, so the others' numbers move up.
    flags = re.sub(r"(?<=from=)\d+(?=[\s,])", lambda number: str(int(number[0]) + 1), flags)
    if word == "RUN":
        return word, re.sub(r"--mount=\S+", _mount, flags)
    if "--from=" in flags or rest.startswith("<<"):
        return word, flags
    if word == "ADD":
        sources = re.findall(r'"([^"]*)"', rest) if rest.startswith("[") else rest.split()
        local = [source for source in sources[:-1] if not _REMOTE.match(source)]
        if not local:
            return word, flags
        if len(local) < len(sources) - 1 or any(map(_MAY_UNPACK.search, local)):
            raise UserError(f"its Dockerfile may unpack or fetch in `ADD {rest}`.", _NO_ADD)
    return "COPY", f"--from={_STAGE} {flags}"


def _mount(flag: re.Match[str]) -> str:
    from_elsewhere = re.search(r"[=,](?:from=|type=(?!bind))", flag[0])
    return flag[0] if from_elsewhere else f"{flag[0]},from={_STAGE}"


def setting(word: str, name: str, value: str) -> str:
    """Writes an ARG or an ENV."""
    if "\n" in value:
        what = "build argument" if word == "ARG" else "variable"
        raise UserError(f"its {what} {name} has several lines.", "Write it as one.")
    escaped = re.sub(r'["$\\]', r"\\\g<0>", value)
    return f'{word} {name}="{escaped}"\n'
