"""Whether a pull request can be a challenge: what is refused, and what is only warned of."""

import logging

from berbench.challenges.harvester import Harvester
from berbench.challenges.history import DEEPEN, CommitRange, is_shallow
from berbench.challenges.runners import runnable, suite_command, verify_commands
from berbench.challenges.split import Split
from berbench.challenges.tree import SUBMODULE_MODE, Tree, changes_between
from berbench.errors import UserError

log = logging.getLogger(__name__)

_LFS_POINTER = "version https://git-lfs.github.com/spec/v1\n"


def split_and_commands(
    harvester: Harvester, id: str, landed: CommitRange
) -> tuple[Split, list[str], str | None]:
    """Splits the changed files, and finds the commands for their tests and for the wider suite.

    It refuses, by name, whatever would make a wrong challenge.
    """
    git = harvester.git
    settings = harvester.project.where("harvest")
    if not landed.base:
        raise UserError(
            f"{id}: commit {landed.fix[:12]} has no parent here, so there is no base.",
            DEEPEN if is_shallow(git) else "Choose a later commit.",
        )
    base = Tree(git, landed.base)
    fix = Tree(git, landed.fix)
    [changes] = changes_between(git, [(base.id, fix.id)])
    split = harvester.splitter.split_by_use(changes, base, fix)
    _refuse_what_is_not_in_git(id, base, fix, split=split)
    tests = runnable(split.with_tests, harvester.test_command)
    commands = verify_commands(fix, tests, harvester.test_command)
    if not split.with_tests:
        raise UserError(
            f"{id} {no_tests(split)}, so nothing could tell a right fix from a wrong one.",
            f"If its tests were missed, name them with harvest.test_patterns in {settings}.",
        )
    if not split.reference:
        raise UserError(
            f"{id} changes only tests and documentation, so there is nothing to solve.",
            f"If not, check harvest.test_patterns and harvest.noise_patterns in {settings}.",
        )
    if not commands:
        raise UserError(
            f"{id}: no test runner is known for {split.with_tests[0].path}.",
            f"Set harvest.test_command in {settings}, as in: test_command: ./run-tests {{tests}}",
        )
    if not tests and "{tests}" in (harvester.test_command or "{tests}"):
        log.warning(f"{id} changes only test helpers or data, so it runs the whole suite.")
    sources = [change.path for change in split.reference]
    return split, commands, suite_command(fix, tests, harvester.test_command, sources=sources)


def no_tests(split: Split) -> str:
    """Says what a pull request lacks, when its split has no tests."""
    if any(change.path.endswith(".rs") for change in split.reference):
        return "changes no test file and no Rust unit test (documentation tests do not count)"
    return "changes no test file"


def _refuse_what_is_not_in_git(id: str, base: Tree, fix: Tree, split: Split) -> None:
    def uses_lfs(tree: Tree) -> bool:
        attributes = (path for path in tree.modes if path.endswith(".gitattributes"))
        return any("filter=lfs" in tree.read(path) for path in attributes)

    if moved := [change.path for part in split for change in part if change.submodule]:
        raise UserError(
            f"{id} moves the submodule {moved[0]}: the change is in another repository.",
            "Choose a pull request that leaves its submodules where they are.",
        )
    if uses_lfs(fix):
        for change in (*split.reference, *split.tests):
            if fix.read(change.path).startswith(_LFS_POINTER):
                raise UserError(
                    f"{id} keeps {change.path} in Git LFS, so its patch would hold only a pointer.",
                    "Git LFS is not supported: choose a pull request without LFS files.",
                )
    if uses_lfs(base) or SUBMODULE_MODE in base.modes.values():
        from berbench.sandbox.source import Source

        Source.of(base.git, base.id)  # refuses now what a sandbox would refuse later
