"""Code that runs in Python before a test runner does.

It gives unittest named outcomes, and with it Django and whatever else uses its text runner. It also
lifts what would end a run early or fail it for its coverage, in unittest, pytest and coverage.py.
"""

from berbench.grading.runners.protocol import RESERVE, Runner, named_events

# Stand-ins add the code to PYTHONPATH at the last moment, since a command may replace the variable,
# or act on its being empty. Only a program that exists gets one, since a command may look for it.
_BEFORE = """
mkdir -p "$BERBENCH_REPORTS/berbench-python"
for _name in python python3 pytest coverage django-admin uv poetry pdm pipenv hatch; do
    command -v $_name >/dev/null || continue
    ln -s "$BERBENCH_RUNNERS/python/start" "$BERBENCH_REPORTS/berbench-python/$_name"
    case $_name in *-*) continue ;; esac
    eval "$_name() { \\"\\$BERBENCH_REPORTS/berbench-python/$_name\\" \\"\\$@\\"; }"
done
export PATH="$BERBENCH_REPORTS/berbench-python:$PATH"
"""
_START = """#!/bin/sh
plain= IFS=:
set -f
for folder in $PATH; do
    case $folder in */berbench-python) ;; *) plain=$plain:$folder ;; esac
done
unset IFS
PATH=${plain#:}
if [ -d "${BERBENCH_REPORTS-}" ]; then
    export PYTHONPATH="$BERBENCH_RUNNERS/python${PYTHONPATH:+:$PYTHONPATH}"
fi
exec "${0##*/}" "$@"
"""
# The project's Python runs this, however old. It leaves no trace for the tests to find.
_SITECUSTOMIZE = f"""\
import os
import sys

HERE = os.path.dirname(__file__)
REPORTS = os.environ.get("BERBENCH_REPORTS", "")
OUTCOMES = dict(
    addSuccess="passed",
    addFailure="failed",
    addError="failed",
    addUnexpectedSuccess="failed",
    addSubTest="failed",
    addSkip="skipped",
    addExpectedFailure="skipped",
)
replaced = []


def replace(owner, name, value):
    replaced.append((owner, name, getattr(owner, name)))
    setattr(owner, name, value)


def withdraw():
    "Undoes everything once a runner starts, so that one which a test starts is left alone."
    if Finder in sys.meta_path:
        sys.meta_path.remove(Finder)
    while replaced:
        setattr(*replaced.pop())


def change_pytest(module):
    def configure(config):
        withdraw()
        config.option.maxfail = 0
        config.option.stepwise = config.option.stepwise_skip = False
        config.option.max_warnings = sys.maxsize
        coverage = config.pluginmanager.get_plugin("_cov")
        if coverage:
            coverage.options.cov_fail_under = 0
        return config._do_configure()

    replace(module.Config, "_do_configure", configure)


def change_coverage(module):
    if sys.argv[1:2] in (["report"], ["xml"], ["html"], ["json"], ["lcov"]):
        module.should_fail_under = lambda *arguments: False


def change_unittest(module):
    run = module.TextTestRunner.run

    def run_and_record(runner, tests):
        withdraw()
        make_result = runner._makeResult
        runner._makeResult = lambda: recording(make_result())
        runner.failfast = False
        if getattr(tests, "failfast", None) is True:  # Django's parallel suite
            tests.failfast = False
        try:
            return run(runner, tests)
        finally:  # a script may run several suites in turn
            del runner._makeResult
            change_unittest(module)

    replace(module.TextTestRunner, "run", run_and_record)


def recording(result):
    from json import dumps

    folder = os.path.join(REPORTS, "{RESERVE}")
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, "%d.unittest" % os.getpid())
    report = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    write = os.write  # a test may mock it

    def record(method, add):
        def add_and_record(test, *details, **more):
            if method != "addSubTest" or details[1] is not None:
                whole = test.test_case if type(test).__name__ == "_SubTest" else test
                group, _, name = whole.id().rpartition(".")
                event = dict(file=group, name=name, status=OUTCOMES[method])
                write(report, (dumps(event) + "\\n").encode())
            return add(test, *details, **more)

        return add_and_record

    for method in OUTCOMES:
        if hasattr(result, method):
            setattr(result, method, record(method, getattr(result, method)))
    return result


CHANGES = {{
    "_pytest.config": change_pytest,
    "coverage.cmdline": change_coverage,
    "unittest.runner": change_unittest,
}}


class Finder:
    "Has each of those modules changed as soon as it is loaded."

    @staticmethod
    def find_spec(name, path=None, target=None):
        change = CHANGES.pop(name, None)
        if not change:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec = PathFinder.find_spec(name, path)
        if not spec or type(spec.loader) is not SourceFileLoader:
            return None

        def load(module):
            del spec.loader.exec_module
            spec.loader.exec_module(module)
            change(module)

        spec.loader.exec_module = load
        return spec


sys.path[:] = [folder for folder in sys.path if folder != HERE]
# These start the project's Python in their turn.
if os.path.basename(getattr(sys, "argv", [""])[0]) not in ("poetry", "pdm", "pipenv", "hatch"):
    others = [each for each in os.environ.pop("PYTHONPATH", HERE).split(":") if each != HERE]
    if others:
        os.environ["PYTHONPATH"] = ":".join(others)
if sys.version_info >= (3, 5) and os.path.isdir(REPORTS):
    sys.meta_path.insert(0, Finder)
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # the one that this file hides
except ImportError:
    sys.modules["sitecustomize"] = this
"""

RUNNER = Runner(
    {".unittest": named_events},
    (".py",),
    {"python/start": _START, "python/sitecustomize.py": _SITECUSTOMIZE},
    before=_BEFORE,
)
