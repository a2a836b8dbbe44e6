"""node:test, jest, vitest, mocha, ava and tap. All start through `node`, whose shim adds a
reporter, and lifts what would end a run early or fail it for its coverage."""

import json

from berbench.grading.runners import tap
from berbench.grading.runners.protocol import (
    RESERVE,
    NamedOutcomes,
    Runner,
    named_events,
    outcome_of,
    shim,
)
from berbench.loose_json import Json

_WHICH_RUNNER = r"""
real=${BERBENCH_NODE:-$real}
script= runner= last= shown=--test-reporter=spec place=--test-reporter-destination=stdout
for word; do
    case $word in
        --test) [ "$script" ] || runner=node ;;
        --test-reporter-destination*) place= ;;
        --test-reporter*) shown= ;;
        -*) ;;
        *) case $last in
            -r | --require | --import | --*loader | -C | --conditions | --env-file) ;;
            *) script=${script:-$word} ;;
        esac ;;
    esac
    last=$word
done
case $script in
    */ava/cli.js | */ava/entrypoints/cli.*js) program=ava ;;
    */tap/bin/run.js | */tap/dist/*/run.*js) program=tap ;;
    *) program=${script##*/}; program=${program%.*js} ;;
esac
[ "$runner" ] || case "$program $* " in
    jest\ * | react-scripts\ *" test "* | craco\ *" test "*) runner=jest ;;
    mocha\ * | _mocha\ *) runner=mocha ;;
    vitest\ * | ava\ * | tap\ *) runner=$program ;;
    c8\ * | nyc\ *) runner=coverage ;;
    yarn\ * | yarnpkg\ * | yarn-[0-9]* | corepack\ *" yarn"*) runner=yarn ;;
    tsx\ *" --test "*) runner=tsx ;;
    *) case $script in *[._-]test.*[jt]s) runner=node ;; *) exec "$real" "$@" ;; esac ;;
esac
"""
# Yarn starts scripts with the Node that it runs on, whatever PATH says. It is told that this is
# another file, which leads back to the shim until a runner has started.
_UNDER_YARN = r"""
if [ $runner = yarn ]; then
    folder=$(mktemp -d "$BERBENCH_REPORTS/XXXXXX") || exit
    printf '#!/bin/sh\n[ "$BERBENCH_NODE" ] && [ -d "$BERBENCH_REPORTS" ] || exec "%s" "$@"\n%s\n' \
        "$real" 'exec "$BERBENCH_RUNNERS/bin/node" "$@"' >"$folder/node"
    chmod +x "$folder/node"
    export BERBENCH_NODE="$real" BERBENCH_EXEC_PATH="$folder/node"
    exec "$real" "--require=$BERBENCH_RUNNERS/yarn.cjs" "$@"
fi
"""
_YARN_PRELOAD = """\
process.execArgv = process.execArgv.filter((word) => !word.endsWith(__filename));
process.execPath = process.env.BERBENCH_EXEC_PATH;
"""
# vitest's options are given only where its settings need them, since older versions refuse them.
_LIFT_LIMITS = r"""
configured() { grep -qsE "$1" .mocharc* vite*.config.* package.json; }
last= own=
for word; do
    shift
    case $own:$runner:$last:$word in
        yes:coverage:*:check-coverage) exit 0 ;;
        yes:coverage:*:--check-coverage* | yes:coverage:*:--100) ;;
        yes:coverage:*) set -- "$@" "$word" ;;
        yes:jest:--bail:[0-9] | yes:jest:--bail:[0-9][0-9] | yes:vitest:--bail:*) ;;
        yes:jest:--coverageThreshold:* | yes:jest:*:--coverageThreshold*) ;;
        yes:tap:*:--100 | yes:tap:*:--check-coverage | yes:ava:*:--fail-fast) ;;
        yes:node:* | yes:tsx:*) set -- "$@" "$word" ;;
        yes:*:--bail | yes:*:--bail=* | yes:*:-b) ;;
        :node:*:--test-coverage-lines=* | :node:*:--test-coverage-branches=*) ;;
        :node:*:--test-coverage-functions=*) ;;
        *) set -- "$@" "$word" ;;
    esac
    if [ -z "$own" ] && [ "$word" = "$script" ]; then
        own=yes
        case $runner in
            coverage) set -- "$@" --check-coverage=false ;;
            tap) set -- "$@" --no-bail ;;
            ava) set -- "$@" --no-fail-fast ;;
            mocha) set -- "$@" --no-bail ;;
        esac
    fi
    last=$word
done
case $runner in
    coverage) exec "$real" "$@" ;;
    jest) case " $* " in *" -- "*) ;; *) set -- "$@" --bail=0 '--coverageThreshold={}' ;; esac ;;
    vitest)
        ! configured 'bail *:' || set -- "$@" --bail=0
        ! configured 'thresholds *:' || case " $* " in
            *" --coverage"*) ;;
            *) set -- "$@" --coverage.enabled=false ;;
        esac ;;
esac
"""
_ASK_FOR_REPORT = rf"""
folder=$BERBENCH_REPORTS
case ${{BERBENCH_NODE:+yarn}}:$runner in yarn:* | :ava | :tap) folder=$folder/{RESERVE} ;; esac
mkdir -p "$folder" && report=$(mktemp "$folder/XXXXXX") || exit
# Our reporter would take the place of the one whose XML has the first claim.
case ${{BERBENCH_NODE:+yarn}}:$runner in yarn:mocha | yarn:vitest)
    ! configured '[jx]unit|multi-reporters' || runner=other ;;
esac
PATH=$plain
unset BERBENCH_NODE
case "$runner $* ${{NODE_OPTIONS-}} " in
    other*) ;;
    jest*" --outputFile"* | vitest*" --outputFile"[\ =]* | vitest*" --outputFile.json"*) ;;
    jest*" --json "*) set -- "$@" "--outputFile=$report.jest" ;;
    jest*) set -- "$@" --json "--outputFile=$report.jest" ;;
    vitest*) set -- "$@" --reporter=default --reporter=json "--outputFile.json=$report.jest" ;;
    mocha*xunit* | mocha*junit*) ;;
    mocha*)
        export BERBENCH_MOCHA_REPORT="$report.nodetest"
        set -- "$@" --reporter "$BERBENCH_RUNNERS/mocha.cjs" ;;
    ava*)
        export BERBENCH_AVA_REPORT="$report.nodetest"
        set -- "--require=$BERBENCH_RUNNERS/ava.cjs" "$@" ;;
    tap*)
        export BERBENCH_TAP_REPORT="$report"
        export NODE_OPTIONS="${{NODE_OPTIONS-}} --require \"$BERBENCH_RUNNERS/tap.cjs\""
        set -- "--require=$BERBENCH_RUNNERS/tap-options.cjs" "$@" ;;
    *)
        case ${{NODE_OPTIONS-}} in *--test-reporter*) exec "$real" "$@" ;; esac
        "$real" --test-reporter=spec --version >/dev/null 2>&1 || exec "$real" "$@"
        first=
        if [ "$runner" = tsx ]; then first=$1; shift; fi
        set -- ${{first:+"$first"}} "--test-reporter=$BERBENCH_RUNNERS/node.mjs" \
            "--test-reporter-destination=$report.nodetest" $shown $place "$@"
esac
exec "$real" "$@"
"""
_MOCHA_REPORTER = """\
const { appendFileSync } = require("fs");
const path = process.env.BERBENCH_MOCHA_REPORT;
module.exports = function (runner) {
  const statuses = { pass: "passed", fail: "failed", pending: "skipped" };
  for (const [event, status] of Object.entries(statuses)) {
    runner.on(event, (test, error) => {
      const name = test.fullTitle();
      appendFileSync(path, `${JSON.stringify({ file: test.file, name, status })}\\n`);
      console.log(status, name, error ? `\\n${error.stack || error}` : "");
    });
  }
};
"""
# Tests are announced in the order of their definition, each before its subtests.
_NODE_REPORTER = """\
export default async function* (events) {
  const names = [];
  for await (const { type, data } of events) {
    if (type === "test:start") names.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const file = (data.file ?? "").replace(/^file:\\/\\//, "");
    // A file that reports no test of its own stands only for its exit code.
    if (data.nesting === 0 && (!file || `/${file}`.endsWith(`/${data.name}`))) continue;
    const failed = type === "test:fail";
    if (data.details?.type === "suite" && !failed) continue;
    if (data.details?.error?.failureType === "subtestsFailed" && data.details.type) continue;
    const name = [...names.slice(0, data.nesting), data.name].join(" > ");
    const aside = [data.skip, data.todo].some((mark) => mark !== undefined && mark !== false);
    const status = aside ? "skipped" : failed ? "failed" : "passed";
    yield `${JSON.stringify({ file, name, status })}\\n`;
  }
}
"""


def parse_jest(report: bytes) -> NamedOutcomes:
    """Reads jest's JSON report, or vitest's, which has the same shape."""
    for file in Json(json.loads(report))["testResults"]:
        tests = file["assertionResults"]
        for test in tests:
            name = f"{file['name'].text}::{test['fullName'].text.strip() or test['title'].text}"
            yield name, outcome_of(test["status"].text)
        if not tests and file["status"].text == "failed":  # it did not load
            yield file["name"].text, "failed"


RUNNER = Runner(
    {".nodetest": named_events, ".jest": parse_jest, ".tap": tap.parse},
    (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"),
    {
        **shim("node", _WHICH_RUNNER + _UNDER_YARN + _LIFT_LIMITS + _ASK_FOR_REPORT),
        "node.mjs": _NODE_REPORTER,
        "mocha.cjs": _MOCHA_REPORTER,
        "yarn.cjs": _YARN_PRELOAD,
        "ava.cjs": tap.AVA_LISTENER,
        "tap.cjs": tap.TAP_LISTENER,
        "tap-options.cjs": tap.TAP_OPTIONS,
    },
)
