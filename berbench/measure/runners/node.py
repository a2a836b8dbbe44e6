"""node:test, jest and vitest. All start through `node`, whose shim adds a reporter to each."""

import json

from berbench.measure.runners.loose_json import events, objects, text
from berbench.measure.runners.protocol import Results, Runner, shim
from berbench.records.grade import TestOutcome

_OUTCOMES: dict[str, TestOutcome] = {"passed": "passed", "failed": "failed"}

_SHIM = """
runner= shown=--test-reporter=spec place=--test-reporter-destination=stdout
for word; do
    case $runner/$word in
        /--test | /*[._-]test.*[jt]s | */--test) runner=node ;;
        */jest | */jest.js | */react-scripts) runner=${runner:-jest} ;;
        */vitest | */vitest.mjs) runner=${runner:-vitest} ;;
        */npm | */npx | */pnpm | */yarn | */npm-cli.js | */npx-cli.js | */yarn.js | */pnpm.cjs)
            [ "$runner" ] || exec "$real" "$@" ;;
    esac
    case $word in
        --test-reporter-destination*) place= ;;
        --test-reporter*) shown= ;;
    esac
done
case " $* " in *"/react-scripts test "*) ;; *"/react-scripts "*) runner= ;; esac
[ "$runner" ] || exec "$real" "$@"

report=$(mktemp "$BERBENCH_REPORTS/XXXXXX") || exit
PATH=$plain
case $runner in
    jest) case " $* " in
        *" --outputFile"*) ;;
        *" --json "*) set -- "$@" "--outputFile=$report.jest" ;;
        *) set -- "$@" --json "--outputFile=$report.jest" ;;
    esac ;;
    vitest) case " $* " in
        *" --outputFile "* | *" --outputFile="* | *" --outputFile.json"*) ;;
        *) set -- "$@" --reporter=default --reporter=json "--outputFile.json=$report.jest" ;;
    esac ;;
    node) if "$real" --test-reporter=spec --version >/dev/null 2>&1; then
        case ${NODE_OPTIONS-} in *--test-reporter*) exec "$real" "$@" ;; esac
        set -- "--test-reporter=$BERBENCH_RUNNERS/reporter.mjs" \\
            "--test-reporter-destination=$report.nodetest" $shown $place "$@"
    fi ;;
esac
exec "$real" "$@"
"""
# Tests are announced in the order of their definition, each before its subtests.
_REPORTER = """\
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
        name = f"{text(event, 'file')}::{text(event, 'name')}"
        yield name, _OUTCOMES.get(text(event, "status"), "skipped")


def parse_jest(report: bytes) -> Results:
    """vitest's JSON has the same shape."""
    for file in objects(json.loads(report), "testResults"):
        tests = objects(file, "assertionResults")
        for test in tests:
            name = f"{text(file, 'name')}::{text(test, 'fullName').strip() or text(test, 'title')}"
            yield name, _OUTCOMES.get(text(test, "status"), "skipped")
        if not tests and text(file, "status") == "failed":  # it did not load
            yield text(file, "name"), "failed"


RUNNER = Runner(
    {".nodetest": parse_node, ".jest": parse_jest},
    (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"),
    {**shim("node", _SHIM), "reporter.mjs": _REPORTER},
)
