"""JUnit XML: from $BERBENCH_JUNIT, or from wherever Maven, Gradle or a command's flags put it."""

from xml.parsers import expat

from berbench.grading.runners.protocol import Results, Runner, TestOutcome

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


def parse(report: bytes) -> Results:
    found: list[tuple[str, TestOutcome]] = []
    parents: list[tuple[str, str]] = [("", "")]  # each open element's tag, and its suite

    def start(tag: str, attributes: dict[str, str]) -> None:
        parent, suite = parents[-1]
        name = attributes.get("name", "")
        if tag == "testcase" and name:
            group = attributes.get("classname") or suite
            found.append((f"{group}::{name}" if group else name, "passed"))
            mark(attributes.get("status", "").lower())
        elif parent == "testcase":
            mark(tag)
        # pytest leaves the test that it was interrupted in without a name.
        parents.append((tag if name else "", name if tag == "testsuite" else suite))

    def mark(word: str) -> None:
        name, outcome = found[-1]
        if word in _FAILED or (word in _SKIPPED and outcome == "passed"):
            found[-1] = name, "failed" if word in _FAILED else "skipped"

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
    return found


# Once more at the finish, for a command that ended its shell.
RUNNER = Runner({".xml": parse, FOUND: parse}, before=_BEFORE, after=_COLLECT, finish=_COLLECT)
