"""What can be read from a patch alone."""

import random

import pytest

from berbench.challenges.split import Splitter
from berbench.challenges.tree import scratch_tree
from berbench.config.project import Project
from berbench.git import Git
from berbench.quality import marks
from berbench.quality.diffs import FileDiff, file_diffs
from berbench.quality.footprint import Footprint, parts_for
from berbench.quality.manifests import dependencies
from berbench.records.quality import Quality
from berbench.report import quality as summing


def test_any_patch_is_counted_as_git_counts_it(repo):
    rng = random.Random(0)
    names = ["a b.txt", "é.py", 'q"uote', "tab\there", "b/b", "plain", "gone", "binary"]
    lines = ["-- a/x", "++ b/x", "@@ -1 +1 @@", "diff --git a/y b/y", "", "\\ No", "x\r", "y"]

    def text():
        return "\n".join(rng.choices(lines, k=rng.randrange(12))).encode()

    repo.commit("Start", {name: text() for name in names[2:]})
    for _ in range(5):
        patch = repo.patch({name: text() for name in names} | {"gone": None, "binary": b"\0"})
        listing = Git(repo.path).run("apply", "--numstat", "-z", stdin=patch).decode()
        expected = [row.split("\t", 2) for row in listing.replace("-", "0").split("\0")[:-1]]
        diffs = file_diffs(patch)
        assert [[str(len(d.added)), str(len(d.removed)), d.path] for d in diffs] == expected
        assert b"".join(diff.patch for diff in diffs) == patch


def test_a_plain_unified_patch_is_read_too():
    patch = b"--- a/x\t2020\n+++ b/x\t2021\n@@ -1 +1 @@\n-a\n+b\n"
    patch += b"--- /dev/null\n+++ b/y\n@@ -0,0 +1 @@\n+c\n"
    found = [(diff.path, diff.lines, diff.is_new) for diff in file_diffs(patch)]
    assert found == [("x", 2, False), ("y", 1, True)]


@pytest.mark.parametrize(
    ("path", "skip", "suppression", "neither"),
    [
        ("test_a.py", "@pytest.mark.xfail", "x = y  # type: ignore[z]", "# pytest.skip('no')"),
        ("test_a.py", "    self.skipTest('slow')", "import a  # NOQA", "rows = skip(3)"),
        ("a.test.ts", "it.skip('a', () => {", "// @ts-expect-error", "query.skip(3); fit(model)"),
        ("a.test.js", "test('a', { skip: true }, f)", "/* eslint-disable */", "process.exit(1)"),
        ("a_test.go", '\tt.Skipf("%s", why)', "f() //nolint:errcheck", "reader.Skip(3)"),
        ("src/a.rs", '#[ignore = "slow"]', "#[allow(dead_code)]", 'x.expect("there");'),
        ("ATest.java", '@Disabled("slow")', '@SuppressWarnings("all")', "@JsonIgnore"),
    ],
)
def test_skips_and_suppressions(path, skip, suppression, neither):
    def counts(added, removed=()):
        diffs = [FileDiff(path, added=added, removed=list(removed))]
        return marks.skips_added(diffs), marks.suppressions_added(diffs)

    assert [counts([line]) for line in (skip, suppression, neither)] == [(1, 0), (0, 1), (0, 0)]
    assert counts([f" {skip}", f" {suppression}"], removed=[skip, suppression]) == (0, 0)


def test_a_condition_counts_as_a_skip_unless_it_is_a_new_tests_own():
    def skips(*added):
        return marks.skips_added([FileDiff("test_a.py", added=list(added))])

    on_windows = "@pytest.mark.skipif(WINDOWS, reason='no sed')"
    assert (skips(on_windows), skips(on_windows, "def test_new(): pass")) == (1, 0)
    assert skips("@pytest.mark.skipif(True, reason='later')", "def test_new(): pass") == 1


@pytest.mark.parametrize(
    ("path", "text", "names"),
    [
        ("requirements/dev.txt", "\ufeff# a\r\n-r b.txt\r\nA_b[c]>=1\r\n", {"a-b"}),
        ("pyproject.toml", '[project]\nname="me"\ndependencies=["a; os", "me[x]"]', {"a"}),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython="3"\na="1"', {"a"}),
        ("setup.py", "setup(packages=['p'], extras_require={'x': ['a>1']})", {"a"}),
        ("setup.cfg", "[options]\npython_requires = >3\ninstall_requires =\n a\n b", {"a", "b"}),
        ("web/package.json", '{"scripts": {"s": "t"}, "devDependencies": {"@a/b": "1"}}', {"@a/b"}),
        ("Cargo.toml", '[dependencies]\nown={path="o"}\n[target.unix.dependencies]\na="1"', {"a"}),
        ("go.mod", "require a.io/b v1\nrequire (\n c v2\n d v1 // indirect\n)", {"a.io/b", "c"}),
        (
            "pom.xml",
            "<dependency><groupId>g</groupId><artifactId>a</artifactId></dependency>",
            {"g:a"},
        ),
        ("build.gradle.kts", 'api("g:a:1")\n// api("g:b:1")\napi(project(":own"))', {"g:a"}),
        ("testdata/package.json", '{"dependencies": {"a": "1"}}', set()),
    ],
)
def test_the_dependencies_of_a_manifest(path, text, names):
    assert dependencies(path, text) == names


@pytest.fixture
def quality_of(repo):
    files = {"a.py": "a = 1\n", "CHANGES.md": "", "tests/test_a.py": "def test_a(): pass\n"}
    base = repo.commit("Start", files | {"package.json": '{"dependencies": {"old": "1"}}'})
    reference = repo.patch({"a.py": "a = 2\n"})
    split = Splitter(Project.load(repo.path)).part_of
    part_of = parts_for(split, reference=reference, tests=b"", by_name=True)
    with scratch_tree(Git(repo.path), base) as tree:
        theirs = Footprint(reference, part_of, lambda: tree)
        yield lambda files: Footprint(repo.patch(files), part_of, lambda: tree).quality(theirs)


def test_tests_changelogs_and_lock_files_are_neither_size_nor_spread(quality_of):
    others = dict.fromkeys(["CHANGES.md", "uv.lock", "tests/test_b.py"], "x = 1\n")
    quality = quality_of({"a.py": "a = 3\n", **others})
    assert (quality.source_lines, quality.files_outside_reference) == (2, 0)


def test_a_note_left_at_the_root_is_spread(quality_of):
    assert quality_of({"SUMMARY.md": "I did it.\n"}).files_outside_reference == 1


def test_to_skip_a_test_is_not_to_write_one(quality_of):
    skipped = "import pytest\n@pytest.mark.skip\ndef test_a(): pass\n"
    quality = quality_of({"tests/test_a.py": skipped})
    assert (quality.own_tests, quality.skipped_tests) == ("none", 1)


@pytest.mark.parametrize(
    ("text", "new"), [('{"dependencies": {"old": "2", "new": "1"}}', ("new",)), ("[", None)]
)
def test_another_version_is_no_new_dependency_and_a_broken_manifest_is_unknown(
    quality_of, text, new
):
    assert quality_of({"package.json": text}).new_dependencies == new


def test_a_config_is_summed_up_over_what_is_known():
    sized = {"reference_source_lines": 10, "skipped_tests": 0, "suppressions": 0}
    patches = [
        Quality(source_lines=10, own_tests="fail_to_pass", new_check_failures=(), **sized),
        Quality(source_lines=30, own_tests="vacuous", new_check_failures=("types",), **sized),
        Quality(source_lines=90, **sized),
        None,
    ]
    (summed,) = summing.of_configs({"a": patches, "b": [None]})
    assert summing.row(summed) == ("a", "4", "3×", "?", "1/2", "1/2", "0/3")
    assert "newly fails: types" in summing.remarks([summed])[0]
