"""The tree that the tests run on: a patch less what it may not change, under the hidden tests."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from berbench.grading.answers import Answers, Edits
from berbench.grading.hooks.roles import Role, parents
from berbench.grading.hooks.sections import with_runner_sections
from berbench.grading.ignore import folders_of
from berbench.grading.workspace import Workspace
from berbench.sandbox.protocol import File
from berbench.text import printable

MAX_LISTED = 200
_MAX_LINK_HOPS = 40  # Linux's limit
_BYTECODE = re.compile(r"(.*)__pycache__/([^/.]*)\.[^/]*\.pyc", re.DOTALL)


@dataclass(frozen=True)
class Overlay:
    edits: Edits
    restored: tuple[str, ...]
    hooks: tuple[str, ...]
    flagged: tuple[str, ...]
    violation: str


def overlay(workspace: Workspace, answers: Answers, pre: Edits, patch: Edits) -> Overlay:
    """What `pre` changed follows the same rules, but only the agent's changes are named."""
    changes, settings = {**pre, **patch}, runner_settings(answers)
    roles = {path: answers.roles.of(path) for path in (*changes, *settings)}
    laid = {p: file for p, file in settings.items() if roles[p] == "settings"} | {**answers.hidden}
    back = {
        path
        for path, file in changes.items()
        if path in laid
        or _is_protected(answers, path, file)
        or (roles[path] in ("settings", "hook", "test") and path not in answers.reference)
    }
    standing = {path for path in back if path in workspace.current.blobs and path not in laid}
    back |= _in_the_way(changes, standing | {path for path in laid if laid[path]})
    kept = {path: file for path, file in changes.items() if path not in back}

    mixed = [path for path in {*kept, *settings} if roles[path] == "mixed" and path not in laid]
    mended = _mended(workspace, answers, kept, settings, mixed)
    own = {path: file for path, file in patch.items() if path in kept}
    restored = [p for p in patch if p in back and (p not in laid or laid[p] != patch[p])]
    restored += [path for path in own if path in mended]
    return Overlay(
        {**kept, **mended, **laid},
        restored=_named(restored),
        hooks=_named(path for path in restored if _steers(roles[path], patch[path])),
        flagged=_named(path for path in own if roles[path] != "source"),
        violation=_escape(workspace, answers, kept, own),
    )


def runner_settings(answers: Answers) -> Edits:
    """The reference's changes to the runner's settings. Every run has them, as it has the hidden
    tests that may need them, unless they are all that the reference does."""
    found = {
        path: file
        for path, file in answers.reference.items()
        if answers.roles.of(path) in ("settings", "mixed")
    }
    return found if len(found) < len(answers.reference) else {}


def write(workspace: Workspace, edits: Edits) -> None:
    # Bytecode passes for fresh when its source has the same size and, to the second, time.
    matches = map(_BYTECODE.fullmatch, workspace.current.stats)
    stale = [found[0] for found in matches if found and f"{found[1]}{found[2]}.py" in edits]
    files = [file for file in edits.values() if file]
    gone = [path for path, file in edits.items() if not file]
    workspace.sandbox.write(workspace.sandbox.workdir, files, [*gone, *stale])


def _is_protected(answers: Answers, path: str, file: File | None) -> bool:
    as_folder = file is not None and file.kind == "symlink"
    return any(map(answers.protected.match_file, [path, f"{path}/"][: 1 + as_folder]))


def _in_the_way(changes: Edits, fixed: set[str]) -> set[str]:
    """Files where one of `fixed` needs a folder, and files below one of them."""
    folders = folders_of(fixed)
    return {
        path
        for path, file in changes.items()
        if file and (path in folders or not fixed.isdisjoint(parents(path)))
    }


def _mended(
    workspace: Workspace, answers: Answers, kept: Edits, settings: Edits, paths: list[str]
) -> Edits:
    """Those of the mixed files whose runner's sections are not as validated, made so."""
    blobs, words = workspace.current.blobs, answers.roles.reach.words
    base = {f.path: f for f in workspace.trees.files({p: blobs[p] for p in paths if p in blobs})}
    mended: dict[str, File | None] = {}
    for path in paths:
        if path in answers.reference and path not in settings:
            continue
        file, model = kept.get(path, base.get(path)), settings.get(path, base.get(path))
        if any(each and each.kind == "symlink" for each in (file, model)):
            mended |= {path: model} if file != model else {}
            continue
        content = file.content if file else b""
        wanted = with_runner_sections(path, content, model.content if model else b"", words)
        if wanted != content:
            mended[path] = File(path, wanted)
    return mended


def _steers(role: Role, file: File | None) -> bool:
    go_main = file and file.path.endswith("_test.go") and b"func TestMain(" in file.content
    return role in ("settings", "hook", "mixed") or bool(go_main)


def _named(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(printable, sorted(paths)[:MAX_LISTED]))


def _escape(workspace: Workspace, answers: Answers, kept: Edits, own: Edits) -> str:
    new = [file for file in own.values() if file and file.kind == "symlink"]
    new = [file for file in new if answers.reference.get(file.path) != file]
    if not new:
        return ""
    old = {path: blob for path, blob in workspace.current.blobs.items() if blob.kind == "symlink"}
    tree = {**{file.path: file for file in workspace.trees.files(old)}, **kept}
    links = {p: os.fsdecode(f.content) for p, f in tree.items() if f and f.kind == "symlink"}
    for file in new:
        if _leaves(file.path, links, workspace.sandbox.workdir):
            return printable(f"The link {file.path} points out of the tree, to {links[file.path]}.")
    return ""


def _leaves(path: str, links: Mapping[str, str], workdir: str) -> bool:
    """Follows `path` as the kernel would."""
    here, ahead, hops = list[str](), path.split("/"), 0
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
                here, target = [], target[len(workdir) :]
            ahead, hops = target.split("/") + ahead, hops + 1
        elif name not in ("", "."):
            here.append(name)
    return False
