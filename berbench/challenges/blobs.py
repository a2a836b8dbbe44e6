"""Sizes and changed lines of many files at once, in one call of git each."""

from collections.abc import Iterable
from typing import NamedTuple

from berbench.git import Git


class Edit(NamedTuple):
    """A file's changed lines. A binary file has none."""

    removed: list[str]
    added: list[str]


def sizes_of(git: Git, names: Iterable[str]) -> dict[str, int]:
    """Gives the size of each of these objects that exists. A name is an id, or COMMIT:PATH."""
    wanted = list(dict.fromkeys(names))
    if not wanted:
        return {}
    lines = "".join(f"{name}\n" for name in wanted).encode()
    sizes = git.run("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=lines).splitlines()
    return {name: int(size) for name, size in zip(wanted, sizes, strict=True) if size.isdigit()}


def edits_between(git: Git, pairs: Iterable[tuple[str, str]]) -> dict[str, Edit]:
    """Diffs each pair of commits, old then new. An edit's key is "OLD-ID..NEW-ID"."""
    lines = "".join(f"{new} {old}\n" for old, new in pairs).encode()
    if not lines:
        return {}
    options = ("-r", "-p", "-U0", "--full-index", "--no-renames", "--no-commit-id", "--stdin")
    diff = git.run("diff-tree", *options, stdin=lines, env={"GIT_FLUSH": "0"})
    edits = {}
    for section in f"\n{diff.decode(errors='replace')}".split("\ndiff --git ")[1:]:
        header, _, hunks = section.partition("\n@@")
        if ids := header.partition("\nindex ")[2].split()[:1]:
            changed = hunks.split("\n")
            edits[ids[0]] = Edit(
                removed=[line[1:] for line in changed if line[:1] == "-"],
                added=[line[1:] for line in changed if line[:1] == "+"],
            )
    return edits
