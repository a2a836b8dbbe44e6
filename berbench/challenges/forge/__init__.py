"""The forges' APIs. A new forge is one file, and a line in `connect`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from berbench.challenges.forge.protocol import Forge
from berbench.challenges.forge.site import Site
from berbench.config.project import Project

if TYPE_CHECKING:
    from berbench.challenges.forge.api import Api

_KEPT_FOR_PROMPTS = 20


@dataclass(frozen=True)
class Connection:
    forge: Forge
    api: "Api"

    @property
    def nearly_spent(self) -> bool:
        """Without a token GitHub gives 60 requests an hour, and a scan must not use them all."""
        left = self.api.requests_left
        return not self.api.token and left is not None and left < _KEPT_FOR_PROMPTS


@contextmanager
def connect(site: Site, project: Project, notify: Callable[[str], None]) -> Iterator[Connection]:
    from berbench.challenges.forge.api import Api
    from berbench.challenges.forge.github import GitHub
    from berbench.challenges.forge.gitlab import GitLab

    forges: dict[str, Callable[[Api], Forge]] = {"github": GitHub, "gitlab": GitLab}
    with closing(Api(site, site.token(project), notify)) as api:
        yield Connection(forges[site.provider](api), api)
