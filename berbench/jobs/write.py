"""The model that writes prompts: where it is, how it is reached, and what its reply means."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from berbench.agents.adapters import adapter_for
from berbench.agents.credentials import find_credentials
from berbench.agents.models import model_of
from berbench.agents.redirects import refuse_redirects
from berbench.agents.registry import Registry, Tool
from berbench.agents.step import Step, resolve_step
from berbench.config.challenge import Challenge
from berbench.config.files import MAX_PATCH_BYTES, read_bytes
from berbench.config.project import Project
from berbench.config.tool import ModelSpec, StepSpec
from berbench.errors import BerbenchError, UserError
from berbench.models.catalogue import provider_of, require_model
from berbench.models.client import CHAT, MESSAGES, RESPONSES
from berbench.models.gateway.upstream import Upstream
from berbench.records.base import canonical, digest
from berbench.records.prompt import WrittenPrompt
from berbench.records.take import Take
from berbench.store import Store, layout
from berbench.store.kinds import PROMPT

UNFAIR = "UNFAIR:"
MAX_WORDS = 2000
REVISION = 1  # of the instructions. It is raised only when a prompt is worth paying for again

_MIN_WORDS = 5
_MAX_REASON = 500
_PROVIDERS = {
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": ("https://api.openai.com", "OPENAI_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
}
_AGENTS = {"anthropic": "claude-code", "openai": "codex"}
_REFUSAL = re.compile(
    r"(?:(?:I[' ]a?m |I )?(?:sorry|apologi[sz]e|afraid)|unfortunately|as an AI)\b"
    r"|I(?: can ?not| can't| won't| will not| must decline| refuse|[' ]a?m (?:unable|not able))"
    r"(?: to)?(?:\.| (?:help|assist|comply|write|provide|do|fulfil+|complete|create|answer)\b)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Writer:
    """A model that can write prompts."""

    name: str  # as the user gave it
    model: ModelSpec  # with its API id
    provider: str  # whose protocol it is likeliest to speak; empty if nothing tells
    agent: Step | None  # the built-in that can run it on a subscription

    @property
    def routes(self) -> tuple[str, ...]:
        """The routes to try. A compatible server may have any of them."""
        if not self.model.endpoint:
            return ({"anthropic": MESSAGES, "openai": RESPONSES}.get(self.provider, CHAT),)
        if self.provider == "anthropic":
            return MESSAGES, CHAT, RESPONSES
        if self.agent:  # which would itself speak this protocol to the endpoint
            return RESPONSES, CHAT, MESSAGES
        return CHAT, RESPONSES, MESSAGES

    def keys(self, challenge: Challenge, text: str) -> tuple[str, str]:
        """Gives the keys of the first request for a prompt, and of the one after a leak.

        They leave out the tests' log, which differs between machines, and the way to the model.
        """
        recipe = {
            "revision": REVISION,
            "model": self.model.id,
            "endpoint": self.model.endpoint.rstrip("/"),
            "base_commit": challenge.base_commit,
            "tests_patch": digest(challenge.tests_patch),
            "text": " ".join(text.split()),
        }
        return digest(canonical(recipe)), digest(canonical(recipe | {"after_a_leak": True}))

    def upstream(self, project: Project) -> Upstream | None:
        """Finds the API with its key, or gives None if only the agent has a login."""
        url = self.model.endpoint.rstrip("/")
        variable = self.model.key_env
        if not url:
            url, usual = _PROVIDERS[self.provider]
            variable = variable or usual
            if variable == usual and not self.agent:
                refuse_redirects(urlsplit(url).netloc)
        if self.agent and self.agent.tool.builtin and not self.model.endpoint:
            found = find_credentials(self.agent, project.settings)
            key = found.env.get(self.agent.tool.builtin.key_variable)
            if found.api:
                key = found.api.key
            if not key:
                return None
        else:
            key = _key(variable, self.name)
        if bundle := project.settings.agent.ca_bundle:
            return Upstream(url, key, read_bytes(Path(bundle), MAX_PATCH_BYTES))
        return Upstream(url, key)


def _key(variable: str | None, who: str) -> str:
    if not variable:
        return ""
    key = os.environ.get(variable, "").strip()
    if not key:
        raise UserError(
            f"{who} needs {variable} in the environment.", f"Set it with: export {variable}=..."
        )
    if not (key.isascii() and key.isprintable()):  # the error of sending it would quote it
        raise UserError(
            f"{variable} has a line break or another odd character.", "A key is one line of ASCII."
        )
    return key


def find_writer(project: Project, name: str) -> Writer:
    """Reads a catalogue name, an API id, or TOOL/MODEL. It needs no key."""
    registry = Registry(project)
    tool_name, _, model_name = name.partition("/")
    if model_name:
        return _of_tool(registry.get(tool_name, "--model"), model_name, name)
    for tool in map(registry.get, _AGENTS.values()):
        if isinstance(tool, Tool) and model_of(tool, name):
            return _of_tool(tool, name, name)
    for tool in registry.tools():
        if any(name in layer.models for layer in tool.layers):
            return _of_tool(tool, name, name)
    model = require_model(name, "--model")
    return Writer(name, model, provider_of(model.id), agent=None)


def _of_tool(tool: object, model_name: str, name: str) -> Writer:
    if not isinstance(tool, Tool) or tool.kind == "control":
        raise UserError(
            f"--model: {name.partition('/')[0]} has no model of its own.",
            "Name a model of the catalogue, or of an agent's or a script's file.",
        )
    step = resolve_step(tool, StepSpec.alone("write", model=model_name), lambda *_: "--model")
    model = step.model.model_copy(update={"id": step.recipe.model})
    for provider, agent in _AGENTS.items():
        if agent == tool.name:
            return Writer(name, model, provider, step)
    provider = provider_of(model.id) or tool.file.gateway or ""
    if model.endpoint:
        provider = tool.file.gateway or provider
    elif provider not in _PROVIDERS:
        raise UserError(
            f"--model: nothing says where {name} is served.",
            f"Give it an `endpoint` in the file of {tool.name}, such as http://localhost:8080.",
        )
    return Writer(name, model, provider, agent=None)


def stored(store: Store, key: str) -> WrittenPrompt | None:
    """Finds the earliest reply to a request that is of use."""
    return next((each for each in store.records(PROMPT, key) if not each.problem), None)


def last_message(take: Take, folder: Path, agent: Step) -> str:
    """Gives what the agent said at the end of a take that was made in `folder`."""
    if take.fault:
        raise BerbenchError(take.fault.message, cause=take.fault.kind)
    [result] = take.steps
    if result.ending != "finished":
        raise BerbenchError(f"{agent.tool.name} did not finish: {result.ending}")
    adapter = adapter_for(agent.tool.name, agent.tool.kind)
    log = layout.step_folder(folder, 0, result.name) / layout.STDOUT
    lines = log.read_text(encoding="utf-8", errors="replace").split("\n")
    events = (event for line in lines for event in adapter.events(line))
    messages = [event.text for event in events if event.kind == "message"]
    return messages[-1] if messages else ""


def read_reply(reply: str) -> tuple[str, str]:
    """Gives the issue, or else the reason why the challenge is unfair. Raises BerbenchError."""
    text = reply.replace("\r\n", "\n").replace("\0", "").strip()
    if text.startswith("<think>"):  # a local server leaves a model's reasoning in its text
        text = text.partition("</think>")[2].strip()
    if fenced := re.fullmatch(r"(`{3,})(?:markdown|md|text)\n(.*)\n\1", text, re.DOTALL):
        text = fenced[2].strip()
    if not text:
        raise BerbenchError("the reply is empty")
    if unfair := re.search(rf"^[#* ]*{UNFAIR}\**(.*)", text, re.MULTILINE | re.DOTALL):
        reason = " ".join(unfair[1].split())[:_MAX_REASON]
        if not reason:
            raise BerbenchError("the reply calls the challenge unfair, and gives no reason")
        return "", reason
    if _REFUSAL.match(text.replace("\u2019", "'")):
        raise BerbenchError(f"the model refused: {' '.join(text.split())[:200]}")
    text = re.sub(r"\A(?:[^\n#`]*\n+){1,2}?(?:---\n+)?(?=# )", "", text)  # "Here is the issue:"
    words = len(re.findall(r"\w+", text))
    is_data = re.match(r'(?:```json\s*)?(?:\{\s*["}]|\[\s*[{"\]])|<(?:!doctype|html)', text, re.I)
    if is_data or words < _MIN_WORDS:
        raise BerbenchError(f"the reply is not an issue: {' '.join(text.split())[:80]}")
    if words > MAX_WORDS:
        raise BerbenchError(f"the reply has {words:,} words, and the limit is {MAX_WORDS:,}")
    return text + "\n", ""
