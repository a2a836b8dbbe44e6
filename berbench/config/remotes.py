"""The host behind a remote that is written with a name which only this machine knows."""

import os
import re
import shlex
import subprocess
from contextlib import suppress

from berbench.git import Git, GitError, Remote, without_credentials

_DOMAIN = re.compile(r"(?:[a-z0-9-]+\.)+[a-z]{2,}|[\d.]+|localhost")
_PUBLIC_FORGE = re.compile(r"(?:ssh\.)?github\.com|(?:altssh\.)?gitlab\.com|[\w-]+\.ghe\.com")
_OVER_SSH = re.compile(
    r"(?P<before>(?:(?:git\+)?ssh(?:\+git)?://)?(?:[^@/:]+@)?)(?P<host>\w[\w.-]*)(?P<after>(?!://)[:/].*)"
)
# The usual way to name a second account: github.com-work.
_SUFFIXED = re.compile(r"(github\.com|gitlab\.com)[-_][\w-]+", re.IGNORECASE)


def real_url(git: Git, url: str) -> str:
    """Spells out a short form from git's `insteadOf`, and an alias from ssh's settings.

    A name that is a domain stays where it leads to a mirror, a tunnel or a host for ssh alone,
    since the forge's API is not there.
    """
    remote = Remote.parse(url)
    if remote and not _DOMAIN.fullmatch(remote.host):
        with suppress(GitError):
            expanded = without_credentials(git.text("ls-remote", "--get-url", "--", url))
            url = expanded if Remote.parse(expanded) else url
    parts = _OVER_SSH.fullmatch(url) if remote else None
    if not parts or _PUBLIC_FORGE.fullmatch(parts["host"].lower()):
        return url
    alias = parts["host"]
    host = _ssh_host(git, alias)
    if host == alias.lower() and (suffixed := _SUFFIXED.fullmatch(alias)):
        host = suffixed[1]  # as on a machine that lacks the settings of whoever wrote it
    is_alias = not _DOMAIN.fullmatch(alias.lower()) or host in alias.lower()
    if is_alias or _PUBLIC_FORGE.fullmatch(host):
        return f"{parts['before']}{host}{parts['after']}"
    return url


def _ssh_host(git: Git, alias: str) -> str:
    """Asks the ssh that git would use. With -G it prints its settings, and connects to nothing."""
    command = os.environ.get("GIT_SSH_COMMAND", "")
    with suppress(GitError):
        command = command or git.text("config", "--get", "core.sshCommand")
    command = command or shlex.quote(os.environ.get("GIT_SSH") or "ssh")
    try:
        done = subprocess.run(
            ["/bin/sh", "-c", f'{command} -G "$1"', "sh", alias],
            input=b"",
            capture_output=True,
            timeout=5,
        )
    except (OSError, subprocess.TimeoutExpired):
        return alias.lower()
    found = re.search(r"(?m)^hostname (\w[\w.-]*)\s*$", done.stdout.decode(errors="replace"))
    return (found[1] if found else alias).lower()
