"""Real git repositories, and the berbench command run in them as a user runs it."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support import warm

BERBENCH = [sys.executable, "-m", "berbench"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)


def berbench(*args, cwd, code=0, env=None, stdin=""):
    """Runs the CLI. `code=None` takes any exit code; a traceback always fails the test."""
    args = list(map(str, args))
    env = {name: str(value) for name, value in (os.environ | (env or {})).items()}
    if warm.can_run(env):
        done = warm.run(args, cwd, env, stdin, timeout=600)
    else:
        options = {"capture_output": True, "text": True, "timeout": 600}
        done = subprocess.run([*BERBENCH, *args], cwd=cwd, env=env, input=stdin, **options)
    result = Result(done.returncode, done.stdout, done.stderr)
    assert "Traceback" not in result.err and "a bug in berbench" not in result.err, result.text
    assert code in (None, result.code), f"exit {result.code}\n{result.text}"
    return result


class Repo:
    def __init__(self, path, remote="https://github.com/example/shop.git"):
        self.path = Path(path)
        self.bench = self.path / ".ber" / "bench"
        if not (self.path / ".git").exists():
            self.path.mkdir(parents=True, exist_ok=True)
            self.git("init", "-q", "-b", "main")
            (self.path / ".git" / "info").mkdir(exist_ok=True)
            (self.path / ".git" / "info" / "exclude").write_text("/.ber/\n/Dockerfile.berbench\n")
            if remote:
                self.git("remote", "add", "origin", remote)

    def git(self, *args, env=None, binary=False):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", "-C", self.path, *identity, *args]
        done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout if binary else os.fsdecode(done.stdout).strip()

    def write(self, files):
        """By path: text (dedented), bytes, a dict to save as YAML, or None to delete."""
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, bytes):
                path.write_bytes(content)
            elif isinstance(content, dict):
                path.write_text(yaml.safe_dump(content, sort_keys=False))
            else:
                path.write_text(textwrap.dedent(content))

    def commit(self, message, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def patch(self, files):
        """The patch from HEAD to these files. The repository stays as it was."""
        self.write(files)
        self.git("--literal-pathspecs", "add", "-f", "--", *files)
        patch = self.git("diff", "--cached", "--binary", "--no-renames", binary=True)
        self.git("reset", "-q", "--hard")
        return patch

    def add_challenge(self, id, fix, tests, script, prompt="Fix it.\n", **settings):
        """A challenge at HEAD, written out rather than harvested. Not yet validated."""
        verify = {"script": script, "guard": {"apply_patch": "tests.patch"}}
        file = {"source": {"base_commit": self.git("rev-parse", "HEAD")}, **settings}
        file["verify"] = verify | settings.get("verify", {})
        folder = f".ber/bench/challenges/{id}"
        self.write(
            {
                f"{folder}/gold.patch": self.patch(fix),
                f"{folder}/tests.patch": self.patch(tests),
                f"{folder}/issue.md": prompt,
                f"{folder}/challenge.yaml": file,
            }
        )

    def configure(self, **settings):
        """By default the local sandbox, with this Python and its pytest in it."""
        defaults = {"sandbox": "local", "sandbox_mounts": [sys.prefix]}
        self.write({".ber/bench/config.yaml": defaults | settings})

    def add_script(self, name, run, **settings):
        tool = {"type": "script", "run": textwrap.dedent(run), **settings}
        self.write({f".ber/bench/tools/{name}.yaml": tool})

    def add_experiment(self, name, *blocks, **settings):
        """Each block is a tool's name, or a dict."""
        tools = [{"tool": block} if isinstance(block, str) else block for block in blocks]
        self.write({f".ber/bench/experiments/{name}.yaml": {"tools": tools, **settings}})

    def ber(self, *args, **options):
        return berbench(*args, **{"cwd": self.path, **options})

    def report(self, name, *args, **options):
        path = self.ber("report", name, "--json", *args, **options).out.strip()
        return json.loads(Path(path).read_text())

    def verdicts(self, name):
        """By config, for an experiment with one cell for each."""
        return {cell["config"]: cell["verdict"] for cell in self.report(name)["cells"]}
