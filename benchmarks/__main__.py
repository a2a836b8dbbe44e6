"""Measures berbench beside its baselines, and prints a Markdown table.

Every figure is a median of wall times, from rounds in which the contestants take turns. All agents
are scripted. The exit status is 1 if a row could not be measured; a missed target is a result.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from benchmarks import (
    gateway,
    html_report,
    no_op,
    overhead,
    peers,
    scan,
    sleepers,
    start_up,
    table,
    versions,
)
from benchmarks.timing import Bench, NotMeasured

GROUPS: dict[str, Callable[[Bench], Iterable[table.Row]]] = {
    "help": start_up.rows,
    "no-op": no_op.rows,
    "html": html_report.rows,
    "local": overhead.local,
    "docker": overhead.docker,
    "large-local": overhead.large_local,
    "large-docker": overhead.large_docker,
    "sleepers": sleepers.rows,
    "scan": scan.rows,
    "gateway": gateway.rows,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench --", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(GROUPS)}")
    parser.add_argument("--quick", action="store_true", help="small and once, to try the harness")
    parser.add_argument("--keep", action="store_true", help="keep the repositories, to profile in")
    parser.add_argument("--against", metavar="REV", help="let this commit take turns in every row")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in GROUPS]:
        parser.error(f"no row is called {unknown[0]}. Choose from: {', '.join(GROUPS)}")

    _leave_own_settings_behind()
    with ExitStack() as cleanup:
        folder = _folder("versions", args.keep, cleanup)
        try:
            earlier = [versions.of_commit(args.against, folder)] if args.against else []
            installed = [versions.of_checkout(folder), *earlier]
        except NotMeasured as error:
            parser.error(f"berbench could not be installed: {error}")
        print(f"{table.hardware()} The peers run on Python {peers.PYTHON}.\n")
        print(table.head([version.name for version in earlier]), flush=True)
        names = args.names or GROUPS
        measured = [_measure(name, installed, quick=args.quick, keep=args.keep) for name in names]
    return 0 if all(measured) else 1


def _leave_own_settings_behind() -> None:
    """No key, proxy, telemetry hook or PYTHONDONTWRITEBYTECODE reaches what is measured."""
    os.environ.setdefault("DOCKER_CONFIG", os.path.expanduser("~/.docker"))
    for name in list(os.environ):
        if name not in ("PATH", "TMPDIR", "LANG") and not name.startswith("DOCKER_"):
            del os.environ[name]
    os.environ["GIT_CONFIG_NOSYSTEM"] = "1"


def _folder(name: str, keep: bool, cleanup: ExitStack) -> Path:
    prefix = f"bench-{name}-"
    if not keep:
        return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=prefix))).resolve()
    folder = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    print(f"{name}: kept in {folder}", file=sys.stderr)
    return folder


def _measure(name: str, installed: list[versions.Version], *, quick: bool, keep: bool) -> bool:
    start = time.monotonic()
    with ExitStack() as cleanup:
        folder = _folder(name, keep, cleanup)
        os.environ["HOME"] = str(folder)
        for version in installed:
            version.home.mkdir()
        try:
            for row in GROUPS[name](Bench(folder, cleanup, quick, versions=installed)):
                print(row.markdown(judged=not quick), flush=True)
        except (NotMeasured, FileNotFoundError, EOFError) as error:
            print(f"| {name} | | | | | **not measured** |", flush=True)
            print(f"{name}: {error}", file=sys.stderr)
            return False
    print(f"{name}: took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return True


if __name__ == "__main__":
    sys.exit(main())
