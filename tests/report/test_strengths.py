"""Where each config wins, and what a group's counts do not show."""

import random
from dataclasses import replace

import pytest

from berbench import api
from berbench.report.changes import lines_by_file, sort_by_change
from berbench.report.strengths import groups_of
from tests.report.bench import Bench


def patch(**lines_by_path):
    return "".join(
        f"--- a/{path}\n+++ b/{path}\n@@ -0,0 +1,{count} @@\n" + "+x\n" * count
        for path, count in lines_by_path.items()
    )


@pytest.fixture
def split(repo):
    """`a` solves the Python and `b` the Rust, and `b` also one of the three Go challenges."""
    bench = Bench(repo, "a", "b", challenges=23)
    paths = ["app/views.py"] * 10 + ["core/lib.rs"] * 10 + ["cmd/main.go"] * 3
    for number, path in enumerate(paths, 1):
        bench.add_challenge(number, reference=patch(**{path: 3, "CHANGES.md": 99}))
    bench.fill("a", "P " * 10 + "F " * 13)
    bench.fill("b", "F " * 10 + "P " * 11 + "F F")
    return bench.built()


def test_a_win_is_claimed_only_where_it_is_shown(split):
    found = {g.name: (g.best, g.passed, g.claim) for g in split.groups if g.by == "language"}
    assert found == {
        "Python": (("a",), {"a": 10, "b": 0}, "wins"),
        "Rust": (("b",), {"a": 0, "b": 10}, "wins"),
        "Go": (("b",), {"a": 0, "b": 1}, "too_few"),
    }
    text = " ".join(api.reports.render(split).split())
    assert "a beats every other config in app/ and in Python." in text
    assert "Go 3 b (script) 1/3 0/3 too few" in text and "up to 10 lines" not in text


def test_among_equal_configs_a_win_anywhere_is_claimed_in_at_most_5_percent(split):
    generator = random.Random(0)
    either = [[replace(cell, verdict=v) for v in ("passed", "failed")] for cell in split.cells]
    claimed = 0
    for _ in range(400):
        groups = groups_of(replace(split, cells=tuple(map(generator.choice, either))))
        claimed += any(group.claim in ("wins", "beats_pick") for group in groups)
    assert claimed <= 20


def test_areas_go_down_to_where_the_challenges_part():
    paths = ["src/shop/api/a.py"] * 4 + ["src/shop/db/b.py"] * 3 + ["setup.py"]
    references = {str(n): patch(**{path: 10 * n + 1}).encode() for n, path in enumerate(paths)}
    sorts = sort_by_change(references, {})
    counts = {by: {name: len(ids) for name, ids in each.items()} for by, each in sorts.items()}
    assert counts["area"] == {"src/shop/api/": 4, "src/shop/db/": 3, "elsewhere": 1}
    assert counts["size"] == {"up to 10 lines": 1, "11 to 50 lines": 4, "over 50 lines": 3}


@pytest.mark.parametrize("seed", range(3))
def test_lines_are_counted_as_git_counts_them(repo, seed):
    generator = random.Random(seed)
    lines = ["-- a/x\n", "++ b/y\n", "@@ -1 +1 @@\n", "\n", "x\r\n", "y\n", "no end"]
    names = ["a.sql", "with space.py", "ünï.rs"]

    def files():
        return {name: "".join(generator.choices(lines, k=12)).encode() for name in names}

    repo.commit("Start", files() | {"gone.c": b"x\n"})
    repo.commit("Change", files() | {"gone.c": None, "new.c": b"y\nz\n"})
    diff = ("diff", "--no-renames", "HEAD~")
    stats = (line.split("\t") for line in repo.git(*diff, "--numstat", "-z").split("\0") if line)
    expected = {path: int(added) + int(removed) for added, removed, path in stats}
    assert lines_by_file(repo.git(*diff, binary=True)) == expected
