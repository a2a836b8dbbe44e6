"""JUnit XML: from $BERBENCH_JUNIT, or from wherever Maven, Gradle or a command's flags put it."""

from xml.parsers import expat

from berbench.grading.runners.protocol import NamedOutcomes, Runner, TestOutcome

FOUND = ".found"

# As the name of a test case's child, or as its `status`.
_FAILED = {"failure", "error", "failed", "fail"}
_SKIPPED = {"skipped", "skip", "notrun", "disabled", "ignored", "pending"}

# File times are coarse, so the command waits until what it writes is newer than the mark.
_BEFORE = """
export BERBENCH_JUNIT="$BERBENCH_REPORTS/junit.xml"
echo >"$BERBENCH_REPORTS/started"
until [ "$BERBENCH_REPORTS/now" -nt "$BERBENCH_REPORTS/started" ]; do
    echo >>"$BERBENCH_REPORTS/now" || break
done
"""
# Only what the command itself wrote: a report that came with the patch or the image is older.
_COLLECT = f"""
if [ -e "$BERBENCH_REPORTS/started" ]; then
    find "$_workdir" \\( -name .git -o -name node_modules -o -name '*classes' \\) -prune \\
        -o -type f -name '*.xml' -newer "$BERBENCH_REPORTS/started" -exec sh -c 'for file; do
            ! grep -q "<testsuite" "$file" || cp "$file" "$BERBENCH_REPORTS/$$-$((n += 1)){FOUND}"
        done' sh {{}} + 2>/dev/null || :
    rm -f "$BERBENCH_REPORTS/started"
fi
"""


def parse(report: bytes) -> NamedOutcomes:
    """Yields each test case that has a name. Raises ValueError before the first, if at all."""
    cases: list[tuple[str, str]] = []  # each one's group and name
    outcomes: list[TestOutcome] = []
    # For each open element: its suite, and its place among the cases if it is one.
    parents: list[tuple[str, int | None]] = [("", None)]

    def start(tag: str, attributes: dict[str, str]) -> None:
        suite, parent_case = parents[-1]
        name = attributes.get("name", "")
        case = None
        if tag == "testsuite":
            suite = name
        elif tag == "testcase" and name:  # pytest gives none to a test that was interrupted
            case = len(cases)
            cases.append((attributes.get("classname") or suite, name))
            outcomes.append("passed")
            mark(case, attributes.get("status", "").lower())
        elif parent_case is not None:
            mark(parent_case, tag)
        parents.append((suite, case))

    def mark(case: int, word: str) -> None:
        if word in _FAILED:
            outcomes[case] = "failed"
        elif word in _SKIPPED and outcomes[case] == "passed":
            outcomes[case] = "skipped"

    def refuse_entity(*_: object) -> None:
        raise ValueError("it declares entities")

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: parents.pop()
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(report.lstrip(), True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(str(error)) from None
    for (group, name), outcome in zip(cases, outcomes, strict=True):
        yield f"{group}::{name}" if group else name, outcome


# Once more at the finish, for a command that ended its shell.
RUNNER = Runner({".xml": parse, FOUND: parse}, before=_BEFORE, after=_COLLECT, finish=_COLLECT)
