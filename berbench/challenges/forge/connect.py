"""Opens a repository's forge, and checks that it answers."""

from collections.abc import Callable
from contextlib import closing

from berbench.challenges.forge.client import ForgeClient
from berbench.challenges.forge.github import GitHub
from berbench.challenges.forge.gitlab import GitLab
from berbench.challenges.forge.protocol import Forge, ForgeError
from berbench.challenges.forge.site import Site
from berbench.config.project import Project
from berbench.text import plural

_FORGES: dict[str, Callable[[ForgeClient], Forge]] = {"github": GitHub, "gitlab": GitLab}


def connect(project: Project, site: Site, patient: bool = True) -> tuple[ForgeClient, Forge]:
    """Gives the client, which is the caller's to close, and the forge that uses it."""
    client = ForgeClient(project, site, patient)
    return client, _FORGES[site.kind](client)


def check(project: Project) -> str:
    """Asks for the repository's name, once, and says what the answer shows."""
    site = Site.of(project)
    if not site.api:
        return "No forge's API is known for this repository, so prompts come from commit messages."
    client, forge = connect(project, site, patient=False)
    with closing(client):
        try:
            name = forge.name()
        except ForgeError as error:
            hint = (
                f"Check the token, and `source` in {project.where('source')}. "
                "Until then, prompts come from commit messages."
            )
            raise ForgeError(f"{error.message}.", hint) from None
    origin = client.token_origin
    who = f"with the token from {origin}" if origin else "without a token"
    found = [f"{site.api} shows {site.path} {who}."]
    if name.lower() != site.path.lower():
        found.append(f"It is now called {name}.")
    if client.requests_left is not None:
        found.append(f"Its limit leaves {plural(client.requests_left, 'request')}.")
    if not origin:
        found.append(f"To see all linked issues, and for a higher limit, {site.how_to_sign_in}.")
    return " ".join(found)
