"""Codex: `codex exec`, read from its JSON events and its session rollouts."""

import json
import os
import re
import shlex
from collections.abc import Sequence

from berbench.agents import mcp
from berbench.agents.definition import builtin
from berbench.agents.protocol import AgentResult, Credentials, Event, Launch, Output, SandboxPaths
from berbench.agents.reading import session_files, stdout_events
from berbench.agents.session import WEB_NOTE, conclude
from berbench.agents.step import Step
from berbench.errors import UserError
from berbench.loose_json import Json
from berbench.models.charges import terms_of
from berbench.models.gateway.openai import REFUSALS
from berbench.models.prices import price_charges
from berbench.records.take import Ending, Fault, FaultKind, kind_of_status, says_overloaded
from berbench.records.usage import Charge, Tokens, Usage
from berbench.sandbox.protocol import File

_ROLLOUTS = ".codex/sessions/*.jsonl"
_PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")
_UNCONFINED = "danger-full-access"
_SANDBOX_HINT = f"Leave its sandbox option at {_UNCONFINED}: berbench's own sandbox confines it."
_FEATURES_OFF = (
    *("plugins", "apps", "image_generation", "api_key_model_discovery"),
    "unbounded_connection_retries",
)

# Codex gives only text. The first that matches decides; after these, any HTTP status in it.
_FAULTS: tuple[tuple[FaultKind, str], ...] = (
    ("quota", r"quota|usage limit|out of credits|spend (cap|limit)|upgrade to plus"),
    ("credentials", r"access token|refresh token|sign in again|api key"),
    ("rate_limit", r"rate limit"),
    ("outage", r"proxy|connection failed|at capacity|high demand"),
    ("unknown_model", r"model_not_found|no such model|model.* (not exist|not found|not supported)"),
)
# It passes on the provider's message, without the code.
_REFUSAL = re.compile(
    r"\bflagged\b|^Invalid prompt|limited access to this content|(cyber|bio)\w* (risk|policy)", re.I
)
_LOST_SERVERS = re.compile(rb"required MCP servers failed to initialize: ([\w-]+): (.*)")
# Its words for a reply that broke off. It uses them too for a connection that never opened.
_BROKEN_STREAM = re.compile(r"stream disconnected before completion(?!.*(URL error|Proxy conn))")

artifacts = (_ROLLOUTS,)


def check(step: Step, sandbox: str) -> None:
    mode = _sandbox_mode(step)
    if mode != _UNCONFINED and (sandbox == "docker" or os.geteuid() == 0):
        where = "in Docker" if sandbox == "docker" else "when root runs berbench"
        raise UserError(
            f"codex cannot use its {mode} sandbox {where}: it gets no namespaces there.",
            f"{_SANDBOX_HINT} Or use `sandbox: local`, as a user other than root.",
        )


def launch(step: Step, paths: SandboxPaths, credentials: Credentials, prompt: str) -> Launch:
    codex = f"{paths.install}/bin/codex"
    recipe = step.recipe
    argv = [codex, "exec", "--json", "-m", recipe.model, "--skip-git-repo-check"]
    argv += ["--ignore-user-config", "--ignore-rules"]
    if recipe.version in builtin("codex").install.wheels:
        argv.append("--strict-config")  # other versions lack some of these settings
    for name, value in _config(step, paths).items():
        argv += ["-c", f"{name}={json.dumps(value, ensure_ascii=False)}"]
    argv += paths.filled(recipe.args)
    for name in _servers_in_arguments(step):  # or it would go on without them, and not say so
        argv += ["-c", f"mcp_servers.{name}.required=true"]
    argv.append("-")
    if (mode := _sandbox_mode(step)) != _UNCONFINED:
        # Where its sandbox cannot start, every command fails and the run still ends well.
        probe = shlex.join([codex, "sandbox", "-c", f"sandbox_mode={mode}", "--", "true"])
        complain = shlex.join(["echo", f"Its {mode} sandbox cannot start. {_SANDBOX_HINT}"])
        script = f'{probe} </dev/null >&2 || {{ {complain} >&2; exit 1; }}; exec "$@"'
        argv = ["/bin/sh", "-c", script, "sh", *argv]
    env = {"CODEX_HOME": f"{paths.home}/.codex"}
    if paths.ca_bundle:
        env["CODEX_CA_CERTIFICATE"] = paths.ca_bundle
    folder = File(".codex/.keep", b"")  # it does not make its own
    return Launch(argv, prompt.encode(errors="replace"), env, (folder,), grace_seconds=2)


def read(step: Step, output: Output) -> AgentResult:
    ending: Ending | None = None
    error = None
    retrying = None
    worked = False
    has_subagents = False
    broken_streams = 0
    total = Json()
    notes = []
    for event in stdout_events(output):
        kind = event["type"].text
        item = event["item"]["type"].text
        if kind == "turn.completed":
            ending = "finished"
            total = event["usage"]
        elif kind == "turn.failed":
            message = event["error"]["message"].text
            if re.match(r"Codex ran out of room|.*\bcontext_length_exceeded", message):
                ending = "context"
            elif REFUSALS.search(message) or _REFUSAL.search(message):
                ending = "refused"
            else:
                error = _fault(message)
        elif kind == "error":
            retrying = _fault(event["message"].text)
            broken_streams += bool(_BROKEN_STREAM.search(retrying.message))
        elif item == "error":
            warning = event["item"]["message"].text
            if warning.startswith("Code Mode is unavailable"):  # so no tool can be called
                error = Fault(kind="tool", message=warning)
            elif not warning.startswith("Falling back from WebSockets"):
                notes.append(warning)
        elif item:
            worked = True
            retrying = None
            has_subagents |= item == "collab_tool_call"
            if item == "web_search":
                notes.append(WEB_NOTE)

    if not worked and (lost := _LOST_SERVERS.search(output.stderr)):
        error = mcp.failure(lost[1].decode(), lost[2].decode(errors="replace"))
    charges, searched = _read_rollouts(step, output)
    worked |= bool(charges)
    if searched:
        notes.append(WEB_NOTE)
    usage = _usage(step, charges, _tokens(total), has_subagents, searched=WEB_NOTE in notes)
    if usage is None:
        usage = Usage(models=None if worked or output.exit.timed_out else ())
    return conclude(
        step,
        output,
        usage,
        worked=worked,
        ending=ending,
        error=error,
        retrying=retrying,
        broken_streams=broken_streams,
        notes=notes,
    )


def events(line: str) -> Sequence[Event]:
    event = Json.parse(line)
    kind = event["type"].text
    item = event["item"]
    what = item["type"].text
    if kind == "error":
        found = Event("error", event["message"].text, retry_seconds=0)
    elif kind == "item.started":
        found = Event("tool", item["command"].text or item["tool"].text)
    elif kind != "item.completed":
        return []
    elif what in ("agent_message", "reasoning"):
        found = Event("thinking" if what == "reasoning" else "message", item["text"].text)
    elif what == "file_change":
        changes = (f"{each['kind'].text} {each['path'].text}" for each in item["changes"])
        found = Event("tool", ", ".join(changes))
    elif what == "web_search":
        found = Event("tool", f"web search {item['query'].text}")
    elif what == "error":
        found = Event("error", item["message"].text)
    else:
        found = Event("result", item["aggregated_output"].text)
    return [found] if found.text else []


def _config(step: Step, paths: SandboxPaths) -> dict[str, object]:
    """Returns our choices as settings, not flags, so that a user's arguments can override them."""
    options = step.recipe.options
    config: dict[str, object] = {
        "sandbox_mode": options.get("sandbox", _UNCONFINED),
        "sandbox_workspace_write.writable_roots": [paths.handover],
        "approval_policy": options.get("approval", "never"),
        "web_search": "disabled",
        "allow_login_shell": False,  # a login shell resets the image's PATH
        "shell_environment_policy.exclude": ["CODEX_API_KEY"],
        "analytics.enabled": False,
        "check_for_update_on_startup": False,
        **{f"features.{name}": False for name in _FEATURES_OFF},
    }
    if paths.gateway:
        config["openai_base_url"] = f"{paths.gateway}/v1"
        config["features.enable_request_compression"] = False  # the gateway reads each request
    own = step.context.servers if step.context else ()
    for server, launched in zip(own, step.mcp_servers(paths.tooldir), strict=True):
        settings = {
            "command": launched.command,
            "args": launched.args,
            "env_vars": [*server.variables, *step.recipe.env, *_PROXY_VARIABLES],
            "required": True,
            "startup_timeout_sec": mcp.START_SECONDS,
            "default_tools_approval_mode": "approve",
        }
        config |= {f"mcp_servers.{server.name}.{name}": value for name, value in settings.items()}
    if step.recipe.effort:
        config["model_reasoning_effort"] = step.recipe.effort
    if "approval" in options:
        config["approvals_reviewer"] = "auto_review"  # with nobody to ask, it would never ask
    if "none" in (options.get("project_doc"), options.get("agents_md")):
        config["project_doc_max_bytes"] = 0
    if options.get("system_prompt") == "none":
        config["instructions"] = ""
    return config


def _servers_in_arguments(step: Step) -> list[str]:
    """Returns the MCP servers of an overlay's arguments, unless those say what is required."""
    words = " ".join(step.recipe.args)
    if re.search(r"\brequired ?=", words):
        return []
    return list(dict.fromkeys(re.findall(r"\bmcp_servers\.([\w-]+)(?:\.command|\.url| ?=)", words)))


def _sandbox_mode(step: Step) -> str:
    """Returns the mode in force, from the built-in option or from an overlay's arguments."""
    mode = step.recipe.options.get("sandbox", _UNCONFINED)
    words = " ".join(step.recipe.args)
    if re.search(r"--dangerously-bypass-approvals-and-sandbox|--yolo", words):
        return _UNCONFINED
    if re.search(r"--approve-for-me|--full-auto", words):
        return "workspace-write"
    names = rf"(workspace-write|read-only|{_UNCONFINED})"
    by_flag = re.findall(rf"(?:(?<!\S)-s|--sandbox)[ =]?{names}", words)
    by_setting = re.findall(rf"sandbox_mode ?= ?[\"']?{names}", words)
    return str([mode, *by_setting, *by_flag][-1])


def _fault(message: str) -> Fault:
    status = 0
    if stated := re.search(r"status:? ([45]\d\d)\b", message):
        status = int(stated[1])
    elif "invalid_request_error" in message:
        status = 400
    by_text = (kind for kind, pattern in _FAULTS if re.search(pattern, message, re.I))
    kind = next(by_text, None) or kind_of_status(status)
    # "At capacity" is its wording of a 503, and "high demand" of a 500.
    busy = "at capacity" in message or says_overloaded(status, message)
    return Fault(kind=kind, message=message, overloaded=kind == "outage" and busy)


def _tokens(usage: Json) -> Tokens:
    read = usage["cached_input_tokens"].count
    written = usage["cache_write_input_tokens"].count
    return Tokens(
        input=max(0, usage["input_tokens"].count - read - written),
        cache_read=read,
        cache_write=written,
        output=usage["output_tokens"].count,
    )


def _read_rollouts(step: Step, output: Output) -> tuple[list[Charge], bool]:
    """A charge for each request, and whether any of them searched the web.

    Rollouts, one for each thread, hold subagents' requests too, and survive errors and kills.
    """
    records: dict[str, Charge] = {}
    counts: dict[str, Charge] = {}  # all that older versions write, some of them twice
    searched = False
    for rollout in session_files(output, _ROLLOUTS):
        model = step.recipe.model
        terms = _asked_terms(step)
        for line in rollout:
            kind = line["type"].text
            payload = line["payload"]
            if kind == "turn_context":
                model = payload["model"].text or model
                terms = terms_of(payload) or terms
            elif kind == "token_usage_record":
                name = payload["response_id"].text or str(len(records))
                records[name] = Charge(model=model, tokens=_tokens(payload["usage"]), terms=terms)
            elif payload["type"].text == "token_count" and (info := payload["info"]):
                so_far = repr(_tokens(info["total_token_usage"]))
                last = _tokens(info["last_token_usage"])
                counts.setdefault(so_far, Charge(model=model, tokens=last, terms=terms))
            elif payload["type"].text.startswith("web_search"):
                searched = True
    return list((records or counts).values()), searched


def _asked_terms(step: Step) -> dict[str, str]:
    """The tier in an overlay's arguments. Codex does not record which one it was given."""
    tiers = re.findall(r"service_tier ?= ?[\"']?(\w+)", " ".join(step.recipe.args))
    return terms_of(Json({"service_tier": tiers[-1]})) if tiers else {}


def _usage(
    step: Step, charges: list[Charge], reported: Tokens, has_subagents: bool, *, searched: bool
) -> Usage | None:
    """From the rollouts, or else from the total on stdout. None if neither has any tokens."""
    requests = len(charges)
    complete = True
    if reported.total > sum(charge.tokens.total for charge in charges):
        terms = _asked_terms(step)
        charges = [Charge(model=step.recipe.model, tokens=reported, terms=terms, is_total=True)]
        complete = not has_subagents  # whose tokens are not on stdout
    if not any(charge.tokens.total for charge in charges):
        return None
    if searched:
        charges = [each.model_copy(update={"unpriced": ("web_search_call",)}) for each in charges]
    return Usage(models=price_charges(charges), complete=complete, requests=requests)
