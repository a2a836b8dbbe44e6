"""`cargo test`: each test program is started through a wrapper that asks it for a log file.

Documentation tests have no such log, and count through the exit code.
"""

import re

from berbench.grading.runners.protocol import Results, Runner, TestOutcome, shim

_OUTCOMES: dict[str, TestOutcome] = {"ok": "passed", "failed": "failed", "ignored": "skipped"}
# A reason, of any number of lines, may stand between the outcome and the name.
_RESULT = re.compile(
    r"^(ok|failed|ignored)(?: \(time limit exceeded\)|: (?s:.*?))? "
    r"(\S+)\n(?=(?:ok|failed|ignored)[ :]|\Z)",
    re.MULTILINE,
)

# Or one failing program, such as an agent's own unit tests, would stop those after it.
_SHIM = """
PATH=$plain toolchain=
case ${1-} in +*) toolchain=$1; shift ;; esac
case ${1-} in test | t) case " $* " in
    *" --no-fail-fast "*) ;;
    *) shift; set -- test --no-fail-fast "$@" ;;
esac ;; esac
exec "$real" $toolchain "$@"
"""
_WRAPPER = """#!/bin/sh
program=$1
shift
case " $* " in *" --list "* | *" --logfile"*) exec "$program" "$@" ;; esac
# Only the standard harness knows the option, and a test's own cargo is not ours to report.
case $program in */deps/*) ;; *) exec "$program" "$@" ;; esac
[ -d "${BERBENCH_REPORTS-}" ] && grep -q RUST_TEST_THREADS "$program" || exec "$program" "$@"
folder=$(mktemp -d "$BERBENCH_REPORTS/XXXXXX") || exit
name=${program##*/}
echo "${CARGO_PKG_NAME-}::${name%-*}" >"$folder/name"
BERBENCH_REPORTS= "$program" --logfile "$folder/log" "$@"
code=$?
cat "$folder/name" "$folder/log" >"$folder/results.libtest"
exit $code
"""
_BEFORE = """
for _cpu in X86_64 AARCH64; do
    for _system in UNKNOWN_LINUX_GNU UNKNOWN_LINUX_MUSL APPLE_DARWIN; do
        export "CARGO_TARGET_${_cpu}_${_system}_RUNNER=$BERBENCH_RUNNERS/libtest"
    done
done
"""


def parse(report: bytes) -> Results:
    program, _, log = report.decode(errors="replace").partition("\n")
    at = 0
    while found := _RESULT.match(log, at):
        yield f"{program}::{found[2]}", _OUTCOMES[found[1]]
        at = found.end()


RUNNER = Runner(
    {".libtest": parse}, (".rs",), {**shim("cargo", _SHIM), "libtest": _WRAPPER}, before=_BEFORE
)
