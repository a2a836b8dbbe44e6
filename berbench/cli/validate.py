"""`berbench challenge validate`."""

import threading
from collections.abc import Mapping

import click
import cloup

import berbench
from berbench.cli import output
from berbench.cli.params import ids_argument
from berbench.cli.progress import Display
from berbench.cli.signals import stopping_on_signals
from berbench.errors import EXIT_CHECK_FAILED, BerbenchError, Interrupted
from berbench.text import plural

_MAX_LISTED = 5


@cloup.command(epilog="Example: berbench challenge validate 123 124")
@ids_argument
@cloup.option(
    "--repeat",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Run the tests N times, even if there is a proof already. A new proof takes 3.",
)
@cloup.option(
    "--concurrency", type=click.IntRange(1), metavar="N", help="Validate N challenges at a time."
)
@cloup.option("--verbose-build", is_flag=True, help="Show the output of image builds.")
@cloup.option("--json", "as_json", is_flag=True, help="Print JSON.")
def validate(
    ids: tuple[str, ...],
    repeat: int | None,
    concurrency: int | None,
    verbose_build: bool,
    as_json: bool,
) -> None:
    """Prove that the hidden tests fail at the base and pass with the reference patch.

    It is free. Only a validated challenge takes part in runs.
    """
    stop = threading.Event()
    with Display(verbose_build) as display, stopping_on_signals(stop):
        found = berbench.open().validate(
            ids, repeat=repeat, concurrency=concurrency, on_event=display.show, stop=stop
        )
    valid = _show_json(found) if as_json else show_validations(found)
    if stop.is_set():
        raise Interrupted(hint="Finished proofs are saved: the same command resumes.")
    if valid and not as_json:
        output.next_step("berbench experiment create NAME TOOL/MODEL/EFFORT...")
    if valid < len(found):
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)


def show_validations(found: "Mapping[str, berbench.Validation | BerbenchError]") -> int:
    """Prints what became of each challenge, and returns how many are valid."""
    valid = 0
    first_with: dict[str, str] = {}  # by error, since many challenges may share one
    for id, validation in found.items():
        if isinstance(validation, Interrupted):
            continue
        output.say(f"challenge {id}", bold=True)
        if isinstance(validation, BerbenchError):
            output.say(f"  cause: {validation.cause}", fg="red")
            first = first_with.setdefault(validation.message, id)
            if first == id:
                output.error(validation.message, validation.hint)
            else:
                output.say(f"  The error is that of challenge {first}.")
        else:
            _show(validation)
            valid += bool(validation.proof)
    if len(found) > 1:
        output.say(f"{valid} of {len(found)} challenges are valid.")
    return valid


def _show_json(found: "Mapping[str, berbench.Validation | BerbenchError]") -> int:
    """Prints the valid challenges and the refusals as JSON, and returns how many are valid."""
    valid = []
    refused: list[object] = []
    unfair: list[object] = []
    for id, validation in found.items():
        if isinstance(validation, Interrupted):
            continue
        log = None
        listing = refused
        if isinstance(validation, BerbenchError):
            message = validation.message
        else:
            for warning in validation.warnings:
                output.warn(f"{id}: {warning}")
            if validation.proof:
                valid.append(id)
                listing = unfair
            message = validation.problem
            log = validation.log and str(validation.log)
        if validation.cause:
            entry = {"challenge": id, "cause": validation.cause, "message": message}
            listing.append(entry | {"hint": validation.hint, "log": log})
    output.say_json({"valid": valid, "refused": refused, "unfair": unfair})
    return len(valid)


def _show(validation: "berbench.Validation") -> None:
    for name, holds in (("base_fail", validation.base_fail), ("gold_pass", validation.gold_pass)):
        output.say(f"  {name}: {str(holds).lower()}", fg="green" if holds else "red")
    if not validation.proof:
        output.say(f"  cause: {validation.cause}", fg="red")
    if proof := validation.proof:
        for title, tests in (
            ("fail-to-pass", proof.fail_to_pass),
            ("pass-to-pass", proof.pass_to_pass),
            ("flaky, set aside", proof.flaky),
            ("failing before the pull request too, set aside", proof.tolerated),
        ):
            if tests:
                output.say(f"  {title}: {plural(len(tests), 'test')}")
            if title != "pass-to-pass":
                for test in tests[:_MAX_LISTED]:
                    output.say(f"    {test[:150]}")
                if len(tests) > _MAX_LISTED:
                    output.say(f"    and {len(tests) - _MAX_LISTED} more")
        if proof.weak:
            output.say("  graded by exit code alone, which is weaker than by named tests")
    for warning in validation.warnings:
        output.warn(warning)
    if not validation.proof:
        output.error(validation.problem, validation.hint)
    elif validation.cause:
        output.warn(f"{validation.cause}: {validation.problem} {validation.hint}")
