"""node:test, jest, vitest and mocha. All start through `node`, whose shim adds a reporter."""

import json

from berbench.grading.runners.protocol import Results, Runner, TestOutcome, events, shim
from berbench.loose_json import Json

_OUTCOMES: dict[str, TestOutcome] = {"passed": "passed", "failed": "failed"}

_SHIM = """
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
[ "$runner" ] || case "${script##*/} $* " in
    jest\\ * | jest.js\\ * | react-scripts\\ *" test "*) runner=jest ;;
    vitest\\ * | vitest.mjs\\ *) runner=vitest ;;
    mocha\\ * | mocha.js\\ * | _mocha\\ *) runner=mocha ;;
    tsx\\ *" --test "*) runner=tsx ;;
    *) case $script in *[._-]test.*[jt]s) runner=node ;; *) exec "$real" "$@" ;; esac ;;
esac

report=$(mktemp "$BERBENCH_REPORTS/XXXXXX") || exit
PATH=$plain
case "$runner $* ${NODE_OPTIONS-} " in
    jest*" --outputFile"* | vitest*" --outputFile"[\\ =]* | vitest*" --outputFile.json"*) ;;
    jest*" --json "*) set -- "$@" "--outputFile=$report.jest" ;;
    jest*) set -- "$@" --json "--outputFile=$report.jest" ;;
    vitest*) set -- "$@" --reporter=default --reporter=json "--outputFile.json=$report.jest" ;;
    mocha*xunit* | mocha*junit*) ;;
    mocha*)
        export BERBENCH_MOCHA_REPORT="$report.nodetest"
        set -- "$@" --reporter "$BERBENCH_RUNNERS/mocha.cjs" ;;
    *)
        case ${NODE_OPTIONS-} in *--test-reporter*) exec "$real" "$@" ;; esac
        "$real" --test-reporter=spec --version >/dev/null 2>&1 || exec "$real" "$@"
        first=
        if [ "$runner" = tsx ]; then first=$1; shift; fi
        set -- ${first:+"$first"} "--test-reporter=$BERBENCH_RUNNERS/node.mjs" \\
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


def parse_node(report: bytes) -> Results:
    for event in events(report):
        name = f"{event['file'].text}::{event['name'].text}"
        yield name, _OUTCOMES.get(event["status"].text, "skipped")


def parse_jest(report: bytes) -> Results:
    """vitest's JSON has the same shape."""
    for file in Json(json.loads(report))["testResults"]:
        tests = file["assertionResults"]
        for test in tests:
            name = f"{file['name'].text}::{test['fullName'].text.strip() or test['title'].text}"
            yield name, _OUTCOMES.get(test["status"].text, "skipped")
        if not tests and file["status"].text == "failed":  # it did not load
            yield file["name"].text, "failed"


RUNNER = Runner(
    {".nodetest": parse_node, ".jest": parse_jest},
    (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"),
    {**shim("node", _SHIM), "node.mjs": _NODE_REPORTER, "mocha.cjs": _MOCHA_REPORTER},
)
