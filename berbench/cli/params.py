"""The arguments and options that several commands share."""

import re
from datetime import UTC, datetime, timedelta

import click
import cloup

from berbench.cli import completion

BUDGET_VARIABLE = "BERBENCH_BUDGET"
_DAYS = {"day": 1, "week": 7, "month": 30.44, "year": 365.25}
_MOST_DAYS = 100_000  # before any commit, and after the first year that a datetime can hold


def _moment(_: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    """Reads a date, which is in UTC like those that are shown. --until takes in the whole day."""
    if text is None:
        return None
    text = text.strip()
    if ago := re.fullmatch(rf"(\d{{1,5}})[ .]?({'|'.join(_DAYS)})s?(?:[ .]ago)?", text):
        days = min(int(ago[1]) * _DAYS[ago[2]], _MOST_DAYS)
        return datetime.now(UTC) - timedelta(days=days)
    try:
        moment = datetime.fromisoformat(text)
        if re.fullmatch(r"[\dW-]{7,10}", text):
            moment = moment.replace(tzinfo=UTC)
            if option.name == "until":
                moment += timedelta(days=1, seconds=-1)
        moment.timestamp()  # fails at the ends of the calendar
    except (ValueError, OverflowError):
        raise click.BadParameter(f"write '{text}' as 2026-01-31 or '6 months ago'.") from None
    return moment


since_option = cloup.option(
    "--since",
    metavar="DATE",
    callback=_moment,
    help="Only pull requests that landed from then on: 2026-01-31, or '6 months ago'.",
)
until_option = cloup.option(
    "--until", metavar="DATE", callback=_moment, help="Only those that landed by the end of then."
)
no_api_option = cloup.option("--no-api", is_flag=True, help="Use local history only.")

ids_argument = cloup.argument(
    "ids", nargs=-1, metavar="[ID]...", shell_complete=completion.challenges
)
challenge_option = cloup.option(
    "--challenge",
    "--task",
    "only",
    multiple=True,
    metavar="ID",
    shell_complete=completion.challenges,
    help="Use this challenge alone. Repeat it for more.",
)
budget_option = cloup.option(
    "--budget",
    type=click.FloatRange(0),
    envvar=BUDGET_VARIABLE,
    metavar="USD",
    help="Spend at most USD, and start no cell that is expected to need more than is left.",
)
