"""`go test`, given -json by a shim that turns the events back into text for the log.

A panic ends a package's whole test program. So each is started through a wrapper, which then runs
the tests that were left, each in a process of its own.
"""

from berbench.grading.runners.protocol import NamedOutcomes, Runner, TestOutcome, events, shim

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
# A program for another system has a wrapper of its own.
case "${GOFLAGS-} ${GOOS-}" in
    *-exec* | *" js" | *" wasip1") ;;
    *) set -- -exec "'$BERBENCH_RUNNERS/gotest'" "$@" ;;
esac
{ "$real" test -json -count=1 "$@"; echo $? >"$report"; } | tee "$report.gotest" | as_text
read -r code <"$report"
exit "${code:-1}"
"""
# Since Go 1.20, a control character comes before each line that the test program itself prints.
_WRAPPER = r"""#!/bin/sh
program=$1 chosen=
shift
for word; do
    shift
    case $word in
        -test.failfast*) continue ;;
        -test.run=*) chosen=${word#*=}; continue ;;
    esac
    set -- "$@" "$word"
done
log=$(mktemp "$BERBENCH_REPORTS/XXXXXX") || exit
{ "$program" ${chosen:+"-test.run=$chosen"} "$@" 2>&1; echo $? >"$log.code"; } | tee "$log"
read -r code <"$log.code"
said() { LC_ALL=C grep -aqE "^[[:cntrl:]]?$1" "$log"; }
if [ "$code" != 0 ] && ! said 'FAIL$' && ! said 'PASS$' && ! said 'panic: test timed out'; then
    top=${chosen%%/*}
    for name in $("$program" "-test.list=${top:-.}" "$@" 2>/dev/null |
        LC_ALL=C grep -aE '^(Test|Example|Fuzz)[^[:space:]*?]*$'); do
        said "--- (PASS|FAIL|SKIP): $name " ||
            "$program" "-test.run=^$name\$${chosen#"$top"}" "$@" 2>&1
    done
    echo FAIL
fi
rm -f "$log" "$log.code"
exit "${code:-1}"
"""


def parse(report: bytes) -> NamedOutcomes:
    """Reads the events of `go test -json`."""
    running = {}  # in order
    tested = set()
    for event in events(report):
        package = event["Package"].text
        test = event["Test"].text
        action = event["Action"].text
        name = f"{package}::{test}"
        if test and action == "run":
            running[name] = True
            tested.add(package)
        elif test and action in _OUTCOMES:
            running.pop(name, None)
            yield name, _OUTCOMES[action]
        elif package and action == "fail" and package not in tested:  # it did not build
            yield package, "failed"
    for name in running:  # the process died in it
        yield name, "failed"


RUNNER = Runner({".gotest": parse}, (".go",), {**shim("go", _SHIM), "gotest": _WRAPPER})
