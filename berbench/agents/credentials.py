"""Finds, on the host, the secrets that one step needs and no others."""

import base64
import configparser
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from berbench.agents.native import Builtin, Route
from berbench.agents.protocol import Credentials
from berbench.agents.redirects import refuse_redirects
from berbench.agents.step import Step
from berbench.config.settings import Settings
from berbench.errors import UserError
from berbench.loose_json import Json
from berbench.models.gateway.upstream import Upstream
from berbench.paths import user_config_dir
from berbench.sandbox.protocol import File

_PROVIDERS = {
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": ("https://api.openai.com", "OPENAI_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com", "GEMINI_API_KEY"),
}
_REGION = re.compile(r"[a-z]+(-[a-z]+)+-[0-9]+")
_USUAL_REGION = "us-east-1"
_BEDROCK_HINT = (
    "For a profile or SSO, first run: eval $(aws configure export-credentials --format env)"
)


def find_credentials(step: Step, settings: Settings) -> Credentials:
    """Returns the step's secrets. Raises UserError, with every way to supply what is missing."""
    tool = step.tool
    model = step.model
    if tool.builtin and not model.endpoint:
        _check_destination(step, tool.builtin, settings)
        found = _with_variables(step, _login(step, tool.builtin, settings))
        key = found.env.get(tool.builtin.key_variable)
        if not key or not settings.agent.gateway:
            return found
        return _behind_gateway(step, found, f"https://{tool.builtin.hosts[0]}", key)
    if not (model.endpoint or tool.file.gateway):
        return _with_variables(step, Credentials(), model.key_env)
    # The provider's key is never sent to another server unless the model names it.
    url = model.endpoint
    variable = model.key_env
    if not url:
        url, usual = _PROVIDERS[tool.file.gateway or ""]
        variable = variable or usual
        if variable == usual:
            refuse_redirects(urlsplit(url).netloc, tool.name)
    found = _with_variables(step, Credentials(), variable)
    return _behind_gateway(step, found, url, found.env.get(variable or "", ""))


def _check_destination(step: Step, tool: Builtin, settings: Settings) -> None:
    """Raises UserError where this machine's settings say that the user means another server."""
    if step.recipe.options.get("provider"):
        if not _REGION.fullmatch(region := _stated_region() or _USUAL_REGION):
            raise UserError(
                f"{region[:40]!r} is not an AWS region.", "Set AWS_REGION, as in eu-west-1."
            )
        return
    choice = settings.credentials.get(step.tool.name)
    variable = step.model.key_env or (choice and choice.env)
    # A key that is kept under a name of its own was set aside for berbench.
    if not variable or any(variable in route.env for route in tool.routes):
        refuse_redirects(tool.hosts[0], step.tool.name, in_files=not (variable or choice))


def _behind_gateway(step: Step, found: Credentials, url: str, key: str) -> Credentials:
    """Moves the key from the step's variables to the gateway, and drops the provider's hosts."""
    if not (key.isascii() and key.isprintable()):  # the error of sending it would quote it
        raise UserError(
            f"The key for {step.tool.name} has a line break or another odd character.",
            f"Check {found.description}: a key is one line of ASCII.",
        )
    if step.tool.builtin:
        usual = [step.tool.builtin.key_variable]
        if redirect := re.search(
            r"(?i)(anthropic|openai)_base_url", repr((step.recipe.args, *step.recipe.env))
        ):
            raise UserError(
                f"{step.tool.name} is given {redirect[0]}, which would take it past the gateway.",
                "Give the model an `endpoint` instead.",
            )
    else:
        usual = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]
        if str(step.tool.file.gateway) == "gemini":  # an agent may choose by the keys that it sees
            usual = ["GEMINI_API_KEY"]
    holding = [name for name, value in found.env.items() if key and value == key]
    variables = dict.fromkeys([*holding, *(name for name in usual if name not in found.env)])
    env = {name: value for name, value in found.env.items() if name not in holding}
    return replace(found, env=env, hosts=(), api=Upstream(url, key), placeholders=tuple(variables))


def _with_variables(step: Step, login: Credentials, also: str | None = None) -> Credentials:
    wanted = dict.fromkeys(step.tool.file.auth or (), "") | dict(step.require_env)
    if also:
        wanted.setdefault(also, "")
    if missing := [name for name in wanted if not _variable(name)]:
        hints = [
            f"{name}: {wanted[name]}" if wanted[name] else f"Set it with: export {name}=..."
            for name in missing
        ]
        raise UserError(
            f"{step.tool.name} needs {' and '.join(missing)} in the environment.", "\n".join(hints)
        )
    env = {name: _variable(name) for name in wanted}
    return replace(
        login,
        env=env | dict(login.env),
        secrets=login.secrets | set(env.values()),
        description=", ".join(filter(None, [login.description, *env])),
    )


def model_hosts(step: Step, settings: Settings) -> tuple[str, ...]:
    """Where its model is, by the route that would be used or else the default. Never raises."""
    provider = step.tool.file.gateway
    if url := step.model.endpoint or (provider and _PROVIDERS[provider][0]):
        return (urlsplit(url).netloc,)
    if not (tool := step.tool.builtin):
        return ()
    try:
        return _login(step, tool, settings).hosts
    except UserError:
        return _hosts(tool, _routes(step, tool, settings)[0][0])


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def aws_region() -> str:
    region = _stated_region()
    return region if _REGION.fullmatch(region) else _USUAL_REGION


def _stated_region() -> str:
    """Returns the region that the AWS CLI would use. Empty if nothing names one."""
    if region := _variable("AWS_REGION") or _variable("AWS_DEFAULT_REGION"):
        return region
    profile = _variable("AWS_PROFILE") or _variable("AWS_DEFAULT_PROFILE") or "default"
    files = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}
    for variable, name in files.items():
        path = Path(_variable(variable) or f"~/.aws/{name}").expanduser()
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        with suppress(configparser.Error, UnicodeError):  # what came before the error is kept
            parser.read(path, encoding="utf-8-sig")
        for section in (f"profile {profile}", profile):
            if region := parser.get(section, "region", fallback=""):
                return region
    return ""


def _hosts(tool: Builtin, route: Route) -> tuple[str, ...]:
    return tuple(host.replace("{region}", aws_region()) for host in route.hosts or tool.hosts)


def _routes(step: Step, tool: Builtin, settings: Settings) -> list[tuple[Route, Path | None]]:
    """The routes to try, each with its file on the host. A user's choice is the only one tried:
    falling back from a subscription to a key would spend money that they did not mean to."""
    routes = [r for r in tool.routes if r.provider == step.recipe.options.get("provider", "")]
    choice = None
    if not routes[0].provider:
        choice = settings.credentials.get(step.tool.name)
    if variable := step.model.key_env or (choice and choice.env):
        own = routes[0].model_copy(update={"env": (variable,), "api_key": not routes[0].provider})
        return [(next((route for route in routes if variable in route.env), own), None)]
    if choice and choice.file:
        return [(route, Path(choice.file)) for route in routes if route.file]
    return [(route, _default_path(route) if route.file else None) for route in routes]


def _default_path(route: Route) -> Path:
    folder = _variable(route.folder_env)
    return Path(folder, PurePosixPath(route.file).name) if folder else Path.home() / route.file


def _login(step: Step, tool: Builtin, settings: Settings) -> Credentials:
    routes = _routes(step, tool, settings)
    for route, path in routes:
        found = _from_file(tool, route, path) if path else _from_variables(tool, route)
        if found:
            return replace(found, hosts=_hosts(tool, route))
    ways = dict.fromkeys(
        f"a login in {path}" if path else " with ".join(route.env) for route, path in routes
    )
    if routes[0][0].provider:
        hint = _BEDROCK_HINT
    elif step.model.key_env:
        hint = f"It is the key_env of the model {step.model_name}."
    elif step.tool.name in settings.credentials:
        hint = f"Or change 'credentials' in {user_config_dir() / 'config.yaml'}, which chooses it."
    elif sys.platform == "darwin":
        hint = f"{tool.macos_hint} {tool.login_hint}".strip()
    else:
        hint = tool.login_hint
    raise UserError(
        f"{step.tool.name} has no credentials.", f"Provide {', or '.join(ways)}.\n{hint}"
    )


def _from_variables(tool: Builtin, route: Route) -> Credentials | None:
    if not all(map(_variable, route.env)):
        return None
    env = {name: value for name in (*route.env, *route.optional_env) if (value := _variable(name))}
    if route.api_key:
        env = {tool.key_variable: env[route.env[0]]}
    return Credentials(env, secrets=frozenset(env.values()), description=route.env[0])


def _from_file(tool: Builtin, route: Route, path: Path) -> Credentials | None:
    try:
        data = Json.parse(path.read_bytes())
    except OSError:
        return None
    held = data[route.holds]
    if route.api_key:
        if not held.text:
            return None
        env = {tool.key_variable: held.text}
        return Credentials(env, secrets=frozenset([held.text]), description=str(path))
    if not held.items():
        return None
    if 0 < _expiry(held) < time.time():
        raise UserError(
            f"The login in {path} has expired.",
            f"Start the CLI once on this machine, which renews it. {tool.login_hint}",
        )
    # A refresh token works once: used in a sandbox, it would log the user out on the host.
    login = {
        name: "" if "refresh" in name.lower() and value.text else value.value
        for name, value in held.items()
    }
    content = {name: data[name].value for name in route.keep if data[name]} | {route.holds: login}
    file = File(route.file, json.dumps(content).encode())
    return Credentials(files=(file,), secrets=frozenset(_tokens(login)), description=str(path))


def _expiry(login: Json) -> float:
    """Returns when a login expires, or 0. Codex's says so only inside its token, a JWT."""
    if login["expiresAt"]:
        return login["expiresAt"].count / 1000
    try:
        _, claims, _ = login["access_token"].text.split(".")
        return Json.parse(base64.urlsafe_b64decode(claims + "=="))["exp"].count
    except ValueError:
        return 0


def _tokens(login: dict[str, Any]) -> Iterator[str]:
    for name, value in login.items():
        if name.lower().endswith("token") and isinstance(value, str) and value:
            yield value
