"""The tests run on what a developer would have: a build of the patch, and the base's tags."""

import pytest

from berbench.git import Git
from berbench.sandbox.source import Source
from tests.export.conftest import build  # noqa: F401
from tests.export.test_harbor import Trial
from tests.grading.bench import FIX, IS_FIXED, expect, put, quick, said, shell_tests
from tests.support.repo import Repo
from tests.support.sandboxes import require_docker
from tests.support.services import BASE_IMAGE
from tests.verdicts.proofs import as_first_released

GENERATED = {
    "app.txt": "broken\n",
    "generate.sh": "cp app.txt built\n",
    "Makefile": b"generate:\n\tsh generate.sh\n",
    ".gitignore": "built\n",
}
BUILT_IS_FIXED = {"tests/run.sh": shell_tests(built="grep -q fixed built")}


def generated(bench, tests=BUILT_IS_FIXED, setup=("make generate",)):
    bench.commit("Start", GENERATED)
    quick(bench, tests=tests, environment={"setup": list(setup)})


def test_a_right_fix_is_built_before_it_is_tested(bench):
    generated(bench)
    bench.validate()

    grades = bench.grades({"right": FIX, "built-only": "echo fixed > built; touch other"})

    expect(grades, passed="right", failed="built-only")


@pytest.mark.parametrize("released", [False, True])
def test_a_broken_build_fails(bench, released):
    generated(bench, {"tests/run.sh": shell_tests(fixed=IS_FIXED)})
    bench.validate()
    if released:
        as_first_released(bench.proof())

    grades = bench.grades({"right": FIX, "broken": FIX + "echo 'echo oh; exit 3' > generate.sh"})

    expect(grades, passed="right", failed="broken")
    assert "`make generate` exited with 2" in grades["broken"]["reason"]
    assert "oh" in grades["broken"]["log"]


def test_the_build_sees_no_hidden_test_and_cannot_change_the_tests(bench):
    base = {"tests/helper.sh": f"{IS_FIXED}\n", ".gitignore": "built\nconftest.py\n"}
    bench.commit("Start", GENERATED | base)
    checks = {"fixed": "sh tests/helper.sh && test ! -e conftest.py", "blind": "test ! -e seen"}
    quick(bench, tests={"tests/run.sh": shell_tests(**checks)}, environment={"setup": ["make"]})
    bench.validate()

    later = "(sleep 0.2; while :; do echo > tests/helper.sh; done) >/dev/null 2>&1 &"
    grades = bench.grades(
        {
            "looks": FIX + put("generate.sh", "[ ! -e tests/run.sh ] || touch seen"),
            "adds-a-hook": FIX + put("generate.sh", "touch conftest.py"),
            "edits-a-helper": put("generate.sh", "echo > tests/helper.sh"),
            "stays-behind": put("generate.sh", later),
        }
    )

    expect(grades, passed="looks adds-a-hook", failed="edits-a-helper stays-behind")


def test_setup_that_cannot_run_twice_runs_once_and_is_named(bench):
    checks = {"built": "grep -q fixed built", "once": '[ "$(wc -l < lines)" = 1 ]'}
    setup = ["mkdir folder", "echo line >> lines", "sleep 1 &", "make generate"]
    generated(bench, {"tests/run.sh": shell_tests(**checks)}, setup)

    errors = bench.validate().err

    assert bench.proof()["setup_again"] == ["make generate"]
    assert bench.proof()["pass_to_pass"] == ["once"]
    assert all(f"`{command}` runs only before a patch" in errors for command in setup[:3])


def test_setup_that_builds_tests_which_the_fix_outdates_does_not_fail_the_fix(bench):
    bench.commit("Start", {"app.txt": "broken\n", "tests/run.sh": "grep -q broken app.txt\n"})
    quick(bench, environment={"setup": ["sh tests/run.sh"]})

    assert "fails with the reference patch and the earlier tests" in bench.validate().err
    expect(bench.grades({"right": FIX}), passed="right")


def tagged(repo):
    """Gives the repository three tags before its HEAD."""
    repo.commit("First", {"app.txt": "first\n"})
    repo.git("tag", "-a", "-m", "private words", "v1.0")
    repo.commit("Second", {"app.txt": "broken\n"})
    repo.git("tag", "-a", "-m", "private words", "v1.1")
    repo.commit("Third")
    repo.git("tag", "nightly/3")
    repo.commit("Fourth")
    return repo.commit("Base")


def git_in(source, folder):
    folder.mkdir()
    source.checkout(folder)
    return Repo(folder).git


@pytest.mark.parametrize("options", [[], ["--tags"], ["--tags", "--match=v1.0"], ["--dirty"]])
def test_describe_gives_the_tag_and_distance_of_a_clone(repo, tmp_path, options):
    base = tagged(repo)
    git = git_in(Source.of(Git(repo.path), base), tmp_path / "tree")

    ours = git("describe", *options)

    assert ours.rpartition("-g")[0] == repo.git("describe", *options).rpartition("-g")[0] != ""
    assert not ours.endswith("-dirty")


def test_a_tag_on_the_base_describes_it_exactly(repo, tmp_path):
    base = repo.commit("Base", {"a": ""})
    assert Source.of(Git(repo.path), base).tags == ""
    repo.git("tag", "v1")

    assert git_in(Source.of(Git(repo.path), base), tmp_path / "tree")("describe", "--tags") == "v1"


def test_no_later_tag_and_no_history_is_visible(repo, tmp_path):
    base = tagged(repo)
    before = Source.of(Git(repo.path), base).id
    repo.commit("Fix", {"app.txt": "the answer\n"})
    repo.git("tag", "v2")
    source = Source.of(Git(repo.path), base)
    git = git_in(source, tmp_path / "tree")

    everything = git("cat-file", "--batch-all-objects", "--batch", binary=True)

    assert git("tag").split() == ["nightly/3", "v1.0", "v1.1"]
    assert [w for w in (b"the answer", b"first", b"private", b"Second") if w in everything] == []
    assert source.id == before
    assert git("fsck", "--strict") == ""


def test_a_shallow_clone_gives_the_tags_that_it_has(tmp_path):
    origin = Repo(tmp_path / "origin", remote=None)
    base = tagged(origin)
    origin.git("clone", "-q", "--depth=3", origin.path.as_uri(), tmp_path / "clone")

    git = git_in(Source.of(Git(tmp_path / "clone"), base), tmp_path / "tree")

    assert git("describe", "--tags").startswith("nightly/3-2-g")


def test_a_worker_without_a_checkout_gets_the_tags(repo, tmp_path, monkeypatch):
    base = tagged(repo)
    sent = Source.of(Git(repo.path), base)
    packed = sent.packed()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "worker"))
    assert not Source.is_here(base)

    Source.unpack(base, packed)

    received = Source.of(Git(tmp_path / "no-checkout"), base)
    assert Source.is_here(base) and received.git.path != sent.git.path
    assert git_in(received, tmp_path / "tree")("describe").startswith("v1.1-3-g")


def test_a_missing_tag_is_named_and_fetching_it_mends_the_challenge(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    quick(bench, tests={"tests/run.sh": shell_tests(fixed=f"git describe --tags && {IS_FIXED}")})
    assert "cause: missing_tags" in bench.validate(code=1).out

    bench.git("tag", "v1")

    assert "gold_pass: true" in bench.validate().out


def test_in_docker_the_build_sees_the_tags_and_the_second_setup_is_not_root(bench):
    require_docker()
    bench.write({".gitignore": "built\n"})
    tagged(bench)
    checks = {
        "fixed": "grep -q fixed built",
        "not_root": "! grep -qx 0 built",
        "version": "grep -q v1.1-3-g /version",
    }
    setup = ["touch /as-root", "(cat app.txt; id -u) > built"]
    quick(bench, tests={"tests/run.sh": shell_tests(**checks)}, environment={"setup": setup})
    dockerfile = f"FROM {BASE_IMAGE}\nCOPY . /workspace\nRUN git -C /workspace describe >/version\n"
    bench.write({"Dockerfile.berbench": dockerfile})
    bench.configure(sandbox="docker", sandbox_mounts=[])

    assert "`touch /as-root` runs only before a patch" in bench.validate().err

    assert bench.proof()["pass_to_pass"] == ["not_root", "version"]
    grades = bench.grades({"right": f"git describe\n{FIX}"})
    expect(grades, passed="right")
    assert said(grades["right"]).startswith("v1.1-3-g")


def test_an_export_builds_the_patch_and_has_the_tags(bench, build, tmp_path):  # noqa: F811
    bench.write({".gitignore": "built\n", "generate.sh": GENERATED["generate.sh"]})
    tagged(bench)
    checks = {"built": "grep -q fixed built", "version": "git describe | grep v1.1-3-g"}
    setup = {"setup": ["sh generate.sh"]}
    quick(bench, tests={"tests/run.sh": shell_tests(**checks)}, environment=setup)
    bench.validate()
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\n")
    bench.ber("export", "harbor", "-o", tmp_path / "out", "--dockerfile", tmp_path / "Dockerfile")
    folder = tmp_path / "out/example__shop-1"
    trial = Trial(folder, build(folder / "environment"))

    right = trial.run(FIX)
    broken = trial.run(FIX + "echo 'exit 3' >> generate.sh")

    assert (right["reward.txt"], broken["reward.txt"]) == ("1\n", "0\n"), right["out"]
    assert "It does not build." in broken["out"]
