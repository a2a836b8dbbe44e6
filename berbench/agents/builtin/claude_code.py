"""Claude Code: `claude -p`, read from its stream-json output and its session transcripts."""

import json
import re
from collections.abc import Iterator, Sequence

from berbench.agents import mcp
from berbench.agents.credentials import aws_region
from berbench.agents.definition import builtin
from berbench.agents.protocol import AgentResult, Credentials, Event, Launch, Output, SandboxPaths
from berbench.agents.reading import last_words, session_files, stdout_events
from berbench.agents.session import WEB_NOTE, conclude
from berbench.agents.step import Step
from berbench.errors import UserError, suggest
from berbench.loose_json import Json
from berbench.models.gateway.anthropic import charges_of
from berbench.models.prices import price_charges
from berbench.records.take import Ending, Fault, FaultKind, kind_of_status, says_overloaded
from berbench.records.usage import BUCKETS, Charge, Tokens, Usage

_TRANSCRIPTS = ".claude/projects/*.jsonl"
_WEB_TOOLS = ("WebSearch", "WebFetch", "RemoteTrigger")
_OPTIONAL_PLUGINS = ("plugin-authoring", "flag", "flag-gate", "verbs")
_LOST = ("failed", "needs-auth")  # of an MCP server
_SUBJECTS = ("command", "file_path", "pattern", "skill", "description")  # of a tool call
_SIZES = ("HAIKU", "SONNET", "OPUS")
_SETTING_SOURCES = {"none": "", "project": "project", "all": "user,project,local"}
_ENV = {
    "IS_SANDBOX": "1",
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    # Or another model would go on after a refusal, and this one would get the credit.
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    # Eight seconds outlast a hiccup. Its own ten retries spend three minutes on a bad key.
    "CLAUDE_CODE_MAX_RETRIES": "4",
    # Named so that neither the image nor the repository's settings change what is measured.
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "CLAUDE_CODE_USE_BEDROCK": "",
    "CLAUDE_CODE_USE_VERTEX": "",
    "CLAUDE_CODE_USE_FOUNDRY": "",
    "CLAUDE_CODE_EFFORT_LEVEL": "",
}

_CHOOSES_CACHE_LIFETIME = ("ENABLE_PROMPT_CACHING_1H", "CLAUDE_CODE_PROMPT_CACHE_TTL")
HOUR_NOTE = "Cache writes were kept for an hour, and cost 60% more than five-minute ones."

_ENDINGS: dict[str, Ending] = {
    "max_turns": "max_turns",
    "error_max_turns": "max_turns",
    "budget_exhausted": "max_cost",
    "error_max_budget_usd": "max_cost",
    "prompt_too_long": "context",
    "blocking_limit": "context",
    "rapid_refill_breaker": "context",
    "image_error": "failed",
}
_FAULTS: dict[str, FaultKind] = {
    "authentication_failed": "credentials",
    "billing_error": "quota",
    "model_not_found": "unknown_model",
    "rate_limit": "rate_limit",
}
_LIMIT_REACHED = re.compile(r"usage limit|spend limit|hit your .*limit|out of (extra )?usage", re.I)

artifacts = (_TRANSCRIPTS,)


def check(step: Step, sandbox: str) -> None:
    """Refuses an effort that the CLI does not know: it would only warn, and run at its default."""
    known = builtin("claude-code")
    efforts = dict.fromkeys(each for model in known.models.values() for each in model.effort)
    if step.recipe.version in known.install.wheels and step.recipe.effort not in (*efforts, ""):
        raise UserError(
            f"claude-code {step.recipe.version} has no effort called '{step.recipe.effort}'.",
            f"Correct the model in its overlay. {suggest(step.recipe.effort, efforts)}",
        )


def launch(step: Step, paths: SandboxPaths, credentials: Credentials, prompt: str) -> Launch:
    recipe = step.recipe
    options = recipe.options
    env = _environment(step, paths, credentials)
    # The repository's hooks stay off, but a plugin or a user's settings need theirs.
    has_own_hooks = options.get("user_settings") == "all" or any(
        arg.startswith("--plugin-") for arg in recipe.args
    )
    settings: dict[str, object] = {"env": env, "disableAllHooks": not has_own_hooks}
    if options.get("agents_md") == "none":
        settings["claudeMdExcludes"] = ["**/AGENTS.md"]
    if options.get("plugins") == "none":
        plugins = (f"cc-plugin-{name}@builtin" for name in _OPTIONAL_PLUGINS)
        settings["enabledPlugins"] = dict.fromkeys(plugins, False)

    argv = [f"{paths.install}/claude", "-p", "--output-format", "stream-json", "--verbose"]
    argv += ["--model", recipe.model, "--disallowedTools", ",".join(_WEB_TOOLS)]
    argv += ["--dangerously-skip-permissions", "--strict-mcp-config"]
    argv += ["--setting-sources", _SETTING_SOURCES[options.get("user_settings", "project")]]
    if step.mcp_servers(paths.tooldir):
        argv += ["--mcp-config", f"{paths.tooldir}/{mcp.SETTINGS}"]
    argv += ["--settings", json.dumps(settings)]
    if recipe.effort:
        argv += ["--effort", recipe.effort]
    if "max_turns" in options:
        argv += ["--max-turns", options["max_turns"]]
    if options.get("system_prompt") == "none":
        argv += ["--system-prompt", ""]
    if options.get("skills") == "none":
        argv += ["--disable-slash-commands"]
    # A leading slash would run a command of the CLI's own, and never reach the model.
    stdin = f" {prompt}" if prompt.startswith("/") else prompt
    argv += paths.filled(recipe.args)
    return Launch(argv, stdin.encode(errors="replace"), env, grace_seconds=5)


def read(step: Step, output: Output) -> AgentResult:
    result = Json()
    api_error = Json()
    retrying = None
    broken_streams = 0
    started: dict[str, list[Charge]] = {}  # by message
    notes = []
    lost_servers: list[str] = []
    for event in stdout_events(output):
        kind = event["type"].text
        message = event["message"]
        by_subagent = bool(event["parent_tool_use_id"])
        lost_servers += _lost_servers(event)
        if kind == "result":
            result = event
        elif event["subtype"].text == "api_retry":
            status = event["error_status"].count
            cause = f"HTTP {status}" if status else "no connection"
            text = f"{event['error'].text} ({cause})"
            retrying = _fault(event["error"].text, status, text)
            broken_streams += not status
        elif kind == "assistant" and event["error"]:
            if by_subagent:
                notes.append(f"A subagent met an API error: {_text(message['content'])}")
            else:
                api_error = event
        elif kind == "assistant" and (charges := _charges(message)):
            started[message["id"].text] = charges
            retrying = None
            if not by_subagent:
                api_error = Json()
                if step.recipe.model.partition("[")[0] not in message["model"].text:
                    notes.append(f"{message['model'].text} answered, for {step.recipe.model}.")
            if any(block["name"].text in _WEB_TOOLS for block in message["content"]):
                notes.append(WEB_NOTE)
    if "Unknown --effort value" in last_words(output):
        notes.append(f"This version ignored the effort '{step.recipe.effort}'.")
    if any(charge.cache_write_1h for charges in started.values() for charge in charges):
        notes.append(HOUR_NOTE)
    ending, error = _ending(result, api_error)
    if lost_servers:
        error = mcp.failure(", ".join(dict.fromkeys(lost_servers)))
    return conclude(
        step,
        output,
        _usage(output, result, started),
        worked=bool(started),
        ending=ending,
        error=error,
        retrying=retrying,
        broken_streams=broken_streams,
        notes=notes,
    )


def events(line: str) -> Sequence[Event]:
    return [event for event in _events(Json.parse(line)) if event.text]


def _environment(step: Step, paths: SandboxPaths, credentials: Credentials) -> dict[str, str]:
    """Returns the CLI's variables. None may be a secret: they are on its command line, too."""
    options = step.recipe.options
    env = dict(_ENV)
    if options.get("provider") == "bedrock":
        env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": aws_region()}
    if paths.gateway:
        env["ANTHROPIC_BASE_URL"] = paths.gateway
    if step.recipe.endpoint:  # which may serve no other model, not even for asides
        env |= {f"ANTHROPIC_DEFAULT_{size}_MODEL": step.recipe.model for size in _SIZES}
    if not any(name.startswith(_CHOOSES_CACHE_LIFETIME) for name in step.recipe.env):
        # A subscription would get an hour, and the same work would cost more than on a key.
        env["FORCE_PROMPT_CACHING_5M"] = "1"
    if options.get("project_doc") == "none":
        env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
    if options.get("plugins") == "none":
        env["CLAUDE_CODE_PLUGIN_CACHE_DIR"] = f"{paths.home}/.claude/no-plugins"
    if step.mcp_servers(paths.tooldir):
        env["MCP_TIMEOUT"] = str(1000 * mcp.START_SECONDS)
    if paths.ca_bundle:
        env["NODE_EXTRA_CA_CERTS"] = paths.ca_bundle
    theirs = {*step.recipe.env, *credentials.env}
    return {name: value for name, value in env.items() if name not in theirs}


def _lost_servers(event: Json) -> list[str]:
    """Returns the MCP servers that the CLI goes on without, which it says as it starts."""
    servers = event["mcp_servers"] if event["subtype"].text == "init" else ()
    return [each["name"].text for each in servers if each["status"].text in _LOST]


def _ending(result: Json, api_error: Json) -> tuple[Ending | None, Fault | None]:
    """How the CLI says that it ended, or the error that it gave up on.

    An API error comes with the subtype "success"; a SIGINT with no ending of its own.
    """
    reason = result["terminal_reason"].text
    error = api_error["error"].text
    said = api_error["message"]
    if ending := _ENDINGS.get(reason) or _ENDINGS.get(result["subtype"].text):
        return ending, None
    if "refusal" in (said["stop_reason"].text, result["stop_reason"].text):
        return "refused", None
    if error == "max_output_tokens":
        return "failed", None  # the model's own doing
    if api_error or reason in ("api_error", "model_error"):
        status = api_error["api_error_status"].count or result["api_error_status"].count
        return None, _fault(error, status, _text(said["content"]) or f"API error {status}")
    if result["is_error"].value is False:
        return "finished", None
    return None, None


def _fault(error: str, status: int, message: str) -> Fault:
    kind = _FAULTS.get(error) or kind_of_status(status)
    if _LIMIT_REACHED.search(message):
        kind = "quota"
    overloaded = kind == "outage" and says_overloaded(status, f"{error} {message}")
    return Fault(kind=kind, message=message, overloaded=overloaded)


def _charges(message: Json) -> list[Charge]:
    """Returns what a message is billed for, which is nothing if the CLI made it up."""
    model = message["model"].text
    if model in ("", "<synthetic>"):
        return []
    return charges_of(model, model, message["usage"])


def _total(model: str, usage: Json) -> Charge:
    tokens = Tokens(
        input=usage["inputTokens"].count,
        cache_read=usage["cacheReadInputTokens"].count,
        cache_write=usage["cacheCreationInputTokens"].count,
        output=usage["outputTokens"].count,
    )
    return Charge(
        model=model,
        tokens=tokens,
        cache_write_1h=usage["cacheCreationEphemeral1hInputTokens"].count,
        unpriced=("web_search_requests",) if usage["webSearchRequests"].count else (),
        is_total=True,
    )


def _usage(output: Output, result: Json, started: dict[str, list[Charge]]) -> Usage:
    """Works out a run's usage from three sources.

    The CLI's totals hold every call. The transcripts hold most, one by one, and survive a kill.
    Stdout has each request's usage only as it was when the reply began.
    """
    finished: dict[str, list[Charge]] = {}
    saved = Json()
    for transcript in session_files(output, _TRANSCRIPTS):
        for line in transcript:
            if line["type"].text == "cost-state":
                saved = line
            elif line["type"].text == "assistant" and (charges := _charges(line["message"])):
                finished[line["message"]["id"].text] = charges
    messages = started | finished
    seen = [charge for charges in messages.values() for charge in charges]
    by_model = (result or saved)["modelUsage"].items()
    totals = [_total(model, usage) for model, usage in by_model]
    if not (_sum(totals).total or _sum(seen).total):
        return Usage(models=() if result and not started else None)
    if _sum(totals).total < _sum(seen).total:
        # The totals are missing, or leave out passes. They may still know of calls to other models.
        others = [each for each in totals if not any(_is_part(part, each) for part in seen)]
        unknown = len(started.keys() - finished.keys())
        return Usage(
            models=price_charges([*seen, *others]),
            complete=not unknown,
            requests=len(messages),
            unknown_requests=unknown,
        )
    is_guess = (not result and saved["hasUnknownModelCost"]) or any(
        usage["costBasis"].text == "unknown" for _, usage in by_model
    )
    usd = result["total_cost_usd"].usd if result else saved["totalCostUSD"].usd
    known = [charge for charges in finished.values() for charge in charges]
    return Usage(
        models=price_charges(part for total in totals for part in _split(total, known, seen)),
        tool_cost_usd=None if is_guess else usd or None,
        requests=len(messages),
    )


def _sum(charges: Sequence[Charge]) -> Tokens:
    return sum((charge.tokens for charge in charges), Tokens())


def _is_part(charge: Charge, total: Charge) -> bool:
    """A total may be named with a region, or with `[1m]`."""
    return charge.model in total.model or total.model.partition("[")[0] in charge.model


def _split(total: Charge, known: Sequence[Charge], seen: Sequence[Charge]) -> list[Charge]:
    """A model's total as its known charges, and whatever is left over.

    A total states no terms, so it takes them from the messages that were `seen`.
    """
    parts = [charge for charge in seen if _is_part(charge, total)]
    unpriced = [*total.unpriced, *(item for part in parts for item in part.unpriced)]
    terms = parts[0].terms if parts else {}
    if any(part.terms != terms for part in parts):
        terms = {}
        unpriced.append("requests whose terms are not recorded")
    total = total.model_copy(update={"terms": terms, "unpriced": tuple(unpriced)})

    own = [charge for charge in known if charge.model == total.model]
    rest = {name: getattr(total.tokens, name) - getattr(_sum(own), name) for name in BUCKETS}
    if min(rest.values()) < 0:
        return [total]
    if not any(rest.values()):
        return own
    for_an_hour = max(0, total.cache_write_1h - sum(charge.cache_write_1h for charge in own))
    left = total.model_copy(update={"tokens": Tokens(**rest), "cache_write_1h": for_an_hour})
    return [*own, left]


def _text(content: Json) -> str:
    return content.text or "\n".join(block["text"].text for block in content if block["text"])


def _events(event: Json) -> Iterator[Event]:
    for name in _lost_servers(event):
        yield Event("error", f"{mcp.FAILED}: {name}")
    if event["subtype"].text == "api_retry":
        delay_ms = event["retry_delay_ms"].count
        yield Event("error", f"Retrying after an API error: {event['error'].text}", delay_ms / 1000)
    for block in event["message"]["content"]:
        kind = block["type"].text
        if kind == "text":
            yield Event("error" if event["error"] else "message", block["text"].text)
        elif kind == "thinking":
            yield Event("thinking", block["thinking"].text)
        elif kind == "tool_use":
            given = block["input"]
            subject = (given[key].text for key in _SUBJECTS)
            yield Event("tool", f"{block['name'].text} {next(filter(None, subject), '')}".strip())
        elif kind == "tool_result":
            yield Event("result", _text(block["content"]))
