"""The `git` program, with settings that the user's own configuration cannot bend."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from berbench.errors import BerbenchError, UserError

FETCH_SECONDS = 120

_FIXED_SETTINGS = (
    "color.ui=false",
    "core.quotePath=true",
    "core.autocrlf=false",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.excludesFile=/dev/null",
    "core.attributesFile=/dev/null",
    "apply.whitespace=nowarn",
    "diff.suppressBlankEmpty=false",
    "log.showSignature=false",
    "i18n.logOutputEncoding=UTF-8",
    "gc.auto=0",
)
# Set while berbench runs inside a git hook, these would point git at the wrong repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


class GitError(BerbenchError):
    pass


@cache
def _program() -> str:
    if path := shutil.which("git"):
        return path
    raise UserError("git was not found on PATH.", "Install git 2.32 or later.")


@dataclass(frozen=True)
class Git:
    """A repository. A `private` one is berbench's own bare one, and reads no user config."""

    path: Path
    private: bool = False

    @classmethod
    def create(cls, path: Path, *borrowed: "Git") -> "Git":
        """A new private repository that can read the objects of the `borrowed` ones."""
        (path / "objects" / "info").mkdir(parents=True)
        (path / "refs" / "heads").mkdir(parents=True)
        (path / "HEAD").write_text("ref: refs/heads/main\n")
        if borrowed:
            folders = b"".join(os.fsencode(other.objects()) + b"\n" for other in borrowed)
            (path / "objects" / "info" / "alternates").write_bytes(folders)
        return cls(path, private=True)

    def command(self, *args: str) -> list[str]:
        settings = [word for setting in _FIXED_SETTINGS for word in ("-c", setting)]
        return [_program(), "-C", str(self.path), "--literal-pathspecs", *settings, *args]

    def environment(self) -> dict[str, str]:
        if self.private:
            env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
            env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
            env |= {"GIT_DIR": str(self.path), "HOME": str(self.path), "XDG_CONFIG_HOME": ""}
        else:
            env = {k: value for k, value in os.environ.items() if k not in _LOCATION_VARIABLES}
        return env | {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1"}

    def run(
        self,
        *args: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
    ) -> bytes:
        try:
            done = subprocess.run(
                self.command(*args),
                input=stdin,
                env=self.environment() | dict(env or {}),
                capture_output=True,
                timeout=timeout_seconds,
                # Out of reach of Ctrl-C: work that is paid for is still being saved after it.
                # With a limit, without a terminal: nobody may be there to answer ssh.
                start_new_session=self.private or bool(timeout_seconds),
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {args[0]} took over {timeout_seconds:g} seconds.") from None
        if done.returncode != 0:
            reason = done.stderr.decode(errors="replace").strip() or f"exit {done.returncode}"
            raise GitError(f"git {args[0]} failed: {without_credentials(reason)}")
        return done.stdout

    def text(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, env=env)).strip()

    def objects(self) -> Path:
        if self.private:
            return self.path / "objects"
        return self.path / self.text("rev-parse", "--git-path", "objects")

    def common_folder(self) -> Path | None:
        """The `.git` that all worktrees share, if this is the top of one. It starts no process."""
        own = self.path / ".git"
        if own.is_dir():
            return own
        try:
            own = self.path / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
            if (own / "commondir").exists():
                own /= os.fsdecode((own / "commondir").read_bytes()).strip()
        except (OSError, ValueError):
            return None
        return own.resolve() if own.is_dir() else None

    def files_given_crlf(self) -> set[str]:
        """The files below this folder that have CRLF here and LF in git, as `core.autocrlf` does.

        Those that ask for `eol=crlf` are left out, since every clone has them so.
        """
        try:
            entries = os.fsdecode(self.run("ls-files", "--eol", "-z")).split("\0")
        except GitError:  # not in a repository
            return set()
        converted = set()
        for entry in entries:
            description, _, path = entry.partition("\t")
            if description.split()[:2] == ["i/lf", "w/crlf"] and "eol=crlf" not in description:
                converted.add(path)
        return converted

    def commit_id(self, revision: str) -> str | None:
        try:
            return self.text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError:
            return None

    def remotes(self) -> dict[str, str]:
        """Remote names and their URLs, without the credentials that a URL may hold."""
        try:
            lines = self.text("config", "--get-regexp", r"^remote\..*\.url$").splitlines()
        except GitError:
            return {}
        pairs = (line.partition(" ") for line in lines)
        return {key[len("remote.") : -len(".url")]: without_credentials(v) for key, _, v in pairs}


def without_credentials(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)


@dataclass(frozen=True)
class Remote:
    """Where a remote URL points, the same for its ssh, scp-like and https spellings."""

    host: str
    path: str  # owner/repo, or group/subgroup/repo

    @classmethod
    def parse(cls, url: str) -> "Remote | None":
        """None for a folder on this machine."""
        if "://" in url:
            try:
                parts = urlsplit(url)
                host = parts.hostname
                path = parts.path
            except ValueError:
                return None
        elif match := re.fullmatch(r"(?:[^@/]+@)?([^:/]+):(.+)", url):
            host, path = match.groups()
        else:
            return None
        if not host:
            return None
        return cls(host.lower().rstrip("."), path.strip("/").removesuffix(".git"))
