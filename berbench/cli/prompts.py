"""`berbench challenge lint` and `berbench challenge write`."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack
from dataclasses import asdict

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output
from berbench.cli.params import BUDGET_VARIABLE, ids_argument
from berbench.cli.signals import stopping_on_signals
from berbench.errors import EXIT_CHECK_FAILED, BerbenchError, Interrupted
from berbench.text import plural

_COLOURS = {"error": "red", "warning": "yellow", "failed": "red", "unfair": "yellow"}


@cloup.command("lint")
@ids_argument
@click.option(
    "--fix",
    is_flag=True,
    help="Remove identifiers and merge noise, and append the names and texts that the tests need.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def lint(ids: tuple[str, ...], fix: bool, as_json: bool) -> None:
    """Find prompts that give the fix away, or say too little.

    Exits 1 on errors, and 0 on warnings alone.

    \b
    Example:
      berbench challenge lint 123 --fix
    """
    bench = berbench.open()
    challenges = api.challenges.load(bench, ids)
    found = []
    for each in challenges:
        for finding in api.challenges.lint(bench, each, fix=fix):
            found.append((each.id, finding))
            if not as_json:
                _say_finding(each.id, finding)
    problems = [(id, finding) for id, finding in found if finding.level != "fixed"]
    errors = [(id, finding) for id, finding in problems if finding.level == "error"]
    if as_json:
        findings = [{"challenge": id, **asdict(finding)} for id, finding in found]
        output.say_json({"checked": [each.id for each in challenges], "findings": findings})
    elif not challenges:
        output.note("There are no challenges yet.")
        output.next_step("berbench challenge scan")
    else:
        counts = f"{plural(len(errors), 'error')}, {plural(len(problems) - len(errors), 'warning')}"
        checked = plural(len(challenges), "challenge")
        output.say(f"{checked} checked: {counts if problems else 'ok'}.")
        named = [each.id for each in challenges] if ids else []
        _advise(problems, named, are_valid=all(each.file.opted_in for each in challenges))
    if errors:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)


def _say_finding(id: str, finding: api.challenges.Finding) -> None:
    if finding.level == "fixed":
        output.say(f"{id}: {finding.message}")
    else:
        text = f"{finding.where}: {finding.level}: {finding.message}"
        output.say(text, fg=_COLOURS[finding.level])


def _advise(
    problems: list[tuple[str, api.challenges.Finding]], named: list[str], are_valid: bool
) -> None:
    errors = [(id, finding) for id, finding in problems if finding.level == "error"]
    fixable = sorted({id for id, finding in problems if finding.fixable})
    with_fix = output.command(["challenge", "lint", *fixable, "--fix"])
    if any(finding.fixable for _, finding in errors):
        output.next_step(with_fix)
    elif errors and errors[0][1].in_context:
        again = output.command(["challenge", "lint", *named])
        output.next_step(f"take those lines out of the context, then: {again}")
    elif errors:
        output.next_step(output.command(["challenge", "edit", errors[0][0]]))
    else:
        if fixable:
            output.note(f"To mend what needs no judgement: {with_fix}")
        if any(not finding.fixable for _, finding in problems):
            command = output.command(["challenge", "write", *named, "--model", "MODEL"])
            output.note(f"To have a model write fair prompts: {command}")
        if are_valid:
            output.next_step("berbench experiment create NAME TOOL/MODEL/EFFORT...")
        else:
            output.next_step(output.command(["challenge", "validate", *named]))


@cloup.command("write")
@ids_argument
@click.option(
    "--model",
    required=True,
    metavar="MODEL",
    help="A catalogue name, an API id, or TOOL/MODEL for a model of a tool's file.",
)
@click.option("--all", "every", is_flag=True, help="Also write the prompts that lint passes.")
@click.option(
    "--budget",
    type=click.FloatRange(0),
    envvar=BUDGET_VARIABLE,
    metavar="USD",
    help="Start no request that is expected to take the spend past USD.",
)
@click.option("--dry-run", is_flag=True, help="Print the plan and its price, and ask no model.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before spending.")
@click.option("--json", "as_json", is_flag=True, help="Print the plan, or what was done, as JSON.")
def write(
    ids: tuple[str, ...],
    model: str,
    every: bool,
    budget: float | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Have a model write the issue that a careful maintainer would have filed.

    It sees the pull request's text, the hidden tests, their failure and the base, but never the
    fix. Without IDs, it writes the prompts that are raw commit messages, or that lint warns of.
    A prompt that a person edited stays, and no reply is paid for twice.

    \b
    Example:
      berbench challenge write --model opus-5 --dry-run
    """
    plan = api.prompts.plan(berbench.open(), model, ids, every=every)
    if dry_run:
        plan.check(budget)
        _show_plan(plan, as_json)
        return
    stop = threading.Event()
    with ExitStack() as stack:

        def confirm(plan: api.prompts.WritePlan) -> None:
            if ids or not plan.assignments:
                for id, why in plan.skipped.items():
                    output.note(f"{id}: skipped: {why}")
            output.note("\n".join(plan.summary()))
            if not yes and (plan.to_buy or plan.paid_cells):
                output.confirm(f"Write {plural(len(plan.assignments), 'prompt')}?", "written")
            stack.enter_context(stopping_on_signals(stop))

        outcomes, spent = api.prompts.write(
            plan,
            budget=budget,
            confirm=confirm,
            on_outcome=None if as_json else _say_outcome,
            stop=stop,
        )
    if as_json:
        done = {"outcomes": list(map(asdict, outcomes)), "skipped": dict(plan.skipped)}
        cost = {"cost_usd": spent.usd if spent.exact else None, "cost_at_least_usd": spent.usd}
        output.say_json({"model": plan.writer.model.id, **done, **cost})
    from berbench.cli.progress import spend_in_words  # which `--help` need not wait for

    if spend := spend_in_words(spent, budget):
        output.note(spend)
    _conclude(outcomes, interrupted=stop.is_set())


def _show_plan(plan: api.prompts.WritePlan, as_json: bool) -> None:
    if plan.warning:
        output.warn(plan.warning)
    if as_json:
        output.say_json(plan.as_json())
    else:
        output.say(str(plan))
    if plan.assignments:
        output.next_step(output.command(arg for arg in sys.argv[1:] if arg != "--dry-run"))


def _say_outcome(outcome: api.prompts.Outcome) -> None:
    text = f"{outcome.challenge}: {outcome.status}: {outcome.message}"
    output.say(text, fg=_COLOURS.get(outcome.status))
    for finding in outcome.findings:
        _say_finding(outcome.challenge, finding)


def _conclude(outcomes: list[api.prompts.Outcome], interrupted: bool) -> None:
    written, unfair, failed = (
        [each.challenge for each in outcomes if each.status == status]
        for status in ("written", "unfair", "failed")
    )
    if unfair:
        command = output.command(["challenge", "exclude", unfair[0], "--reason", "TEXT"])
        output.note(f"A prompt that is called unfair stays as it was. If you agree: {command}")
    again = "Their prompts are unchanged. The same command tries only those again."
    if interrupted:
        raise Interrupted(f"Interrupted: {plural(len(failed), 'challenge')} not done.", again)
    if failed:
        raise BerbenchError(f"{plural(len(failed), 'prompt')} could not be written.", again)
    if written or unfair:
        output.next_step(output.command(["challenge", "review", *written, *unfair]))
