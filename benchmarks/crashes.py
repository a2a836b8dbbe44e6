"""Kills a run at 50 seeded random moments, in each sandbox.

    python benchmarks/crashes.py [--kills N] [--seed N] [local] [docker]

It fails if a finished take is lost or repeated, the store or the cache does not open, or a
container or process outlives the next run. The agent is scripted. Docker needs .ci/base-image.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.cache.crashes import crash
from tests.cache.team import Team
from tests.support.shop import Shop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sandboxes", nargs="*", default=["local", "docker"])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ.setdefault("DOCKER_CONFIG", os.path.expanduser("~/.docker"))
    for name in list(os.environ):
        if name.startswith(("BERBENCH_", "XDG_")) or name.upper().endswith("_PROXY"):
            del os.environ[name]
    print("| sandbox | kills | cells | agents cut short |\n|---|---|---|---|")
    for sandbox in args.sandboxes:
        with tempfile.TemporaryDirectory() as top, Team(Shop(f"{top}/shop"), Path(top)) as team:
            tally = crash(team, sandbox, args.kills, args.seed)
        print(f"| {sandbox} | {tally.kills} | {tally.cells} | {tally.cut_short} |", flush=True)


if __name__ == "__main__":
    main()
