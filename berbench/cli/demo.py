"""`berbench demo`."""

import os
import shlex
import threading
from contextlib import chdir
from pathlib import Path

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output
from berbench.cli.challenge_harvest import show_scan
from berbench.cli.progress import Display
from berbench.cli.run import show_result
from berbench.cli.signals import stopping_on_signals
from berbench.cli.validate import show_validations
from berbench.errors import BerbenchError, Interrupted

_ON_YOUR_OWN = """
No model ran: the agents above are scripts, and their tokens and costs are made up.

Look around:
  cd {root}
  berbench report cell demo 101
  berbench report demo --html
  berbench report demo --html --summary
  berbench run demo --no-race --dry-run

Then try real agents on your own repository:
  cd /path/to/your/repository
  berbench setup
  berbench experiment create smoke claude-code/opus-5/high codex/gpt-5.6-terra/medium
  berbench run smoke --dry-run"""


@cloup.command(epilog="Example: berbench demo --dir /tmp/shop")
@cloup.option(
    "--dir",
    "folder",
    type=click.Path(path_type=Path),
    help="Where to make the repository. By default, in a new temporary folder.",
)
@cloup.option(
    "--sandbox", type=click.Choice(["local", "docker"]), default="local", show_default=True
)
def demo(folder: Path | None, sandbox: str) -> None:
    """Make a small repository, and race scripted agents on its pull requests.

    It takes the same steps as a real benchmark, and needs no key and no network.
    """
    from berbench.demo import EXPERIMENT, make_repository, places

    root, results = places(folder)
    make_repository(root, sandbox, results)
    output.note(f"Made a repository with merged pull requests in {root}")
    os.environ.pop("BERBENCH_CACHE", None)
    bench = berbench.open(root)
    stop = threading.Event()
    with chdir(root):  # so that paths are shown as the commands would show them
        output.note("\n$ berbench challenge scan --no-api --create", bold=True)
        with api.challenges.PullRequests(bench, use_api=False) as pulls:
            show_scan(pulls, pulls.scan(), create=True)

        output.note("\n$ berbench challenge validate", bold=True)
        with Display() as display, stopping_on_signals(stop):
            validations = bench.validate(on_event=display.show, stop=stop)
        valid = show_validations(validations)
        if stop.is_set():
            raise Interrupted
        if valid < len(validations):
            raise BerbenchError("The demo's challenges do not validate here.")

        output.note(f"\n$ berbench run {EXPERIMENT} --yes", bold=True)
        with Display() as display, stopping_on_signals(stop):
            result = bench.run(EXPERIMENT, on_event=display.show, stop=stop, trust_scripts=True)
        show_result(result)
    output.say(_ON_YOUR_OWN.format(root=shlex.quote(str(root))))
