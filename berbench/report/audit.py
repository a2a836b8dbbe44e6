"""Challenges on which every config fails the same test: a hint that the prompt asks too little.

It reads the grades of the challenges that nobody solved, and one log for each that it names.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from berbench.quality.diffs import file_diffs
from berbench.records.grade import Grade
from berbench.report.evidence import excerpt
from berbench.report.model import CellResult, Report
from berbench.report.wording import listing, one_line
from berbench.store import Store, layout
from berbench.text import plural

_LOG_BYTES = 512 * 1024
_WINDOW = 150  # the lines after a test's name in which its failure is looked for
_MOST_LINES = 3
_MOST_TESTS = 5  # of a challenge, whose failures are read

# How the runners begin their account of another test's failure.
_NEXT_TEST = re.compile(
    r"^(?:_+ \S.* _+$|={3,} \w|(?:FAIL|ERROR): |\s*--- (?:FAIL|PASS)|=== RUN|---- .* ----$|\s*● "
    r"|\s*(?:not )?ok \d|\s*\d+\) |\s*[✖✔] | ?FAIL\s|test \S+ \.\.\. |failures:|(?:failed|passed) )"
)
_ASSERTION = re.compile(
    r"""^(?:>\s+\S | E\s+\S | \s*>\s*\d+\s*\| | \s*\w+_test\.go:\d+: | \s*(?:self\.)?assert
    | \s*(?:[Ee]xpected|[Aa]ctual|Received|left|right|Error)[\w ]{0,12}: | \s*error:\ ['"]
    | \s*[-+]\ ?['"\d]
    | \s*[\w.]*(?:Error|Exception|Failure)\b(?:\ \[\w+\])?: )""",
    re.VERBOSE,
)
_SUMMARY = re.compile(
    r"(?:FAILED .*? -|\[ERROR\] +\S+:\d+) (.+)"
)  # pytest's and Maven's last words
_COLOUR = re.compile(r"(?:\x1b|\\x1b)\[[0-9;]*m")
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
    common: list[str] | None = None
    grades: dict[str, Grade] = {}  # by take
    for cell in cells:
        grade = store.grade_by_id(cell.key, cell.take, cell.grader, cell.grade)
        failing = (grade.not_passed or grade.broken) if grade else ()
        common = (
            list(failing) if common is None else list(filter(set(failing).__contains__, common))
        )
        if not (grade and common):
            return None
        grades[cell.take] = grade
    assert common
    # The patch that came closest shows the assertion, where another may not even have compiled.
    cell = min(
        cells, key=lambda each: len(grades[each.take].not_passed or grades[each.take].broken)
    )
    folder = store.paths.grade(cell.key, cell.take, cell.grader, cell.grade)
    log = excerpt(
        folder / (layout.SUITE_LOG if grades[cell.take].broken else layout.TEST_LOG), _LOG_BYTES
    )
    recipe = store.recipe(cell.key)
    failures = []
    for test in common[:_MOST_TESTS]:
        assertion = assertion_in(log, test)
        demands = demands_of(assertion or "", tests_patch, reference) if recipe else []
        lacking = [each for each in demands if recipe and not _has(recipe.problem.prompt, each)]
        failures.append(
            CommonFailure(
                challenge=cell.challenge,
                test=test,
                other_tests=len(common) - 1,
                configs=len({cell.config for cell in cells}),
                assertion=assertion and one_line(assertion),
                prompt_mentions=not lacking if demands else None,
                not_in_prompt=tuple(one_line(each, 100) for each in lacking[:5]),
            )
        )
    return max(failures, key=lambda each: (bool(each.not_in_prompt), bool(each.assertion)))


def assertion_in(log: str, test: str) -> str | None:
    """The lines with which a runner says why the test failed."""
    whole = re.split(r"::| > ", test.partition("[")[0].partition("(")[0])[-1].strip()
    case = test[test.index("[") :] if "[" in test else ""
    lines = [line[:1000] for line in _COLOUR.sub("", log).splitlines()]
    for name in dict.fromkeys([whole + case, whole, whole.rpartition(".")[2]]):
        spelled = "[ \u203a>]+".join(map(re.escape, name.split()))  # jest puts marks between groups
        is_named = re.compile(rf"(?<!\w){spelled}(?![\w/])").search
        for number in (n for n, line in enumerate(lines) if name and is_named(line)):
            if found := list(_account(lines[number : number + _WINDOW], is_named))[:_MOST_LINES]:
                return "\n".join(found)
    # A lone script, or a module that does not load, names no test.
    found = [line.strip() for line in lines if _ASSERTION.match(line)]
    is_alone = whole not in log and len(found) <= _MOST_LINES  # or they may be another test's
    return "\n".join(found) if found and is_alone else None


def _account(lines: Sequence[str], is_named: Callable[[str], object]) -> Iterator[str]:
    """The telling lines of the failure whose test is named in the first of `lines`."""
    if summary := _SUMMARY.match(lines[0]):
        yield summary[1]
        return
    has_marks = any(line.startswith("E  ") for line in lines)  # pytest lists the whole test too
    for previous, line in pairwise(lines):
        if _NEXT_TEST.match(line) and not is_named(line):
            return
        if has_marks and not line.startswith((">", "E ")):
            continue
        follows = re.search(r"panicked at .*:$|^\s*error: \|-?$", previous)
        if follows or _ASSERTION.match(line):
            yield re.sub(r"^\s*(?:>\s*\d+\s*\||[>E] )", "", line).strip()


def demands_of(assertion: str, tests_patch: bytes, reference: bytes) -> list[str]:
    """What a patch has to know to meet the assertion: exact values, and names that are new.

    All come from the hidden tests' new lines, so none is the failed patch's own output.
    """
    tested = "\n".join(line for diff in file_diffs(tests_patch) for line in diff.added)
    added = "\n".join(line for diff in file_diffs(reference) for line in diff.added)
    older = b"\n".join(re.findall(rb"(?m)^[- @].*", b"\n".join([reference, tests_patch])))
    values = [m[2] for m in _LITERAL.finditer(assertion)] + _NUMBER.findall(assertion)
    # JUnit puts brackets around the part that differs.
    values += [re.sub(r"[][]", "", each) for each in re.findall(r"expected: ?<(.+?)>", assertion)]
    demands = [value for value in values if _is_expected(value, tested)]
    code = _LITERAL.sub("", assertion)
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
    return list(dict.fromkeys(demands))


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
        parts.append(f"It says: {failure.assertion.rstrip('.')}.")
    if failure.not_in_prompt:
        quoted = listing(f"“{each}”" for each in failure.not_in_prompt)
        parts.append(f"The prompt does not mention {quoted}, so it may be unfair.")
    elif failure.prompt_mentions:
        parts.append("The prompt mentions what it expects, so it may only be hard.")
    else:
        parts.append("Whether the prompt asks for that takes a reader to tell.")
    return " ".join(parts)
