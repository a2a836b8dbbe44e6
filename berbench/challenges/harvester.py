"""What `scan` and `create` share: the history, the forge while it answers, and the split."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from berbench.challenges.forge.protocol import Forge, ForgeError, Unusable
from berbench.challenges.forge.site import Site
from berbench.challenges.history import GitHistory
from berbench.challenges.split import Splitter
from berbench.config.project import Project
from berbench.errors import UserError

if TYPE_CHECKING:
    from berbench.challenges.forge.client import ForgeClient

log = logging.getLogger(__name__)

T = TypeVar("T")


class Harvester:
    """Reads a repository's pull requests. Close it to end its connection to the forge."""

    def __init__(self, project: Project, use_api: bool) -> None:
        if not (project.root / ".git").exists():
            raise UserError(
                f"{project.root} is not a git repository.",
                "Challenges are made from history: use a clone of the repository.",
            )
        self.project = project
        self.git = project.git
        self.site = Site.of(project)
        self.history = GitHistory(self.git, self.site.path)
        self.splitter = Splitter(project)
        self.test_command = project.settings.harvest.test_command
        self.names_test_files = "{tests}" in (self.test_command or "{tests}")
        self.has_api = use_api and bool(self.site.api)
        self.lfs_works = False  # until a scan has had some content from Git LFS
        self._client: ForgeClient | None = None
        self._warned: set[str] = set()

    def close(self) -> None:
        if self._client:
            self._client.close()

    def warn_once(self, text: str) -> None:
        """Logs a warning that would otherwise come again for each pull request."""
        if text not in self._warned:
            self._warned.add(text)
            log.warning(text)

    def ask(self, question: Callable[[Forge], T]) -> T | None:
        """Gives the forge's answer, or None if it has none. One that is down is not asked again."""
        if not self.has_api:
            return None
        try:
            return question(self._forge)
        except ForgeError as error:
            self.has_api = not isinstance(error, Unusable)
            scope = "for that" if self.has_api else "from here on"
            self.warn_once(f"{error.message}. Using local history {scope}.")
            return None

    @property
    def api_nearly_spent(self) -> bool:
        return bool(self._client and self._client.nearly_spent)

    @cached_property
    def is_partial_clone(self) -> bool:
        """Whether git downloads a file's content only when it is first read."""
        names = self.git.text("config", "--list", "--name-only").split()
        return any(name.endswith((".promisor", ".partialclone")) for name in names)

    @cached_property
    def _forge(self) -> Forge:
        # Imported here, since work on local history alone need not wait for httpx.
        from berbench.challenges.forge.connect import connect

        self._client, forge = connect(self.project, self.site)
        return forge
