"""A challenge as a Harbor task. As here, the agent's patch is graded in a fresh container."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit

from berbench import __version__
from berbench.challenges.export.container import CHANGE, RUN
from berbench.challenges.export.folder import write
from berbench.challenges.export.image import setup_of, write_context
from berbench.challenges.export.tasks import Task, slug
from berbench.grading.trees import Trees
from berbench.grading.workspace import SETUP_TIMEOUT_SECONDS
from berbench.sandbox.common import WORKDIR

LIMITS = (
    "Harbor sets no limit on processes, allows a host on every port, and does not keep an agent "
    "from its provider's web search."
)

_BUILD_SECONDS = 3600
_GRADER_SECONDS = 600  # around the tests, whose own timeout is a failure and not an error
_TEST = f"""#!/bin/sh
# Grades the agent's patch by exam.json, with berbench's grader, and writes the reward.
exec {RUN} harbor /tests
"""
_SOLVE = f"""#!/bin/sh
cd {WORKDIR} && exec git apply --whitespace=nowarn /solution/reference.patch
"""


def write_task(task: Task, parent: Path, agent_hosts: Sequence[str]) -> None:
    """Writes the task's folder into `parent`."""
    folder = parent / task.name
    exam = task.exam
    write_context(task, folder / "environment", () if setup_of(task) else ["prepare"])
    write(folder / "task.toml", tomlkit.dumps(_settings(task, agent_hosts)))
    write(folder / "instruction.md", _instruction(exam.prompt))
    write(folder / "tests" / "exam.json", task.exam_json)
    write(folder / "tests" / "test.sh", _TEST, executable=True)
    write(folder / "solution" / "reference.patch", exam.reference_patch)
    write(folder / "solution" / "solve.sh", _SOLVE, executable=True)


def _instruction(prompt: str) -> str:
    """The prompt, written so that Harbor passes it on unchanged.

    Harbor drops a first line that is a heading or a comment with "canary" in it, unless a blank
    line comes first. Then it drops that.
    """
    return f"\n{prompt}" if "canary" in prompt.partition("\n")[0].casefold() else prompt


def _settings(task: Task, agent_hosts: Sequence[str]) -> dict[str, Any]:
    exam = task.exam
    environment = exam.environment
    setup_seconds = SETUP_TIMEOUT_SECONDS * len(setup_of(task))
    # Setup may start a server, so it runs in each container. This is Harbor's one hook for that.
    setup = {"command": f"{RUN} prepare", "timeout_sec": setup_seconds, "retries": 1}
    # In hexadecimal, since a file's name need not be text.
    needed = (
        os.fsencode(path).hex() for path in Trees(task.source.git).paths(exam.reference_patch)
    )
    capture = " ".join([RUN, "capture", *sorted(needed)])
    return {
        "schema_version": "1.4",
        "artifacts": [CHANGE],
        "task": {"name": f"{task.repository}-{slug(exam.id)}"},
        "metadata": {
            "berbench": __version__,
            "challenge": exam.id,
            "base_commit": environment.base_commit,
            "grader": exam.grader.key,
            "weak": task.proof.weak,
        },
        "agent": {"user": "agent", "timeout_sec": exam.problem.timeout_seconds}
        | _network(agent_hosts),
        "verifier": {
            "user": "root",  # the tests themselves run as `agent`
            "timeout_sec": exam.grader.timeout_seconds + setup_seconds + _GRADER_SECONDS,
            "environment_mode": "separate",
            **_network(exam.grader.allow_hosts),
            "collect": [{"command": capture, "user": "root", "timeout_sec": _GRADER_SECONDS}],
        },
        "environment": {
            "workdir": WORKDIR,
            "network_mode": "no-network",
            "build_timeout_sec": _BUILD_SECONDS,
            "cpus": environment.resources.cpus,
            "memory_mb": math.ceil(environment.resources.memory_bytes / 1024**2),
            **({"healthcheck": setup} if setup_seconds else {}),
        },
    }


def _network(hosts: Sequence[str]) -> dict[str, Any]:
    """A phase's network settings: none without hosts, so that it has the environment's mode."""
    names = sorted({re.sub(r":\d+$", "", host).strip("[]") for host in hosts})
    return {"network_mode": "allowlist", "allowed_hosts": names} if names else {}
