"""The peers: installed once into the user's cache folder, and given the same workload.

repobench has no telemetry, and asks a forge only when the repository has a remote, which ours has
not. inspect-ai's is off unless an environment variable asks for it; no model is ever called.
"""

import json
import os
import shutil
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks import workload
from benchmarks.timing import Trial, require, run
from benchmarks.workload import Workload
from berbench.paths import cache_dir

PYTHON = "3.12"

# Read on import, before the harness clears its environment: installers need their settings.
_FOLDER = cache_dir().with_name("berbench-peers")
_INSTALLERS_ENV = dict(os.environ)


@dataclass(frozen=True)
class Peer:
    package: str
    version: str
    command: str
    also: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    def program(self) -> Path:
        prefix = _FOLDER / f"{self.package}-{self.version}"
        program = prefix / "bin" / self.command
        if not program.exists():
            require(shutil.which("micromamba"), f"micromamba is needed to install {self}")
            print(f"Installing {self} into {prefix}", file=sys.stderr)
            create = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
            run([*create, "-p", str(prefix), f"python={PYTHON}", "pip"], env=_INSTALLERS_ENV)
            pins = [f"{self.package}=={self.version}", *self.also]
            run([prefix / "bin/python", "-m", "pip", "install", "-q", *pins], env=_INSTALLERS_ENV)
        return program


REPOBENCH = Peer("repobench", "0.8.1", "repobench")
# With agent-client-protocol 1.x, which it accepts, every eval stops at an import.
INSPECT = Peer("inspect-ai", "0.3.285", "inspect", ("agent-client-protocol<1",))


class Repobench:
    """Mines a clone of the workload's repository, and runs the same agents and test."""

    def __init__(self, work: Workload, skills: Sequence[int]) -> None:
        self.program, self.path = REPOBENCH.program(), work.path.with_name("repobench")
        self.skills, self.challenges = skills, work.challenges
        run(["git", "clone", "-q", work.path, self.path])
        run(["git", "remote", "remove", "origin"], self.path)
        config = {
            # Without a regression command it would run the test twice.
            "project": {"test_command": workload.TEST, "regression_command": "true"},
            "task_mining": {"min_implementation_loc": 1},
            "benchmark": {"size": work.challenges},
            "execution": {"jobs": 1, "trust_custom_commands": True},
            "targets": {
                f"scripted-{index}": {"harness": "command", "command": workload.agent(skill)}
                for index, skill in enumerate(skills)
            },
        }
        (self.path / "repobench.yml").write_text(json.dumps(config))
        run([self.program, "analyze"], self.path)
        run([self.program, "benchmark", "build"], self.path)

    def measuring(self, attempts: int) -> Trial:
        def trial() -> float:
            before = len(self._outcomes())
            done = run([self.program, "run", "--all", "--yes", f"--rollouts={attempts}"], self.path)
            expected = _passes(self.skills, self.challenges) * attempts
            found = [outcome == "SOLVED" for outcome in self._outcomes()[before:]]
            require(sorted(found) == sorted(expected), f"repobench's verdicts differ:\n{done.out}")
            return done.seconds

        return trial

    def resume(self) -> float:
        before = self._outcomes()
        done = run([self.program, "run", "--all", "--yes", "--resume"], self.path)
        require(self._outcomes() == before, "repobench ran trials again")
        return done.seconds

    def _outcomes(self) -> list[str]:
        with closing(sqlite3.connect(self.path / ".repobench/state.db")) as database:
            return [row[0] for row in database.execute("SELECT outcome FROM trials ORDER BY rowid")]


_INSPECT_TASKS = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer, stderr
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def scripted(command):
    async def solve(state, generate):
        await sandbox().exec(command)
        return state
    return solve

@scorer(metrics=[accuracy(), stderr()])
def hidden_test():
    async def score(state, target):
        result = await sandbox().exec(["sh", "-c", target.text])
        return Score(value=CORRECT if result.success else INCORRECT)
    return score

def task_of(command):
    samples = [Sample(**fields) for fields in SAMPLES]
    return Task(samples, solver=scripted(command), scorer=hidden_test(), sandbox="local")
"""


class Inspect:
    """A finished eval set with one task for each agent."""

    def __init__(self, work: Workload, skills: Sequence[int]) -> None:
        self.path, program = work.path.with_name("inspect"), INSPECT.program()
        samples = [
            {
                "input": workload.PROMPT,
                "target": workload.hidden_test(number),
                "files": {"value.txt": f"broken {number}\n"},
            }
            for number in range(1, work.challenges + 1)
        ]
        tasks = [
            f"@task\ndef scripted_{index}():\n    return task_of({workload.agent(skill)})"
            for index, skill in enumerate(skills)
        ]
        self.path.mkdir()
        source = [_INSPECT_TASKS, f"SAMPLES = {samples}", *tasks]
        (self.path / "tasks.py").write_text("\n".join(source))
        self.command = [str(program), "eval-set", "tasks.py", "--model=mockllm/model"]
        self.command += ["--log-dir=logs", "--display=plain", "--ctl-server=false"]
        self.command += ["--retry-attempts=1"]
        run(self.command, self.path)
        logs = json.loads((self.path / "logs/logs.json").read_text()).values()
        rates = [log["results"]["scores"][0]["metrics"]["accuracy"]["value"] for log in logs]
        passed = round(sum(rates) * work.challenges)
        require(passed == sum(_passes(skills, work.challenges)), "inspect-ai's verdicts differ")

    def resume(self) -> float:
        before = self._logs()
        done = run(self.command, self.path)
        require(before and self._logs() == before, "inspect-ai ran samples again")
        return done.seconds

    def _logs(self) -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in self.path.glob("logs/*.eval")}


def _passes(skills: Sequence[int], challenges: int) -> list[bool]:
    return [workload.solves(skill, n) for skill in skills for n in range(1, challenges + 1)]
