"""Exported predictions, evaluated in the exported image as the harness does it."""

import io
import json
import tarfile

import pytest

from tests.export.conftest import PROMPT, docker, lines


@pytest.fixture(scope="module")
def instance(exported):
    (instance,) = lines(exported / "swebench" / "instances.jsonl")
    return instance


@pytest.fixture(scope="module")
def image(exported, instance, build):
    return build(exported / "swebench" / "images" / instance["instance_id"])


def evaluate(image, instance, patch):
    """The expected tests that did not pass."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, text in {"eval.sh": instance["eval_script"], "tmp/patch.diff": patch}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            tar.addfile(entry, io.BytesIO(text.encode()))
    script = "tar -xC / && git apply /tmp/patch.diff && bash /eval.sh 2>&1"
    run = ["run", "--rm", "-i", "--network=none", "-w", "/testbed", image, "sh", "-c", script]
    log = docker(*run, stdin=archive.getvalue()).decode()
    results = log.split(">>>>> Start Test Output")[1].split(">>>>> End Test Output")[0]
    statuses = {
        " ".join(words[1:]): words[0] for words in map(str.split, results.split("\n")[1:-1])
    }
    expected = json.loads(instance["FAIL_TO_PASS"]) + json.loads(instance["PASS_TO_PASS"])
    assert statuses.keys() == set(expected) and set(statuses.values()) <= {"PASSED", "FAILED"}
    return [test for test in expected if statuses[test] != "PASSED"]


@pytest.mark.parametrize(
    ("config", "missed"), [("gold", 0), ("untidy", 0), ("skips", 6), ("lint", 1)]
)
def test_a_prediction_gets_the_verdict_that_it_got_here(exported, instance, image, config, missed):
    (prediction,) = lines(exported / "swebench" / "predictions" / f"{config}.1.jsonl")
    assert prediction["instance_id"] == instance["instance_id"]
    assert len(evaluate(image, instance, prediction["model_patch"])) == missed
    verdicts = json.loads((exported / "verdicts.json").read_text())
    assert verdicts[config] == ("failed" if missed else "passed")


def test_an_instance_names_its_image_and_holds_the_challenge(exported, instance):
    folder, challenge = exported / "swebench", exported / "repo/.ber/bench/challenges/7"
    assert (instance["instance_id"], instance["repo"]) == ("example__shop-7", "example/shop")
    assert instance["problem_statement"] == PROMPT
    assert instance["patch"] == (challenge / "gold.patch").read_text()
    assert instance["test_patch"] == (challenge / "tests.patch").read_text()
    assert ">>>>>" not in instance["eval_script"] + instance["PASS_TO_PASS"]
    assert (
        f"--tag {instance['image']} example__shop-7\n" in (folder / "build-images.sh").read_text()
    )
    assert lines(folder / "predictions" / "noop.1.jsonl")[0]["model_patch"] == ""


def test_a_setup_that_starts_a_server_fails_the_build(image):
    script = """cd /berbench/export; rm baseline
        sed -i 's/echo once >> generated.txt/sleep 60 \\&/' environment.json; ./run bake"""
    assert b"left a process running" in docker("run", "--rm", image, "sh", "-c", script, code=1)
