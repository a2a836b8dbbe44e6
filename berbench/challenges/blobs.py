"""Sizes and changed lines of many files at once, in one call of git each."""

from collections.abc import Iterable

from berbench.git import Git


def sizes_of(git: Git, names: Iterable[str]) -> dict[str, int]:
    """Gives the size of each of these objects that exists. A name is an id, or COMMIT:PATH."""
    wanted = list(dict.fromkeys(names))
    if not wanted:
        return {}
    lines = "".join(f"{name}\n" for name in wanted).encode()
    sizes = git.run("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=lines).splitlines()
    return {name: int(size) for name, size in zip(wanted, sizes, strict=True) if size.isdigit()}


def changed_lines(git: Git, pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Diffs each pair of commits, old then new, and gives each file's lines with their + or -.

    A file's key is "OLD-ID..NEW-ID". A binary file has no lines.
    """
    lines = "".join(f"{new} {old}\n" for old, new in pairs).encode()
    if not lines:
        return {}
    options = ("-r", "-p", "-U0", "--full-index", "--no-renames", "--no-commit-id", "--stdin")
    diff = git.run("diff-tree", *options, stdin=lines, env={"GIT_FLUSH": "0"})
    changed = {}
    for section in f"\n{diff.decode(errors='replace')}".split("\ndiff --git ")[1:]:
        header, _, hunks = section.partition("\n@@")
        if ids := header.partition("\nindex ")[2].split():
            changed[ids[0]] = [line for line in hunks.split("\n") if line.startswith(("+", "-"))]
    return changed
