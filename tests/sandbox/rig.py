import secrets
import subprocess
import threading
from dataclasses import dataclass

from berbench.git import Git
from berbench.records.recipe import Environment, Resources
from berbench.sandbox.protocol import Command, Exit
from berbench.sandbox.source import Source
from tests.support.repo import Repo
from tests.support.services import BASE_IMAGE

TREE = {
    "app.py": b"base\n",
    "pkg/a.txt": b"a\r\n",
    "pkg/sub/b.txt": b"b\n",
    ".dockerignore": b"pkg\n",
    ".gitattributes": b"pkg export-ignore\n",
}


class Project:
    """A repository whose base is followed by the fix, and the images made from it."""

    def __init__(self, folder):
        self.repo = Repo(folder)
        self.repo.write({**TREE, ".ber/bench/gold.patch": "the fix"})
        self.repo.git("add", "-f", ".ber")
        self.base = self.repo.commit("Base")
        self.fix = self.repo.commit("Fix", {"app.py": "fixed\n"})
        self.repo.git("tag", "v2")
        self.source = Source.of(Git(self.repo.path), self.base)
        self._label = f"test={secrets.token_hex(8)}"
        self._header = f"FROM {BASE_IMAGE}\nLABEL {self._label}\n"
        self._has_images = False

    def build(self, provider, dockerfile="", log=None, stop=None, **settings):
        environment = Environment(
            base_commit=self.base,
            sandbox="docker" if dockerfile else "local",
            dockerfile=self._header + dockerfile if dockerfile else "",
            resources=Resources(cpus=999, memory_bytes=256 * 2**20, pids=64),
            **settings,
        )
        stop = stop or threading.Event()
        self._has_images |= bool(dockerfile)
        return provider.build(environment, self.source, log or (lambda _: None), stop)

    def remove_images(self):
        if self._has_images:
            images = docker("images", "-aq", "-f", f"label={self._label}").split()
            subprocess.run(["docker", "rmi", *images], capture_output=True)


@dataclass
class Ran:
    exit: Exit
    stdout: bytes
    stderr: bytes


def run(sandbox, *argv, timeout_seconds=60, watch=lambda _: None, **options):
    stdout, stderr = bytearray(), bytearray()

    def collect(data):
        stdout.extend(data)
        watch(bytes(stdout))

    exit = sandbox.run(Command(argv, timeout_seconds, collect, stderr.extend, **options))
    return Ran(exit, bytes(stdout), bytes(stderr))


def sh(sandbox, script, **options):
    """The output of a script that has to succeed."""
    ran = run(sandbox, "sh", "-ec", script, **options)
    assert ran.exit == Exit(0), ran
    return ran.stdout.decode().strip()


def stop_when_ready():
    """Options for `run` that stop a command once it has printed "ready"."""
    stop = threading.Event()
    return {"stop": stop, "watch": lambda output: b"ready" in output and stop.set()}


def docker(*args):
    return subprocess.run(["docker", *args], capture_output=True, text=True, check=True).stdout
