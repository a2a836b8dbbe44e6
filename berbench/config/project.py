"""A repository with its settings: the one place that knows the layout of `.ber/bench`."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from berbench.config.files import shown, yaml_files
from berbench.config.results import own_stores
from berbench.config.settings import Settings
from berbench.errors import UserError
from berbench.git import Git, Remote, without_credentials
from berbench.paths import user_config_dir

BENCH_FOLDER = Path(".ber", "bench")
CHALLENGE_FOLDERS = ("challenges", "tasks")
EXPERIMENT_FOLDERS = ("experiments", "evaluations")

M = TypeVar("M", bound=BaseModel)


def layered(lower: M, upper: M) -> M:
    """`lower` with whatever `upper` sets laid over it, section by section."""
    changes = {}
    for name in upper.model_fields_set:
        below = getattr(lower, name)
        above = getattr(upper, name)
        if isinstance(below, BaseModel) and isinstance(above, BaseModel):
            changes[name] = layered(below, above)
        elif above is not None:
            changes[name] = above
    return lower.model_copy(update=changes)


def _read_settings(folder: Path) -> Settings | None:
    path = yaml_files(folder).get("config")
    return Settings.read(path) if path else None


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    user_file: Settings | None
    project_file: Settings | None

    @classmethod
    def find(cls, start: Path | None = None) -> "Project":
        start = (start or Path.cwd()).resolve()
        for folder in (start, *start.parents):
            if (folder / BENCH_FOLDER).is_dir() or (folder / ".git").exists():
                return cls.load(folder)
        raise UserError(
            f"{start} is not in a git repository.",
            "Change to the repository that you want to benchmark, or try: berbench demo",
        )

    @classmethod
    def load(cls, root: Path) -> "Project":
        user = _read_settings(user_config_dir())
        own = _read_settings(root / BENCH_FOLDER)
        if own and own.credentials:
            raise UserError(
                f"{own.where('credentials')}: 'credentials' belongs in the user's config.",
                f"Move it to {user_config_dir() / 'config.yaml'}.",
            )
        settings = user or Settings.blank()
        if own:
            settings = layered(settings, own)
        hosts = tuple(host for file in (user, own) if file for host in file.agent.allow_hosts)
        agent = settings.agent.model_copy(update={"allow_hosts": hosts})
        return cls(root, settings.model_copy(update={"agent": agent}), user, own)

    @property
    def folder(self) -> Path:
        return self.root / BENCH_FOLDER

    @property
    def git(self) -> Git:
        return Git(self.root)

    @property
    def challenge_folders(self) -> list[Path]:
        return [self.folder / name for name in CHALLENGE_FOLDERS]

    @property
    def experiment_folders(self) -> list[Path]:
        return [self.folder / name for name in EXPERIMENT_FOLDERS]

    @property
    def tool_folders(self) -> list[Path]:
        """The user's, then the project's."""
        return [user_config_dir() / "tools", self.folder / "tools"]

    @property
    def lock_path(self) -> Path:
        return self.folder / "tools.lock"

    @property
    def second_spelling(self) -> bool:
        """Whether new files should say task and evaluation, as this repository's files do."""
        first, second = (
            any(any((self.folder / name).glob("[!.]*")) for name in names)
            for names in zip(CHALLENGE_FOLDERS, EXPERIMENT_FOLDERS, strict=True)
        )
        return second or (not first and bool(self.project_file and self.project_file.apiVersion))

    @cached_property
    def remotes(self) -> dict[str, str]:
        return self.git.remotes() if (self.root / ".git").exists() else {}

    @property
    def remote_url(self) -> str:
        if self.settings.source.remote:
            return without_credentials(self.settings.source.remote)
        return self.remotes.get("origin") or next(iter(self.remotes.values()), "")

    def real_url(self, url: str) -> str:
        """A remote's URL with its true host, in place of an alias from git's or ssh's settings."""
        if url not in self._real_urls:
            from berbench.config.remotes import real_url

            self._real_urls[url] = real_url(self.git, url)
        return self._real_urls[url]

    @cached_property
    def _real_urls(self) -> dict[str, str]:
        return {}

    @cached_property
    def own_hosts(self) -> frozenset[str]:
        """The hosts that serve this repository, and so its fixes."""
        source = self.settings.source
        urls = [*self.remotes.values(), source.remote, source.api_url, f"ssh://{source.host}"]
        urls += [self.real_url(url) for url in (*self.remotes.values(), source.remote)]
        return frozenset(remote.host for url in urls if (remote := Remote.parse(url)))

    @cached_property
    def results(self) -> Path:
        override = os.environ.get("BERBENCH_RESULTS")
        chosen = override or self.settings.results
        if not chosen:
            return self._own_stores[0]
        path = Path(os.path.abspath(os.path.expanduser(chosen)))
        if path.resolve().is_relative_to(self.root):
            where = "BERBENCH_RESULTS" if override else self.where("results")
            raise UserError(
                f"{where}: the results directory {path} is inside the repository.",
                "Choose a folder outside it: results hold reference patches and test logs.",
            )
        return path

    @property
    def earlier_results(self) -> list[Path]:
        """The other stores that this repository has used, unless a setting names its store."""
        if os.environ.get("BERBENCH_RESULTS") or self.settings.results:
            return []
        return self._own_stores[1:]

    @cached_property
    def _own_stores(self) -> list[Path]:
        return own_stores(self.root, self.remote_url)

    def origin(self, *location: str) -> Settings | None:
        """The file whose value for this setting is in force."""
        for file in (self.project_file, self.user_file):
            section: object = file
            for name in location:
                is_set = isinstance(section, BaseModel) and name in section.model_fields_set
                section = getattr(section, name) if is_set else None
            if section is not None:
                return file
        return None

    def where(self, *location: str) -> str:
        file = self.origin(*location)
        return file.where(*location) if file else shown(self.folder / "config.yaml")
