"""How many pull requests `berbench setup` makes valid, and what building their images costs.

    python -m benchmarks.environments yield REPOSITORY... [--each 12] [--years 5]
    python -m benchmarks.environments cold REPOSITORY [--want 30]

Each takes paths of full clones, works in copies of them, and needs a Docker engine. Add
`--image python=mirror.example/python:{version}` for each language that has a mirror.
"""

import argparse
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

import yaml

import berbench
from berbench import api
from berbench.challenges.environments import toolchains

# With these, the tests ran and passed with the fix, so the environment is not to blame.
CANNOT_FAIL = ("base_passes", "flaky_tests", "unstable_ids")


def run(*argv: object, cwd: Path | None = None, stdin: str = "") -> str:
    words = list(map(str, argv))
    return subprocess.run(words, cwd=cwd, input=stdin, stdout=subprocess.PIPE, text=True).stdout


def ber(clone: Path, *arguments: object) -> dict:
    return json.loads(run(sys.executable, "-m", "berbench", *arguments, "--json", cwd=clone))


@contextmanager
def bare_clone(repository: Path, images: dict[str, str]) -> Iterator[Path]:
    """Gives a clone with no setting but `environment.images`, and with an empty store."""
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder, "clone")
        run("git", "clone", "-q", "--shared", repository, clone)
        (clone / ".ber/bench").mkdir(parents=True, exist_ok=True)
        (clone / ".ber/bench/config.yaml").write_text(
            yaml.dump({"environment": {"images": images}})
        )
        os.environ["BERBENCH_RESULTS"] = str(Path(folder, "results"))
        os.environ["XDG_CACHE_HOME"] = str(Path(folder, "cache"))
        yield clone


def spread(clone: Path, each: int, years: int) -> tuple[dict[str, date], date]:
    """Picks candidates at even steps back from the newest, and gives that one's day too."""
    with api.challenges.PullRequests(berbench.open(clone), use_api=False) as pulls:
        found = [it for it in pulls.scan() if not it.left_out and not it.doubt]
    days = {it.id: date.fromisoformat(it.date) for it in found}
    newest = max(days.values(), default=date.today())
    picked = {}
    for step in range(min(each, len(days))):
        target = newest - timedelta(days=365.25 * years * (step + 0.5) / each)
        id = min(days, key=lambda id: abs(days[id] - target))
        picked[id] = days.pop(id)
    return picked, newest


def language_of(clone: Path, id: str) -> str:
    path = clone / ".ber/bench/challenges" / id / "challenge.yaml"
    name = re.search(r"environments/(.*)-\w+/Dockerfile", path.read_text() if path.exists() else "")
    return "+".join(re.findall("[a-z]+", name[1])) if name else "none"


def measure_yield(repositories: Sequence[Path], each: int, years: int, images: dict) -> None:
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for repository in repositories:
        with bare_clone(repository, images) as clone:
            days, newest = spread(clone, each, years)
            if not days:
                continue
            result = ber(clone, "setup", *days, "--no-api")
            causes = {it["challenge"]: it["cause"] for it in result["refused"]}
            for id, day in days.items():
                age = (newest - day).days // 365
                names = (f"language {language_of(clone, id)}", f"age {age} to {age + 1} years")
                for name in (*names, f"repository {repository.name}"):
                    groups[name][causes.get(id, "valid")] += 1
    print(f"{'':32}{'tried':>6}{'cannot fail':>13}{'valid':>7}{'yield':>7}  other causes")
    for name, counts in sorted(groups.items()):
        unable = sum(counts[cause] for cause in CANNOT_FAIL)
        able = counts.total() - unable
        share = f"{counts['valid'] / able:.0%}" if able else ""
        others = [f"{it} {n}" for it, n in counts.items() if it not in ("valid", *CANNOT_FAIL)]
        row = f"{name:32}{counts.total():>6}{unable:>13}{counts['valid']:>7}{share:>7}"
        print(f"{row}  {', '.join(others)}".rstrip())


@contextmanager
def uncached(images: dict[str, str]) -> Iterator[dict[str, str]]:
    """Gives the engine's toolchain images new identities, so that no step on them is cached."""
    name = f"berbench-cold-{secrets.token_hex(4)}"
    present = run("docker", "images", "--format", "{{.Repository}}:{{.Tag}}").split()
    tags = []
    for language, versions in toolchains.KNOWN.items():
        for version in versions:
            if (image := toolchains.image(language, version, images)) in present:
                tags.append(f"{name}/{language}:{version}")
                run("docker", "build", "-qt", tags[-1], "-", stdin=f"FROM {image}\nENV COLD={name}")
    if not tags:
        sys.exit("Pull the toolchains' images first: their download is not part of the measure.")
    try:
        yield {language: f"{name}/{language}:{{version}}" for language in toolchains.KNOWN}
    finally:
        run("docker", "rmi", *tags)


def measure_cold(repository: Path, want: int, images: dict[str, str]) -> None:
    with uncached(images) as fresh, bare_clone(repository, fresh) as clone:
        started = time.monotonic()
        result = ber(clone, "setup", "--want", want, "--no-api")
        cold = time.monotonic() - started
        valid = result["valid"]
        if not valid:
            sys.exit("No challenge is valid, so there is nothing to compare.")
        started = time.monotonic()
        again = ber(clone, "challenge", "validate", *valid, "--repeat", 3)
        warm = time.monotonic() - started
    print(f"{len(valid)} valid of {result['candidates']}, in {result['environments']} environments")
    print(f"setup from cold: {cold:.0f} s, or {cold / len(valid):.1f} s for each valid challenge")
    print(f"validating them again: {warm:.0f} s, with {len(again['valid'])} valid")
    print(f"ratio: {cold / warm:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["yield", "cold"])
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--each", type=int, default=12, help="candidates of each repository")
    parser.add_argument("--years", type=int, default=5, help="to spread them over")
    parser.add_argument("--want", type=int, default=30, help="valid challenges, from cold")
    parser.add_argument("--image", action="append", default=[], metavar="LANGUAGE=IMAGE")
    options = parser.parse_args()
    images = dict(each.split("=", 1) for each in options.image)
    repositories = [path.resolve() for path in options.repositories]
    if options.measure == "yield":
        measure_yield(repositories, options.each, options.years, images)
    else:
        for repository in repositories:
            measure_cold(repository, options.want, images)


if __name__ == "__main__":
    main()
