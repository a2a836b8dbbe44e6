"""The setup commands, run again after a patch, so that the tests see what the patch builds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from berbench.grading.hidden import HiddenTests
from berbench.grading.overlay import overlay, write
from berbench.grading.trees import Edits
from berbench.grading.workspace import SetupError, Workspace

_IN_THE_BACKGROUND = re.compile(r"(?<![&<>|])&(?![&>])")
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|[^/]*-packages)/")
_UNREPEATABLE: WeakKeyDictionary[HiddenTests, dict[str, str]] = WeakKeyDictionary()


def repeatable_setup(workspace: Workspace, hidden: HiddenTests) -> list[str]:
    """The setup commands that run again after a patch."""
    left_out = unrepeatable_setup(workspace, hidden)
    return [command for command in workspace.setup if command not in left_out]


def unrepeatable_setup(workspace: Workspace, hidden: HiddenTests) -> Mapping[str, str]:
    """The setup commands that cannot run again, each with the reason.

    The first call tries them in other sandboxes: on the base, and on the reference patch.
    """
    if not workspace.setup:
        return {}
    if hidden in _UNREPEATABLE:
        return _UNREPEATABLE[hidden]
    assert workspace.open_another, "an exported grader is told which they are"
    reasons = {}
    with workspace.open_another() as other:
        for command in workspace.setup:
            before = other.current.tree
            if _IN_THE_BACKGROUND.search(command):
                reasons[command] = "it starts a program in the background"
            elif not _succeeds(other, command):
                reasons[command] = "it fails when it runs a second time, or not as root"
                other.snapshot()
            elif other.snapshot().tree != before:
                reasons[command] = "it changes the tree each time that it runs"
    if rest := [command for command in workspace.setup if command not in reasons]:
        with workspace.open_another() as other:
            final = overlay(other, hidden, pre={}, patch=hidden.reference).edits
            write(other, _without_tests(hidden, hidden.reference, final))
            for command in rest:
                if not _succeeds(other, command):
                    reasons[command] = "it fails with the reference patch and the earlier tests"
    _UNREPEATABLE[hidden] = reasons
    return reasons


def _succeeds(workspace: Workspace, command: str) -> bool:
    try:
        workspace.set_up_again(command)
    except SetupError as error:
        if error.cut_short:  # which says nothing of the command
            raise
        return False
    return True


def rebuild(
    workspace: Workspace, hidden: HiddenTests, changes: Edits, final: Edits, commands: Sequence[str]
) -> None:
    """Writes what `final` keeps of a patch's `changes`, runs the commands, then writes the rest.

    If a command fails, the workspace keeps the error, and gets no hidden test.
    """
    fix = _without_tests(hidden, changes, final)
    write(workspace, fix)
    try:
        for command in commands:
            workspace.set_up_again(command)
    except SetupError as error:
        workspace.broken_build = error.message
        return

    trees = workspace.trees
    start = workspace.current
    after = workspace.peek(keep=partial(_is_new_hook, workspace, hidden), limited=False)
    built = replace(workspace, current=after)  # the caller's stays at the tree before the patch
    tree = after.tree
    # The commands ran the agent's code, so what they changed follows the rules for a patch.
    made = {path: file for path, file in trees.edits(start.tree, tree).items() if path not in final}
    allowed = overlay(workspace, hidden, pre=made, patch={}).edits
    originals = trees.edits(tree, start.tree)
    wanted = {path: allowed.get(path, originals[path]) for path in made} | dict(final)
    # What is already as it should be keeps its time, so that nothing is built once more.
    files = filter(None, wanted.values())
    gone = [path for path in wanted if not wanted[path]]
    differing = trees.changes(tree, trees.edited(tree, files, gone))
    write(built, {path: file for path, file in wanted.items() if path in differing or not file})


def _without_tests(hidden: HiddenTests, changes: Edits, final: Edits) -> Edits:
    """`final` less the hidden tests, be they files or parts of a source file."""
    fix = {}
    for path, file in final.items():
        if hidden.roles.of(path) == "source":
            if path in changes:
                fix[path] = changes[path]
        elif path not in hidden.files:
            fix[path] = file
    return fix


def _is_new_hook(workspace: Workspace, hidden: HiddenTests, path: str) -> bool:
    """Whether a file that the repository ignores is new, and would steer the test runner."""
    if path in workspace.current.stats or _INSTALLED.search(path):
        return False
    role = hidden.roles.of(path)
    return role == "settings" or (role == "hook" and path.endswith((".py", ".pth")))
