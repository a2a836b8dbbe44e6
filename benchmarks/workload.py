"""The work that every contestant is given: one-line fixes, by scripted agents.

Pull request N turns "broken N" into "fixed N". The agent is one `sed` and the test one `grep`, so
nearly all the time is the harness's own.
"""

import json
import shlex
import shutil
from collections.abc import Sequence

from benchmarks.timing import Bench, Trial, require, run
from benchmarks.versions import Version
from berbench.records.summary import Summary
from berbench.store import Store, engine_items
from tests.support.repo import Repo

IMAGE = "berbench-test-base"
TEST = "sh tests/check.sh"
PROMPT = "Repair the value, which is reported as broken"
BEST = 9

_USAGE = {"input": 9000, "cache_read": 410000, "cache_write": 31000, "output": 7000}


def agent(skill: int) -> list[str]:
    """It gets right the challenges whose number ends in a digit up to `skill`."""
    return ["sed", "-i", f"/[0-{skill}]$/s/broken/fixed/; s/broken/wrong/", "value.txt"]


def solves(skill: int, challenge: int) -> bool:
    return challenge % 10 <= skill


def hidden_test(number: int) -> str:
    return (
        f"grep -qx 'fixed {number}' value.txt && result= || result='<failure/>'\n"
        "echo \"<testsuite><testcase name='value'>$result</testcase></testsuite>\" "
        '> "${BERBENCH_JUNIT:-/dev/null}"\n'
        '[ -z "$result" ]\n'
    )


class Workload:
    """One version's repository with its challenges proved, and its store beside it."""

    def __init__(
        self,
        bench: Bench,
        version: Version,
        name: str,
        *,
        sandbox: str = "local",
        challenges: int = 1,
        files: int = 20,
    ) -> None:
        self.version = version
        self.path = version.home / name
        self.challenges = challenges
        self.store = Store(version.home / f"{name}-results", _damaged)
        self.repo = repo = Repo(self.path, remote=None)
        repo.git("config", "gc.auto", "0")  # or it would pack in the background, while we time
        repo.commit("Start", {f"src/p{n // 100}/m{n}.py": _module(n) for n in range(files)})
        for number in range(1, challenges + 1):
            repo.commit("Go on", {"value.txt": f"broken {number}\n", "tests/check.sh": "true\n"})
            fix, tests = {"value.txt": f"fixed {number}\n"}, {"tests/check.sh": hidden_test(number)}
            repo.add_challenge(number, fix, tests, TEST, prompt=f"{PROMPT} ({number}).\n")
            repo.commit(f"{PROMPT} (#{number})", fix | tests)
        repo.git("gc", "-q")
        repo.configure(sandbox=sandbox, sandbox_mounts=[], results=str(self.store.paths.root))
        if sandbox == "docker":
            run(["docker", "image", "inspect", IMAGE])  # made by .ci/base-image, never pulled
            # The label keeps one version from using the other's image.
            lines = [f"FROM {IMAGE}", f"LABEL of={version.name}", "WORKDIR /workspace", "COPY . ."]
            repo.write({"Dockerfile.berbench": "\n".join(lines)})
            bench.cleanup.callback(self._remove_images)
        version.run("challenge", "validate", "--repeat", "1", cwd=self.path)

    def experiment(
        self, name: str, skills: Sequence[int], attempts: int, at_once: int = 1, first: str = ""
    ) -> list[str]:
        """Returns the configs' names. `first` is a command that each agent starts with."""
        tools = [f"scripted-{index:02}" for index in range(len(skills))]
        for tool, skill in zip(tools, skills, strict=True):
            usage = json.dumps(_USAGE | {"cost_usd": 0.1 + skill / 10})
            lines = [first, shlex.join(agent(skill)), f"echo '{usage}' > \"$BERBENCH_USAGE\""]
            self.repo.add_script(tool, "\n".join(lines))
        self.repo.add_experiment(name, *tools, attempts=attempts, concurrency=at_once)
        return tools

    def results(self) -> list[Summary]:
        paths = self.store.paths.cells.glob("*/verdict-*.json")
        return [Summary.model_validate_json(path.read_bytes()) for path in paths]

    def measuring(self, cells: int, at_once: int = 1, first: str = "") -> Trial:
        """A whole `berbench run`, from a store that holds only the proof."""
        name = f"cells-{cells}"
        self.experiment(name, [BEST], cells, at_once, first)

        def trial() -> float:
            for folder in (self.store.paths.cells, self.store.paths.runs):
                shutil.rmtree(folder, ignore_errors=True)
            done = self.version.run("run", name, cwd=self.path)
            passed = sum(each.verdict == "passed" and each.take.isolated for each in self.results())
            require(passed == cells, f"{passed} of {cells} cells passed in a sandbox")
            return done.seconds

        return trial

    def _remove_images(self) -> None:
        for item in engine_items.noted(self.store):
            if item.kind == "image":
                run(["docker", "image", "rm", item.name])


def _module(number: int) -> str:
    return "".join(f"def step_{number}_{n}(value):\n    return value + {n}\n\n" for n in range(25))


def _damaged(message: str) -> None:
    require(False, message)
