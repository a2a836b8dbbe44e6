"""`challenge scan` of a long history, in each of the two ways that pull requests are merged."""

import json
import random
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.table import Row
from benchmarks.timing import Bench, require, run, timed
from benchmarks.versions import Version

COMMITS = 50_000
GIT_LOG = ["git", "log", "--name-only", "--diff-merges=first-parent"]


def rows(bench: Bench) -> Iterator[Row]:
    for merges in (False, True):
        yield _row(bench, 2000 if bench.quick else COMMITS, merges)


def _row(bench: Bench, commits: int, merges: bool) -> Row:
    style = "merged" if merges else "squashed"
    path = bench.folder / style
    expected = _make_history(path, commits, merges)

    def scan(version: Version) -> float:
        done = version.run("challenge", "scan", "--no-api", "--json", cwd=path)
        found = {int(each["id"]) for each in json.loads(done.out)["candidates"]}
        require(found == expected, f"found {len(found)} candidates, not the {len(expected)} made")
        return done.seconds

    scans = [partial(scan, version) for version in bench.versions]
    ours, (git,) = bench.medians(scans, [timed(GIT_LOG, "tests/", cwd=path)], rounds=3)
    return Row(f"`challenge scan`, {commits:,} commits, {style}", ours, "`git log`", git, 2)


def _make_history(path: Path, commits: int, merges: bool) -> set[int]:
    """Returns the numbers of the pull requests that change a test: a third of them."""
    chance, stream = random.Random(1), list[str]()

    def commit(message: str, parents: list[int], files: list[str], value: int) -> int:
        mark, text = len(stream) + 1, f"x = {value}\n"
        lines = ["commit refs/heads/main", f"mark :{mark}"]
        lines += [f"committer test <test@example.invalid> {1_500_000_000 + mark * 60} +0000"]
        lines += [f"data {len(message)}", message]
        lines += [f"{word} :{n}" for word, n in zip(("from", "merge"), parents, strict=False)]
        lines += [f"M 100644 inline {name}\ndata {len(text)}\n{text}" for name in files]
        stream.append("\n".join(lines) + "\n")
        return mark

    head = commit("Start", [], ["setup.py"], 0)
    numbers = range(1, commits // (2 if merges else 1) + 1)
    tested = set(numbers[::3])
    for number in numbers:
        module, title = chance.randrange(2000), f"Fix thing {number}"
        files = [f"src/p{module % 40}/m{module}.py"]
        files += [f"tests/p{module % 40}/test_m{module}.py"] if number in tested else []
        if merges:
            branch = commit(f"{title}\n\nSome detail.", [head], files, number)
            message = f"Merge pull request #{number} from example/fix-{number}\n\n{title}"
            head = commit(message, [head, branch], files, number)
        else:
            head = commit(f"{title} (#{number})\n\nSome detail.", [head], files, number)
    run(["git", "init", "-q", "-b", "main", path])
    data = "".join(stream).encode()
    subprocess.run(["git", "fast-import", "--quiet"], cwd=path, input=data, check=True)
    return tested
