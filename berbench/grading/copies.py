"""A second copy of the project in the image: an agent could read the fix there, if it is a later
release, and the tests could import it in place of the tree."""

import os
import re
from collections.abc import Iterator

from berbench.grading.hidden import HiddenTests
from berbench.grading.hooks.roles import parents
from berbench.grading.workspace import Workspace
from berbench.sandbox.protocol import Command
from berbench.text import listed, printable

_TIMEOUT_SECONDS = 30
_MAX_PATTERNS = 12
# By manifest: where the project's name stands in it, and where installers keep copies.
_PYTHON_ARCHIVES = ("*/{}-[0-9]*.whl", "*/{}-[0-9]*.tar.gz")
_INSTALLED = {
    "pyproject.toml": (
        r"(?s)\[(?:project|tool\.poetry)\].*?^name\s*=\s*[\"']([\w.-]+)",
        _PYTHON_ARCHIVES,
    ),
    "package.json": (r'"name"\s*:\s*"([\w@./-]+)"', ("*/node_modules/{}/package.json",)),
    "Cargo.toml": (
        r'(?s)\[package\].*?^name\s*=\s*"([\w-]+)"',
        ("*/registry/*/{}-[0-9]*.crate", "*/registry/*/{}-[0-9]*/Cargo.toml"),
    ),
    "go.mod": (r"^module\s+([\w./-]+)", ("*/pkg/mod/{}@*/go.mod",)),
    "pom.xml": (
        r"(?s)(?:</parent>|\A(?!.*<parent>)).*?<artifactId>([\w.-]+)",
        ("*/.m2/*/{}-[0-9]*.jar",),
    ),
}
# The local sandbox shows all of the host's system, which is too much to walk.
_PREFIXES = """
roots=$(IFS=:; for bin in $PATH; do
    for root in "${bin%/*}"/lib/python3*/*-packages "${bin%/*}"/lib/node_modules; do
        [ ! -d "$root" ] || (cd "$root" && pwd -P)
    done
done | sort -u)
IFS='\n'; set -f
find "$PWD" $roots -maxdepth "$depth" -type f \\( "$@" \\) -print0 2>/dev/null
"""
# No installer puts a package in what is pruned, which is nearly half of a toolchain's image.
_EVERYWHERE = """
find / \\( -path /proc -o -path /sys -o -path /dev -o -name .git -o -name __pycache__ \\
    -o -path /usr/include -o -path /var/lib/dpkg -o -path /usr/share/perl \\
    -o -path '*/share/man' -o -path '*/share/locale' -o -path '*/share/zoneinfo' \\
    -o -path '*/share/terminfo' -o -path '*/share/doc' \\) -prune \\
    -o -type f \\( "$@" \\) -print0 2>/dev/null
"""


def second_copies(workspace: Workspace, hidden: HiddenTests, local: bool) -> list[str]:
    """Looks for copies in a workspace that nothing was written to yet, and returns any warning.

    `local` says that the sandbox shows the host's system.
    """
    patterns = list(dict.fromkeys(_patterns(workspace, hidden)))[:_MAX_PATTERNS]
    if not patterns:
        return []
    tests = ["-ipath", patterns[0]]
    for pattern in patterns[1:]:
        tests += ["-o", "-ipath", pattern]
    script = _EVERYWHERE
    if local:
        depth = max(pattern.count("/") for pattern in patterns)
        script = f"depth={depth}{_PREFIXES}"
    output = bytearray()
    argv = ["sh", "-c", script, "sh", *tests]
    workspace.sandbox.run(
        Command(argv, _TIMEOUT_SECONDS, output.extend, stderr=lambda _: None, stop=workspace.stop)
    )
    inside = f"{workspace.sandbox.workdir}/"
    copies = sorted(
        path
        for path in os.fsdecode(bytes(output)).split("\0")[:-1]
        # What the build left in the tree was made from the base. What it installed there was not.
        if not path.startswith(inside)
        or (path[len(inside) :] not in hidden.paths and re.search("-packages/|_modules/", path))
    )
    if not copies:
        return []
    return [
        f"The image holds a second copy of the project: {printable(listed(copies))}."
        " If that is a later release, an agent can read the fix there. Remove it from the image."
    ]


def _patterns(workspace: Workspace, hidden: HiddenTests) -> Iterator[str]:
    """Yields patterns for `find -ipath` that an installed copy of the project would match."""
    for file in workspace.files(_INSTALLED):
        where, places = _INSTALLED[file.path]
        if found := re.search(where, file.content.decode(errors="replace"), re.MULTILINE):
            # Wheels spell a dash as an underscore, and Go's cache a capital as `!` and a letter.
            name = re.sub("[A-Z]", r"*\g<0>", re.sub("[_-]", "[_-]", found[1]))
            yield from (place.format(name) for place in places)
    for path in hidden.reference:
        if re.fullmatch(r"[\w./-]+\.py", path) and hidden.roles.of(path) == "source":
            packages = [up for up in parents(path) if f"{up}/__init__.py" in hidden.paths]
            if packages:
                yield f"*/{packages[-1].rpartition('/')[2]}/__init__.py"
            elif re.fullmatch(r"(?:src/)?[^/]*", path):
                yield f"*-packages/{path.removeprefix('src/')}"
