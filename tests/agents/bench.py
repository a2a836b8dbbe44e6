"""A repository with one challenge, for running agents on through the command."""

import json
from dataclasses import dataclass
from pathlib import Path

from berbench.agents.registry import Registry
from berbench.agents.step import resolve_step
from berbench.config.project import Project
from berbench.config.tool import StepSpec
from tests.support.repo import Repo
from tests.support.sandboxes import require_bubblewrap, require_docker
from tests.support.services import BASE_IMAGE

CLAUDE = {"tool": "claude-code", "model": "sonnet-5", "effort": "high"}
CODEX = {"tool": "codex", "model": "gpt-5.6-terra", "effort": "medium"}


def step_of(repo, tool, **choice):
    found = Registry(Project.load(repo.path)).get(tool)
    return resolve_step(found, StepSpec.alone(tool, **choice), lambda *location: "here")


@dataclass
class StoredTake:
    folder: Path

    def __getitem__(self, name):
        return json.loads((self.folder / "take.json").read_text()).get(name)

    @property
    def step(self):
        return self["steps"][-1]

    @property
    def tokens(self):
        return sum(sum(used["tokens"].values()) for used in self.step["usage"]["models"])

    def file(self, pattern):
        return next(self.folder.glob(pattern)).read_text()


class Bench(Repo):
    """The challenge is solved by `echo fixed > hello.txt`, as the mock model does by default."""

    api = None

    def prepare(self, sandbox="local", files=None, settings=None, **challenge):
        (require_docker if sandbox == "docker" else require_bubblewrap)()
        self.commit("Start", {"hello.txt": "broken\n", **(files or {})})
        tests = {"check.sh": "grep -q fixed hello.txt\n"}
        self.add_challenge("1", {"hello.txt": "fixed\n"}, tests, "sh check.sh", **challenge)
        self.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\nCOPY . /workspace\n"})
        agent = {"ca_bundle": str(self.api.ca)} if self.api else {}
        self.configure(sandbox=sandbox, **{"agent": agent, **(settings or {})})
        return self

    def overlay(self, tool, **settings):
        self.write({f".ber/bench/tools/{tool}.yaml": {"extends": "builtin", **settings}})

    def run(self, *blocks, env=None, code=0, args=(), **settings):
        """Returns the takes that this run made, in the order in which they started."""
        before = set(self._take_files())
        self.add_experiment("e", *blocks, **settings)
        env = (self.api.env if self.api else {}) | (env or {})
        self.result = self.ber("run", "e", "--include-unvalidated", *args, env=env, code=code)
        takes = [StoredTake(path.parent) for path in set(self._take_files()) - before]
        return sorted(takes, key=lambda take: take["started_at"])

    @property
    def store(self):
        return Project.load(self.path).results

    def _take_files(self):
        return self.store.glob("cells/*/takes/*/take.json")

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.store.rglob("*") if path.is_file())
