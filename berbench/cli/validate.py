"""`berbench challenge validate`."""

from typing import TYPE_CHECKING

import click
import cloup

from berbench.cli import output
from berbench.cli.params import ids_argument
from berbench.errors import EXIT_CHECK_FAILED, BerbenchError, Interrupted, UserError
from berbench.text import plural

if TYPE_CHECKING:
    from berbench.jobs.validate import Validation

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
def validate(
    ids: tuple[str, ...], repeat: int | None, concurrency: int | None, verbose_build: bool
) -> None:
    """Prove that the hidden tests fail at the base and pass with the reference patch.

    It is free. Only a validated challenge takes part in runs.
    """
    from berbench.config.challenge import load_challenges
    from berbench.config.project import Project
    from berbench.graph.progress import Progress
    from berbench.graph.session import Session
    from berbench.graph.validate import validate_all
    from berbench.plan.exam import exam_of
    from berbench.store import Store
    from berbench.store.address import open_cache

    project = Project.find()
    challenges = load_challenges(project, ids)
    if not challenges:
        raise UserError("There are no challenges yet.", "Find some with: berbench challenge scan")
    exams = [exam_of(project, challenge) for challenge in challenges]
    progress = Progress(verbose_build=verbose_build)
    store = Store(project.results, progress.warn)
    session = Session(project, store, progress, concurrency=1, cache=open_cache(project, store))
    with session, session.catching_signals():
        results = validate_all(session, exams, repeat, concurrency)

    valid = 0
    for challenge, exam in zip(challenges, exams, strict=True):
        result = results[challenge.id]
        if isinstance(result, Interrupted):
            continue
        output.say(f"challenge {challenge.id}", bold=True)
        if isinstance(result, BerbenchError):
            output.error(result.message, result.hint)
            continue
        if result.proof or challenge.file.opted_in:
            # Two true values are the opt-in, so they are written only with a proof.
            gold_pass = result.gold_pass and (bool(result.proof) or not result.base_fail)
            challenge.record_validation(result.base_fail, gold_pass, exam.grader.key)
        _show(result)
        valid += bool(result.proof)
    if session.stop.is_set():
        raise Interrupted(hint="Finished proofs are saved: the same command resumes.")
    if len(challenges) > 1:
        output.say(f"{valid} of {len(challenges)} challenges are valid.")
    if valid:
        output.next_step("berbench experiment create NAME TOOL/MODEL/EFFORT...")
    if valid < len(challenges):
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)


def _show(validation: "Validation") -> None:
    for name, holds in (("base_fail", validation.base_fail), ("gold_pass", validation.gold_pass)):
        output.say(f"  {name}: {str(holds).lower()}", fg="green" if holds else "red")
    if proof := validation.proof:
        for title, tests in (
            ("fail-to-pass", proof.fail_to_pass),
            ("pass-to-pass", proof.pass_to_pass),
            ("flaky, set aside", proof.flaky),
            ("failing before the pull request too, set aside", proof.tolerated),
        ):
            if tests:
                output.say(f"  {title}: {plural(len(tests), 'test')}")
            for test in tests[:_MAX_LISTED] if title != "pass-to-pass" else ():
                output.say(f"    {test[:150]}")
        if proof.weak:
            output.say("  graded by exit code alone, which is weaker than by named tests")
    for warning in validation.warnings:
        output.warn(warning)
    if not validation.proof:
        output.error(validation.problem, validation.hint)
