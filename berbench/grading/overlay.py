"""The tree that the tests run on: a patch less what it may not change, under the hidden tests."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from berbench.grading import inline
from berbench.grading.hidden import HiddenTests
from berbench.grading.hooks.roles import Role, parents
from berbench.grading.hooks.sections import with_runner_sections
from berbench.grading.ignore import folders_of
from berbench.grading.trees import Edits
from berbench.grading.workspace import Workspace
from berbench.sandbox.protocol import File
from berbench.text import printable

MAX_LISTED = 200
_MAX_LINK_HOPS = 40  # Linux's limit
_BYTECODE = re.compile(r"(.*)__pycache__/([^/.]*)\.[^/]*\.pyc", re.DOTALL)


@dataclass(frozen=True)
class Overlay:
    """What to write over a fresh workspace, and what a grade says of it."""

    edits: Edits
    restored: tuple[str, ...]  # the patch's changes that were put back
    hooks: tuple[str, ...]  # those of `restored` that would have steered the test runner
    flagged: tuple[str, ...]  # kept, though they could affect the test runner
    violation: str | None  # the rule that the patch breaks, in which case no test may run


def overlay(workspace: Workspace, hidden: HiddenTests, pre: Edits, patch: Edits) -> Overlay:
    """Decides which changes stay, and lays the hidden tests over them.

    What `pre` changed follows the same rules, but only the agent's changes are named.
    """
    changes = {**pre, **patch}
    settings = runner_settings(hidden)
    roles = {path: hidden.roles.of(path) for path in (*changes, *settings)}
    laid = {p: file for p, file in settings.items() if roles[p] == "settings"} | {**hidden.files}
    back = {
        path
        for path, file in changes.items()
        if path in laid
        or _is_protected(hidden, path, file)
        or (roles[path] in ("settings", "hook", "test") and path not in hidden.reference)
    }
    standing = {path for path in back if path in workspace.current.blobs and path not in laid}
    back |= _in_the_way(changes, standing | {path for path in laid if laid[path]})
    kept = {path: file for path, file in changes.items() if path not in back}

    mixed = [path for path in {*kept, *settings} if roles[path] == "mixed" and path not in laid]
    mended = _mended(workspace, hidden, kept, settings=settings, paths=mixed)
    own = {path: file for path, file in patch.items() if path in kept}
    restored = [p for p in patch if p in back and (p not in laid or laid[p] != patch[p])]
    restored += [path for path in own if path in mended]
    edits = {**kept, **mended, **laid}
    if hidden.inline:
        restored += _with_other_tests(workspace, hidden, own)
        edits = _with_inline_tests(workspace, hidden, edits, changed=kept)
    return Overlay(
        edits,
        restored=_named(restored),
        hooks=_named(path for path in restored if _steers(roles[path], patch[path])),
        flagged=_named(path for path in own if roles[path] != "source"),
        violation=_escape(workspace, hidden, kept, own=own),
    )


def runner_settings(hidden: HiddenTests) -> Edits:
    """Finds the reference's changes to the runner's settings, unless they are all that it does.

    Every run has them, as it has the hidden tests that may need them.
    """
    found = {
        path: file
        for path, file in hidden.reference.items()
        if hidden.roles.of(path) in ("settings", "mixed")
    }
    if len(found) == len(hidden.reference):
        return {}
    return found


def write(workspace: Workspace, edits: Edits) -> None:
    """Writes the edits, and removes the bytecode of the files that they change."""
    # Bytecode passes for fresh when its source has the same size and, to the second, time.
    matches = map(_BYTECODE.fullmatch, workspace.current.stats)
    stale = [found[0] for found in matches if found and f"{found[1]}{found[2]}.py" in edits]
    files = [file for file in edits.values() if file]
    gone = [path for path, file in edits.items() if not file]
    workspace.sandbox.write(workspace.sandbox.workdir, files, [*gone, *stale])


def _is_protected(hidden: HiddenTests, path: str, file: File | None) -> bool:
    if hidden.protected.match_file(path):
        return True
    is_link = file is not None and file.kind == "symlink"  # which can stand for a folder
    return is_link and hidden.protected.match_file(f"{path}/")


def _in_the_way(changes: Edits, fixed: set[str]) -> set[str]:
    """Files where one of `fixed` needs a folder, and files below one of them."""
    folders = folders_of(fixed)
    return {
        path
        for path, file in changes.items()
        if file and (path in folders or not fixed.isdisjoint(parents(path)))
    }


def _mended(
    workspace: Workspace, hidden: HiddenTests, kept: Edits, settings: Edits, paths: list[str]
) -> Edits:
    """Those of the mixed files whose runner's sections are not as validated, made so."""
    words = hidden.roles.command_words
    base = {file.path: file for file in workspace.files(paths)}
    mended: dict[str, File | None] = {}
    for path in paths:
        if path in hidden.reference and path not in settings:
            continue
        file = kept.get(path, base.get(path))
        model = settings.get(path, base.get(path))
        if any(each and each.kind == "symlink" for each in (file, model)):
            if file != model:
                mended[path] = model
            continue
        content = file.content if file else b""
        wanted = with_runner_sections(path, content, model.content if model else b"", words=words)
        if wanted != content:
            mended[path] = File(path, wanted)
    return mended


def _crate_texts(workspace: Workspace, hidden: HiddenTests, edits: Edits) -> dict[str, str]:
    """The Rust files and manifests, after `edits`, of the crates that hold hidden inline tests."""

    def crate_of(path: str) -> str:
        return next((f for f in parents(path) if f"{f}/Cargo.toml" in hidden.paths), "")

    crates = set(map(crate_of, hidden.inline))

    def is_wanted(path: str) -> bool:
        is_rust = path.endswith(".rs") or posixpath.basename(path) == "Cargo.toml"
        return is_rust and crate_of(path) in crates

    unedited = (path for path in workspace.current.blobs if path not in edits)
    files = workspace.files(filter(is_wanted, unedited))
    files += [file for path, file in edits.items() if file and is_wanted(path)]
    return {file.path: inline.decode(file.content) for file in files if file.kind != "symlink"}


def _with_inline_tests(
    workspace: Workspace, hidden: HiddenTests, edits: Edits, changed: Iterable[str]
) -> dict[str, File | None]:
    """Adds the edits that put the validated test items in place of those in the agent's files."""
    model = _crate_texts(workspace, hidden, {**hidden.reference, **hidden.files}) | hidden.inline
    own = _crate_texts(workspace, hidden, edits)
    sources = [path for path in changed if path.endswith(".rs") and path in own]
    result = dict(edits)
    for path, text in inline.lay_tests(model, own, {*hidden.inline, *sources}).items():
        if text is None:
            result[path] = None
            continue
        for folder in parents(path):
            if result.get(folder):  # a link or a file in the way
                del result[folder]
        result[path] = File(path, inline.encode(text))
    return result


def _with_other_tests(workspace: Workspace, hidden: HiddenTests, own: Edits) -> list[str]:
    """The agent's Rust files whose test items are neither the base's nor the reference's."""
    texts = _crate_texts(workspace, hidden, own)
    known = [_crate_texts(workspace, hidden, edits) for edits in ({}, hidden.reference)]
    return [
        path
        for path in own.keys() & texts.keys()
        if path.endswith(".rs")
        and inline.words_of_tests(texts[path])
        not in [inline.words_of_tests(each.get(path, "")) for each in known]
    ]


def _steers(role: Role, file: File | None) -> bool:
    """Whether a file of this role would change how the tests are run."""
    go_main = file and file.path.endswith("_test.go") and b"func TestMain(" in file.content
    return role in ("settings", "hook", "mixed") or bool(go_main)


def _named(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(printable, sorted(paths)[:MAX_LISTED]))


def _escape(workspace: Workspace, hidden: HiddenTests, kept: Edits, own: Edits) -> str | None:
    """Describes a link of the agent's that points out of the tree, if there is one."""
    new = [file for file in own.values() if file and file.kind == "symlink"]
    new = [file for file in new if hidden.reference.get(file.path) != file]
    if not new:
        return None
    blobs = workspace.current.blobs
    old = {path: blobs[path] for path, (kind, _) in blobs.items() if kind == "symlink"}
    tree = {**{file.path: file for file in workspace.trees.files(old)}, **kept}
    links = {p: os.fsdecode(f.content) for p, f in tree.items() if f and f.kind == "symlink"}
    for file in new:
        if _leaves(file.path, links, workspace.sandbox.workdir):
            return printable(f"The link {file.path} points out of the tree, to {links[file.path]}.")
    return None


def _leaves(path: str, links: Mapping[str, str], workdir: str) -> bool:
    """Whether `path` leads out of the tree, when followed as the kernel would."""
    here: list[str] = []
    ahead = path.split("/")
    hops = 0
    while ahead and hops <= _MAX_LINK_HOPS:
        name = ahead.pop(0)
        if name == "..":
            if not here:
                return True
            here.pop()
        elif (target := links.get("/".join([*here, name]))) is not None:
            if target.startswith("/"):
                if not f"{target}/".startswith(f"{workdir}/"):
                    return True
                here = []
                target = target[len(workdir) :]
            ahead = target.split("/") + ahead
            hops += 1
        elif name not in ("", "."):
            here.append(name)
    return False
