"""Finds the lines of a test log that say why a test failed, whichever runner wrote it."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from berbench.report import evidence
from berbench.report.wording import without_colour

LOG_BYTES = 512 * 1024  # as much of a log as is worth searching

_WINDOW = 150  # the lines after a test's name in which its failure is looked for
_MOST_LINES = 12
_LONGEST_LINE = 1000

# How the runners begin their account of another test's failure.
_NEXT_TEST = re.compile(
    r"^(?:_+ \S.* _+$|={3,} \w|(?:FAIL|ERROR): |\s*--- (?:FAIL|PASS)|=== RUN|---- .* ----$|\s*● "
    r"|\s*(?:not )?ok \d|\s*\d+\) |\s*[✖✔] | ?FAIL\s|test \S+ \.\.\. |failures:|(?:failed|passed) )"
)
_ASSERTION = re.compile(
    r"""^(?:>\s+\S | E\s+\S | \s*>\s*\d+\s*\| | \s*\w+_test\.go:\d+: | \s*(?:self\.)?assert
    | \s*(?:[Ee]xpected|[Aa]ctual|Received|left|right|Error)[\w ]{0,12}: | \s*error:\ ['"]
    | \s*[-+]\ ?['"\d] | \s*(?:Failure/Error|got): | error\[E\d+\]: | \S+\ error(?:\ TS\d+)?:
    | \s*[\w.]*(?:Error|Exception|Failure)\b(?:\ \[\w+\])?: )""",
    re.VERBOSE,
)
_ANNOUNCES = re.compile(r"panicked at .*:$|^\s*error: \|-?$")  # the next line says why
# The last words of pytest and of Maven.
_SUMMARY = re.compile(r"(?:FAILED .*? -|\[ERROR\] +\S+:\d+) (.+)")


def failing_assertion(log: str, failing: Sequence[str] = ()) -> str:
    """Quotes why the first of the `failing` tests failed, or else any failure. It may be empty."""
    lines = lines_on_test(log, failing[0]) if failing else []
    lines = lines or lines_on_any_test(log)
    return "\n".join(evidence.capped([line[:300] for line in lines], _MOST_LINES))


def short_name(test: str) -> str:
    """Gives a test's own name, without its file, its groups or its case."""
    return re.split(r"::| > ", test.partition("[")[0].partition("(")[0])[-1].strip()


def lines_on_test(log: str, test: str) -> list[str]:
    """Lists the lines with which a runner says why this test failed, and no other test's."""
    text = without_colour(log)
    own = short_name(test)
    _, bracket, case = test.partition("[")
    for name in dict.fromkeys([own + bracket + case, own, own.rpartition(".")[2]]):
        words = name.split()
        if not words or words[0] not in text:
            continue
        spelled = "[ \u203a>]+".join(map(re.escape, words))  # jest puts marks between groups
        named = re.compile(rf"(?<!\w){spelled}(?![\w/])")
        lines = _lines(text)
        for number, line in enumerate(lines):
            if words[0] in line and named.search(line):
                found = _account(lines[number : number + _WINDOW], named)
                if found:
                    return found
    return []


def lines_on_any_test(log: str) -> list[str]:
    """Lists the same of every failure, for a log that names no test, as a lone script's."""
    lines = _lines(without_colour(log))
    return list(_telling(["", *lines], is_pytest=_is_pytest(lines)))


def _lines(text: str) -> list[str]:
    return [line[:_LONGEST_LINE] for line in text.splitlines()]


def _is_pytest(lines: Sequence[str]) -> bool:
    return "\nE  " in "\n".join(["", *lines])


def _account(lines: Sequence[str], named: re.Pattern[str]) -> list[str]:
    """Lists the telling lines of the failure whose test is named in the first of `lines`."""
    if summary := _SUMMARY.match(lines[0]):
        return [summary[1]]
    end = 1
    while end < len(lines) and (not _NEXT_TEST.match(lines[end]) or named.search(lines[end])):
        end += 1
    return list(_telling(lines[:end], is_pytest=_is_pytest(lines)))


def _telling(lines: Sequence[str], *, is_pytest: bool) -> Iterator[str]:
    """Yields those after the first line that say what went wrong."""
    for previous, line in pairwise(lines):
        if is_pytest and not line.startswith((">", "E ")):  # it lists the whole test too
            continue
        if _ASSERTION.match(line) or _ANNOUNCES.search(previous):
            yield line
