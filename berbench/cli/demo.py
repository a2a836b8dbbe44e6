"""`berbench demo`."""

import os
import shlex
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING

import click
import cloup

from berbench.cli import berbench, output

if TYPE_CHECKING:
    from berbench.records.recipe import SandboxKind

_ON_YOUR_OWN = """
No model ran: the agents above are scripts, and their tokens and costs are made up.

Look around:
  cd {root}
  berbench report demo --html

Then try real agents on your own repository:
  cd /path/to/your/repository
  berbench init && berbench doctor
  berbench challenge scan --create
  berbench challenge validate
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
@click.pass_context
def demo(ctx: click.Context, folder: Path | None, sandbox: "SandboxKind") -> None:
    """Make a small repository, and benchmark scripted agents on its pull requests.

    It uses the same commands as a real benchmark, and needs no key and no network.
    """
    from berbench.demo import EXPERIMENT, make_repository
    from berbench.paths import data_dir
    from berbench.records.base import digest

    if folder:
        root = folder.expanduser().resolve()
        results = data_dir() / f"demo-{digest(str(root))[:8]}"
    else:
        parent = Path(tempfile.mkdtemp(prefix="berbench-demo-")).resolve()
        root, results = parent / "shop", parent / "results"
    make_repository(root, sandbox, results)
    output.note(f"Made a repository with merged pull requests in {root}")

    os.environ.pop("BERBENCH_CACHE", None)
    ctx.meta[output.IN_DEMO] = True
    with chdir(root):
        for name, *args in (
            ("challenge", "scan", "--no-api", "--create"),
            ("challenge", "validate"),
            ("run", EXPERIMENT, "--yes"),
        ):
            output.note(f"\n$ {output.command([name, *args])}", bold=True)
            command = berbench.get_command(ctx, name)
            assert command
            with command.make_context(name, args, parent=ctx) as context:
                command.invoke(context)
    output.say(_ON_YOUR_OWN.format(root=shlex.quote(str(root))))
