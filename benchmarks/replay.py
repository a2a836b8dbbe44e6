"""Replays a finished matrix through `berbench.Race`, beside a uniform third of it.

    python benchmarks/replay.py results.csv

The CSV has a line for each cell, with the columns task, config, solved (0 or 1) and cost_usd (empty
where unknown). Each seeded run draws its configs and challenges from the file. It prints the table
of docs/evidence.md. A missed target is a result, as the targets were set for the data named there.
"""

import argparse
import csv
import math
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from berbench import Race, UserError

Table = dict[str, dict[str, tuple[bool, float]]]  # by config and challenge: passed, and USD

COLUMNS = ("task", "config", "solved", "cost_usd")
# By configs, challenges and tolerance in points: the most spend and the least agreement, if any.
ROWS = {
    (4, 30, 0): None,
    (4, 30, 5): None,
    (6, 50, 0): None,
    (6, 50, 5): None,
    (12, 100, 0): (0.36, 0.90),
    (12, 100, 5): (0.36, 0.77),
    (24, 200, 0): (0.25, 0.95),
    (24, 200, 5): None,
}


def read(path: Path) -> Table:
    """The challenges that every config has. An unknown cost becomes its config's mean."""
    cells = _cells(path)
    if len(cells) < 2:
        raise UserError(f"{path}: a race needs two configs or more, and this has {len(cells)}.")
    common = set.intersection(*map(set, cells.values()))
    if not common:
        raise UserError(f"{path}: no task has a line for every config.")
    if partial := set().union(*cells.values()) - common:
        print(f"Left out {len(partial)} tasks that some configs lack.", file=sys.stderr)
    table: Table = {}
    for config, results in cells.items():
        known = [usd for _, usd in results.values() if usd is not None]
        if not known:
            print(f"Left out {config}, which has no cost.", file=sys.stderr)
            continue
        usual = fmean(known)
        table[config] = {
            task: (passed, usual if usd is None else usd)
            for task, (passed, usd) in results.items()
            if task in common
        }
    if len(table) < 2:
        raise UserError(f"{path}: fewer than two configs have a cost, so no spend can be told.")
    return table


def _cells(path: Path) -> dict[str, dict[str, tuple[bool, float | None]]]:
    cells: dict[str, dict[str, tuple[bool, float | None]]] = defaultdict(dict)
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file)
            if absent := [name for name in COLUMNS if name not in (reader.fieldnames or ())]:
                hint = f"The first line names the columns: {','.join(COLUMNS)}"
                raise UserError(f"{path}: there is no column '{absent[0]}'.", hint)
            for line in reader:
                where = f"{path}:{reader.line_num}"
                task, config, solved, cost = (line[name] for name in COLUMNS)
                if not task or not config or solved is None or cost is None:
                    raise UserError(f"{where}: a field is missing.")
                if solved not in ("0", "1"):
                    raise UserError(f"{where}: solved is 0 or 1, not {solved!r}.")
                if task in cells[config]:
                    raise UserError(f"{where}: {config} has a line for {task} already.")
                cells[config][task] = (solved == "1", _usd(cost, where))
    except (OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"{path} cannot be read as CSV: {error}") from None
    return cells


def _usd(text: str, where: str) -> float | None:
    if not text.strip():
        return None
    try:
        usd = float(text)
    except ValueError:
        usd = math.nan
    if not math.isfinite(usd) or usd < 0:
        raise UserError(f"{where}: cost_usd is an amount or empty, not {text!r}.")
    return usd


def pick_on(table: Table, configs: Sequence[str], tasks: Sequence[str], points: float) -> str:
    """What measuring every config on these tasks would recommend."""
    rate = {name: fmean(table[name][task][0] for task in tasks) for name in configs}
    bar = max(rate.values()) - points / 100 - 1e-9
    close = (name for name in configs if rate[name] >= bar)
    return min(close, key=lambda name: (_spend(table, [name], tasks), -rate[name], name))


def _spend(table: Table, configs: Sequence[str], tasks: Sequence[str]) -> float:
    return math.fsum(table[config][task][1] for config in configs for task in tasks)


def one_run(table: Table, row: tuple[int, int, float], seed: int) -> dict[str, float]:
    """Spends are shares of the full matrix's, and agreement with its pick is 0 or 1."""
    config_count, task_count, points = row
    draw = random.Random(seed)
    configs = draw.sample(sorted(table), config_count)
    tasks = draw.sample(sorted(table[configs[0]]), task_count)
    race = Race(configs, tasks, tolerance=points / 100, seed=seed)
    spent = 0.0
    while wanted := race.wanted():
        for config, task in wanted:
            passed, usd = table[config][task]
            race.record(config, task, passed, usd)
            spent += usd
    third = race.order[: math.ceil(task_count / 3)]
    full = _spend(table, configs, tasks) or math.inf
    pick = pick_on(table, configs, tasks, points)
    return {
        "spend": spent / full,
        "same": race.pick == pick,
        "third's spend": _spend(table, configs, third) / full,
        "third's same": pick_on(table, configs, third, points) == pick,
    }


def line_of(table: Table, row: tuple[int, int, float], seeds: range) -> str:
    runs = [one_run(table, row, seed) for seed in seeds]
    sums = Counter[str]()
    for run in runs:
        sums.update(run)
    mean = {name: total / len(runs) for name, total in sums.items()}
    dear = sorted(run["spend"] for run in runs)[len(runs) * 9 // 10]
    verdict = ""
    if target := ROWS.get(row):
        is_met = mean["spend"] <= target[0] and mean["same"] >= target[1]
        verdict = f"≤ {target[0]:.0%}, ≥ {target[1]:.0%}: {'met' if is_met else '**missed**'}"
    shares = [mean["spend"], dear, mean["same"], mean["third's spend"], mean["third's same"]]
    cells = [f"{row[0]} × {row[1]}", f"{row[2]:g}", *(f"{each:.1%}" for each in shares), verdict]
    return f"| {' | '.join(cells)} |"


def shares_of(table: Table, seeds: range) -> Iterator[str]:
    """The mean spend in percent at a tolerance of 5, by size, which a plan's price goes by."""
    sizes = [size for size in (13, 20, 30, 50, 100, 200) if size <= len(next(iter(table.values())))]
    yield f"challenges: {sizes}"
    for configs in (count for count in (2, 3, 4, 6, 12, 24) if count <= len(table)):
        rows = [(configs, size, 5) for size in sizes]
        means = [fmean(one_run(table, row, seed)["spend"] for seed in seeds) for row in rows]
        yield f"{configs} configs: {[round(100 * mean) for mean in means]}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("csv", type=Path)
    parser.add_argument("--runs", type=int, default=1000, help="for each row (default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="of the first run (default: 0)")
    parser.add_argument("--shares", action="store_true", help="print only the spend, by size")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs is 1 or more.")
    try:
        table = read(args.csv)
    except UserError as error:
        parser.exit(2, f"error: {error}\n")
    seeds = range(args.seed, args.seed + args.runs)
    if args.shares:
        print(*shares_of(table, seeds), sep="\n")
        return
    size = (len(table), len(next(iter(table.values()))))
    rows = [row for row in ROWS if row[0] <= size[0] and row[1] <= size[1]]
    print(f"{size[0]} configs × {size[1]} challenges, {args.runs:,} runs a row.\n")
    print(
        "| configs × challenges | tolerance | spend | one run in ten spends over | same pick "
        "| a third's spend | a third's same pick | target |\n|---|--:|--:|--:|--:|--:|--:|---|"
    )
    for row in rows or [(*size, 0), (*size, 5)]:
        print(line_of(table, row, seeds), flush=True)


if __name__ == "__main__":
    main()
