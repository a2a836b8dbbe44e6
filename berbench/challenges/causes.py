"""Why a pull request does not become a challenge: stable codes, with what to do about each."""

_BY_HAND = "Give its commits yourself: berbench challenge create --commit BASE..FIX --id NUMBER"
_LAST = "It comes last, if there are too few others. `berbench challenge create` takes it now."

# Each completes "This pull request ...". `./dev docs` lists them in docs/reference/challenges.md.
LEFT_OUT = {
    # By how it landed.
    "revert": "is a revert",
    "batch": "landed in one commit with other pull requests",
    "branch_sync": "is a branch sync",
    "rollup": "is a branch sync or a rollup of other pull requests",
    "inside_another": "is a commit inside another pull request",
    "several_commits": "is claimed by several commits",
    "no_base": "has no earlier commit in this clone",
    "needs_api": "needs the forge's API",
    "forge_failed": "got no answer from the forge's API",
    "cannot_place": "cannot be placed",
    # By what it changes.
    "no_code": "changes no test file and no source",
    "no_tests": "changes no test file",
    "no_source": "changes only tests and documentation",
    "moves_submodule": "moves a submodule",
    "too_many_files": "changes too many source files",
    "only_helpers": "changes test helpers, but no test that a runner collects",
    "only_deletes_tests": "deletes tests, and changes no other",
    "no_runner": "changes no test that a known runner collects",
    "git_lfs": "changes a file in Git LFS that cannot be had",
    "cannot_split": "cannot be split into a fix and its tests",
    "patch_too_large": "has too large a patch",
    "no_issue": "closes no issue that can be read",
    # Only `create` gives these.
    "not_found": "is not in the local history",
    "not_merged": "is not merged",
    "exists": "is a challenge already",
    "cannot_create": "cannot be created",
    # Doubts, from the lightest. Such a pull request is a candidate, but after all the others.
    "only_test_data": "changes only the tests' data, so it runs the whole suite",
    "only_settings": "changes only dependencies or settings",
    "other_platform": "has tests for another platform than Linux",
    "no_new_test": "adds nothing to the tests that could fail before it",
    "formatting": "looks like formatting or tidying",
    "version_bump": "looks like a version bump",
}

# A cause that is not here means that nothing is wrong, or that nothing can be done.
FIXES = {
    "several_commits": _BY_HAND,
    "no_base": "If it is shallow: git fetch --unshallow",
    "needs_api": "Give the forge's token, and try again.",
    "forge_failed": "Try again later.",
    "cannot_place": _BY_HAND,
    "no_tests": "If tests were missed, set harvest.test_patterns.",
    "too_many_files": "Raise scan's --max-gold-files.",
    "no_runner": "Set harvest.test_command.",
    "patch_too_large": "Add its largest files to harvest.noise_patterns.",
    "no_issue": "Set harvest.prompt_source to auto.",
    "not_found": "Fetch it with: git fetch --all",
    "cannot_create": "`berbench challenge create` says why.",
    "only_test_data": _LAST,
    "only_settings": _LAST,
    "other_platform": _LAST,
    "no_new_test": _LAST,
    "formatting": _LAST,
    "version_bump": _LAST,
}
