"""Settings by which a user's own agent reaches its model somewhere other than at the provider.

berbench follows none of them, since where a model runs is part of a cell's key. Going on would
send a company's key, and its code, to the public provider.
"""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from berbench.errors import UserError
from berbench.loose_json import Json

_BASE_URLS = {
    "api.anthropic.com": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    "api.openai.com": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "generativelanguage.googleapis.com": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
}
_CLOUDS = {
    "claude-code": ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
    "gemini-cli": ("GOOGLE_GENAI_USE_VERTEXAI",),
}
_TOKEN = "ANTHROPIC_AUTH_TOKEN"
_OFF = ("", "0", "false", "no", "off")


def refuse_redirects(host: str, tool: str = "", *, in_files: bool = True) -> None:
    """Raises UserError if this machine is set up to use another server in place of `host`.

    With `in_files`, the settings of the user's own CLI count too.
    """
    for name in _redirects(os.environ, host, tool):
        raise _refusal(f"{name} is set", host, tool, name=name, undo=f"unset {name}")
    if not in_files:
        return
    for path, name in _in_settings(host, tool):
        undo = f"choose the credential for {tool} under `credentials` in your own config.yaml"
        raise _refusal(f"{path} sets {name}", host, tool, name=name, undo=undo)


def _redirects(variables: Mapping[str, str], host: str, tool: str) -> Iterator[str]:
    for name in _BASE_URLS.get(host, ()):
        if _is_elsewhere(variables.get(name, ""), host):
            yield name
    for name in _CLOUDS.get(tool, ()):
        if variables.get(name, "").strip().lower() not in _OFF:
            yield name
    if host == "api.anthropic.com" and variables.get(_TOKEN, "").strip():
        yield _TOKEN


def _is_elsewhere(url: str, host: str) -> bool:
    with suppress(ValueError):
        if urlsplit(url.strip()).hostname == host:
            return False
    return bool(url.strip())


def _in_settings(host: str, tool: str) -> Iterator[tuple[Path, str]]:
    with suppress(OSError, ValueError, RecursionError):
        if tool == "claude-code":
            path = _folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
            env = Json.parse(path.read_bytes())["env"]
            variables = {name: str(value.value or "") for name, value in env.items()}
            yield from ((path, name) for name in _redirects(variables, host, tool))
        elif tool == "codex":
            path = _folder("CODEX_HOME", ".codex") / "config.toml"
            settings = Json(tomllib.loads(path.read_text("utf-8-sig")))
            if _is_elsewhere(settings["openai_base_url"].text, host):
                yield path, "openai_base_url"
            if settings["model_provider"].text not in ("", "openai"):
                yield path, "model_provider"


def _folder(variable: str, usual: str) -> Path:
    return Path(os.environ.get(variable, "").strip() or Path.home() / usual)


def _refusal(cause: str, host: str, tool: str, *, name: str, undo: str) -> UserError:
    """It quotes no value, since a URL may hold a login."""
    elsewhere = (
        f"To use your own server, give the model an `endpoint` and a `key_env` in "
        f".ber/bench/tools/{tool or 'NAME'}.yaml."
    )
    if name.endswith("_BEDROCK"):
        elsewhere = (
            "To use Bedrock, name the model as in bedrock/opus-5. For any other server, "
            "give the model an `endpoint`."
        )
    return UserError(
        f"{cause}, but {tool or 'berbench'} would send its key and the prompt to {host}.",
        f"{elsewhere} To use {host}, {undo}.",
    )
