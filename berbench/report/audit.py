"""Challenges on which every config fails the same test: a hint that the prompt asks too little.

It reads the grades of the challenges that nobody solved, and one log for each that it names.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from berbench.quality.diffs import file_diffs
from berbench.records.grade import Grade
from berbench.report import assertion, evidence
from berbench.report.model import CellResult, Report
from berbench.report.wording import listing, one_line
from berbench.store import Store
from berbench.text import plural

_MOST_LINES = 3
_MOST_TESTS = 5  # of a challenge, whose failures are read

_MARK = re.compile(r"^\s*(?:>\s*\d+\s*\||[>E] )")  # with which a runner points at a line
_LITERAL = re.compile(r"""(?<!\w)[rbf]?(["'`])((?:\\.|(?!\1).){2,200}?)\1(?!\w)""")
_NUMBER = re.compile(r"(?<![\w.:])\d[\d.]*\d(?![\w:])")
_NAME = re.compile(r"[A-Za-z_]\w{3,}")
_ASSERTS = re.compile(r"assert|expect|raises|warns|match|throw|equal|contain|^to[A-Z]|with$", re.I)


@dataclass(frozen=True)
class CommonFailure:
    """A test that every config's every patch fails, on a challenge that none of them solved."""

    challenge: str
    test: str
    other_tests: int
    """How many more they all fail."""
    configs: int
    assertion: str | None
    """From one patch's log. Null if it was not found there."""
    prompt_mentions: bool | None
    """Whether the prompt has the texts, numbers and new names that the assertion asks for. Null if
    it asks for none that can be told."""
    not_in_prompt: tuple[str, ...]


def common_failures(
    report: Report, store: Store, hidden_tests: Mapping[str, bytes]
) -> tuple[CommonFailure, ...]:
    """`hidden_tests` are the challenges' test patches. Controls are left out."""
    by_challenge = defaultdict(list)
    for cell in report.cells:
        if report.configs[cell.config] != "control" and cell.challenge not in report.broken:
            by_challenge[cell.challenge].append(cell)
    found = []
    for name, cells in by_challenge.items():
        failed = [cell for cell in cells if cell.verdict == "failed"]  # the others ran no test
        if len({cell.config for cell in failed}) < 2 or any(c.verdict == "passed" for c in cells):
            continue
        patches = hidden_tests.get(name, b""), report.references.get(name, b"")
        if failure := _common_failure(failed, store, *patches):
            found.append(failure)
    return tuple(sorted(found, key=lambda each: each.prompt_mentions is not False))


def _common_failure(
    cells: Sequence[CellResult], store: Store, tests_patch: bytes, reference: bytes
) -> CommonFailure | None:
    grades: list[tuple[Grade, CellResult]] = []
    common: list[str] = []
    for cell in cells:
        grade = store.grade_by_id(cell.key, cell.take, cell.grader, cell.grade)
        if not grade:
            return None
        if grades:
            failing = set(evidence.failing_tests(grade))
            common = [test for test in common if test in failing]
        else:
            common = list(evidence.failing_tests(grade))
        if not common:
            return None
        grades.append((grade, cell))
    # The patch that came closest shows the assertion, where another may not even have compiled.
    grade, cell = min(grades, key=lambda each: len(evidence.failing_tests(each[0])))
    log = evidence.excerpt(evidence.log_of(grade, cell.key, store), assertion.LOG_BYTES)
    recipe = store.recipe(cell.key)
    failures = []
    for test in common[:_MOST_TESTS]:
        quoted = _quoted(log, test)
        demands: list[str] = []
        lacking = []
        if recipe:
            demands = demands_of(quoted, tests_patch, reference)
            lacking = [each for each in demands if not _has(recipe.problem.prompt, each)]
        failures.append(
            CommonFailure(
                challenge=cell.challenge,
                test=test,
                other_tests=len(common) - 1,
                configs=len({cell.config for cell in cells}),
                assertion=one_line(quoted) or None,
                prompt_mentions=not lacking if demands else None,
                not_in_prompt=tuple(one_line(each, 100) for each in lacking[:5]),
            )
        )
    return max(failures, key=lambda each: (bool(each.not_in_prompt), bool(each.assertion)))


def _quoted(log: str, test: str) -> str:
    """Gives the start of the test's failure as bare code. Empty unless it is surely that test's."""
    lines = assertion.lines_on_test(log, test)
    if not lines and assertion.short_name(test) not in log:
        lines = assertion.lines_on_any_test(log)
        if len(lines) > _MOST_LINES:  # they may be another test's
            return ""
    return "\n".join(_MARK.sub("", line).strip() for line in lines[:_MOST_LINES])


def demands_of(failure: str, tests_patch: bytes, reference: bytes) -> list[str]:
    """What a patch has to know to avoid the failure: exact values, and names that are new.

    All come from the hidden tests' new lines, so none is the failed patch's own output.
    """
    tested = "\n".join(line for diff in file_diffs(tests_patch) for line in diff.added)
    added = "\n".join(line for diff in file_diffs(reference) for line in diff.added)
    older = b"\n".join(re.findall(rb"(?m)^[- @].*", b"\n".join([reference, tests_patch])))
    values = [m[2] for m in _LITERAL.finditer(failure)] + _NUMBER.findall(failure)
    # JUnit puts brackets around the part that differs.
    values += [re.sub(r"[][]", "", each) for each in re.findall(r"expected: ?<(.+?)>", failure)]
    demands = [value for value in values if _is_expected(value, tested)]
    code = _LITERAL.sub("", failure)
    for name in _NAME.findall(code):
        word = re.escape(name)
        defined = (
            rf"\b(?:def|class|fn|func|function|const|struct|enum|type|void) (?:\(.*?\) )?{word}\b"
        )
        is_new = re.search(
            rf"{defined}|(?:self\.|[(,] ?|^\s*){word}(?:: \w+)? ?=(?!=)", added, re.M
        )
        if is_new and _has(tested, name) and not _has(older.decode(errors="replace"), name):
            demands.append(name)
    distinct = list(dict.fromkeys(demands))
    return [each for each in distinct if not _is_part_of_another(each, distinct)]


def _is_part_of_another(value: str, values: Sequence[str]) -> bool:
    """Whether it is a number that was read out of a text, as 10 is out of "3/10"."""
    within = re.compile(rf"(?<![\w.]){re.escape(value)}(?!\w)")
    others = (other for other in values if other != value)
    return bool(_NUMBER.fullmatch(value)) and any(map(within.search, others))


def _is_expected(value: str, tests: str) -> bool:
    """Whether the tests have the value other than as the input of the code that they try."""
    for found in re.finditer(rf"(?<![\w.]){re.escape(value)}(?!\w)", tests):
        start = tests[tests.rfind("\n", 0, found.start()) + 1 : found.start()]
        is_quoted = start.endswith(("'", '"', "`")) and tests[found.end() :][:1] == start[-1]
        if not (is_quoted or _NUMBER.fullmatch(value)):
            continue
        for _ in range(start.count(")")):
            start = re.sub(r"\([^()]*\)", "", start)
        call = re.search(r"([\w!]*)\([^(]*$", start)
        if not call or not call[1] or _ASSERTS.search(call[1]):
            return True
    return False


def _has(text: str, part: str) -> bool:
    """Case, punctuation and line breaks aside."""
    words = re.findall(r"\w+", re.sub(r"\\[a-z]", " ", part))
    pattern = r"\W+".join(map(re.escape, words))
    return not words or bool(re.search(rf"(?<!\w){pattern}(?!\w)", text, re.IGNORECASE))


def sentence(failure: CommonFailure) -> str:
    """Says what was found. A hard challenge can look the same as an unfair one."""
    more = f" and {plural(failure.other_tests, 'other test')}" if failure.other_tests else ""
    who = "both configs" if failure.configs == 2 else f"all {failure.configs} configs"
    parts = [
        f"On {failure.challenge}, {who} that made a patch fail {one_line(failure.test)}{more}."
    ]
    if failure.assertion:
        lines = failure.assertion.rstrip(".").splitlines()
        told = [line for line in lines if not line.startswith(("- ", "+ ", "? "))]  # no diff
        parts.append(f"It says “{'; '.join(told or lines)}”.")
    if failure.not_in_prompt:
        quoted = listing(f"“{each}”" for each in failure.not_in_prompt)
        parts.append(f"The prompt does not mention {quoted}, so it may be unfair.")
    elif failure.prompt_mentions:
        parts.append("The prompt mentions what it expects, so it may only be hard.")
    else:
        parts.append("Check that the prompt asks for that.")
    return " ".join(parts)
