"""What `scan` and `create` share: the history, the forge while it answers, and the split."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Self, TypeVar

from berbench.challenges.forge import Connection, connect
from berbench.challenges.forge.protocol import Forge, ForgeError, NotFound
from berbench.challenges.forge.site import Site
from berbench.challenges.history import History
from berbench.challenges.split import Splitter
from berbench.config.project import Project
from berbench.errors import UserError

T = TypeVar("T")


class Harvester:
    """A context manager. `warn` is told each thing once."""

    def __init__(self, project: Project, use_api: bool, warn: Callable[[str], None]) -> None:
        if not (project.root / ".git").exists():
            raise UserError(
                f"{project.root} is not a git repository.",
                "Challenges are made from history: use a clone of the repository.",
            )
        self.project = project
        self.git = project.git
        self.site = Site.of(project)
        self.history = History(self.git, self.site.path)
        self.splitter = Splitter(project)
        self.test_command = project.settings.harvest.test_command
        self.has_api = use_api and bool(self.site.api)
        self._warn = warn
        self._warned: set[str] = set()
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)

    @cached_property
    def connection(self) -> Connection:
        return self._exits.enter_context(connect(self.site, self.project, self.warn))

    def ask(self, question: Callable[[Forge], T]) -> T | None:
        """None when the forge cannot say. One that is down is not asked again."""
        if not self.has_api:
            return None
        try:
            return question(self.connection.forge)
        except ForgeError as error:
            self.has_api = isinstance(error, NotFound)
            self.warn(f"{error.message}. Using local history.")
            return None
