"""What a new user does first: the demo, `--help`, and the getting-started page."""

import json
import os
import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import click
import pytest

from berbench.cli import berbench as root_command
from tests.support.agent_clis import use_real_clis
from tests.support.mock_model_api import MockModelApi
from tests.support.repo import Repo, berbench
from tests.support.sandboxes import require_docker
from tests.support.services import BASE_IMAGE

ROOT = Path(__file__).parents[1]
SCRIPTS = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def test_the_demo_runs_from_a_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    result = berbench("demo", "--dir", "my shop", cwd=tmp_path, env=env)

    assert list((tmp_path / "site/berbench/demo/__pycache__").iterdir())  # this copy ran
    assert "scripted-careful (script)" in result.out and "berbench init" in result.out
    demo = Repo(tmp_path / "my shop")
    race = demo.ber("run", "demo", "--json", env=env).json["race"]
    assert (race["pick"], race["provisional"]) == ("scripted-thrifty", False)
    assert race["stopped"] == {"scripted-cheat": 10, "scripted-hasty": 10}
    cells = demo.report("demo")["cells"]
    assert Counter(cell["config"] for cell in cells if cell["verdict"] == "passed") == {
        "gold": 14,
        "scripted-careful": 13,
        "scripted-thrifty": 13,
        "scripted-hasty": 6,
    }
    assert Path(demo.ber("report", "demo", "--html", env=env).out.strip()).is_file()
    assert "76 reused" in berbench("demo", "--dir", "my shop", cwd=tmp_path, env=env).err
    assert "not an empty folder" in berbench("demo", "--dir", "site", cwd=tmp_path, code=2).err


def test_the_getting_started_page(repo, tmp_path):
    require_docker()
    use_real_clis()
    test = "from shop import total\n\ndef test_total():\n    assert total([]) == 0\n"
    repo.commit("Start", {"shop.py": "def total(prices):\n    return sum(prices) or None\n"})
    fix = {"shop.py": "def total(prices):\n    return sum(prices)\n", "tests/test_shop.py": test}
    repo.commit("An empty basket costs 0 (#123)", fix)
    repo.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\n"})
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/getting-started.md").read_text())

    # The mock is also the proxy, and refuses the forge: the prompt comes from local history.
    with MockModelApi(tmp_path, command="sed -i 's/ or None//' shop.py") as api:
        config = Path.home() / ".config/ber/bench/config.yaml"
        config.parent.mkdir(parents=True)
        config.write_text(json.dumps({"agent": {"ca_bundle": str(api.ca)}}))
        done = subprocess.run(
            ["sh", "-exc", "".join(blocks)],
            cwd=repo.path,
            env=os.environ | SCRIPTS | api.env | {"EDITOR": "true", "VISUAL": "true"},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "base_fail: true\n  gold_pass: true" in done.stdout
    assert repo.verdicts("controls") == {"gold": "passed", "noop": "no_changes"}
    rows = repo.report("smoke")["leaderboard"]
    assert [(row["passed"], row["tokens"]) for row in rows] == [(1, 2700)] * 2
    no_engine = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
    assert repo.ber("run", "smoke", "--json", env=no_engine).json["counts"]["reused"] == 2


def leaves(command, path=()):
    if not isinstance(command, click.Group):
        return [(" ".join(path), command)]
    context = click.Context(command)
    children = ((name, command.get_command(context, name)) for name in command.commands)
    return [leaf for name, child in children for leaf in leaves(child, (*path, name))]


@pytest.mark.parametrize(("name", "command"), leaves(root_command))
def test_each_command_has_an_example_and_is_in_the_reference(name, command):
    text = " ".join(command.get_help(command.context_class(command)).split())
    assert re.search(rf"Examples?: .*berbench {name}", text)
    rows = (ROOT / "docs/reference.md").read_text().split("\n| `")
    row = " ".join(row for row in rows if row.startswith(name))
    flags = [max(each.opts, key=len) for each in command.params if isinstance(each, click.Option)]
    assert row and [flag for flag in flags if flag not in row] == []


def test_help_imports_no_command():
    script = (
        "import sys; from berbench.cli import berbench; berbench(['--help'], standalone_mode=0)"
    )
    script += "; print([m for m in ('pydantic', 'yaml', 'doit', 'rich') if m in sys.modules])"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "challenge (task)" in out and out.endswith("[]\n")


@pytest.mark.parametrize(
    ("words", "offered"),
    [("ch", ["challenge"]), ("run ", ["e"]), ("run e --task ", ["1"]), ("task validate ", ["1"])],
)
def test_shell_completion(shop, words, offered):
    shop.start("1").add_experiment("e", "gold")
    env = {"_BERBENCH_COMPLETE": "bash_complete", "COMP_WORDS": f"berbench {words}"}
    out = shop.ber(env=env | {"COMP_CWORD": str(len(words.split(" ")))}).out
    assert [line.partition(",")[2] for line in out.splitlines()] == offered


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("specs/*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else ()
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (page.name, path, anchor)
