"""How many pull requests `berbench setup` makes valid, and what building their images costs.

    python -m benchmarks.environments yield REPOSITORY... [--each 12] [--years 5] [--keep FOLDER]
    python -m benchmarks.environments cold REPOSITORY [--want 30]
    python -m benchmarks.environments repobench REPOSITORY [--want 30]
    python -m benchmarks.environments validation REPOSITORY [--want 30] [--against REV] [--rounds 3]

Each takes paths of full clones, works in copies of them, and needs a Docker engine. Add
`--image python=mirror.example/python:{version}` for each language that has a mirror.
`repobench` does what `cold` does, and then has repobench validate as many tasks. It needs a
project with a uv.lock, and micromamba. `validation` has this checkout and an earlier commit
take turns to validate the same challenges, once each has its images.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import date, timedelta
from pathlib import Path

import yaml
from uv import find_uv_bin

import berbench
from benchmarks import timing, versions
from benchmarks.peers import REPOBENCH
from berbench import api
from berbench.challenges.environments import toolchains
from berbench.engine.events import Event

# With these, the tests ran and passed with the fix, so the environment is not to blame.
CANNOT_FAIL = ("base_passes", "flaky_tests", "unstable_ids")


def run(*argv: object, cwd: Path | None = None, stdin: str = "") -> str:
    words = list(map(str, argv))
    return subprocess.run(words, cwd=cwd, input=stdin, stdout=subprocess.PIPE, text=True).stdout


def ber(clone: Path, *arguments: object) -> dict:
    return json.loads(run(sys.executable, "-m", "berbench", *arguments, "--json", cwd=clone))


def bare_clone(repository: Path, folder: Path, images: dict[str, str]) -> Path:
    """Gives a clone with no setting but `environment.images`, and with a store of its own."""
    clone = folder / "clone"
    if not clone.exists():
        timing.run(["git", "clone", "-q", "--shared", repository, clone])
        config = clone / ".ber/bench/config.yaml"
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(yaml.dump({"environment": {"images": images}}))
    os.environ["BERBENCH_RESULTS"] = str(folder / "results")
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    return clone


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


def outcomes(clone: Path, ids: Sequence[str]) -> dict[str, str]:
    """Gives `valid`, or the cause of the refusal, for each id. It tries only those without one."""
    record = clone.with_name("outcomes.json")
    found = json.loads(record.read_text()) if record.exists() else {}

    def note(event: Event) -> None:
        if event.kind == "finished":
            print(event, file=sys.stderr)
            found[event.subject] = re.findall(r"\w+", event.text)[-1]
            record.write_text(json.dumps(found))

    if untried := [id for id in ids if id not in found]:
        funnel = api.setup.run(berbench.open(clone), untried, use_api=False, on_event=note)
        found |= dict.fromkeys(funnel.valid, "valid")
    return found


def measure_yield(
    repositories: Sequence[Path], folder: Path, *, each: int, years: int, images: dict[str, str]
) -> None:
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for repository in repositories:
        clone = bare_clone(repository, folder / repository.name, images)
        days, newest = spread(clone, each, years)
        found = outcomes(clone, list(days))
        for id, day in days.items():
            age = (newest - day).days // 365
            names = (f"language {language_of(clone, id)}", f"age {age} to {age + 1} years")
            for name in (*names, f"repository {repository.name}"):
                groups[name][found.get(id, "untried")] += 1
    print(f"{'':32}{'tried':>6}{'cannot fail':>13}{'valid':>7}{'yield':>7}  other causes")
    for name, counts in sorted(groups.items()):
        unable = sum(counts[cause] for cause in CANNOT_FAIL)
        able = counts.total() - unable
        share = f"{counts['valid'] / able:.0%}" if able else ""
        others = [f"{it} {n}" for it, n in counts.items() if it not in ("valid", *CANNOT_FAIL)]
        row = f"{name:32}{counts.total():>6}{unable:>13}{counts['valid']:>7}{share:>7}"
        print(f"{row}  {', '.join(others)}".rstrip())


@contextmanager
def uncached(images: dict[str, str], *, keep: bool) -> Iterator[dict[str, str]]:
    """Gives the engine's toolchain images new identities, so that no step on them is cached."""
    name = f"berbench-cold-{secrets.token_hex(4)}"
    present = run("docker", "images", "--format", "{{.Repository}}:{{.Tag}}").split()
    tags = []
    for language, known in toolchains.KNOWN.items():
        for version in known:
            if (image := toolchains.image(language, version, images)) in present:
                tags.append(f"{name}/{language}:{version}")
                run("docker", "build", "-qt", tags[-1], "-", stdin=f"FROM {image}\nENV COLD={name}")
    if not tags:
        sys.exit("Pull the toolchains' images first: their download is not part of the measure.")
    try:
        yield {language: f"{name}/{language}:{{version}}" for language in toolchains.KNOWN}
    finally:
        if not keep:
            run("docker", "rmi", *tags)


def measure_cold(
    repository: Path, folder: Path, *, want: int, images: dict[str, str], keep: bool
) -> float:
    """Gives the seconds that `setup` takes for each valid challenge, with no build cache."""
    if folder.exists():
        sys.exit(f"{folder} exists, so the start would not be cold. Name another with --keep.")
    with uncached(images, keep=keep) as fresh:
        clone = bare_clone(repository, folder, fresh)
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
    return cold / len(valid)


def measure_repobench(repository: Path, folder: Path, want: int) -> float:
    """Gives the seconds that repobench takes for each valid task, with an empty cache of uv's."""
    program = REPOBENCH.program()
    clone = folder / "repobench"
    timing.run(["git", "clone", "-q", "--shared", repository, clone])
    timing.run(["git", "remote", "remove", "origin"], clone)  # so that it asks no forge
    # The commands that its `init` suggests, but with the Python that has the dependencies.
    tests = "uv run --no-sync python -m pytest"
    commands = {"install_command": "uv sync --frozen", "test_command": tests}
    config = {
        "project": commands | {"regression_command": tests},
        "repository": {"lookback_days": 3650},
        "benchmark": {"size": want},
    }
    (clone / "repobench.yml").write_text(json.dumps(config))
    # uv is installed with berbench, in a folder that need not be on the PATH.
    env = os.environ | {"PATH": f"{os.environ['PATH']}{os.pathsep}{Path(find_uv_bin()).parent}"}
    build = [program, "benchmark", "build", "--stop-when-sufficient"]
    seconds = timing.run([program, "analyze"], clone, env).seconds
    seconds += timing.run(build, clone, env).seconds
    with closing(sqlite3.connect(clone / ".repobench/state.db")) as database:
        statuses = [row[0] for row in database.execute("SELECT status FROM tasks")]
    valid = statuses.count("VALID")
    print(f"{REPOBENCH}: {valid} valid of {len(statuses)}")
    print(f"from cold: {seconds:.0f} s, or {seconds / valid:.1f} s for each valid task")
    return seconds / valid


def measure_validation(
    repository: Path, folder: Path, *, want: int, images: dict[str, str], against: str, rounds: int
) -> None:
    clone = bare_clone(repository, folder, images)
    valid = ber(clone, "setup", "--want", want, "--no-api")["valid"]
    # The first release refuses these settings, and validation reads neither.
    (clone / ".ber/bench/config.yaml").unlink()
    for path in clone.glob(".ber/bench/challenges/*/challenge.yaml"):
        path.write_text(re.sub(r"(?m)^  suite: .*\n", "", path.read_text()))
    both = [versions.of_checkout(folder), versions.of_commit(against, folder)]
    trials = []
    for version in both:
        own = shutil.copytree(clone, folder / f"clone-{version.name}", symlinks=True)
        env = os.environ | {"BERBENCH_RESULTS": f"{own}-results", "XDG_CACHE_HOME": f"{own}-cache"}
        command = [version.program, "challenge", "validate", *valid, "--repeat", "3"]
        trials.append(timing.timed([*command, "--concurrency", "2"], cwd=own, env=env))
    for trial in trials:  # which builds the images, and is not counted
        trial()
    # The machine's speed drifts by more than the two differ. A round is ours, theirs twice and
    # ours again, so that a steady drift slows both alike.
    bench = timing.Bench(folder, ExitStack(), False, both)
    times = [bench.medians(trials, rounds=2, warm_up=False)[0] for _ in range(rounds)]
    ours, theirs = map(statistics.mean, zip(*times, strict=True))
    print(f"validating {len(valid)} challenges: {ours:.1f} s, and {theirs:.1f} s with {against}")
    print(f"ratio: {ours / theirs:.2f}")
    print("in each round:", *(f"{our / their:.2f}" for our, their in times))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["yield", "cold", "repobench", "validation"])
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--each", type=int, default=12, help="candidates of each repository")
    parser.add_argument("--years", type=int, default=5, help="to spread them over")
    parser.add_argument("--want", type=int, default=30, help="valid challenges, from cold")
    parser.add_argument("--image", action="append", default=[], metavar="LANGUAGE=IMAGE")
    parser.add_argument("--against", default="b86c472", metavar="REV", help="for `validation`")
    parser.add_argument("--rounds", type=int, default=3, help="for `validation`")
    parser.add_argument("--keep", type=Path, help="a folder to work in; `yield` resumes there")
    options = parser.parse_args()
    images = dict(each.split("=", 1) for each in options.image)
    repositories = [path.resolve() for path in options.repositories]
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve()
        if options.measure == "yield":
            measure_yield(repositories, root, each=options.each, years=options.years, images=images)
            return
        for repository in repositories:
            folder = root / repository.name
            if options.measure == "validation":
                measure_validation(
                    repository,
                    folder,
                    want=options.want,
                    images=images,
                    against=options.against,
                    rounds=options.rounds,
                )
                continue
            keep = bool(options.keep)
            ours = measure_cold(repository, folder, want=options.want, images=images, keep=keep)
            if options.measure == "repobench":
                theirs = measure_repobench(repository, folder, options.want)
                print(f"repobench takes {theirs / ours:.2f} times as long for each")


if __name__ == "__main__":
    main()
