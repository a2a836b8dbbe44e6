"""One tiny real request for each key and model, to learn what no free check can tell."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from berbench.agents.credentials import find_credentials
from berbench.agents.protocol import Credentials
from berbench.agents.step import Step
from berbench.config.files import MAX_PATCH_BYTES, read_bytes
from berbench.config.pricing import Rates
from berbench.config.project import Project
from berbench.config.settings import Settings
from berbench.doctor.checks import Diagnosis
from berbench.errors import BerbenchError, UserError
from berbench.models.client import CHAT, GEMINI, MESSAGES, RESPONSES, ask
from berbench.models.gateway.upstream import Upstream
from berbench.models.ledger import Ledger, Total
from berbench.models.prices import cost_of, price_charges
from berbench.records.take import ModelRequest
from berbench.records.usage import Charge, Tokens, Usage
from berbench.store.layout import Layout
from berbench.text import listed, plural

_SYSTEM = "Be brief."
_QUESTION = "Say OK."
_TOKENS = Tokens(input=30, output=16)  # OpenAI takes no lower limit on the output
_SECONDS = 60
_ROUTES = {
    "claude-code": (MESSAGES,),
    "codex": (RESPONSES,),
    "anthropic": (MESSAGES,),
    "openai": (CHAT, RESPONSES),
    "gemini": (GEMINI,),
}
# Mistral and some other servers say this with the status 400.
_NO_SUCH_MODEL = re.compile(r"(invalid|unknown|not a valid)[ _]model", re.IGNORECASE)
_RUN_ONE = "To try it, run one challenge: berbench run EXPERIMENT --challenge ID"
# What each cause means, and its fix.
_CAUSES = {
    "credentials": (
        "The key was refused",
        "Put a current key that may use this model in {credential}.",
    ),
    "unknown_model": (
        "The server does not know this model",
        "Check the model's id and any `endpoint`, and that the account may use the model.",
    ),
    "quota": (
        "The account has no quota left",
        "Add credit to the account, or raise its spending limit.",
    ),
    "rate_limit": (
        "The account is being throttled",
        "Try again in a minute. A run waits this out; if it lasts, lower --concurrency.",
    ),
    "unreachable": (
        "The server cannot be reached",
        "Check the network, HTTPS_PROXY and any `endpoint`. If a proxy has its own certificate, "
        "set `agent.ca_bundle` in config.yaml.",
    ),
    "outage": (
        "The server gave no proper answer",
        "Try again later. If it lasts, check the provider's status page, and any `endpoint`.",
    ),
    "rejected": (
        "The server rejected the request",
        f"The agent's own requests may fare better. {_RUN_ONE}",
    ),
}


@dataclass(frozen=True)
class Probe:
    """One request to one model, with one key."""

    model: str
    upstream: Upstream
    routes: tuple[str, ...]  # two agents may need different protocols of one server
    credential: str = field(compare=False)  # where the key was found

    @property
    def name(self) -> str:
        key = f"with {self.credential}" if self.upstream.key else "without a key"
        return f"{self.model} at {self.upstream.host} {key}"


def describe(probes: Sequence[Probe], rates: Mapping[str, Rates]) -> list[str]:
    """Says what will be sent, to whom, and at what price."""
    forge = "One free request goes to the forge, if the repository has one."
    if not probes:
        return [f"There is no model to ask, so this costs nothing. {forge}"]
    price = sum((_price(probe, rates) for probe in probes), Total())
    return [
        f'It will send "{_SYSTEM} {_QUESTION}", and nothing of the repository, to '
        f"{plural(len(probes), 'model')}, for at most {_TOKENS.output} tokens each:",
        *(f"  {probe.name}" for probe in probes),
        f"That will cost {in_words(price, 'about ')}. {forge}",
    ]


def _price(probe: Probe, rates: Mapping[str, Rates]) -> Total:
    """Works out about what the request costs, if its reply is as long as it may be."""
    used = price_charges([Charge(model=probe.model, tokens=_TOKENS)])
    cost = cost_of(Usage(models=used, complete=True), rates)
    return Total(cost.at_least, unknown_requests=int(cost.usd is None))


def in_words(total: Total, qualifier: str = "") -> str:
    """Gives an amount that may be far below a cent."""
    amount = f"{qualifier}${total.usd:.4f}"
    if 0 < total.usd < 0.0001:
        amount = "less than $0.0001"
    if total.exact:
        return amount if total.usd else "nothing"
    unknown = f"an unknown amount for {plural(total.unknown_requests, 'request')}"
    return f"{amount}, and {unknown}" if total.usd else unknown


def plan_probes(project: Project, steps: Iterable[Step]) -> tuple[list[Probe], list[Diagnosis]]:
    """Gives the requests to send, and says of the other models why nothing is sent for them.

    It finds each step's key as a run would. Steps with the same key and model share a request.
    """
    probes = []
    untried = defaultdict(list)
    for step in steps:
        if step.tool.kind == "control":
            continue
        found = _probe_or_why_not(project, step)
        if isinstance(found, Probe):
            probes.append(found)
        else:
            untried[found].append("/".join(filter(None, [step.tool.name, step.model_name])))
    named = (replace(why, name=listed(sorted(set(names)))) for why, names in untried.items())
    return list(dict.fromkeys(probes)), list(named)


def _probe_or_why_not(project: Project, step: Step) -> Probe | Diagnosis:
    try:
        found = _credentials(step, project.settings)
    except UserError as error:
        return Diagnosis("", "failed", f"Nothing was sent. {error.message}", error.hint, "not_sent")
    if not (found.api and step.recipe.model):
        detail = f"Not tried: {_obstacle(step, found)}."
        return Diagnosis("", "warning", detail, _RUN_ONE, "not_tried")
    bundle = project.settings.agent.ca_bundle
    trusted = read_bytes(Path(bundle), MAX_PATCH_BYTES) if bundle else b""
    upstream = Upstream(found.api.url.rstrip("/"), found.api.key, trusted)
    model = step.recipe.model
    protocol = step.tool.name if step.tool.builtin else step.tool.file.gateway
    routes = _ROUTES.get(protocol or "", (CHAT, RESPONSES, MESSAGES))
    if not step.model.endpoint:
        model = model.removeprefix(f"{protocol}/")  # LiteLLM's spelling, which it does not send
        if protocol == "openai":
            routes = (RESPONSES,)  # the only one that has all of OpenAI's models
    return Probe(model, upstream, routes, step.model.key_env or found.description or "`key_env`")


def _credentials(step: Step, settings: Settings) -> Credentials:
    """Finds a step's key as for the gateway, even where the settings keep runs from using it."""
    found = find_credentials(step, settings)
    if not settings.agent.gateway:
        agent = settings.agent.model_copy(update={"gateway": True})
        with suppress(UserError):
            return find_credentials(step, settings.model_copy(update={"agent": agent}))
    return found


def _obstacle(step: Step, found: Credentials) -> str:
    if found.api:
        return "the tool chooses its own model"
    if not step.tool.builtin:
        return "it has no `gateway` or `endpoint`, so nothing says which API it calls"
    if step.recipe.options.get("provider"):
        return f"{found.description} is set, but only the agent itself can ask Bedrock"
    return f"there is a login in {found.description}, but only the agent itself can use it"


def send(probe: Probe, rates: Mapping[str, Rates]) -> tuple[Diagnosis, Total]:
    """Makes the request, without waiting out a rate limit. Gives what it showed, and its cost."""
    problem = ""
    with TemporaryDirectory() as folder:  # the store's ledger is for work that has a result
        account = Ledger(Layout(Path(folder)), rates).open("doctor", "live")
        try:
            ask(
                probe.upstream,
                probe.routes,
                probe.model,
                system=_SYSTEM,
                question=_QUESTION,
                max_tokens=_TOKENS.output,
                account=account,
                stop=threading.Event(),
                seconds=_SECONDS,
            )
        except BerbenchError as error:  # also for a reply that the limit cut short, which is fine
            problem = error.message
    requests = account.requests()
    if not requests:
        return _failure(probe, "rejected", problem), account.total
    request = requests[-1]
    if request.fault == "unknown_model":  # a route that was tried later may only be missing
        request = requests[0]
    return _diagnosis(probe, request, problem), account.total


def _diagnosis(probe: Probe, request: ModelRequest, problem: str) -> Diagnosis:
    if request.error or request.status != 200:
        return _failure(probe, _cause(request), request.error or problem)
    if not request.complete:
        detail = "The server answered, but did not say what the request used."
        fix = "Reports will show no cost for it. Check that the `endpoint` is a model's API."
        return Diagnosis(probe.name, "warning", detail, fix, "no_usage")
    return Diagnosis(probe.name, "ok", f"answered in {request.seconds:.1f}s")


def _cause(request: ModelRequest) -> str:
    if request.status is None:
        return "unreachable" if request.complete else "outage"  # complete: it was never sent
    if request.fault and request.fault in _CAUSES:
        return request.fault
    return "unknown_model" if _NO_SUCH_MODEL.search(request.error) else "rejected"


def _failure(probe: Probe, cause: str, said: str) -> Diagnosis:
    meaning, fix = _CAUSES[cause]
    fix = fix.format(credential=probe.credential)
    if cause == "credentials" and not probe.upstream.key:
        meaning = "The server wants a key"
        fix = "Give the model a `key_env`: the name of the variable that holds its key."
    return Diagnosis(probe.name, "failed", f"{meaning} ({said.rstrip('.')}).", fix, cause)
