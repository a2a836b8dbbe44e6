"""Script tools and ACP agents: any agent that a shell command can start."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from berbench.agents import acp
from berbench.agents.definition import builtin_module
from berbench.agents.protocol import (
    USAGE_FILE,
    AgentResult,
    Credentials,
    Event,
    EventKind,
    Launch,
    Output,
    SandboxPaths,
)
from berbench.agents.reading import faulted, last_words
from berbench.agents.step import Step
from berbench.errors import UserError, suggest
from berbench.loose_json import Json
from berbench.models.prices import price_charges
from berbench.records.usage import BUCKETS, Charge, Tokens, Usage

NOT_MY_FAULT = 75
_BASE_URLS = {
    "BERBENCH_GATEWAY": "",
    "ANTHROPIC_BASE_URL": "",
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",
}
_GEMINI_URLS = {"GOOGLE_GEMINI_BASE_URL": "", "GEMINI_API_BASE": "/v1beta"}
_EVENT_LINE = '{"berbench":'
# The package's commands come first. Its Node.js comes last, and so hides none of the project's.
_OWN_PATH = 'export PATH="$0/bin:$PATH:$0/node/bin"; exec "$@"'
_CANNOT_EXECUTE = (126, 127)
# sh and Python exit with 2 when they cannot open, or parse, the script that they were given.
_CANNOT_OPEN = re.compile(
    r"^exit status 2: \S+: (?:\d+: )?(?:can(?:no|')t open|(?:-c: line \d+: )?syntax error)", re.I
)
# Most clients take one file in place of the system's, so the extra trust is joined to that.
_TRUST = """
all=$HOME/.berbench-ca.pem
cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt "$0" >"$all" 2>/dev/null
export SSL_CERT_FILE="$all" REQUESTS_CA_BUNDLE="$all" CURL_CA_BUNDLE="$all" NODE_EXTRA_CA_CERTS="$0"
exec "$@"
"""


class Script:
    """The adapter of a user's tool and of a shipped agent, and the base of a plug-in's."""

    artifacts = (USAGE_FILE,)

    def check(self, step: Step, sandbox: str) -> None:
        if step.tool.shipped and (efforts := builtin_module(step.tool.name).EFFORTS) is not None:
            require_effort(step, efforts)

    def launch(
        self, step: Step, paths: SandboxPaths, credentials: Credentials, prompt: str
    ) -> Launch:
        launch = self.command(step, paths, prompt)
        argv = launch.argv
        if step.tool.file.install:
            argv = ["/bin/sh", "-c", _OWN_PATH, paths.install, *argv]
        if paths.ca_bundle:
            argv = ["/bin/sh", "-c", _TRUST, paths.ca_bundle, *argv]
        env = {name: value for name, value in launch.env.items() if name not in step.recipe.env}
        if paths.gateway:
            env |= {name: paths.gateway + path for name, path in _BASE_URLS.items()}
            if step.tool.file.gateway == "gemini":
                env |= {name: paths.gateway + path for name, path in _GEMINI_URLS.items()}
        launch = replace(launch, argv=argv, env=env, grace_seconds=2)
        return acp.through_client(launch, step, paths) if step.tool.speaks_acp else launch

    def command(self, step: Step, paths: SandboxPaths, prompt: str) -> Launch:
        """Says how the agent itself starts. The user's `env` wins over what this sets."""
        if step.tool.shipped:
            launch: Launch = builtin_module(step.tool.name).command(step, paths, prompt)
            return launch
        run = step.recipe.run.replace("{tooldir}", shlex.quote(paths.tooldir))
        args = shlex.join(paths.filled(step.recipe.args))
        argv = ["/bin/sh", "-c", f"{run} {args}" if args else run]
        return Launch(argv, prompt.encode(errors="replace"))

    def read(self, step: Step, output: Output) -> AgentResult:
        usage, notes = _usage(step, output)
        code = output.exit.code
        if output.exit.stopped:
            return faulted("interrupted", "Interrupted.", usage, notes)
        if output.exit.timed_out:
            return AgentResult("timeout", usage, notes=notes)
        if step.tool.speaks_acp:
            return acp.result_of_turn(step, output, usage, notes=notes)
        if code == NOT_MY_FAULT:
            message = f"{step.tool.name} says that the fault is not its own: {last_words(output)}"
            return faulted("tool", message, usage, notes)
        if code and _never_started(step, output, usage):
            message = f"{step.tool.name} could not start: {last_words(output)}"
            return faulted("tool", message, usage, notes)
        return AgentResult("failed" if code else "finished", usage, notes=notes)

    def events(self, line: str) -> Sequence[Event]:
        """A line is a message, unless it is an event: `{"berbench": KIND, "text": TEXT}`."""
        if not line.startswith(_EVENT_LINE):  # nearly every line, of which a page reads millions
            return [Event("message", line.rstrip())] if line.strip() else []
        event = Json.parse(line)
        said = event["text"].text
        if event["berbench"].text == "end":
            return [Event("error", said)] if said else []
        for kind in get_args(EventKind):
            if kind == event["berbench"].text:
                return [Event(kind, said)] if said else []
        return [Event("message", line.rstrip())]


def require_effort(step: Step, efforts: Sequence[str]) -> None:
    """Refuses an effort that the agent cannot pass on, since it would run at another."""
    if step.recipe.effort not in (*efforts, ""):
        raise UserError(
            f"{step.tool.name} cannot ask its model for the effort '{step.recipe.effort}'.",
            suggest(step.recipe.effort, efforts) or "Leave the effort out.",
        )


def _never_started(step: Step, output: Output, usage: Usage) -> bool:
    """Whether the agent did nothing at all. The status is the same if a late command is missing."""
    if output.worked or usage.tool_cost_usd or (usage.tokens and usage.tokens.total):
        return False
    if step.tool.shipped or output.exit.code in _CANNOT_EXECUTE:
        return True
    return not output.stdout and bool(_CANNOT_OPEN.match(last_words(output)))


def _usage(step: Step, output: Output) -> tuple[Usage, tuple[str, ...]]:
    file = next((file for file in output.files if file.path == USAGE_FILE), None)
    if file is None:
        return Usage(), ()
    data = Json.parse(file.content)
    if file.kind == "symlink" or not isinstance(data.value, dict):
        return Usage(), ("The usage file is not a JSON object, and was ignored.",)
    given = {name: value for name, value in data.items() if value.value is not None}
    bad = [name for name in BUCKETS if name in given and not given[name].is_count]
    models = None
    if not bad and given.keys() & BUCKETS:
        tokens = Tokens(**{name: data[name].count for name in BUCKETS})
        models = price_charges([Charge(model=step.recipe.model, tokens=tokens, is_total=True)])
    if "cost_usd" in given and data["cost_usd"].usd is None:
        bad.append("cost_usd")
    notes = [f"The usage file's '{name}' is not a valid amount, and was ignored." for name in bad]
    if unknown := sorted(given.keys() - {*BUCKETS, "cost_usd"}):
        notes.append(f"The usage file has unknown fields: {', '.join(unknown)[:100]}.")
    return Usage(models=models, tool_cost_usd=data["cost_usd"].usd), tuple(notes)
