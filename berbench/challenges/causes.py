"""Why a pull request does not become a challenge: stable codes, with what to do about each."""

from typing import NamedTuple


class Cause(NamedTuple):
    what: str  # completes "This pull request ..."
    fix: str = ""  # empty where nothing is wrong, and nothing can be done


_BY_HAND = "Give its commits yourself: berbench challenge create --commit BASE..FIX --id NUMBER"
_LAST = "It comes last, if there are too few others. `berbench challenge create` takes it now."

# `./dev docs` lists them in docs/reference/challenges.md.
LEFT_OUT = {
    # By how it landed.
    "revert": Cause("is a revert"),
    "batch": Cause("landed in one commit with other pull requests"),
    "branch_sync": Cause("is a branch sync"),
    "rollup": Cause("is a branch sync or a rollup of other pull requests"),
    "inside_another": Cause("is a commit inside another pull request"),
    "several_commits": Cause("is claimed by several commits", _BY_HAND),
    "no_base": Cause(
        "has no earlier commit in this clone", "If it is shallow: git fetch --unshallow"
    ),
    "needs_api": Cause("needs the forge's API", "Give the forge's token, and try again."),
    "forge_failed": Cause("got no answer from the forge's API", "Try again later."),
    "cannot_place": Cause("cannot be placed", _BY_HAND),
    # By what it changes.
    "no_code": Cause("changes no test file and no source"),
    "no_tests": Cause("changes no test file", "If tests were missed, set harvest.test_patterns."),
    "no_source": Cause("changes only tests and documentation"),
    "moves_submodule": Cause("moves a submodule"),
    "too_many_files": Cause("changes too many source files", "Raise scan's --max-gold-files."),
    "only_helpers": Cause("changes test helpers, but no test that a runner collects"),
    "only_deletes_tests": Cause("deletes tests, and changes no other"),
    "no_runner": Cause("changes no test that a known runner collects", "Set harvest.test_command."),
    "git_lfs": Cause("changes a file in Git LFS that cannot be had"),
    "cannot_split": Cause("cannot be split into a fix and its tests"),
    "patch_too_large": Cause(
        "has too large a patch", "Add its largest files to harvest.noise_patterns."
    ),
    "no_issue": Cause("closes no issue that can be read", "Set harvest.prompt_source to auto."),
    # Only `create` gives these.
    "not_found": Cause("is not in the local history", "Fetch it with: git fetch --all"),
    "not_merged": Cause("is not merged"),
    "exists": Cause("is a challenge already"),
    "cannot_create": Cause("cannot be created", "`berbench challenge create` says why."),
    # Doubts, from the lightest. Such a pull request is a candidate, but after all the others.
    "only_test_data": Cause("changes only the tests' data, so it runs the whole suite", _LAST),
    "only_settings": Cause("changes only dependencies or settings", _LAST),
    "other_platform": Cause("has tests for another platform than Linux", _LAST),
    "no_new_test": Cause("adds nothing to the tests that could fail before it", _LAST),
    "formatting": Cause("looks like formatting or tidying", _LAST),
    "version_bump": Cause("looks like a version bump", _LAST),
}
