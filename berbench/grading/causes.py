"""Why a challenge is refused: the codes, and how a log shows them. No verdict rests on this."""

import re

from berbench.grading.verify import VerifyResult
from berbench.text import printable

_INSTALL = (
    "Install it in the Dockerfile or, for the local sandbox, add its folder to sandbox_mounts."
)
# Each cause's stable code, and its usual fix. docs/troubleshooting.md lists them too.
CAUSES = {
    # The tests could not be tried.
    "missing_commit": "Fetch the history that holds the base commit.",
    "missing_submodule": "Fetch it with: git submodule update --init --recursive",
    "git_lfs": "Install Git LFS, and fetch the files: git lfs fetch --all",
    "build_failed": "Fix the Dockerfile; --verbose-build shows the whole log.",
    "service_failed": "Correct environment.services; the error has the end of the server's log.",
    "missing_image": "Check the engine's registry, or name a mirror in environment.images.",
    "no_toolchain": "Write a Dockerfile.berbench: `berbench init` gives a starting one.",
    "setup_failed": "Correct environment.setup.",
    "patch_does_not_apply": "Check that it was made against the base commit.",
    "bad_settings": "Correct the challenge's file, or config.yaml.",
    "sandbox_failed": "Check the sandbox with `berbench doctor`, and validate again.",
    # They do not pass with the reference patch.
    "missing_runner": _INSTALL,
    "missing_program": _INSTALL,
    "missing_package": f"If it is the project's own, put it on the import path. Else: {_INSTALL}",
    "missing_tags": "Fetch the history and its tags: git fetch --tags, with --unshallow if needed.",
    "needs_network": "Fetch what they need in the Dockerfile, or name hosts in verify.allow_hosts.",
    "permission_denied": "Give the user `agent` access to it in the Dockerfile or in setup.",
    "bad_command": "Correct the verify command.",
    "no_report": "Remove `-p no:junitxml` from the command, or override addopts: `-o addopts=`.",
    "does_not_compile": "Use the compiler's version that the project had at this commit.",
    "timed_out": "Raise verify.timeout, or run fewer tests.",
    "killed": "Raise resources.memory.",
    "reference_put_back": "Keep the fix out of the protected paths and the tests patch's files.",
    "image_changed": "It held on an earlier image, or by chance. Pin what the Dockerfile installs.",
    "reference_fails": "Check that the tests run the tree's code, and have what they need.",
    # They would not give a right verdict.
    "base_passes": "Check that the command runs the new tests, on the tree's code and not a copy.",
    "tests_skipped": "Give the image what these tests need in order to run.",
    "flaky_tests": "Make the tests deterministic, or choose another pull request.",
    "unstable_ids": "Give them fixed ids in the tests patch, or choose another pull request.",
    "run_ends_early": "Make the command go on after a failure, or leave out the test that fails.",
    "unfair_private_items": "Name these items in the prompt, or choose another pull request.",
}

_RUNNERS = r"(?:pytest|tox|nox|jest|vitest|mocha|ava|tap|tsx)"
# The first that matches: a pattern, the cause, and what to say.
_SIGNS = (
    (
        rf"No module named '?({_RUNNERS})(?![\w.-])|registry\.\S+/({_RUNNERS})(?![\w.-])"
        r"|no such (?:sub)?command: `(nextest)`",
        "missing_runner",
        "the test runner {} is not installed",
    ),
    (
        r"(?m)(?:sh|line \d+|: \d+|eval|exec): ([\w./+-]+): (?:command )?not found$"
        r"|^make.*: ([\w.+-]+): No such file|^\S*env: \W?([\w.+-]+)\W?: No such file"
        r'|exec: "([^"\n]+)": executable file not found|\bspawn(?:Sync)? (\S+) ENOENT',
        "missing_program",
        "the program {} is not installed",
    ),
    (
        r"(unrecognized arguments: .*--junitxml)",
        "no_report",
        "pytest's junitxml plugin is switched off",
    ),
    (
        r"(No names found, cannot describe|No (?:annotated )?tags can describe)",
        "missing_tags",
        "`git describe` finds no tag at or before the base",
    ),
    (
        r"(?:No module named|Cannot find (?:module|package)) '([^'\n]+)'"
        r"|No package metadata was found for (\S+)|no matching package named `([^`\n]+)`"
        r"|(?:no required module provides|cannot find) package \"?([^\s\";]+)"
        r"|offline mode and the artifact (\S+)|No cached version of (\S+) available",
        "missing_package",
        "{} cannot be imported",
    ),
    (
        r"(\bEAI_AGAIN\b|\bENOTFOUND\b|\bENETUNREACH\b|\bUnknownHostException\b"
        r"|dial tcp:? (?!127\.|\[::1\]|localhost)|(?i:name resolution|network is unreachable"
        r"|could(?: not|n't) resolve (?:host|proxy)|name or service not known|in offline mode))",
        "needs_network",
        "the tests want the network, which they do not have",
    ),
    (
        r"(?:Permission denied|Read-only file system)[^'\"\n]*['\"]?([^'\"\n]*)",
        "permission_denied",
        "the tests, which do not run as root, may not use {}",
    ),
    (
        r"file or directory not found: (.+)|Could not find '(.+)'|no test target named `(.+?)`",
        "bad_command",
        "the command names {}, which is not there",
    ),
    (
        r"error: unrecognized arguments: (\S+)",
        "missing_package",
        "no plug-in of the test runner knows {}",
    ),
    (
        r"(?m)^(?:E +)?(SyntaxError: .*)|^(error\[E\d+\]: .*)|^(\S+\.go:\d+:\d+: .*)"
        r"|^\[ERROR\] (\S+\.java:\[\d+,\d+\] .*)",
        "does_not_compile",
        "the code does not compile: {}",
    ),
)
_DOES_NOT_LOAD = re.compile(
    r"^(?:E +|# )?((?:Import|ModuleNotFound|Syntax)Error: .*"
    r"|Error.*Cannot find (?:module|package).*"
    r"|error\[E\d+\]: .*|\S+\.go:\d+:\d+: .*)",
    re.MULTILINE,
)
_ENDS_EARLY = re.compile(
    rb"stopping after \d+ failures|were not run due to|Cancell?ing due to|Bail out!|! Interrupted"
    rb"|\(signal: \d+|^panic: |crashed while running|forked VM terminated",
    re.MULTILINE,
)
# pytest's reasons for a skip, and the source that it shows, are not what went wrong.
_NO_EVIDENCE = re.compile(
    r"^(?:SKIPPED|XFAIL) .*|^>? +(?:except|raise|assert|with|if|#) .*", re.MULTILINE
)


def likely_cause(run: VerifyResult) -> tuple[str, str]:
    """Returns the code of the cause and what to say of it. Either may be empty."""
    if run.timed_out:
        return "timed_out", ""
    if run.broken_build:
        return "setup_failed", ""
    if any(ran.code == 137 for ran in run.commands):
        return "killed", "the tests were killed, perhaps for lack of memory"
    log = _NO_EVIDENCE.sub("", run.tail.decode(errors="replace"))
    for pattern, cause, words in _SIGNS:
        if found := re.search(pattern, log):
            name = next(filter(None, found.groups()), "a file")
            return cause, words.format(printable(name)[:200])
    return "", ""


def load_error(run: VerifyResult) -> str:
    """The line that says why the tests could not be imported or compiled, if there is one."""
    found = _DOES_NOT_LOAD.search(run.tail.decode(errors="replace"))
    return printable(found[1].strip())[:300] if found else ""


def may_have_ended_early(run: VerifyResult) -> bool:
    """Whether a command failed, and its last test or the log suggests that it stopped there."""
    failed = [ran for ran in run.commands if ran.code != 0]
    last = [outcome for ran in failed for outcome in list(ran.tests.values())[-1:]]
    return bool(failed) and ("failed" in last or _ENDS_EARLY.search(run.tail) is not None)
