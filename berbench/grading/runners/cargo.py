"""`cargo test` and `cargo nextest`: each test program is started through a wrapper.

The harness and the code under test share one standard output, so a patch could print outcomes and
exit. The wrapper therefore asks for colour on a terminal whose code for "reset" is a random word.
Only a summary with that word is the harness's own, and the failed tests are listed just above it.
A harness that does not echo the word is asked for its deprecated log file.

Documentation tests are not started this way, and count through the exit code.
"""

import re

from berbench.grading.runners.protocol import NamedOutcomes, Runner, TestOutcome, shim

_LISTED = re.compile(r"^(\S+): (?:test|benchmark)$", re.MULTILINE)
_SUMMARY = re.compile(r"test result: (ok|FAILED)\. (\d{1,9}) passed; (\d{1,9}) failed; ")
_LOGGED: dict[str, TestOutcome] = {"ok": "passed", "failed": "failed", "ignored": "skipped"}
# A reason, of any number of lines, may stand between the outcome and the name.
_LOG_LINE = re.compile(
    r"^(ok|failed|ignored)(?: \(time limit exceeded\)|: (?s:.*?))? "
    r"(\S+)\n(?=(?:ok|failed|ignored)[ :]|\Z)",
    re.MULTILINE,
)

# Or one failing program, such as an agent's own unit tests, would stop those after it.
_SHIM = """
PATH=$plain state=cargo last=
for word; do
    shift
    case $state:$last:$word in
        options:*:--) state=done ;;
        options:--max-fail:* | options:*:--max-fail* | options:*:--ff | options:*:--nff \\
            | options:*:--fail-fast | options:*:--no-fail-fast) last=$word; continue ;;
    esac
    set -- "$@" "$word"
    case $state:$last:$word in
        *:--config:* | *:--color:* | *:-[CZP]:* | *:--profile:* | *:--manifest-path:*) ;;
        cargo:*:test | cargo:*:t | nextest:*:run | nextest:*:r)
            set -- "$@" --no-fail-fast
            state=options ;;
        cargo:*:nextest) state=nextest ;;
        cargo:*:[!+-]* | nextest:*:[!-]*) state=done ;;
    esac
    last=$word
done
exec "$real" "$@"
"""
_WRAPPER = r"""#!/bin/sh
program=$1
shift
case " $* " in *" --list "* | *" --logfile"*) exec "$program" "$@" ;; esac
# Only the standard harness knows the options, and a test's own cargo is not ours to report.
case $program in */deps/*) ;; *) exec "$program" "$@" ;; esac
[ -d "${BERBENCH_REPORTS-}" ] && grep -q RUST_TEST_THREADS "$program" || exec "$program" "$@"
folder=$(mktemp -d "$BERBENCH_REPORTS/XXXXXX") || exit
export BERBENCH_REPORTS=
name=${program##*/}
name=${CARGO_PKG_NAME-}::${name%-*}
last= ignored=
for word; do
    shift
    case $last:$word in
        --color:* | *:--color* | *:--fail-fast) ;;
        *:--ignored | *:--include-ignored) ignored=$word; set -- "$@" "$word" ;;
        *) set -- "$@" "$word" ;;
    esac
    last=$word
done

# A compiled terminfo entry: a header, a name, 39 absent strings, and `sgr0` of 32 characters.
secret=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
terminal=${TERM:-dumb}
entry=$folder/${terminal%"${terminal#?}"}/$terminal
mkdir -p "${entry%/*}"
{
    printf '\032\001\002\0\0\0\0\0\050\0\041\0t\0'
    printf '%078d' 0 | LC_ALL=C tr 0 '\377'
    printf '\0\0%s\0' "$secret"
} >"$entry"
harness() { TERM=$terminal TERMINFO=$folder "$program" --color always "$@"; }

case " $* " in *" --format"[\ =][jJ]* | *" --bench "*) false ;; *)
    harness --exact "$secret" 2>/dev/null | grep -q "ok$secret" ;;
esac || {
    "$program" --logfile "$folder/log" "$@"
    code=$?
    { echo "$name"; cat "$folder/log"; } >"$folder/results.libtest"
    exit $code
}

# Writes the program's name, its tests, the ignored ones, and the output's end up to the summary.
run() {
    report=$folder/$((runs += 1)).harness
    "$program" --list "$@" >"$folder/tests"
    count=$(grep -cE ': (test|benchmark)$' "$folder/tests")
    harness "$@" >"$folder/output"
    code=$?
    LC_ALL=C sed "s/$secret//g" "$folder/output"
    summary="^test result: [A-Za-z]*$secret\. "
    LC_ALL=C grep -aq "$summary" "$folder/output" && finished=yes || finished=
    [ "$finished" ] || [ "$count" = 1 ] || return $code
    {
        printf '%s\n\f' "$name"
        cat "$folder/tests"
        printf '\f'
        [ "$ignored" ] || "$program" --list --ignored "$@"
        printf '\f'
        [ -z "$finished" ] || LC_ALL=C sed "/$summary/q" "$folder/output" |
            tail -n $((count + 2)) | LC_ALL=C sed "s/$secret//g"
    } >"$report"
    return $code
}

runs=0
run "$@"
whole=$?
# A test that ends the process takes the others with it, so each then gets a process of its own.
if [ -z "$finished" ] && [ "$count" -gt 1 ] && [ $whole != 137 ]; then
    set -f
    for test in $(sed -nE 's/: (test|benchmark)$//p' "$folder/tests"); do
        run $ignored --exact "$test"
    done
fi
exit $whole
"""
_BEFORE = """
for _cpu in X86_64 AARCH64; do
    for _system in UNKNOWN_LINUX_GNU UNKNOWN_LINUX_MUSL APPLE_DARWIN; do
        export "CARGO_TARGET_${_cpu}_${_system}_RUNNER=$BERBENCH_RUNNERS/libtest"
    done
done
"""


def parse_harness(report: bytes) -> NamedOutcomes:
    """Reads what the wrapper's `run` writes. With no summary, the process ended in the test."""
    parts = report.decode(errors="replace").split("\f", 3)
    if len(parts) < 4:
        raise ValueError("the test harness's report is cut short")
    program, listed, ignored, ending = parts
    tests = _LISTED.findall(listed)
    skipped = set(_LISTED.findall(ignored))
    failed = set(tests)
    if ending:
        failed = _failures(ending, ran=set(tests) - skipped)
    for test in tests:
        outcome: TestOutcome = "passed"
        if test in failed:
            outcome = "failed"
        elif test in skipped:
            outcome = "skipped"
        yield f"{program.strip()}::{test}", outcome


def _failures(ending: str, ran: set[str]) -> set[str]:
    *above, last = ending.removesuffix("\n").split("\n")
    summary = _SUMMARY.match(last)
    if not summary:
        raise ValueError("the test harness's summary is damaged")
    passes = int(summary[2])
    failures = int(summary[3])
    failed = ran.intersection(line.strip() for line in above[-failures - 1 : -1])
    adds_up = len(failed) == failures and passes + failures == len(ran)
    if not adds_up or (summary[1] == "ok") != (failures == 0):
        raise ValueError("the test harness's summary does not match its tests")
    return failed


def parse_log(report: bytes) -> NamedOutcomes:
    """Reads a program's name, and then what `--logfile` wrote."""
    program, _, log = report.decode(errors="replace").partition("\n")
    at = 0
    while found := _LOG_LINE.match(log, at):
        yield f"{program}::{found[2]}", _LOGGED[found[1]]
        at = found.end()


RUNNER = Runner(
    {".harness": parse_harness, ".libtest": parse_log},
    (".rs",),
    {**shim("cargo", _SHIM), "libtest": _WRAPPER},
    before=_BEFORE,
)
