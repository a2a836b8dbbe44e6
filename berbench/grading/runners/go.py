"""`go test`, given -json by a shim that turns the events back into text for the log."""

from collections import Counter

from berbench.grading.runners.protocol import Results, Runner, TestOutcome, events, shim

_OUTCOMES: dict[str, TestOutcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}

_SHIM = r"""
PATH=$plain
if [ "${1-}" = -C ] && [ "${3-}" = test ]; then cd "$2" && shift 2 || exit; fi
[ "${1-}" = test ] || exec "$real" "$@"
shift
if [ "${1-}" = -C ]; then cd "$2" && shift 2 || exit; fi
report=$(mktemp "$BERBENCH_REPORTS/XXXXXX") || exit
as_text() {
    sed -e '/^{"/!b' -e '/"Output":"/!d' -e 's/.*"Output":"//; s/"}$//; s/\\n$//' \
        -e 's/\\t/    /g; s/\\"/"/g; s/\\u003c/</g; s/\\u003e/>/g; s/\\u0026/\&/g'
}
case " $* ${GOFLAGS-} " in *" -json "* | *" --json "*) as_text() { cat; } ;; esac
{ "$real" test -json -count=1 "$@"; echo $? >"$report"; } | tee "$report.gotest" | as_text
read -r code <"$report"
exit "${code:-1}"
"""


def parse(report: bytes) -> Results:
    running: Counter[str] = Counter()
    tested = set()
    for event in events(report):
        package, test, action = (event[name].text for name in ("Package", "Test", "Action"))
        name = f"{package}::{test}"
        if test and action == "run":
            running[name] += 1
            tested.add(package)
        elif test and action in _OUTCOMES:
            running[name] -= 1
            yield name, _OUTCOMES[action]
        elif package and action == "fail" and package not in tested:  # it did not build
            yield package, "failed"
    for name in +running:  # the process died in it
        yield name, "failed"


RUNNER = Runner({".gotest": parse}, (".go",), shim("go", _SHIM))
