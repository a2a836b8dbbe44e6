"""Which pull requests a scan offers, in what order, and that `create` takes all that it offers."""

import random
import re
from pathlib import Path

import pytest

import berbench
from berbench import api
from berbench.challenges.rust_changes import shortened
from berbench.challenges.rust_changes import tests_differ as differ
from berbench.grading.inline import without_tests
from tests.harvest.shop import Shop, change

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
SOURCE = "def total(a, b):\n    if a:\n        a += 1\n        b += 1\n    return max(a, b, 0.5)\n"
TEST = "def test_total():\n    assert total(1, 2) == 'a b'\n"
MORE = f"{TEST}\ndef test_more():\n    assert total(0, 0)\n"
FIXED = SOURCE.replace("max", "min")
RUST = "pub fn a() -> u8 {\n    %s\n}\n\n#[cfg(test)]\nmod tests {\n%s}\n"
RUST_TEST = "    #[test]\n    fn %s() {\n        assert!(true);\n    }\n"


def skipped(condition):
    return MORE.replace("def test_more", f"@pytest.mark.skipif({condition})\ndef test_more")


# By name: the title, the source before and after, the test file after, and the doubt.
EDITS = {
    "plain": ("Fix it", SOURCE, FIXED, MORE, None),
    "constant": ("Raise it", SOURCE, SOURCE.replace("0.5", "0.75"), MORE, None),
    "indent": ("Fix it", SOURCE, SOURCE.replace("        b", "    b"), MORE, None),
    "space_in_string": ("Fix it", SOURCE, FIXED, TEST.replace("a b", "a  b"), None),
    "misleading_title": ("Bump the limit", SOURCE, FIXED, MORE, None),
    "not_on_windows": ("Fix it", SOURCE, FIXED, skipped('sys.platform == "win32"'), None),
    "not_windowed": ("Fix it", SOURCE, FIXED, skipped("not present"), None),
    "bump": ("Ship it", '__version__ = "1.0"', '__version__ = "1.1rc1"', MORE, "version_bump"),
    "black": ("Tidy", SOURCE, SOURCE.replace("(a, b)", "(\n    a,\n    b,\n)"), MORE, "formatting"),
    "quotes": ("Run ruff", SOURCE, FIXED, TEST.replace("'", '"'), "formatting"),
    "comment": ("Fix it", SOURCE, FIXED, f"# More\n{TEST}", "no_new_test"),
    "fewer_tests": ("Drop it", SOURCE, FIXED, "", "no_new_test"),
    "windows": ("Fix it", SOURCE, FIXED, skipped("not WIN"), "other_platform"),
    "macos": ("Fix it", SOURCE, FIXED, skipped('sys.platform != "darwin"'), "other_platform"),
}
# By name: the files before and after, and the doubt or else the cause of being left out.
FILES = {
    "settings": ({}, {"tox.ini": "", "tests/test_tox.py": TEST}, "only_settings"),
    "go": ({}, {"a_windows.go": "a", "a_windows_test.go": "func TestA() {}"}, "other_platform"),
    "data": ({}, {"shop/sql.py": "", "tests/fixtures/a.sql": "1"}, "only_test_data"),
    "fixture_by_use": (
        {"tests/test_golden.py": "open('golden/a.out')"},
        {"shop/out.py": "", "golden/a.out": "1"},
        "only_test_data",
    ),
    "rust": (
        {"src/a.rs": RUST % (1, RUST_TEST % "one")},
        {"src/a.rs": RUST % (2, RUST_TEST % "one" + RUST_TEST % "two")},
        None,
    ),
    "rust_source": (
        {"src/b.rs": RUST % (1, RUST_TEST % "one")},
        {"src/b.rs": RUST % (2, RUST_TEST % "one")},
        "no_tests",
    ),
    "prose": ({}, {"README.md": "1"}, "no_code"),
    "helper": ({}, {"shop/h.py": "", "tests/helper.py": "1"}, "only_helpers"),
    "deleted": (change("d"), {"shop/d.py": "", "tests/test_d.py": None}, "only_deletes_tests"),
    "c": ({}, {"a.c": "", "tests/a.c": ""}, "no_runner"),
    "lfs": ({".gitattributes": "*.bin filter=lfs"}, change("l") | {"a.bin": POINTER}, "git_lfs"),
    "only_fixtures": (
        {},
        {"fixtures/b.txt": "1", "tests/test_b.py": "open('fixtures/b.txt')"},
        "no_source",
    ),
    "source_named_test": (
        {"cli/main.ts": 'import "./test"'},
        {"cli/test.ts": "export const a = 1", "cli/run.ts": "1"},
        "no_tests",
    ),
    "swap": (
        {"shop/test_s.py": "1"},
        {"shop/test_s.py": None, "shop/test_s.py/code.py": "2", "tests/test_s.py": TEST},
        "cannot_split",
    ),
}
NUMBERS = {name: str(number) for number, name in enumerate([*EDITS, *FILES], 1)}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("history"))
    start = {"pyproject.toml": ""}
    for name, (_, before, *_) in EDITS.items():
        start |= {f"shop/{name}.py": before, f"tests/test_{name}.py": TEST}
    for before, *_ in FILES.values():
        start |= before
    shop.commit("Start", start)
    for name, (title, _, after, test, _) in EDITS.items():
        files = {f"shop/{name}.py": after, f"tests/test_{name}.py": test}
        shop.commit(f"{title} (#{NUMBERS[name]})", files)
    for name, (_, after, _) in FILES.items():
        shop.commit(f"Fix it (#{NUMBERS[name]})", after)
    return shop


@pytest.fixture
def pulls(history):
    with api.challenges.PullRequests(berbench.open(history.path), use_api=False) as pulls:
        yield pulls


@pytest.fixture(scope="module")
def found(history):
    with api.challenges.PullRequests(berbench.open(history.path), use_api=False) as pulls:
        return {each.id: each for each in pulls.scan()}


@pytest.mark.parametrize("name", NUMBERS)
def test_the_doubt_or_the_cause(found, name):
    candidate = found[NUMBERS[name]]
    assert (candidate.cause or candidate.doubt) == (EDITS | FILES)[name][-1]


def test_doubted_candidates_come_last_and_version_bumps_after_them_all(found):
    doubts = [each.doubt for each in found.values() if not each.cause]
    assert doubts == sorted(doubts, key=bool) and doubts[-1] == "version_bump"


def test_a_scan_for_a_few_passes_over_the_doubted_and_says_so(pulls):
    few = pulls.scan(most=2)
    assert [each.id for each in few if not each.cause] == [NUMBERS["rust"], NUMBERS["not_windowed"]]
    assert {each.id: each.cause for each in few}[NUMBERS["bump"]] == "version_bump"


def test_the_doubted_fill_up_a_scan_that_finds_too_few_others(pulls, found):
    plain = sum(not (each.cause or each.doubt) for each in found.values())
    usable = [each for each in pulls.scan(most=plain + 1) if not each.cause]
    assert [each.doubt for each in usable[plain:]] == ["only_test_data"]


def test_a_walk_gives_what_a_scan_does(pulls, found):
    assert list(pulls.walk()) == list(found.values())


def test_create_takes_every_candidate(pulls, found):
    for id in (each.id for each in found.values() if not each.cause):
        assert pulls.create(id).reference_patch


@pytest.mark.parametrize("name", ["prose", "lfs", "only_fixtures", "source_named_test", "swap"])
def test_create_refuses_for_the_cause_that_the_scan_gave(pulls, name):
    with pytest.raises(berbench.UserError) as refusal:
        pulls.create(NUMBERS[name])
    assert refusal.value.cause == FILES[name][-1]


def test_a_patch_that_would_be_too_large_is_not_offered(shop, monkeypatch):
    monkeypatch.setattr("berbench.challenges.split.MAX_PATCH_BYTES", 4000)
    monkeypatch.setattr("berbench.challenges.judging._LARGE_BYTES", 1000)
    shop.commit("Fix (#1)", change("one") | {"words.txt": "word\n" * 1000})
    assert shop.scan("--no-api") == ({}, {"1": "has too large a patch"})


def test_a_partial_clone_downloads_no_file_for_a_scan(history, tmp_path):
    history.git("config", "uploadpack.allowFilter", "true")
    history.git("clone", "-qn", "--filter=blob:none", history.path.as_uri(), tmp_path / "partial")
    partial = Shop(tmp_path / "partial")
    partial.git("update-ref", "HEAD", f"HEAD~{len(FILES)}")
    partial.git("remote", "set-url", "origin", tmp_path / "gone")
    partial.git("update-ref", "-d", "refs/remotes/origin/main")
    assert len(partial.scan("--no-api")[0]) == len(EDITS)


def test_a_shortened_rust_file_is_judged_as_the_whole_one_is():
    chance = random.Random(7)

    def file(values):
        def method(name):
            return f"    fn {name}() {{\n        check({values[name]});\n    }}\n"

        text = f"fn a() {{\n    if b {{\n        {values['a']};\n    }}\n}}\n"
        text += f"impl A {{\n{method('b')}{method('c')}}}\n"
        text += f'const D: &str = r#"\n}}\nfn d() {{\n{values["d"]}\n}}\n"#;\n'
        tests = "".join(f"    #[test]\n{method(name)}" for name in "efg" if values[name])
        return f"{text}#[cfg(test)]\nmod tests {{\n{tests}{method('h')}}}\n"

    def judged(old, new):
        return differ(old, new) and (True, without_tests(old) == without_tests(new))

    for _ in range(150):
        before = {name: chance.randrange(3) for name in "abcdefgh"}
        after = before | {name: chance.randrange(3) for name in chance.sample("abcdefgh", 2)}
        old = file(before)
        new = file(after)
        assert judged(*shortened(old, new)) == judged(old, new), (old, new)


def test_the_manual_lists_every_cause():
    manual = (Path(__file__).parents[2] / "docs/reference/challenges.md").read_text()
    assert api.challenges.LEFT_OUT.keys() <= set(re.findall(r"`(\w+)`", manual))
