"""A small project, and pull requests that land in it in every way."""

import contextlib
import itertools
from functools import cached_property

import yaml
from click.testing import CliRunner

from berbench.cli import berbench
from tests.support.repo import Repo, Result


def change(name):
    """A fix with its test, in files that no other name touches."""
    return {
        f"shop/{name}.py": f"VALUE = '{name}'\n",
        f"tests/test_{name}.py": f"from shop.{name} import VALUE\n",
    }


class Shop(Repo):
    @cached_property
    def _clock(self):
        return itertools.count(1_600_000_000, 60)

    def git(self, *args, env=None, **options):
        """Each commit is a minute after the one before, so that history has one order."""
        time = f"{next(self._clock)} +0000"
        dates = {"GIT_AUTHOR_DATE": time, "GIT_COMMITTER_DATE": time}
        return super().git(*args, env=dates | (env or {}), **options)

    def ber(self, *args, code=0, env=None):
        """Runs the CLI in this process.

        `Repo.ber` forks a warm one, which takes a short command about three times as long, and
        these tests give hundreds. Some also replace the forge's `sleep` or a limit on size.
        """
        with contextlib.chdir(self.path):
            done = CliRunner().invoke(berbench, list(map(str, args)), env=env)
        result = Result(done.exit_code, done.stdout, done.stderr)
        assert isinstance(done.exception, SystemExit | None), done.exception
        assert "a bug in berbench" not in result.err, result.text
        assert result.code == code, f"exit {result.code}\n{result.text}"
        return result

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def branch(self, *commits, start="HEAD"):
        """Makes the (message, files) commits beside the current branch, and gives the last."""
        current = self.git("branch", "--show-current")
        self.git("checkout", "-q", "--detach", start)
        tip = [self.commit(message, files) for message, files in commits][-1]
        self.git("checkout", "-q", current)
        return tip

    def merge(self, message, tip):
        self.git("merge", "-q", "--no-ff", "-m", message, tip)
        return self.head

    def scan(self, *args, **options):
        """The candidates, and the reasons for the others, by id."""
        found = self.ber("challenge", "scan", "--json", "--verbose", *args, **options).json
        candidates = {each["id"]: each for each in found["candidates"]}
        return candidates, {each["id"]: each["reason"] for each in found["left_out"]}

    def create(self, *args, **options):
        return self.ber("challenge", "create", *args, "--no-api", **options)

    def harvest(self, files, message="Fix it (#7)"):
        self.commit(message, files)
        self.create(7)
        return self.challenge(7)

    def file(self, id, name):
        return self.bench / "challenges" / str(id) / name

    def challenge(self, id):
        return yaml.safe_load(self.file(id, "challenge.yaml").read_text())

    def prompt(self, id):
        return self.file(id, "issue.md").read_text()

    def span(self, id):
        file = self.challenge(id)
        return file["source"]["base_commit"], file["harvest"]["fix_commit"]

    def patched(self, id, name):
        """The paths that one of its patches changes."""
        listing = self.git("apply", "--numstat", "-z", self.file(id, name))
        return {entry.split("\t", 2)[2] for entry in listing.split("\0") if entry}
