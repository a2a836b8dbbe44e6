"""`environment.secrets`: given to a build's steps, and kept out of its log and its image."""

import base64
import csv
import io
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from berbench.config.settings import CredentialChoice
from berbench.errors import UserError
from berbench.sandbox.docker.shell import Shell
from berbench.sandbox.dockerfile import has_posix_shell, parse, text_of

MAX_SECRET_BYTES = 500 * 1024  # BuildKit's limit

Secrets = Mapping[str, CredentialChoice]

_SHORTEST = 8  # a shorter word would be found in all sorts of text
# The secret part of a URL or a line of settings.
_INSIDE = re.compile(
    r"""(?i)://[^/\s:@]*:([^/\s@]+)@|://([^/\s:@]+)@"""
    r"""|(?:passw(?:or)?d|token|_auth|secret)["']?[\s=:>]+["']?(?:Bearer )?([^\s"'<]+)"""
)
_SEARCH = """
umask 077
printf '{words}' >/dev/shm/words
find /root /home/* /etc /usr/local/etc /usr/local/cargo /workspace -maxdepth 3 -type f -size -129 \\
    -exec grep -lF -f /dev/shm/words {{}} + 2>/dev/null || :
rm /dev/shm/words
"""


def sensitive_words(secrets: Secrets) -> list[bytes]:
    """Reads the secrets, and lists each form in which one may show, the longest first."""
    words = {word for name, source in secrets.items() for word in _forms(_value(name, source))}
    return sorted((os.fsencode(word) for word in words), key=len, reverse=True)


def _value(name: str, source: CredentialChoice) -> str:
    setting = f"environment.secrets.{name} in config.yaml"
    if source.env:
        value = os.environ.get(source.env)
        problem = f"the variable {source.env} is not set"
    else:
        try:
            with open(str(source.file), "rb") as file:
                value = os.fsdecode(file.read(MAX_SECRET_BYTES + 1))
            problem = f"{source.file} is empty"
        except OSError as error:
            value = None
            problem = f"{source.file} cannot be read ({error.strerror})"
    if value and len(os.fsencode(value)) <= MAX_SECRET_BYTES:
        return value
    if value:
        problem = "it is over the limit of 500 KiB"
    raise UserError(
        f"{setting}: {problem}.", "The image's build needs it. Supply it, or remove it."
    )


def _forms(value: str) -> Iterator[str]:
    lines = [line.strip() for line in value.strip().splitlines()]
    parts = [part for found in _INSIDE.findall(value) for part in found if part]
    if len(lines) == 1:
        yield lines[0]
    parts += [line for line in lines if re.fullmatch(r"[\w+/=.:-]+", line)]
    for part in parts:
        if len(part) >= _SHORTEST:
            encoded = os.fsencode(part)
            yield from (part, unquote(part), quote(encoded, safe=""))
            yield base64.b64encode(encoded).decode().rstrip("=")


def masked(output: bytes, words: Collection[bytes]) -> bytes:
    for word in words:
        output = output.replace(word, b"[secret]")
    return output


def options(secrets: Secrets) -> list[str]:
    """buildx's options. They say where each secret is, and never what."""
    found = []
    for name, source in secrets.items():
        line = io.StringIO()
        place = f"env={source.env}" if source.env else f"src={source.file}"
        csv.writer(line, lineterminator="").writerow([f"id={name}", place])
        found.append(f"--secret={line.getvalue()}")
    return found


def with_mounts(dockerfile: str, secrets: Secrets) -> str:
    """Gives each RUN the secrets that the Dockerfile does not mount itself.

    A variable keeps its name, and a file of the user's home has the same place in root's.
    """
    instructions = parse(dockerfile)
    flags = "".join(each.flags for each in instructions)
    own = set(re.findall(r"[=,](?:id=|(?:target|dst)=/run/secrets/)([\w.-]+)", flags))
    mounts = exports = ""
    for name in sorted(secrets.keys() - own):
        source = secrets[name]
        mounts += f"--mount=type=secret,id={name},mode=0444{_target(source)} "
        if source.env and has_posix_shell(instructions):
            exports += f'export {source.env}="$(cat /run/secrets/{name})"; '
    if not mounts:
        return dockerfile
    for index, each in enumerate(instructions):
        if each.word == "RUN":
            before = exports if each.is_shell_command else ""
            instructions[index] = each.changed(each.flags + mounts, before + each.rest)
    return text_of(instructions)


def _target(source: CredentialChoice) -> str:
    if not source.file or not Path(source.file).is_relative_to(Path.home()):
        return ""
    path = Path(source.file).relative_to(Path.home()).as_posix()
    return f",target=/root/{path}" if re.fullmatch(r"[\w./-]+", path) else ""


def refuse_copies(shell: Shell, words: Collection[bytes], tree: Path) -> None:
    """Raises if a step has left a secret where package managers keep their settings."""
    words = [word for word in words if len(word) >= _SHORTEST]
    if not words:
        return
    escaped = "".join(f"\\{byte:03o}" for byte in b"\n".join(words))
    for path in os.fsdecode(shell.run(_SEARCH.format(words=escaped))).splitlines():
        committed = tree / path.removeprefix("/workspace/").lstrip("/")
        if committed.is_file() and any(word in committed.read_bytes() for word in words):
            continue
        raise UserError(
            f"The build wrote a secret into {path}, where an agent could read it.",
            "Remove the file in the RUN that writes it, and clear the build cache, which has it "
            "too: docker builder prune",
            cause="build_failed",
        )
