"""ava and node-tap, which take no reporter beside the project's, and so are listened to."""

import re
from collections import Counter

from berbench.grading.runners.protocol import NamedOutcomes, TestOutcome

# In ava's main process: what its workers, threads or processes, say of each test.
AVA_LISTENER = """\
const { appendFileSync } = require("fs");
const children = require("child_process");
const threads = require("worker_threads");
const path = process.env.BERBENCH_AVA_REPORT;
delete process.env.BERBENCH_AVA_REPORT;
process.execArgv = process.execArgv.filter((word) => !word.endsWith(__filename));

function listen(worker, file) {
  worker.on("message", (message) => {
    const { type, title: name, skip, todo, knownFailing } = (message && message.ava) || {};
    let status;
    if (type === "test-passed") status = knownFailing ? "skipped" : "passed";
    if (type === "test-failed" || type === "hook-failed") status = "failed";
    if (type === "selected-test" && (skip || todo)) status = "skipped";
    if (status) appendFileSync(path, `${JSON.stringify({ file, name, status })}\\n`);
  });
}

if (path) {
  threads.Worker = class extends threads.Worker {
    constructor(script, settings) {
      super(script, settings);
      const { options } = (settings && settings.workerData) || {};
      if (options && options.file) listen(this, options.file);
    }
  };
  const { fork } = children;
  children.fork = (...details) => {
    const child = fork(...details);
    const { send } = child;
    child.send = (message, ...rest) => {
      if (message.ava && message.ava.type === "options") listen(child, message.ava.options.file);
      return send.call(child, message, ...rest);
    };
    return child;
  };
  require("module").syncBuiltinESMExports();
}
"""
# In each test file's process: the TAP that the library's own stream writes, and nothing that the
# code under test prints.
TAP_LISTENER = """\
const { openSync, writeSync } = require("fs");
const { env, stdout } = process;
if (env.TAP_CHILD_ID !== undefined && env.BERBENCH_TAP_REPORT) {
  const report = openSync(`${env.BERBENCH_TAP_REPORT}-${process.pid}.tap`, "a");
  delete env.BERBENCH_TAP_REPORT;
  writeSync(report, `${process.argv[1]}\\n`);
  const { write } = stdout;
  stdout.write = function record(text, ...rest) {
    const { prepareStackTrace, stackTraceLimit } = Error;
    const trace = {};
    Error.prepareStackTrace = (_, frames) => frames.map((frame) => frame.getFileName()).join();
    Error.stackTraceLimit = 1;
    Error.captureStackTrace(trace, record);
    if (/\\/minipass\\//.test(trace.stack)) writeSync(report, text);
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
    return write.call(this, text, ...rest);
  };
}
"""
# In tap's main process. Its options for coverage differ by version, and it refuses unknown ones.
TAP_OPTIONS = """\
const { existsSync, realpathSync } = require("fs");
const { dirname, join } = require("path");
const { argv, env } = process;
process.execArgv = process.execArgv.filter((word) => !word.endsWith(__filename));
const manifest = join(dirname(realpathSync(argv[1])), "..", "package.json");
const version = existsSync(manifest) ? parseInt(require(manifest).version) : Infinity;
if (version >= 14 && version < 18) argv.splice(2, 0, "--no-check-coverage");
env.TAP_ALLOW_INCOMPLETE_COVERAGE = env.TAP_ALLOW_EMPTY_COVERAGE = "1";
"""

_POINT = re.compile(r"(not )?ok \d+(?: - ((?:\\.|[^\\#])*?))?(?: # (.*?))?( \{)?")
_SUBTEST = "# Subtest"


def parse(report: bytes) -> NamedOutcomes:
    """Gives a file's subtests, and the assertions outside them, numbered where names repeat."""
    file, *lines = report.decode(errors="replace").split("\n")
    opened: list[str] = []  # the subtests that the line is in
    seen: Counter[str] = Counter()
    diagnostics_end = None
    for line in lines:
        text = line.lstrip(" ")
        indent = line[: len(line) - len(text)]
        if diagnostics_end:
            if line == diagnostics_end:
                diagnostics_end = None
        elif text == "---":
            diagnostics_end = f"{indent}..."
        elif text.startswith(_SUBTEST):
            # Its result follows its contents, at this line's depth.
            title = text.removeprefix(_SUBTEST).removeprefix(": ")
            opened[len(indent) // 4 :] = [_unescaped(title)]
        elif point := _POINT.fullmatch(text):
            depth = len(indent) // 4
            title = _unescaped(point[2] or "")
            is_subtest = len(opened) > depth or point[4]
            del opened[depth:]
            if is_subtest or not depth:
                name = " > ".join([*opened, title])
                seen[name] += 1
                number = f" ({seen[name]})" if seen[name] > 1 else ""
                yield f"{file}::{name}{number}", _outcome(point)
            if point[4]:  # a buffered subtest, whose contents follow its result
                opened.append(title)
        elif text == "}":
            del opened[len(indent) // 4 :]


def _unescaped(title: str) -> str:
    return re.sub(r"\\([\\#])", r"\1", title)


def _outcome(point: re.Match[str]) -> TestOutcome:
    if (point[3] or "").upper().startswith(("SKIP", "TODO")):
        return "skipped"
    if point[1]:  # "not "
        return "failed"
    return "passed"
