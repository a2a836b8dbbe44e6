"""The likely cause of a failed run of the tests, read from its log. No verdict rests on this."""

import re

from berbench.grading.verify import VerifyResult
from berbench.text import printable

_INSTALL = (
    "Install it in the Dockerfile or, for the local sandbox, add its folder to sandbox_mounts."
)
_RUNNERS = r"(?:pytest|tox|nox|jest|vitest|mocha|ava|tap|tsx)"
# The first that matches: a pattern, the cause, and the fix.
_CAUSES = (
    (
        rf"No module named '?({_RUNNERS})\b|registry\.\S+/({_RUNNERS})\b",
        "the test runner {} is not installed",
        _INSTALL,
    ),
    (
        r"(?m): ([\w./+-]+): (?:command )?not found$|^make.*: ([\w.+-]+): No such file",
        "the program {} is not installed",
        _INSTALL,
    ),
    (
        r"(unrecognized arguments: .*--junitxml)",
        "pytest's junitxml plugin is switched off",
        "Remove `-p no:junitxml` from the command, or override addopts with `-o addopts=`.",
    ),
    (
        r"(?i)(name resolution|network is unreachable|could not resolve|EAI_AGAIN|ENOTFOUND"
        r"|dial tcp|name or service not known|in offline mode)",
        "the tests want the network, which they do not have",
        "Fetch what they need in the Dockerfile, or name the hosts in verify.allow_hosts.",
    ),
    (
        r"(?:No module named|Cannot find (?:module|package)) '([^'\n]+)'",
        "{} cannot be imported",
        f"If it is the project's own, put its folder on the import path. Else: {_INSTALL}",
    ),
    (
        r"(?:Permission denied|Read-only file system)[^'\"\n]*['\"]?([^'\"\n]*)",
        "the tests, which do not run as root, may not use {}",
        "Give the user `agent` access to it in the Dockerfile or in setup.",
    ),
    (
        r"file or directory not found: (.+)|Could not find '(.+)'",
        "the command names {}, which is not there",
        "Correct the verify command.",
    ),
)
_DOES_NOT_LOAD = re.compile(
    r"^(?:E +|# )?((?:Import|ModuleNotFound|Syntax)Error: .*"
    r"|Error.*Cannot find (?:module|package).*"
    r"|error\[E\d+\]: .*|\S+\.go:\d+:\d+: .*)",
    re.MULTILINE,
)


def likely_cause(run: VerifyResult) -> tuple[str, str]:
    """Returns the cause and its fix. Either is empty where the log does not tell."""
    if run.timed_out:
        return "", "Raise verify.timeout, or run fewer tests."
    log = run.tail.decode(errors="replace")
    for pattern, cause, fix in _CAUSES:
        if found := re.search(pattern, log):
            name = next(filter(None, found.groups()), "a file")
            return cause.format(printable(name)[:200]), fix
    if any(ran.code == 137 for ran in run.commands):
        return "the tests were killed, perhaps for lack of memory", "Raise resources.memory."
    return "", ""


def load_error(run: VerifyResult) -> str:
    """The line that says why the tests could not be imported or compiled, if there is one."""
    found = _DOES_NOT_LOAD.search(run.tail.decode(errors="replace"))
    return printable(found[1].strip())[:300] if found else ""
