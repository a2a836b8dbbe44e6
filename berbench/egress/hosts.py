"""Which hosts a sandbox may reach, and which it never may because they could serve the fix."""

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass

DEFAULT_PORT = 443

_FORMS = "write NAME, NAME:PORT or *.NAME"
_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?")
_NUMBER = re.compile(r"0x[0-9a-f]*|[0-9]+")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([^:]*))?")

# Forges, and the mirrors, viewers and archives of them. Each stands for its subdomains too.
_FORGES = """
    github.com githubusercontent.com github.io github.dev ghe.com
    gitlab.com gitlab.io gitlab-dedicated.com jihulab.com
    bitbucket.org dev.azure.com visualstudio.com codeberg.org gitea.com sr.ht sourceforge.net
    launchpad.net googlesource.com gitee.com gitcode.com pagure.io repo.or.cz
    git.kernel.org salsa.debian.org gitlab.gnome.org gitlab.freedesktop.org invent.kde.org
    savannah.gnu.org gitbox.apache.org opendev.org foss.heptapod.net
    jsdelivr.net githack.com statically.io esm.sh
    ghproxy.com gh-proxy.com gitclone.com kkgithub.com r.jina.ai
    sourcegraph.com grep.app searchcode.com github1s.com deepwiki.com gitingest.com uithub.com
    gitmcp.io
    softwareheritage.org archive.org archive.today archive.ph gharchive.org zenodo.org
"""
_CODECOMMIT = re.compile(
    r"((.+\.)?git-codecommit(-fips)?\.[^.]+\.|\*\.([a-z]{2}(-[a-z]+)+-[0-9]+\.)?)"
    r"amazonaws\.com(\.cn)?"
)
_GITHUB_NETWORKS = ("140.82.112.0/20", "143.55.64.0/20", "185.199.108.0/22", "192.30.252.0/22")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def normalise(host: str) -> str:
    """The one spelling of a name or an address. Raises ValueError for what is neither."""
    if ":" in host and "%" not in host:
        address = ipaddress.IPv6Address(host.removeprefix("[").removesuffix("]"))
        return str(address.ipv4_mapped or address)
    try:
        name = host.encode("idna").decode().lower().removesuffix(".")
    except UnicodeError:
        name = ""
    labels = name.split(".")
    if len(name) > 253 or not all(_LABEL.fullmatch(label) for label in labels):
        raise ValueError(f"{host!r} is not a host name")
    if _NUMBER.fullmatch(labels[-1]):
        return _ipv4(labels)
    return name


def _ipv4(labels: list[str]) -> str:
    """Reads an address as resolvers do, to whom 0x7f.1 is 127.0.0.1."""
    *first, last = map(_number, labels)
    if len(first) > 3 or last >= 256 ** (4 - len(first)):
        raise ValueError(f"{'.'.join(labels)!r} is not an address")
    return str(ipaddress.IPv4Address(bytes(first) + last.to_bytes(4 - len(first))))


def _number(label: str) -> int:
    if label.startswith("0x"):
        return int(label, 16)
    if label.startswith("0"):
        return int(label, 8)
    return int(label)


def as_address(host: str) -> Address | None:
    """Parses an IP address. None for a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def authority(host: str, port: int) -> str:
    """Joins a host and a port, as a URL has them."""
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"


def split_authority(text: str, default_port: int) -> tuple[str, int]:
    """The normalised host and the port of HOST or HOST:PORT."""
    match = _AUTHORITY.fullmatch(text)
    if not match:
        raise ValueError("an IPv6 address goes in brackets, and a port after one colon")
    port = str(default_port) if match[2] is None else match[2]
    if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    try:
        return normalise(match[1]), int(port)
    except ValueError:
        raise ValueError(f"{match[1]!r} is neither a name nor an address") from None


@dataclass(frozen=True)
class HostRule:
    name: str  # normalised
    port: int = DEFAULT_PORT
    wildcard: bool = False  # every subdomain of the name, but not the name itself

    @classmethod
    def parse(cls, text: str) -> "HostRule":
        text = text.strip()
        wildcard = text.startswith("*.")
        authority = text.removeprefix("*.")
        if "/" in text or "@" in text:
            # Not quoted back: a URL may hold a password.
            raise ValueError(f"a host has no scheme, user or path, as a URL has; {_FORMS}")
        if "*" in authority:
            raise ValueError(f"{text!r}: '*' can only stand for a name's subdomains; {_FORMS}")
        try:
            name, port = split_authority(authority, DEFAULT_PORT)
        except ValueError as error:
            raise ValueError(f"{text!r} is not a host: {error}; {_FORMS}") from None
        if wildcard and (as_address(name) or _within(name, "localhost")):
            raise ValueError(f"{text!r}: {name} has no subdomains to allow; write {name}:PORT")
        return cls(name, port, wildcard)

    def __str__(self) -> str:
        spelling = authority(self.name, self.port).removesuffix(f":{DEFAULT_PORT}")
        return f"*.{spelling}" if self.wildcard else spelling

    def matches(self, host: str, port: int) -> bool:
        try:
            host = normalise(host)
        except ValueError:
            return False
        if port != self.port:
            return False
        if self.wildcard:
            return host.endswith(f".{self.name}")
        return host == self.name


def forge_refusal(rule: HostRule, own_hosts: Collection[str]) -> str | None:
    """Says why `rule` may not be allowed, on any port. None if it may.

    `own_hosts` are those of the repository's remotes and of its forge's API.
    """
    for host in sorted(own_hosts):
        try:
            host = normalise(host)
        except ValueError:  # an ssh alias, which no rule can name either
            continue
        if _touches(rule, host):
            return f"{rule} reaches {host}, which hosts this repository and so has the fix"
    if forge := _forge(rule):
        return f"{rule} reaches {forge}, a code forge or mirror that could serve the fix"
    return None


def _forge(rule: HostRule) -> str | None:
    if address := as_address(rule.name):
        if any(address in ipaddress.ip_network(network) for network in _GITHUB_NETWORKS):
            return "github.com"
        return None
    if _CODECOMMIT.fullmatch(f"*.{rule.name}" if rule.wildcard else rule.name):
        return "AWS CodeCommit"
    return next((forge for forge in _FORGES.split() if _touches(rule, forge)), None)


def _touches(rule: HostRule, domain: str) -> bool:
    return _within(rule.name, domain) or (rule.wildcard and _within(domain, rule.name))


def _within(name: str, domain: str) -> bool:
    return name == domain or name.endswith(f".{domain}")
