"""Tells a failure that is plainly the patch's from one that the machine may have caused."""

import re

from berbench.grading.judge import Expected
from berbench.grading.verify import VerifyResult

_FIRST_CODE_OF_THE_SHELL = 126  # from here on a command could not start, or met a signal

# A runner that outlives a worker, or has timers of its own, reports these as failed tests.
_TROUBLE = re.compile(
    rb"""
      signal:\ (?:killed|terminated) | SIG(?:KILL|TERM) | \b(?:Killed|Terminated)\b
    | worker\ \S+\ crashed | VM\ terminated
    | [Tt]imed\ out | Timeout(?:Error|Exception|Expired|\ \(?>|\ of) | Exceeded\ timeout
    | DeadlineExceeded | deadline\ exceeded
    | No\ space\ left | Cannot\ allocate\ memory | MemoryError | temporarily\ unavailable
    """,
    re.VERBOSE,
)


def outside_cause(run: VerifyResult) -> str | None:
    """Names what the sandbox saw happen to the run from outside, if anything did."""
    if run.exit.disk_full:
        return "the disk was full"
    if run.exit.machine_out_of_memory:
        return "the machine ran out of memory"
    # The limit on the whole run gives frozen time back, and the tests' own timers do not.
    if run.exit.frozen_seconds and not run.timed_out:
        return "the machine was stopped for a while"
    return None


def was_cut_short(run: VerifyResult) -> bool:
    """Whether the run timed out, or one of its commands was killed or never ran."""
    codes = (ran.code for ran in run.commands)
    return run.timed_out or any(code is None or code > 128 for code in codes)


def needs_control(expected: Expected, run: VerifyResult) -> bool:
    """Whether a run that falls short does so by anything but an ordinary failed test."""
    exit = run.exit
    if outside_cause(run) or exit.over_memory or exit.over_processes or exit.filled_disk:
        return True
    if was_cut_short(run) or _TROUBLE.search(run.tail):
        return True
    if missed := set(expected.outcomes(run).values()) - {"passed"}:
        return "failed" not in missed
    return any((ran.code or 0) >= _FIRST_CODE_OF_THE_SHELL for ran in run.commands)
