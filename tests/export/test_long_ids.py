"""Test ids that a proof shortened, and that differ only in the part that it cut off."""

import json

import pytest

from berbench.jobs.grade import stored_id
from tests.export.conftest import lines
from tests.export.test_swebench import evaluate
from tests.grading.bench import Bench, shell_tests, verdicts
from tests.support.sandboxes import require_bubblewrap
from tests.support.services import BASE_IMAGE

LONG = "x" * 400
# The first must pass. The second fails with the reference too, and is set aside.
BROKEN = {f"{LONG}b": "grep -q other app.txt"}
TESTS = shell_tests(**{f"{LONG}a": "grep -q fixed app.txt"}, **BROKEN)
# A patch can give the first test another name, as it can to one that is parametrized by the code.
TESTS = TESTS.replace(f"{LONG}a", f"{LONG}$(cat name.txt)")
AGENTS = {
    "fixes": "echo fixed > app.txt",
    "fixes-both": "echo fixed other > app.txt",
    "fixes-the-other": "echo other > app.txt",
    "renames": "echo fixed > app.txt; echo c > name.txt",
}
VERDICTS = {
    "fixes": "passed",
    "fixes-both": "passed",
    "fixes-the-other": "failed",
    "renames": "failed",
}


@pytest.fixture
def bench(tmp_path):
    require_bubblewrap()
    bench = Bench(tmp_path / "repo")
    files = {"app.txt": "broken\n", "name.txt": "a\n", "tests/run.sh": shell_tests(**BROKEN)}
    bench.commit("Start", files)
    bench.configure(sandbox_mounts=[])
    bench.add_challenge("1", {"app.txt": "fixed\n"}, {"tests/run.sh": TESTS}, "sh tests/run.sh")
    bench.validate()
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nCOPY . /workspace\n")
    return bench


def export(bench, *args, **options):
    root = bench.path.parent
    flags = ["-o", root / "out", "--dockerfile", root / "Dockerfile"]
    return bench.ber("export", *args, *flags, **options)


def forget_the_names(bench):
    """Leaves the proof as an earlier release stored it."""
    (bench.proof()["path"] / "long-test-names.json").unlink()


def break_the_sandbox(bench):
    bench.configure(sandbox_mounts=[str(bench.path.parent / "gone")])


def test_a_long_id_is_stored_as_it_always_was():
    assert stored_id(LONG) == LONG
    assert stored_id(f"{LONG}a") == "x" * 365 + "...59786b220938dd39ede12c402e10ed16"


def test_a_proof_without_names_gives_the_same_verdicts_when_exported(bench, build, tmp_path):
    proof = bench.proof()
    assert proof["fail_to_pass"] == [stored_id(f"{LONG}a")]
    assert proof["tolerated"] == [stored_id(f"{LONG}b")]
    forget_the_names(bench)
    assert verdicts(bench.grades(AGENTS)) == VERDICTS

    export(bench, "swebench", "--experiment", "all")

    (instance,) = lines(tmp_path / "out" / "instances.jsonl")
    image = build(tmp_path / "out" / "images" / instance["instance_id"])
    exported = {}
    for name in AGENTS:
        (prediction,) = lines(tmp_path / "out" / "predictions" / f"{name}.1.jsonl")
        missed = evaluate(image, instance, prediction["model_patch"])
        exported[name] = "failed" if missed else "passed"
    assert exported == VERDICTS


def test_recorded_names_need_no_sandbox(bench, tmp_path):
    break_the_sandbox(bench)

    export(bench, "harbor")

    exam = json.loads((tmp_path / "out/example__shop-1/tests/exam.json").read_text())
    assert exam["long_ids"] == {f"{LONG}a": stored_id(f"{LONG}a")}


def test_a_challenge_whose_names_cannot_be_found_is_left_out(bench, tmp_path):
    forget_the_names(bench)
    break_the_sandbox(bench)

    said = export(bench, "harbor", code=1).err

    assert "only shortened names for 1 test, and its tests cannot run" in said
    assert "berbench challenge validate 1" in said
    assert not (tmp_path / "out").exists()
