"""Named results from test runners, with no change to the commands that start them."""

import posixpath
import re
from collections.abc import Collection, Iterable

from berbench.grading.runners import cargo, go, java, junit, node, pytest, python
from berbench.grading.runners.protocol import RESERVE, Runner, TestOutcome
from berbench.sandbox.protocol import File
from berbench.text import printable
from berbench.units import format_size

MAX_NAMES_LENGTH = 128 * 1024**2  # of one command's tests together

_RUNNERS: list[Runner] = [each.RUNNER for each in (junit, pytest, python, node, go, cargo, java)]
_PARSERS = {suffix: parse for runner in _RUNNERS for suffix, parse in runner.parsers.items()}
_WORST_LAST = ("passed", "skipped", "failed")
_TOO_MANY_NAMES = f"The tests' names are over the limit of {format_size(MAX_NAMES_LENGTH)}."
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}")


def runners_for(paths: Collection[str]) -> list[Runner]:
    """Picks the runners that a tree with these paths may use."""
    return [
        runner
        for runner in _RUNNERS
        if not runner.sources or any(path.endswith(runner.sources) for path in paths)
    ]


def is_report(path: str) -> bool:
    return posixpath.splitext(path)[1] in _PARSERS


def read_reports(files: Iterable[File], workdir: str) -> tuple[dict[str, TestOutcome], list[str]]:
    """Reads one command's reports. Returns the outcomes by name, and the faults of unread ones."""
    asked: dict[str, TestOutcome] = {}
    found: dict[str, TestOutcome] = {}
    reserve: dict[str, TestOutcome] = {}
    faults = []
    room = MAX_NAMES_LENGTH
    for file in files:
        suffix = posixpath.splitext(file.path)[1]
        try:
            results = []
            # A short report can repeat a long name of a suite in each of many tests.
            for name, outcome in _PARSERS[suffix](file.content):
                room -= len(name)
                if room < 0:
                    return {}, [_TOO_MANY_NAMES]
                results.append((name, outcome))
        except (ValueError, RecursionError) as error:
            faults.append(f"A test report could not be read: {printable(str(error))[:200]}.")
            continue
        tests = asked
        if suffix == junit.FOUND:
            tests = found
        elif posixpath.basename(posixpath.dirname(file.path)) == RESERVE:
            tests = reserve
        for name, outcome in results:
            name = _stable(name, workdir)
            tests[name] = max(outcome, tests.get(name, outcome), key=_WORST_LAST.index)
    # Beside a report that was asked for, XML in the tree is more likely a test's own output.
    return asked or found or reserve, faults


def _stable(name: str, workdir: str) -> str:
    """The name without what differs from run to run, as one printable line."""
    name = _ADDRESS.sub("0x", name.replace(f"{workdir}/", ""))
    return printable(name).replace("\n", "\\n")
