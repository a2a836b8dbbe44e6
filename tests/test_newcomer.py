"""What a new user does first: the demo and `--help`. tests/manual follows the manual."""

import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import click
import pytest

from docs.generate import commands
from tests.support.repo import Repo, berbench

ROOT = Path(__file__).parents[1]


def test_the_demo_runs_from_a_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    result = berbench("demo", "--dir", "my shop", cwd=tmp_path, env=env)

    assert list((tmp_path / "site/berbench/demo/__pycache__").iterdir())  # this copy ran
    assert "scripted-careful (script)" in result.out and "berbench setup" in result.out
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


@pytest.mark.parametrize(("name", "command"), commands().items())
def test_each_command_has_an_example_and_is_in_the_reference(name, command):
    text = " ".join(command.get_help(command.context_class(command)).split())
    assert re.search(rf"Examples?: .*berbench {name}", text)
    rows = (ROOT / "docs/reference.md").read_text().split("\n| `")
    row = " ".join(row for row in rows if row.startswith(name))
    flags = [max(each.opts, key=len) for each in command.params if isinstance(each, click.Option)]
    assert row and [flag for flag in flags if flag not in row] == [], "Run ./dev docs"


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
