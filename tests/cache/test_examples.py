import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest
import yaml

from berbench.cli import berbench
from tests.support.services import require

EXAMPLES = Path(__file__).parents[2] / "specs" / "examples" / "ci"


def test_the_github_workflow_passes_actionlint():
    require(shutil.which("actionlint"), "actionlint, which .ci/seaweedfs installs")
    done = subprocess.run(["actionlint", EXAMPLES / "github-actions.yml"], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("name", ["github-actions.yml", "gitlab-ci.yml"])
def test_every_command_in_an_example_parses(name):
    text = (EXAMPLES / name).read_text()
    assert yaml.safe_load(text)
    text = re.sub(r"\$SHARD|\$CI_NODE_INDEX/\$CI_NODE_TOTAL", "1/4", text)
    commands = re.findall(r'berbench (\w+) ("\$EXPERIMENT"[^)\n]*)', text)
    assert len(commands) >= 4
    for command, args in commands:
        berbench.get_command(click.Context(berbench), command).make_context(
            command, shlex.split(args)
        )
