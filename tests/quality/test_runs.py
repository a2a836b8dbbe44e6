"""`run` works out quality after grading, for free, and whatever happens there costs nothing."""

import json
import shutil

import pytest

import berbench
from berbench.errors import UserError
from berbench.sandbox.local.provider import LocalProvider
from tests.quality.found import qualities
from tests.support.shop import FIX

NO_TODO = "! grep -n TODO *.txt /dev/null"


@pytest.fixture
def opened(monkeypatch):
    """Counts the sandboxes that this process opens."""
    opened = []
    real = LocalProvider.open
    monkeypatch.setattr(LocalProvider, "open", lambda *args: opened.append(1) or real(*args))
    return opened


def measured(shop, **scripts):
    for name, script in scripts.items():
        shop.add_script(name, f"{FIX}; {script}")
    shop.add_experiment("e", *scripts, concurrency=2)
    bench = berbench.open(shop.path)
    assert not bench.run("e").unmeasured
    return bench


def test_only_failures_that_neither_base_nor_reference_has_are_new(shop):
    checks = {
        "clean": "! test -e junk.txt",
        "old findings": NO_TODO,
        "never passes": "false",
        "against the fix": "! grep -q fixed 1.txt",
        "not installed": "no-such-linter",
    }
    shop.commit("Debt", {"old.txt": "TODO\n"})
    shop.start("1", checks=checks)
    shop.add_script("tidy", f"{FIX}; sed -i 1iMoved old.txt")
    shop.add_script("messy", f"{FIX}; echo TODO > junk.txt")
    shop.add_experiment("e", "tidy", "messy", "gold", "noop")
    done = shop.ber("run", "e")
    assert done.err.count("The check 'not installed' does not run") == 1
    failures = {name: each.new_check_failures for name, each in qualities(shop, "e").items()}
    assert failures == {"tidy": (), "messy": ("clean", "old findings"), "gold": (), "noop": ()}
    assert shop.verdicts("e")["messy"] == "passed"
    assert len(list(shop.store.glob("quality/*/baselines/*"))) == 1


def test_old_takes_get_their_quality_with_no_sandbox_and_no_agent(shop, opened):
    bench = measured(shop.start("1"), wide="printf 'a\\nb  # noqa\\n' > extra.py")
    shutil.rmtree(shop.store / "quality")
    assert qualities(shop, "e") == {"wide": None}
    opened.clear()
    assert bench.run("e").as_json()["counts"]["reused"] == 1
    assert not opened
    assert qualities(shop, "e")["wide"].model_dump() == {
        "source_lines": 4,
        "reference_source_lines": 2,
        "files_outside_reference": 1,
        "own_tests": "none",
        "new_check_failures": None,
        "skipped_tests": 0,
        "suppressions": 1,
        "new_dependencies": (),
    }


def test_new_checks_are_run_once_on_stored_patches(shop, opened):
    bench = measured(shop.start("1"), messy="echo TODO >> 1.txt")
    shop.configure(sandbox_mounts=[], checks={"todo": NO_TODO})
    assert qualities(shop, "e")["messy"].new_check_failures is None
    opened.clear()
    bench.run("e")
    assert qualities(shop, "e")["messy"].new_check_failures == ("todo",)
    bench.run("e")
    assert len(opened) == 3  # the patch, the base and the reference
    assert len(shop.takes()) == 1


def test_with_no_sandbox_to_be_had_the_rest_is_kept_and_a_later_run_finishes(
    shop, monkeypatch, caplog
):
    def refuse(self):
        raise UserError("There is no sandbox today.")

    bench = measured(shop.start("1"), messy="echo TODO >> 1.txt")
    shutil.rmtree(shop.store / "quality")
    shop.configure(sandbox_mounts=[], checks={"todo": NO_TODO})
    with monkeypatch.context() as patch:
        patch.setattr(LocalProvider, "check", refuse)
        assert not bench.run("e").unmeasured
    assert "not known in full" in caplog.text and "no sandbox today" in caplog.text
    quality = qualities(shop, "e")["messy"]
    assert (quality.source_lines, quality.new_check_failures) == (3, None)
    bench.run("e")
    assert qualities(shop, "e")["messy"].new_check_failures == ("todo",)


def test_a_damaged_patch_keeps_its_verdict_and_is_not_paid_for_again(shop, caplog):
    bench = measured(shop.start("1"), right="true")
    shutil.rmtree(shop.store / "quality")
    (shop.takes()[0]["path"] / "agent.patch").write_text("damaged")
    bench.run("e")
    assert "agent.patch is damaged" in caplog.text
    assert bench.plan("e").counts["reused"] == 1


def test_a_worker_runs_the_checks_and_the_cache_passes_them_on(team, cluster):
    team.shop.start("1", checks={"todo": NO_TODO})
    team.shop.add_script("messy", f"{FIX}; echo TODO >> 1.txt")
    team.shop.add_experiment("e", "messy")
    cluster.join("one")
    cluster.client(team, "client").run("--scheduler", cluster.address)
    reader = team.machine("reader")
    assert "own tests" not in reader.ber("run", "e").err
    (record,) = reader.store.glob("quality/*/takes/*/quality.json")
    assert json.loads(record.read_text())["quality"]["new_check_failures"] == ["todo"]
