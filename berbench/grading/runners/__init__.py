"""Named results from test runners, with no change to the commands that start them."""

import posixpath
import re
from collections.abc import Collection, Iterable

from berbench.grading.runners import cargo, go, java, junit, node, pytest, python
from berbench.grading.runners.protocol import RESERVE, Runner, TestOutcome
from berbench.sandbox.protocol import File
from berbench.text import printable

_RUNNERS: list[Runner] = [each.RUNNER for each in (junit, pytest, python, node, go, cargo, java)]
_PARSERS = {suffix: parse for runner in _RUNNERS for suffix, parse in runner.parsers.items()}
_WORST_LAST = ("passed", "skipped", "failed")
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}")


def runners_for(paths: Collection[str]) -> list[Runner]:
    return [r for r in _RUNNERS if not r.sources or any(p.endswith(r.sources) for p in paths)]


def is_report(path: str) -> bool:
    return posixpath.splitext(path)[1] in _PARSERS


def read_reports(files: Iterable[File], workdir: str) -> tuple[dict[str, TestOutcome], list[str]]:
    """One command's outcomes by test name, and the faults of the reports that could not be read."""
    asked: dict[str, TestOutcome] = {}
    found: dict[str, TestOutcome] = {}
    reserve: dict[str, TestOutcome] = {}
    faults = []
    for file in files:
        suffix = posixpath.splitext(file.path)[1]
        try:
            results = list(_PARSERS[suffix](file.content))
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
