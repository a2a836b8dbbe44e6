"""Why a pull request cannot be a challenge. Each refusal has a cause, and nothing is written."""

from berbench.challenges.causes import LEFT_OUT
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import DEEPEN, CommitRange, is_shallow
from berbench.challenges.runners import runnable, verify_commands
from berbench.challenges.split import Split
from berbench.challenges.tree import Tree, changes_between
from berbench.errors import UserError


def checked_split(harvester: Harvester, id: str, landed: CommitRange) -> Split:
    """Sorts the changed files by their use, and refuses a change that lacks a fix or tests."""
    git = harvester.git
    settings = harvester.project.where("harvest")
    if not landed.base:
        raise UserError(
            f"{id}: commit {landed.fix[:12]} has no parent here, so there is no base.",
            DEEPEN if is_shallow(git) else "Choose a later commit.",
            cause="no_base",
        )
    base = Tree(git, landed.base)
    fix = Tree(git, landed.fix)
    changes = changes_between(git, base.id, fix.id)
    split = harvester.splitter.split_by_use(changes, base, fix)
    _refuse_moved_submodules(id, split)
    if not split.with_tests:
        raise UserError(
            f"{id} {no_tests(split)}, so nothing could tell a right fix from a wrong one.",
            f"If its tests were missed, name them with harvest.test_patterns in {settings}.",
            cause="no_tests" if split.reference else "no_code",
        )
    if not split.reference:
        raise UserError(
            f"{id} changes only tests and documentation, so there is nothing to solve.",
            f"If not, check harvest.test_patterns and harvest.noise_patterns in {settings}.",
            cause="no_source",
        )
    return split


def checked_commands(harvester: Harvester, id: str, fix: Tree, split: Split) -> list[str]:
    """Gives the commands that run the changed tests, and refuses if no runner is known."""
    tests = runnable(split.with_tests, harvester.test_command)
    commands = verify_commands(fix, tests, harvester.test_command)
    if not commands:
        settings = harvester.project.where("harvest")
        raise UserError(
            f"{id}: no test runner is known for {split.with_tests[0].path}.",
            f"Set harvest.test_command in {settings}, as in: test_command: ./run-tests {{tests}}",
            cause="no_runner",
        )
    return commands


def no_tests(split: Split) -> str:
    """Says what a pull request lacks, when its split has no tests."""
    if not split.reference:
        return LEFT_OUT["no_code"]
    for change in split.reference:
        if change.path.endswith(".rs"):
            return "changes no test file and no Rust unit test (documentation tests do not count)"
    return LEFT_OUT["no_tests"]


def _refuse_moved_submodules(id: str, split: Split) -> None:
    if moved := [change.path for change in split.changes if change.submodule]:
        raise UserError(
            f"{id} moves the submodule {moved[0]}: the change is in another repository.",
            "Choose a pull request that leaves its submodules where they are.",
            cause="moves_submodule",
        )
