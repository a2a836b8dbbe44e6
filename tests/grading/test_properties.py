"""Seeded property tests of patch capture, the report parsers and the mixed files."""

import json
import os
import random
import tomllib
from xml.sax.saxutils import quoteattr

import pytest

from berbench.git import Git
from berbench.grading.hooks.sections import with_runner_sections
from berbench.grading.runners import read_reports
from berbench.grading.snapshot import Snapshot, take_snapshot
from berbench.grading.trees import Trees
from berbench.jobs.grade import MAX_ID_LENGTH, stored_id
from berbench.sandbox.local.folder import Folder
from berbench.sandbox.local.sandbox import unconfined
from berbench.sandbox.protocol import File
from tests.support.fuzz import in_linear_time

NAMES = ["a", "b", "A", "é t", "-x", "[a]*", 'q"\\', "t\tb", "n\nl", " ", "git~1", "a b ", ".gitx"]
NAMES += [os.fsdecode(b"\xff"), ":(glob)", ".gitattributes", "git~1:x", "b\r"]
CONTENTS = [b"", b"x", b"x\n", b"a\r\nb\r\n", b"\0\1\2", b"* text eol=crlf\n", b"* -diff\n"]
CONTENTS += [
    b"-- \n++ x\n\\ No newline at end of file",
    b"\n\n",
    b"diff --git a/a b/a\n",
    b"\xff \n",
]
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


def edit(sandbox, rng, count):
    for _ in range(count):
        old = sorted(sandbox.scan(sandbox.workdir))
        path = "/".join(rng.choices(NAMES, k=rng.randint(1, 3)))
        if old and rng.random() < 0.6:  # the same file, one below it, or its folder
            path = rng.choice(old)
            path = rng.choice([path, path, f"{path}/a", path.rpartition("/")[0] or path])
        kind = rng.choice(["file", "file", "executable", "symlink", None])
        content = b"".join(rng.choices(CONTENTS, k=rng.randint(0, 3)))
        content = os.fsencode(rng.choice([*NAMES, "../a"])) if kind == "symlink" else content
        sandbox.write(sandbox.workdir, [File(path, content, kind)] if kind else [], [path])


def contents(sandbox):
    return set(sandbox.read(sandbox.workdir, list(sandbox.scan(sandbox.workdir))))


@pytest.mark.parametrize("seed", range(25))
def test_the_baseline_and_the_patch_give_the_final_tree(tmp_path, seed):
    rng = random.Random(seed)
    sandbox = unconfined(
        tmp_path, Folder(tmp_path / "workspace"), programs=(), mounts={}, services={}
    )
    trees = Trees(Git.create(tmp_path / "git"))
    edit(sandbox, rng, rng.randint(0, 20))
    before = take_snapshot(sandbox, trees, Snapshot(EMPTY_TREE, {}))
    start = contents(sandbox)
    sandbox._let_the_clock_tick()
    edit(sandbox, rng, rng.randint(0, 15))

    after = take_snapshot(sandbox, trees, before, baseline=before, limited=True)
    patch = trees.diff(before.tree, after.tree)
    applied = trees.apply(before.tree, patch)

    assert applied == after.tree and trees.blobs(applied) == after.blobs
    assert set(trees.files(trees.blobs(applied))) == contents(sandbox)
    assert trees.paths(patch) == {file.path for file in start ^ contents(sandbox)}


def junit(cases):
    child = {"passed": "<system-out>&lt;failure/></system-out>", "failed": "<error/>"}
    tags = (
        f"<testcase name={quoteattr(n)}>{child.get(o, '<skipped/>')}</testcase>" for n, o in cases
    )
    return f'<?xml version="1.0"?><testsuite name="p">{"".join(tags)}</testsuite>'


def lines(events):
    return "".join(f"noise\n{json.dumps(event)}\n" for event in events)


LIBTEST = {"passed": "ok", "failed": "failed: left\n  right", "skipped": "ignored: not ok"}
WRITERS = {
    "xml": junit,
    "pytest": lambda cases: junit(cases[:3]) + junit(cases[3:]) + "\n<!-- end -->\n",
    "nodetest": lambda cases: lines({"file": "/w/p", "name": n, "status": o} for n, o in cases),
    "gotest": lambda cases: lines(
        {"Package": "p", "Test": name, "Action": action}
        for name, outcome in cases
        for action in ("run", "output", outcome[:4])
    ),
    "jest": lambda cases: json.dumps(
        {
            "testResults": [
                {"name": "/w/p", "assertionResults": [{"fullName": name, "status": outcome}]}
                for name, outcome in cases
            ]
        }
    ),
    "libtest": lambda cases: "p\n" + "".join(f"{LIBTEST[o]} {n}\n" for n, o in cases),
}
IDS = ["a", "b::c", "é[1-<&>]", '"\\', "ok", "failed"]
OUTCOMES = ["passed", "skipped", "failed"]


@pytest.mark.parametrize("suffix", WRITERS)
def test_reports_are_read_back_with_duplicates_at_their_worst(suffix):
    rng = random.Random(suffix)
    for _ in range(100):
        cases = [(rng.choice(IDS), rng.choice(OUTCOMES)) for _ in range(rng.randint(0, 9))]
        worst = {f"p::{n}": o for n, o in sorted(cases, key=lambda case: OUTCOMES.index(case[1]))}

        assert read_reports([File(f"r.{suffix}", WRITERS[suffix](cases).encode())], "/w") == (
            worst,
            [],
        )


def harness(cases):
    def listing(*outcomes):
        return "".join(f"{name}: test\n" for name, outcome in cases if outcome in outcomes)

    failed = [f"    {name}\n" for name, outcome in cases if outcome == "failed"]
    passes = sum(outcome == "passed" for _, outcome in cases)
    summary = f"{'FAILED' if failed else 'ok'}. {passes} passed; {len(failed)} failed; 0 ignored"
    ending = f"    a\nfailures:\n{''.join(failed)}\ntest result: {summary}\n"
    return "\f".join(["p\n", listing(*OUTCOMES), listing("skipped"), ending])


def tap(cases):
    points = {"passed": "ok 1 - {}", "failed": "not ok 1 - {} # time=1ms"}
    points["skipped"] = "ok 1 - {} # SKIP"
    subtest = "# Subtest: {0}\n    not ok 1 - x\n      ---\nok 1 - quoted\n      ...\n{1}\n"
    names = [(name.replace("\\", "\\\\"), outcome) for name, outcome in cases]
    return "p\n" + "".join(subtest.format(n, points[o].format(n)) for n, o in names)


# In these, no name occurs twice.
DISTINCT_WRITERS = {"harness": harness, "tap": tap}


@pytest.mark.parametrize("suffix", DISTINCT_WRITERS)
def test_reports_of_distinct_tests_are_read_back(suffix):
    rng = random.Random(suffix)
    for _ in range(100):
        cases = [(name, rng.choice(OUTCOMES)) for name in rng.sample(IDS, rng.randint(0, 6))]
        report = File(f"r.{suffix}", DISTINCT_WRITERS[suffix](cases).encode())

        assert read_reports([report], "/w") == ({f"p::{n}": o for n, o in cases}, [])


def test_a_summary_that_does_not_count_the_listed_tests_gives_no_outcome():
    report = harness([("a", "passed")]).replace("a: test", "a: test\nb: test")
    tests, faults = read_reports([File("r.harness", report.encode())], "/w")
    assert not tests and "does not match" in faults[0]


@pytest.mark.parametrize("suffix", WRITERS | DISTINCT_WRITERS)
def test_a_damaged_report_raises_nothing_and_gives_storable_ids(suffix):
    rng = random.Random(suffix)
    junk = [
        b"\0",
        b"\xff",
        b"\\ud800",
        b"\\u001b",
        b"\n",
        b"[" * 5000,
        b"x" * 900,
        b"null",
        b'":1,"',
    ]
    write = (WRITERS | DISTINCT_WRITERS)[suffix]
    whole = write([(name, rng.choice(OUTCOMES)) for name in IDS]).encode()
    for _ in range(300):
        at = rng.randrange(len(whole))
        report = whole[:at] + rng.choice(junk) + whole[at + rng.choice([0, 1, 20, 9999]) :]

        tests, _ = read_reports([File(f"r.{suffix}", report)], "/w")

        assert all(name.encode() and len(stored_id(name)) <= MAX_ID_LENGTH for name in tests)
        assert not any(control in name for name in tests for control in "\0\n\x1b")


def test_xml_entities_are_refused():
    text = '<!DOCTYPE a [<!ENTITY e "x">]><testsuite><testcase name="&e;"/></testsuite>'
    for encoding in ("utf-8", "utf-16"):
        tests, faults = read_reports([File("r.xml", text.encode(encoding))], "/w")
        assert not tests and "entities" in faults[0]


def test_ids_lose_what_differs_between_runs():
    def ids(workdir, address):
        report = junit([(f"t[{workdir}/data-<A object at {address}>-0xdeadbeef]", "passed")])
        return list(read_reports([File("r.xml", report.encode())], workdir)[0])

    assert ids("/a", "0x7f00aa11") == ids("/b/c", "0x7f00bb22")
    assert ids("/a", "0x7f00aa11") == ["p::t[data-<A object at 0x>-0xdeadbeef]"]


# Each with a place for a fix's own change, and one for the runner's setting.
MIXED = {
    "pyproject.toml": 'tool = {{pytest.ini_options.addopts = "{1}"}}\n[project]\nname = "{0}"\n',
    "Cargo.toml": '[package]\nname = "{0}"\n[[test]]\nname = "t"\npath = "{1}"\n',
    "package.json": '\ufeff{{"name": "{0}", "scripts": {{"precheck": "{1}"}}, "jest": {{}}}}',
    "setup.cfg": "[tool:pytest]\nx =\n  [other]\naddopts = {1}\n[metadata]\nname = {0}\n",
    "tox.ini": "[flake8]\nname = {0}\n[testenv:py] # note\ncommands = {1}\n",
    "go.mod": "module {0}\nreplace (\n\ta => ./{1}\n)\nreplace b => ./{1}\n",
    "pom.xml": '<project xmlns="urn:x"><name>{0}</name><build><plugins><plugin><artifactId>'
    "maven-surefire-plugin</artifactId><v>{1}</v></plugin></plugins></build></project>",
}


@pytest.mark.parametrize("name", MIXED)
def test_only_the_runners_section_of_a_mixed_file_is_put_back(name):
    def mend(content, model):
        return with_runner_sections(f"sub/{name}", content, model, {"check"})

    base, honest, steered = (
        MIXED[name].format(*words).encode()
        for words in (("before", "usual"), ("renamed", "usual"), ("renamed", "steered"))
    )

    assert mend(honest, base) == honest
    mended = mend(steered, base)
    assert b"renamed" in mended and b"usual" in mended and b"steered" not in mended
    assert mend(mended, base) == mended
    assert b"steered" not in mend(steered, b"") and b"usual" in mend(b"", base)
    if name.endswith(".toml"):
        assert tomllib.loads(mended.decode()) == tomllib.loads(honest.decode())


def test_a_failure_counts_against_the_case_that_holds_it():
    report = b'<testcase name="outer"><testcase name="inner"/><failure/></testcase>'
    assert read_reports([File("r.xml", report)], "/w")[0] == {"outer": "failed", "inner": "passed"}


@pytest.mark.parametrize(
    ("suffix", "start", "test", "end"),
    [
        ("xml", '<testsuite name="@">', '<testcase name="a"/>', "</testsuite>"),
        (
            "pytest",
            '<?xml version="1.0"?><testsuite name="@">',
            '<testcase name="a"/>',
            "</testsuite>",
        ),
        ("tap", "@\n", "ok 1\n", ""),
        ("libtest", "@\n", "ok a\n", ""),
        ("harness", "@\n\f", "a: test\n", "\f\f"),
        ("jest", '{"testResults": [{"name": "@", "assertionResults": [', "{},", "{}]}]}"),
    ],
    ids=["xml", "pytest", "tap", "libtest", "harness", "jest"],
)
def test_a_small_report_cannot_fill_the_memory_with_names(monkeypatch, suffix, start, test, end):
    monkeypatch.setattr("berbench.grading.runners.MAX_NAMES_LENGTH", 10**6)
    report = start.replace("@", "x" * 10**5) + test * 2000 + end
    with in_linear_time():
        tests, faults = read_reports([File(f"r.{suffix}", report.encode())], "/w")
    assert not tests and "over the limit" in faults[0]
