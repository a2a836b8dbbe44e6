"""Where a repository's forge is, and which token may be sent there."""

import ipaddress
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import Remote, without_credentials

_API_VARIABLES = {"github": "GITHUB_API_URL", "gitlab": "CI_API_V4_URL"}
_GITHUB_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_GITLAB_TOKENS = ("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN")
_OTHER_NAMES = {
    "ssh.github.com": "github.com",
    "www.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "www.gitlab.com": "gitlab.com",
}
_PAGE = re.compile(r"(?:/-)?/(?:pulls?|pull-requests|merge_requests)/\d+(?:[/.].*)?$")


@dataclass(frozen=True)
class Token:
    origin: str  # for messages: a variable's name, or a command
    secret: str = field(repr=False)


def host_of(address: str) -> str:
    """Gives the host of a URL or of HOST[:PORT]. A forge's API host counts as the forge's own."""
    remote = Remote.parse(address if "://" in address else f"https://{address}")
    host = _OTHER_NAMES.get(remote.host, remote.host) if remote else ""
    return host.removeprefix("api.") if _run_by_github(host) else host


def shareable(remote_url: str) -> str:
    """Gives the URL for a committed file: no password, no query, no folder of this machine."""
    if not Remote.parse(remote_url):
        return ""
    return re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", without_credentials(remote_url)).split("?")[0]


def _run_by_github(host: str) -> bool:
    return host in ("github.com", "api.github.com") or host.endswith(".ghe.com")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _variable_for(name: str, host: str) -> str:
    """Reads a URL that CI sets, unless the job runs on another forge than this repository's."""
    url = os.environ.get(name, "")
    theirs = host_of(url)
    return url if not host or theirs == host or _is_loopback(theirs) else ""


@dataclass(frozen=True)
class Site:
    """A repository's addresses on its forge."""

    kind: str  # github, gitlab or none
    web: str  # scheme, host, port and sub-path; empty when no host can be told
    path: str  # owner/name
    api: str  # empty when there is none to ask
    graphql: str = ""

    @classmethod
    def of(cls, project: Project, remote_url: str = "") -> "Site":
        source = project.settings.source
        written = remote_url or project.remote_url
        real = project.real_url(written)
        alias = Remote.parse(written) if real != written else None
        # The first release's `init` took an alias for the host, and wrote it down.
        web, path = _web_and_path(real, "" if alias and alias.host == source.host else source.host)
        if source.owner and source.repo:
            path = f"{source.owner}/{source.repo}"
        host = host_of(web)
        api = without_credentials(source.api_url).rstrip("/")
        if api and not (re.match("https?://", api) and host_of(api)):
            raise UserError(
                f"{project.where('source', 'api_url')}: source.api_url is not a URL.",
                "Write it as https://HOST/api/v3 for GitHub, or https://HOST/api/v4 for GitLab.",
            )
        kind = source.provider or _guess_kind(host, api)
        if kind == "none" or not path:
            return cls(kind, web, path, api="")
        api = api or _variable_for(_API_VARIABLES[kind], host).rstrip("/") or _usual_api(kind, web)
        graphql = re.sub(r"(?<=/api)/v3$", "", api) + "/graphql"
        if not source.api_url:
            graphql = _variable_for("GITHUB_GRAPHQL_URL", host_of(api)) or graphql
        return cls(kind, web, path, api=api, graphql=graphql)

    @property
    def url(self) -> str:
        return f"{self.web}/{self.path}" if self.web and self.path else ""

    def pull_request_url(self, number: int) -> str:
        page = {"github": "pull", "gitlab": "-/merge_requests"}.get(self.kind)
        return f"{self.url}/{page}/{number}" if page and self.url else ""

    def owns(self, pull_request_url: str, project: Project) -> bool:
        """Whether it is in this repository, under any name that the clone knows it by."""
        theirs = Remote.parse(pull_request_url)
        if not theirs:
            return False
        path = _PAGE.sub("", theirs.path).lower()
        if not self.url:
            return path == self.path.lower() or not self.path
        known = filter(None, map(Remote.parse, (self.url, project.remote_url)))
        host = host_of(theirs.host.removeprefix("www.")) or theirs.host
        return any((host_of(r.host) or r.host, r.path.lower()) == (host, path) for r in known)

    def token(self, project: Project) -> Token | None:
        """Finds the token for this API, if the user made one for its host.

        config.yaml comes with the clone, so its word alone never sends a token anywhere.
        """
        host = host_of(self.api)
        local = _is_loopback(host)
        if not local and not self.api.startswith("https://"):
            return None
        for name in self._token_variables(host, local, project):
            if secret := os.environ.get(name, "").strip():
                return Token(name, secret)
        host = (local and host_of(self.web)) or host
        if self.kind == "github":
            return _stored_token("gh", "auth", "token", "--hostname", host)
        return _stored_token("glab", "config", "get", "token", "--host", host)

    def _token_variables(self, host: str, local: bool, project: Project) -> tuple[str, ...]:
        def named(*variables: str) -> set[str]:
            return {host_of(os.environ[name]) for name in variables if os.environ.get(name)}

        if self.kind == "gitlab":
            theirs = named("GITLAB_HOST", "CI_API_V4_URL") or {"gitlab.com"}
            return _GITLAB_TOKENS if local or host in theirs else ()
        if local:
            return (*_GITHUB_TOKENS, *_ENTERPRISE_TOKENS)
        actions = named("GITHUB_API_URL")  # a workflow's token is for the forge that runs it
        usual = host in actions if actions else host == "github.com" or host in named("GH_HOST")
        if _run_by_github(host):
            return _GITHUB_TOKENS if usual else ()
        remotes = (Remote.parse(project.real_url(url)) for url in project.remotes.values())
        cloned_from = {host_of(remote.host) for remote in remotes if remote}
        enterprise = _ENTERPRISE_TOKENS if host in (named("GH_HOST") or cloned_from) else ()
        return (*enterprise, *(_GITHUB_TOKENS if host in actions else ()))

    @property
    def how_to_sign_in(self) -> str:
        host = host_of(self.api)
        usual = _is_loopback(host) or host in ("github.com", "gitlab.com")
        if self.kind == "gitlab":
            variables = "GITLAB_TOKEN" if usual else f"GITLAB_TOKEN and GITLAB_HOST={host}"
            return f"set {variables}, or run `glab auth login`"
        token = "GITHUB_TOKEN" if usual or _run_by_github(host) else "GH_ENTERPRISE_TOKEN"
        return f"set {token}{'' if usual else f' and GH_HOST={host}'}, or run `gh auth login`"


def _web_and_path(remote_url: str, host_setting: str) -> tuple[str, str]:
    remote = Remote.parse(remote_url)
    web = path = ""
    if remote:
        path = remote.path
        web = f"https://{_OTHER_NAMES.get(remote.host, remote.host)}"
        if re.match("https?://", remote_url) and remote.host not in _OTHER_NAMES:
            parts = urlsplit(remote_url)
            web = f"{parts.scheme}://{parts.netloc}"
    if host_setting and host_setting not in (host_of(web), web.partition("://")[2]):
        scheme = "http://" if _is_loopback(host_of(host_setting)) else "https://"
        address = host_setting if "://" in host_setting else scheme + host_setting
        web = without_credentials(address).rstrip("/")
        if (instance := Remote.parse(web)) and instance.path:
            path = path.removeprefix(f"{instance.path}/")
    return web, path


def _guess_kind(host: str, api: str) -> str:
    if api:
        return "gitlab" if api.endswith("/v4") else "github"
    for kind in _API_VARIABLES:
        if kind in host:
            return kind
    if _run_by_github(host):
        return "github"
    named = (name for name, variable in _API_VARIABLES.items() if _variable_for(variable, host))
    return next(named, "none")


def _usual_api(kind: str, web: str) -> str:
    if not web:
        return ""
    if kind == "gitlab":
        return f"{web}/api/v4"
    return f"https://api.{host_of(web)}" if _run_by_github(host_of(web)) else f"{web}/api/v3"


def _stored_token(*command: str) -> Token | None:
    if not shutil.which(command[0]):
        return None
    # Both programs would give a token from the environment for any host that is asked about.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    try:
        done = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    secret = done.stdout.decode(errors="replace").strip()
    return Token(f"`{command[0]}`", secret) if secret and not done.returncode else None
