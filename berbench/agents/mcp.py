"""A context's MCP servers: their settings, how they start in a sandbox, and what they were asked.

An agent starts each server through a small script, which keeps a copy of the server's input. So
calls are counted in the same way for every agent, its subagents' included.
"""

import json
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from berbench.config.files import shown
from berbench.errors import UserError
from berbench.loose_json import Json
from berbench.records.take import Fault
from berbench.sandbox.protocol import File
from berbench.units import format_size

MAX_SERVERS = 20
MAX_SERVER_BYTES = 32 * 1024  # of its command, arguments and variables together
START_SECONDS = 60
LOGS = ".berbench-mcp"  # below the home: NAME.PID.jsonl for each start of a server
LAUNCHERS = ".mcp"  # below the tool's folder
SETTINGS = f"{LAUNCHERS}/servers.json"
FAILED = "An MCP server failed to start"

_SOURCES = {".mcp.json": "mcpServers", ".codex/config.toml": "mcp_servers"}
_EXAMPLE = '{"mcpServers": {"docs": {"command": "python3", "args": ["server.py"]}}}'
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)
# With `probe`, the input stays open, since many servers quit at its end without answering.
_LAUNCHER = """\
cd {workdir} && export CLAUDE_PROJECT_DIR="$PWD" && mkdir -p {logs} || exit
own={logs}/{name}.$$
exec 3<&0
mkfifo "$own" || exit
if [ "$1" = probe ]; then
    {{ cat; exec sleep {seconds}; }} <&3 >"$own" 2>/dev/null &
else
    tee "$own.jsonl" <&3 >"$own" 2>/dev/null &
fi
exec <"$own" 3<&-
rm "$own"
{exports}exec {command}
"""


@dataclass(frozen=True)
class McpServer:
    """A server that speaks on stdio."""

    name: str
    command: str
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = "."

    @property
    def variables(self) -> list[str]:
        """The names of the variables that its settings mention as `${NAME}`."""
        words = (self.command, *self.args, *self.env.values())
        return sorted({name for word in words for name, _ in _VARIABLE.findall(word)})

    def launcher(self, workdir: str, home: str) -> File:
        """Returns the script that starts it, by its path below the tool's folder."""
        script = _LAUNCHER.format(
            workdir=shlex.quote(workdir),
            logs=shlex.quote(f"{home}/{LOGS}"),
            name=self.name,
            seconds=2 * START_SECONDS,
            exports=f"cd {_word(self.cwd)} || exit\n"
            + "".join(f"export {name}={_word(value)}\n" for name, value in self.env.items()),
            command=" ".join(map(_word, (self.command, *self.args))),
        )
        return File(f"{LAUNCHERS}/{self.name}", script.encode())

    def launched(self, tooldir: str) -> "McpServer":
        """Returns the server as an agent is to start it: through its launcher."""
        return McpServer(self.name, "/bin/sh", (f"{tooldir}/{LAUNCHERS}/{self.name}",))


def _word(text: str) -> str:
    """Quotes a text for the shell, which then fills in `${NAME}` and `${NAME:-default}` alone."""
    first, *rest = _VARIABLE.split(text)
    word = shlex.quote(first)
    for name, default, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        escaped = re.sub(r'([\\"$`])', r"\\\1", default or "")
        word += f'"${{{name}:-{escaped}}}"{shlex.quote(after)}'
    return word


def parse_servers(files: Mapping[str, File], folder: Path) -> tuple[McpServer, ...]:
    """Reads the servers that a context's files name. `.mcp.json` wins over Codex's settings."""
    servers: dict[str, McpServer] = {}
    for path, section in _SOURCES.items():
        if path not in files:
            continue
        where = shown(folder / path)
        written: dict[str, str] = {}  # each server's name in this file
        for name, entry in _entries(files[path], section, where):
            if entry["enabled"].value is False or entry["disabled"]:
                continue
            server = _server(name, entry, where)
            if (first := written.setdefault(server.name, name)) != name:
                raise UserError(
                    f"{where}: the MCP servers {first[:80]!r} and {name[:80]!r} "
                    f"would both be called {server.name}.",
                    "Name each with up to 64 letters, digits, hyphens and underscores.",
                )
            servers.setdefault(server.name, server)
        if len(servers) > MAX_SERVERS:
            raise UserError(f"{where}: over the limit of {MAX_SERVERS} servers.", "Remove some.")
    return tuple(servers.values())


def _entries(file: File, section: str, where: str) -> list[tuple[str, Json]]:
    is_json = file.path.endswith(".json")
    text = file.content.decode()
    try:
        data = Json(json.loads(text) if is_json else tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        hint = "Correct its syntax."
        if is_json:
            hint += " JSON has no comments, no code fence, and no comma after a last entry."
        raise UserError(f"{where}: cannot be read: {error}.", hint) from None
    if not isinstance(data[section].value, dict) and (data[section] or (is_json and data)):
        raise UserError(f"{where}: it has no object '{section}'.", f"Write it as: {_EXAMPLE}")
    return data[section].items()


def _server(name: str, entry: Json, where: str) -> McpServer:
    where = f"{where}: the MCP server {name[:80]!r}"
    if entry["url"] or entry["type"].text not in ("", "stdio"):
        raise UserError(
            f"{where} is remote, and a sandbox reaches only the model.",
            "Give it a `command` that runs in the sandbox, or leave it out of a context of your "
            "own, in .ber/bench/contexts/NAME/.",
        )
    args = entry["args"].value or []
    env = entry["env"].value or {}
    if not (entry["command"].text and isinstance(args, list) and isinstance(env, dict)):
        raise UserError(
            f"{where} needs a 'command', with any 'args' in a list and 'env' in an object.",
            f"Write it as: {_EXAMPLE}",
        )
    for variable in env:
        if not (variable.isascii() and variable.isidentifier()):
            raise UserError(f"{where} sets {variable[:80]!r}, which no variable can be called.")
    passed_on = {each.text: f"${{{each.text}}}" for each in entry["env_vars"] if each.text}
    server = McpServer(
        name=re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_",
        command=entry["command"].text,
        args=tuple(map(_text, entry["args"])),
        env={
            **{key: value for key, value in passed_on.items() if _VARIABLE.fullmatch(value)},
            **{key: _text(value) for key, value in entry["env"].items()},
        },
        cwd=entry["cwd"].text or ".",
    )
    words = " ".join((server.command, *server.args, *server.env, *server.env.values(), server.cwd))
    if len(words.encode()) > MAX_SERVER_BYTES:
        raise UserError(
            f"{where} is over the limit of {format_size(MAX_SERVER_BYTES)}.",
            "Move long arguments to a file in the context.",
        )
    if "\0" in words:
        raise UserError(f"{where} holds a NUL character, which no command can.", "Remove it.")
    return server


def _text(value: Json) -> str:
    return value.text if isinstance(value.value, str) else json.dumps(value.value, default=str)


def settings(servers: Iterable[McpServer]) -> str:
    """Returns launched servers in the format of `.mcp.json`."""
    entries = {each.name: {"command": each.command, "args": each.args} for each in servers}
    return json.dumps({"mcpServers": entries})


def failure(name: str, cause: str = "") -> Fault:
    """Returns the fault of a step that did not get one of its servers."""
    message = f"{FAILED}, so the context was not measured: {name}. {cause}".strip()
    return Fault(kind="tool", message=message[:1000], of_config=True)


def requests_to(server: str, files: Iterable[File]) -> list[Json] | None:
    """Returns what a server was sent, from its logs among `files`. None if it was never started."""
    logs = [file for file in files if file.path.startswith(f"{LOGS}/{server}.")]
    if not logs:
        return None
    return [Json.parse(line) for file in logs for line in file.content.splitlines()]
