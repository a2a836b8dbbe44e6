"""The CI examples, whose own commands watch a scripted agent on a new machine each week."""

import os
import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import click
import pytest
import yaml

from berbench.cli import berbench
from tests.support.repo import BERBENCH
from tests.support.services import require
from tests.support.shop import FIX

EXAMPLES = Path(__file__).parents[2] / "specs" / "examples" / "ci"
NAMES = ["github-actions.yml", "gitlab-ci.yml"]


def test_the_github_workflow_passes_actionlint():
    require(shutil.which("actionlint"), "actionlint, which .ci/seaweedfs installs")
    done = subprocess.run(["actionlint", EXAMPLES / "github-actions.yml"], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("name", NAMES)
def test_every_command_in_an_example_parses(name):
    text = (EXAMPLES / name).read_text().replace("$BUDGET", "1")
    commands = re.findall(r'berbench (\w+) ("\$EXPERIMENT"[^)|\n]*)', text)
    assert len(commands) >= 4
    for command, args in commands:
        berbench.get_command(click.Context(berbench), command).make_context(
            command, shlex.split(args)
        )


@pytest.mark.parametrize("name", NAMES)
def test_berbench_is_installed_from_a_commit_and_never_by_its_bare_name(name):
    wanted = re.findall(r"pipx? install (.*)", (EXAMPLES / name).read_text())
    assert set(wanted) == {'"berbench[cloud] @ git+$SOURCE_URL@$SOURCE_COMMIT"'}


def watch_of(name):
    """The example's variables, and the scripts of its weekly job after the installation."""
    example = yaml.safe_load((EXAMPLES / name).read_text())
    if name.startswith("gitlab"):
        return example[".berbench"]["variables"], ["\n".join(example["berbench-watch"]["script"])]
    scripts = [step["run"] for step in example["jobs"]["watch"]["steps"] if "run" in step]
    return example["env"], scripts[1:]


def test_the_gate_fails_in_the_week_in_which_the_agent_breaks(shop, tmp_path):
    """The two examples take a week each, and share nothing but the cache."""
    shop.start(*"123456")
    run = (
        f"""echo '{{"cost_usd": 1}}' > "$BERBENCH_USAGE"; [ $MODEL_API = broken-today ] || {FIX}"""
    )
    shop.add_script("agent", run, auth={"env": ["MODEL_API"]})
    shop.ber(
        "challenge", "validate", "--repeat", 1, env={"BERBENCH_CACHE": str(tmp_path / "cache")}
    )
    shop.add_experiment("weekly", "agent", concurrency=2)
    summary = tmp_path / "summary.md"
    program = tmp_path / "bin" / "berbench"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.join(BERBENCH)} "$@"\n')
    program.chmod(0o755)

    def week(name, model_api, registry):
        variables, scripts = watch_of(name)
        env = os.environ | variables
        env |= {"BERBENCH_CACHE": str(tmp_path / "cache"), "MODEL_API": model_api}
        env |= {"BERBENCH_RESULTS": str(tmp_path / name), "GITHUB_STEP_SUMMARY": str(summary)}
        env |= {"npm_config_registry": registry, "npm_config_fetch_retries": "0"}
        env |= {"PIP_INDEX_URL": registry, "PIP_RETRIES": "0", "PIP_CONFIG_FILE": os.devnull}
        env |= {"PATH": f"{program.parent}:{env['PATH']}"}
        options = {"cwd": shop.path, "env": env, "capture_output": True, "text": True}
        return [subprocess.run(["bash", "-ec", script], **options) for script in scripts]

    with socket.socket() as closed:  # with no registry to ask, the pins stay
        closed.bind(("127.0.0.1", 0))
        registry = f"http://127.0.0.1:{closed.getsockname()[1]}"
        (first,) = week("gitlab-ci.yml", "working-today", registry)
        assert first.returncode == 0, first.stderr
        second = week("github-actions.yml", "broken-today", registry)
    assert [step.returncode for step in second] == [0, 0, 1, 0], [step.stderr for step in second]
    assert "agent has got worse" in summary.read_text()
    assert (shop.path / "report.html").exists()
