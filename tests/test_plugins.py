"""An installed package can add an agent or a kind of sandbox. The agent here is scripted."""

import os

import pytest

from tests.compatibility.conftest import released
from tests.support.shop import FIX, statuses

__all__ = ["released"]

MODULE = f"""\
from pathlib import Path

from berbench import sandbox
from berbench.agents.protocol import Launch
from berbench.agents.script import Script

Path(__file__).with_name("was-imported").touch()


class Fixer(Script):
    tool_file = Path(__file__).with_name("fixer.yaml")

    def launch(self, step, places, credentials, prompt):
        fix = {FIX!r}
        return Launch(["sh", "-c", fix if step.recipe.model == "large" else "true"], b"")


def create_box(mounts, hidden):
    Path(__file__).with_name("box-was-used").touch()
    return sandbox.provider("local", mounts=mounts, hidden=hidden)
"""
ENTRY_POINTS = """\
[berbench.agents]
fixer = extras:Fixer
broken = no_such_module:Agent
hollow = builtins:object

[berbench.sandboxes]
box = extras:create_box
broken = no_such_module:create
"""
FIXER = {"tool": "fixer", "model": ["small", "large"]}


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    (info := folder / "extras-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (folder / "extras.py").write_text(MODULE)
    (folder / "fixer.yaml").write_text("version: 1.0.0\nmodels: {small: {}, large: {}}\n")
    return folder


@pytest.fixture
def installed(site):
    paths = [str(site), os.environ.get("PYTHONPATH", "")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def test_a_plugins_agent_is_measured(shop, installed):
    shop.start("1").add_experiment("e", FIXER)
    shop.run("e", env=installed)
    verdicts = {
        cell["config"]: cell["verdict"] for cell in shop.report("e", env=installed)["cells"]
    }
    assert verdicts == {"fixer/small": "no_changes", "fixer/large": "passed"}


def test_a_project_can_adjust_it_and_its_version_is_in_the_key(shop, site, installed):
    shop.start("1").add_experiment("e", {"tool": "fixer", "model": "own"})
    shop.write({".ber/bench/tools/fixer.yaml": {"models": {"own": {"id": "large"}}}})
    assert statuses(shop.run("e", env=installed)) == {"run": 1}
    (site / "fixer.yaml").write_text("version: 1.1.0\n")
    (cell,) = shop.plan("e", env=installed)["cells"]
    assert cell["why"] == ["tool version changed: 1.0.0 → 1.1.0"]


def test_a_plugins_sandbox_is_used_and_is_in_the_key(shop, site, installed):
    shop.start("1", sandbox="box").add_experiment("e", "gold")
    shop.run("e", env=installed)
    assert shop.report("e", env=installed)["cells"][0]["verdict"] == "passed"
    assert (site / "box-was-used").exists()
    shop.configure(sandbox="local")
    assert statuses(shop.plan("e")) == {"run": 1}


def test_a_run_that_uses_none_imports_none(shop, site, installed):
    shop.start("1").add_script("fixer", "true")  # the project's own tool keeps its name
    shop.add_experiment("e", "fixer")
    shop.run("e", env=installed)
    assert not (site / "was-imported").exists()
    shop.write({".ber/bench/tools/fixer.yaml": None})
    shop.add_experiment("e", FIXER)
    shop.plan("e", env=installed)
    assert (site / "was-imported").exists()


@pytest.mark.parametrize(
    ("sandbox", "tool", "cause"),
    [
        ("local", "broken", "No module named 'no_such_module'"),
        ("local", "hollow", "has no tool_file"),
        ("broken", "gold", "No module named 'no_such_module'"),
    ],
)
def test_a_broken_plugin_is_named_with_its_package(shop, installed, sandbox, tool, cause):
    shop.start("1", sandbox=sandbox).add_experiment("e", tool)
    said = shop.ber("run", "e", env=installed, code=2).err
    assert cause in said and "uninstall the package extras" in said


def test_a_sandbox_that_is_not_installed_is_refused(shop):
    shop.start("1", sandbox="box").add_experiment("e", "gold")
    assert "install its package" in shop.ber("run", "e", code=2).err


def test_the_first_release_keeps_and_reads_a_plugins_results(shop, installed, released, tmp_path):
    cache = {"url": str(tmp_path / "cache")}
    shop.start("1", sandbox="box", cache=cache).add_experiment("e", FIXER)
    shop.run("e", env=installed)
    (run,) = (path.name for path in shop.store.glob("runs/*"))
    shop.configure(cache=cache)
    shop.add_experiment("e", "noop")
    assert "5 of 5 folders" in shop.ber("cache", "verify", env=released).out
    assert "nothing to delete" in shop.ber("cache", "gc", "--damaged", "--yes", env=released).out
    for env in (released, {}):  # and so does this one, without the plug-in
        assert {cell["verdict"] for cell in shop.report(run, env=env)["cells"]} == {
            "passed",
            "no_changes",
        }
