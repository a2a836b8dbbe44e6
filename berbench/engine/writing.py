"""Written prompts as paid results. Each request has a key, so none is paid for twice."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from berbench.challenges import brief
from berbench.challenges.rewrite import Assignment
from berbench.config.challenge import Challenge
from berbench.config.pricing import Rates
from berbench.config.project import Project
from berbench.engine.budget import Quote
from berbench.engine.ensure import Results, Wanted
from berbench.engine.machine import ready_steps, require_confinement
from berbench.errors import BerbenchError, Interrupted
from berbench.jobs.sandboxes import SandboxFactory, provider_of
from berbench.jobs.solve import Job, solve
from berbench.jobs.write import Writer, last_message, read_reply, stored
from berbench.models.client import ask
from berbench.models.ledger import Account
from berbench.models.prices import cost_of, price_charges
from berbench.plan.cells import Cell
from berbench.plan.configs import Config
from berbench.plan.exam import exam_of
from berbench.plan.hosts import checked_hosts
from berbench.records.base import now
from berbench.records.prompt import WrittenPrompt
from berbench.records.recipe import Solver
from berbench.records.run import ConfigLabel
from berbench.records.usage import Charge, Tokens, Usage
from berbench.sandbox.protocol import Provider
from berbench.sandbox.source import Source
from berbench.store import layout
from berbench.store.kinds import PROMPT

# The share of the material and the most output tokens: in full, and for a small context.
_SIZES = ((1, 16_000), (0.2, 2_000))
_HALTING = ("credentials", "quota", "unknown_model")
# For the low and the high end of a price. Output includes reasoning.
_CHARACTERS_PER_TOKEN = (4, 2.5)
_OUTPUT_TOKENS = (300, 3_000)
_AGENT_TOKENS = (15_000, 100_000)  # its own instructions, and the files that it reads


def price_of(
    writer: Writer, parts: Mapping[str, str], rates: Mapping[str, Rates], by_agent: bool
) -> tuple[float, float] | None:
    """Guesses the low and the high end of one request, in USD. None if the model has no price."""
    characters = len(brief.INSTRUCTIONS) + len(brief.request(parts))
    ends = []
    for end in (0, 1):
        sent = round(characters / _CHARACTERS_PER_TOKEN[end])
        if by_agent:
            sent += _AGENT_TOKENS[end]
        tokens = Tokens(input=sent, output=_OUTPUT_TOKENS[end])
        used = price_charges([Charge(model=writer.model.id, tokens=tokens, is_total=True)])
        usd = cost_of(Usage(models=used), rates).usd
        if usd is None:
            return None
        ends.append(usd)
    return ends[0], ends[1]


class PromptWriter:
    """Gets a writer's replies, from any thread. Close it to clear its sandboxes away."""

    def __init__(self, project: Project, writer: Writer, results: Results) -> None:
        self._project = project
        self._writer = writer
        self._results = results
        self._halt = ""  # what went wrong, if it would for every request
        self._cleanup = ExitStack()
        self._lock = threading.Lock()
        self._sandboxes: SandboxFactory | None = None

    def close(self) -> None:
        self._cleanup.close()

    def reply(self, assignment: Assignment, after_a_leak: bool) -> WrittenPrompt:
        """Finds the reply, or buys it."""
        challenge = assignment.challenge
        parts = assignment.parts
        key = assignment.keys[after_a_leak]
        store = self._results.store

        def record(account: Account, **outcome: str) -> WrittenPrompt:
            return WrittenPrompt(
                id=account.id,
                key=key,
                created_at=now(),
                challenge=challenge.id,
                model=self._writer.model.id,
                usage=account.usage(),
                **outcome,
            )

        def quote() -> Quote:
            by_agent = not self._writer.upstream(self._project)
            price = price_of(self._writer, parts, self._results.ledger.rates, by_agent)
            # The low end keeps a small budget usable. What earlier requests cost soon replaces it.
            return Quote("a prompt", costs=price[:1] if price else ())

        wanted = Wanted(
            PROMPT,
            key,
            f"the prompt of {challenge.id}",
            find=partial(stored, store, key),
            quote=quote,
            salvage=partial(record, problem="the process that asked for it was killed"),
        )
        system = brief.INSTRUCTIONS
        if after_a_leak:
            system += brief.AFTER_A_LEAK

        def make(account: Account) -> WrittenPrompt:
            try:
                answer = answering(account)
                (account.folder / layout.REPLY).write_text(answer, encoding="utf-8")
                text, unfair = read_reply(answer)
            except BerbenchError as error:
                if error.cause in _HALTING:
                    self._halt = error.message
                return record(account, problem=error.message)
            return record(account, text=text, unfair=unfair)

        if found := wanted.find():
            return found
        with self._results.holding(wanted):
            if found := wanted.find():
                return found
            if self._results.stop.is_set():
                raise Interrupted
            if self._halt:
                raise BerbenchError(f"not asked, after {self._halt}")
            answering = self._prepare(challenge, key, system, parts)
            made, _ = self._results.ensure(wanted, make)
        return made

    def _prepare(
        self, challenge: Challenge, key: str, system: str, parts: Mapping[str, str]
    ) -> Callable[[Account], str]:
        """Gets everything ready, so that all that the question needs is an account."""
        upstream = self._writer.upstream(self._project)
        if not upstream:
            task = f"{system}\nYou may read the repository. Change nothing in it.\n\n"
            return self._prepare_agent(challenge, key, task + brief.request(parts))

        def answering(account: Account) -> str:
            for share, max_tokens in _SIZES:
                question = brief.request(parts, share)
                _keep_request(account, f"{system}\n{question}")
                try:
                    return ask(
                        upstream,
                        self._writer.routes,
                        self._writer.model.id,
                        system=system,
                        question=question,
                        max_tokens=max_tokens,
                        account=account,
                        stop=self._results.stop,
                    )
                except BerbenchError as error:
                    if error.cause != "overflow":
                        raise
            raise BerbenchError("even a fifth of the request does not fit the model's context")

        return answering

    def _prepare_agent(self, challenge: Challenge, key: str, task: str) -> Callable[[Account], str]:
        """The agent works as in a cell: in the challenge's sandbox, which holds only the base."""
        agent = self._writer.agent
        assert agent
        label = ConfigLabel(
            name=self._writer.name, tool=agent.tool.name, kind="agent", steps=(agent.name,)
        )
        solver = Solver(
            steps=(agent.recipe,),
            allow_hosts=checked_hosts(self._project, agent.hosts, agent.tool.name),
        )
        config = Config(label, (agent,), solver, warnings=(), paths=())
        exam = replace(exam_of(self._project, challenge), prompt=task)
        job = Job(Cell(key, exam, config, config.solver, attempt=1))
        provider = provider_of(self._project)
        with self._lock:  # one installs the CLI, while the others wait
            sandboxes = self._started(provider)
            image = sandboxes.image(exam.environment)
            require_confinement(provider, config)
            steps = ready_steps(self._project, config, image, rates=self._results.ledger.rates)

        def answering(account: Account) -> str:
            _keep_request(account, task)
            take = solve(job, steps, sandboxes, self._results.store, None, account)
            return last_message(take, account.folder, agent)

        return answering

    def _started(self, provider: Provider) -> SandboxFactory:
        if not self._sandboxes:
            project = self._project
            provider.check()
            sandboxes = SandboxFactory(
                provider,
                partial(Source.of, project.git),
                project.own_hosts,
                self._results.stop,
            )
            self._sandboxes = self._cleanup.enter_context(sandboxes)
        return self._sandboxes


def _keep_request(account: Account, text: str) -> None:
    (account.folder / layout.REQUEST).write_text(text, encoding="utf-8", errors="replace")
