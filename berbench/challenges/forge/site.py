"""Where a repository's forge is, and which token may be sent there."""

import ipaddress
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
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


def host_of(address: str) -> str:
    """Gives the host of a URL or of HOST[:PORT]. A forge's API host counts as the forge's own."""
    if "://" not in address:
        address = f"https://{address}"
    remote = Remote.parse(address)
    if not remote:
        return ""
    host = _OTHER_NAMES.get(remote.host, remote.host)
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
        host_setting = source.host
        alias = Remote.parse(written)
        # The first release's `init` took an alias for the host, and wrote it down.
        if real != written and alias and alias.host == host_setting:
            host_setting = ""
        web, path = _web_and_path(real, host_setting)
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

    def token(self, project: Project) -> tuple[str, str]:
        """Finds the user's token for this API's host, and names where it is from. Or gives neither.

        config.yaml comes with the clone, so its word alone never sends a token anywhere.
        """
        host = host_of(self.api)
        local = _is_loopback(host)
        if not local and not self.api.startswith("https://"):
            return "", ""
        for name in self._token_variables(host, local, project):
            if secret := os.environ.get(name, "").strip():
                return secret, name
        if local:
            host = host_of(self.web) or host
        if self.kind == "github":
            command = ["gh", "auth", "token", "--hostname", host]
        else:
            command = ["glab", "config", "get", "token", "--host", host]
        if secret := _stored_token(command):
            return secret, f"`{command[0]}`"
        return "", ""

    def _token_variables(self, host: str, local: bool, project: Project) -> tuple[str, ...]:
        def named(*variables: str) -> set[str]:
            return {host_of(os.environ[name]) for name in variables if os.environ.get(name)}

        if self.kind == "gitlab":
            theirs = named("GITLAB_HOST", "CI_API_V4_URL") or {"gitlab.com"}
            return _GITLAB_TOKENS if local or host in theirs else ()
        if local:
            return (*_GITHUB_TOKENS, *_ENTERPRISE_TOKENS)
        actions = named("GITHUB_API_URL")  # a workflow's token is for the forge that runs it
        if _run_by_github(host):
            theirs = actions or {"github.com", *named("GH_HOST")}
            return _GITHUB_TOKENS if host in theirs else ()
        remotes = (Remote.parse(project.real_url(url)) for url in project.remotes.values())
        cloned_from = {host_of(remote.host) for remote in remotes if remote}
        variables: tuple[str, ...] = ()
        if host in (named("GH_HOST") or cloned_from):
            variables += _ENTERPRISE_TOKENS
        if host in actions:
            variables += _GITHUB_TOKENS
        return variables

    @property
    def how_to_sign_in(self) -> str:
        host = host_of(self.api)
        usual = _is_loopback(host) or host in ("github.com", "gitlab.com")
        if self.kind == "gitlab":
            variables = "GITLAB_TOKEN" if usual else f"GITLAB_TOKEN and GITLAB_HOST={host}"
            return f"set {variables}, or run `glab auth login`"
        if usual:
            variables = "GITHUB_TOKEN"
        elif _run_by_github(host):
            variables = f"GITHUB_TOKEN and GH_HOST={host}"
        else:
            variables = f"GH_ENTERPRISE_TOKEN and GH_HOST={host}"
        return f"set {variables}, or run `gh auth login`"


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
        address = host_setting
        if "://" not in address:
            scheme = "http" if _is_loopback(host_of(address)) else "https"
            address = f"{scheme}://{address}"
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
    if _run_by_github(host_of(web)):
        return f"https://api.{host_of(web)}"
    return f"{web}/api/v3"


def _stored_token(command: list[str]) -> str:
    if not shutil.which(command[0]):
        return ""
    # Both programs would give a token from the environment for any host that is asked about.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    try:
        done = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    if done.returncode:
        return ""
    return done.stdout.decode(errors="replace").strip()
