"""`berbench report --html` on 1,000 and 10,000 cells, against the first release.

Both read one store, which is filled as for the no-op rows, and has each patch's quality. Its agents
print nothing. For the last row, each cell gets more output than the page has room for.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import no_op, versions
from benchmarks.no_op import Finished
from benchmarks.table import Row
from benchmarks.timing import Bench, Trial, require
from benchmarks.workload import Workload
from berbench.store import layout
from berbench.store.kinds import QUALITY

FIRST_RELEASE = "b86c472"
_SMALL = (10, 2)  # configs and attempts
_LARGE = no_op.SHAPES[-1]
_OUTPUT_LINES = 800
_LOG_LINES = 100


def rows(bench: Bench) -> Iterator[Row]:
    release = versions.of_commit(FIRST_RELEASE, bench.folder / "release")
    release.home.mkdir(exist_ok=True)
    challenges = 5 if bench.quick else no_op.CHALLENGES
    work = Workload(bench, bench.versions[0], "shop", challenges=challenges)
    work.experiment("all", no_op.SKILLS[:3], attempts=1)
    work.version.run("run", "all", "--challenge", "1", "--challenge", "5", cwd=work.path)

    def row(finished: Finished, output: str, *, target: float, rounds: int) -> Row:
        trials = [_trial(replace(finished, version=each)) for each in (release, *bench.versions)]
        # The row before has warmed the caches, and the first release is slow over long output.
        is_first = output == "no output"
        ((baseline, *seconds),) = bench.medians(trials, rounds=rounds, warm_up=is_first)
        title = f"`report --html`, {finished.cells:,} cells with {output}"
        return Row(title, seconds, FIRST_RELEASE, baseline, target)

    yield row(_filled(work, *_SMALL), "no output", target=1, rounds=5)
    large = _filled(work, *_LARGE)
    yield row(large, "no output", target=0.5, rounds=7)
    add_output(large)
    yield row(large, "long output", target=0.5, rounds=2)


def _filled(work: Workload, configs: int, attempts: int) -> Finished:
    finished = no_op._finished(work, configs, attempts)
    _add_quality(finished)
    return finished


def _trial(finished: Finished) -> Trial:
    def write_page() -> float:
        done = finished.version.run("report", "all", "--html", cwd=finished.path)
        page = Path(done.out.strip())
        shown = sum(map(int, re.findall(r' of (\d+) passed"', page.read_text())))
        require(shown == finished.cells, f"the grid shows {shown} cells")
        page.unlink()
        return done.seconds

    return write_page


def _add_quality(finished: Finished) -> None:
    """Gives every take a copy of what the run worked out for one."""
    store = finished.store
    graders = (folder.name for folder in store.paths.validations.iterdir())
    example = next(record for grader in graders for record in store.records(QUALITY, grader))
    terms = example.id.rpartition("-")[2]
    for grade in store.paths.cells.glob("*/grades/*"):
        take, _, grader = grade.name.rpartition("-")
        copy = example.model_copy(update={"id": f"{take}-{terms}", "grader": grader})
        folder = store.paths.root / QUALITY.name(grader, copy.id)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / QUALITY.record_file).write_text(copy.model_dump_json())


def add_output(finished: Finished) -> None:
    """Every cell's text is its own, so that packing the page gains nothing from copies."""
    for folder in finished.store.paths.cells.iterdir():
        seed = int(folder.name[:7], 16)
        output = [f"Read m{seed % (n + 7)}.py, line {seed % (n + 9)}" for n in range(_OUTPUT_LINES)]
        log = [f"tests/test_{seed % (n + 7)}.py::test_{n} PASSED" for n in range(_LOG_LINES)]
        for path in folder.glob(f"takes/*/steps/*/{layout.STDOUT}"):
            path.write_text("\n".join(output))
        for path in folder.glob(f"grades/*/{layout.TEST_LOG}"):
            path.write_text("\n".join([*log, f"E   assert {seed % 1000} == 0"]))
