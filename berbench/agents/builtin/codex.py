"""Codex: `codex exec`, read from its JSON events and its session rollouts."""

import json
import os
import re
import shlex
from collections.abc import Sequence

from berbench.agents.definition import builtin
from berbench.agents.protocol import Credentials, Event, Launch, Output, Places, Reading
from berbench.agents.reading import session_files, stdout_events
from berbench.agents.session import WEB_NOTE, Session
from berbench.agents.step import Step
from berbench.errors import UserError
from berbench.loose_json import Json
from berbench.models.prices import Request, price_requests
from berbench.records.recipe import SandboxKind
from berbench.records.take import Fault, FaultKind, kind_of_status, says_overloaded
from berbench.records.usage import Tokens, Usage
from berbench.sandbox.protocol import File

_ROLLOUTS = ".codex/sessions/*.jsonl"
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


class Codex:
    artifacts = (_ROLLOUTS,)

    def check(self, step: Step, sandbox: SandboxKind) -> None:
        mode = _sandbox_mode(step)
        if mode != _UNCONFINED and (sandbox == "docker" or os.geteuid() == 0):
            where = "in Docker" if sandbox == "docker" else "when root runs berbench"
            raise UserError(
                f"codex cannot use its {mode} sandbox {where}: it gets no namespaces there.",
                f"{_SANDBOX_HINT} Or use `sandbox: local`, as a user other than root.",
            )

    def launch(self, step: Step, places: Places, credentials: Credentials, prompt: str) -> Launch:
        codex, recipe = f"{places.install}/bin/codex", step.recipe
        argv = [codex, "exec", "--json", "-m", recipe.model, "--skip-git-repo-check"]
        argv += ["--ignore-user-config", "--ignore-rules"]
        if recipe.version in builtin("codex").install.wheels:
            argv.append("--strict-config")  # other versions lack some of these settings
        for name, value in _config(step, places).items():
            argv += ["-c", f"{name}={json.dumps(value, ensure_ascii=False)}"]
        argv += [*places.filled(recipe.args), "-"]
        if (mode := _sandbox_mode(step)) != _UNCONFINED:
            # Where its sandbox cannot start, every command fails and the run still ends well.
            probe = shlex.join([codex, "sandbox", "-c", f"sandbox_mode={mode}", "--", "true"])
            complain = shlex.join(["echo", f"Its {mode} sandbox cannot start. {_SANDBOX_HINT}"])
            script = f'{probe} </dev/null >&2 || {{ {complain} >&2; exit 1; }}; exec "$@"'
            argv = ["/bin/sh", "-c", script, "sh", *argv]
        env = {"CODEX_HOME": f"{places.home}/.codex"}
        if places.ca_bundle:
            env["CODEX_CA_CERTIFICATE"] = places.ca_bundle
        folder = File(".codex/.keep", b"")  # it does not make its own
        return Launch(argv, prompt.encode(errors="replace"), env, (folder,), grace_seconds=2)

    def read(self, step: Step, output: Output) -> Reading:
        session, total, has_subagents = Session(), Json(), False
        for event in stdout_events(output):
            kind, item = event["type"].text, event["item"]["type"].text
            if kind == "turn.completed":
                session.ending, total = "finished", event["usage"]
            elif kind == "turn.failed":
                message = event["error"]["message"].text
                if re.match(r"Codex ran out of room|.*\bcontext_length_exceeded", message):
                    session.ending = "context"
                else:
                    session.error = _fault(message)
            elif kind == "error":
                session.retrying = _fault(event["message"].text)
            elif item == "error":
                _warning(session, event["item"]["message"].text)
            elif item:
                session.worked, session.retrying = True, None
                has_subagents |= item == "collab_tool_call"
                if item == "web_search":
                    session.note(WEB_NOTE)
        requests = _requests(step, output, session)
        session.worked |= bool(requests)
        reported = _tokens(total)
        if reported.total > sum(request.tokens.total for request in requests):
            whole = Request(step.recipe.model, reported, is_total=True)  # less any subagent's
            usage = Usage(models=price_requests([whole]), complete=not has_subagents)
        elif any(request.tokens.total for request in requests):
            usage = Usage(models=price_requests(requests))
        else:
            usage = Usage(models=None if session.worked or output.exit.timed_out else ())
        return session.conclude(step, output, usage)

    def events(self, line: str) -> Sequence[Event]:
        event = Json.parse(line)
        kind, item = event["type"].text, event["item"]
        what = item["type"].text
        if kind == "error":
            found = Event("error", event["message"].text)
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


def _config(step: Step, places: Places) -> dict[str, object]:
    """As settings, not flags, so that a user's own arguments can override any of them."""
    options = step.recipe.options
    config: dict[str, object] = {
        "sandbox_mode": options.get("sandbox", _UNCONFINED),
        "sandbox_workspace_write.writable_roots": [places.handover],
        "approval_policy": options.get("approval", "never"),
        "web_search": "disabled",
        "allow_login_shell": False,  # a login shell resets the image's PATH
        "shell_environment_policy.exclude": ["CODEX_API_KEY"],
        "analytics.enabled": False,
        "check_for_update_on_startup": False,
        **{f"features.{name}": False for name in _FEATURES_OFF},
    }
    if places.gateway:
        config["openai_base_url"] = f"{places.gateway}/v1"
        config["features.enable_request_compression"] = False  # the gateway reads each request
    if step.recipe.effort:
        config["model_reasoning_effort"] = step.recipe.effort
    if "approval" in options:
        config["approvals_reviewer"] = "auto_review"  # with nobody to ask, it would never ask
    if "none" in (options.get("project_doc"), options.get("agents_md")):
        config["project_doc_max_bytes"] = 0
    if options.get("system_prompt") == "none":
        config["instructions"] = ""
    return config


def _sandbox_mode(step: Step) -> str:
    """Whether it comes from the built-in option or from an overlay's arguments."""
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


def _warning(session: Session, message: str) -> None:
    if message.startswith("Code Mode is unavailable"):  # then the model can call no tool at all
        session.error = Fault(kind="tool", message=message)
    elif not message.startswith("Falling back from WebSockets"):
        session.note(message)


def _tokens(usage: Json) -> Tokens:
    read, written = usage["cached_input_tokens"].count, usage["cache_write_input_tokens"].count
    return Tokens(
        input=max(0, usage["input_tokens"].count - read - written),
        cache_read=read,
        cache_write=written,
        output=usage["output_tokens"].count,
    )


def _requests(step: Step, output: Output, session: Session) -> list[Request]:
    """Rollouts, one for each thread, hold subagents' requests too, and survive errors and kills."""
    records: dict[str, Request] = {}
    counts: dict[str, Request] = {}  # all that older versions write, some of them twice
    for rollout in session_files(output, _ROLLOUTS):
        model = step.recipe.model
        for line in rollout:
            kind, payload = line["type"].text, line["payload"]
            if kind == "turn_context":
                model = payload["model"].text or model
            elif kind == "token_usage_record":
                name = payload["response_id"].text or str(len(records))
                records[name] = Request(model, _tokens(payload["usage"]))
            elif payload["type"].text == "token_count" and (info := payload["info"]):
                so_far = repr(_tokens(info["total_token_usage"]))
                counts.setdefault(so_far, Request(model, _tokens(info["last_token_usage"])))
            elif payload["type"].text.startswith("web_search"):
                session.note(WEB_NOTE)
    return list((records or counts).values())
