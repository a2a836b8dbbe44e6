"""What a reader should know before trusting the figures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from berbench.models.prices import NO_RATES, NO_USAGE, UNKNOWN_REQUESTS
from berbench.report.conditions import on_conditions
from berbench.report.model import CellResult, Note, Report
from berbench.report.sample import REQUESTS_PER_UNKNOWN
from berbench.report.wording import dollars, listing, one_line, points
from berbench.text import plural


def notes_of(report: Report) -> tuple[Note, ...]:
    found = (
        *_on_takes(report.cells),
        *on_conditions(report),
        *_on_costs(report),
        *_on_race(report),
        *_on_coverage(report),
        *_on_challenges(report),
    )
    return tuple(Note(kind, text) for kind, text in found)


def _distinct(values: Iterable[str]) -> str:
    return listing(one_line(value, 80) for value in dict.fromkeys(values))


def _results(cells: Sequence[CellResult]) -> str:
    return f"{plural(len(cells), 'result')} of {_distinct(cell.config for cell in cells)}"


def _on_takes(cells: Sequence[CellResult]) -> Iterator[tuple[str, str]]:
    if some := [cell for cell in cells if not cell.isolated]:
        yield (
            "not_isolated",
            f"Not isolated, so free to read this machine and the fix: {_results(some)}.",
        )
    if some := [cell for cell in cells if cell.extra_hosts]:
        hosts = _distinct(host for cell in some for host in cell.extra_hosts)
        yield "extra_hosts", f"Extra hosts were allowed for {_results(some)}: {hosts}."
    if some := [cell for cell in cells if cell.denied_hosts]:
        hosts = _distinct(host for cell in some for host in cell.denied_hosts)
        yield "denied_hosts", f"Connections were denied in {_results(some)}: {hosts}."
    if some := [cell for cell in cells if cell.refused_requests]:
        requests = _distinct(request for cell in some for request in cell.refused_requests)
        yield "refused_requests", f"The gateway refused requests in {_results(some)}: {requests}."
    routes = {step.route for cell in cells for step in cell.steps}
    endings = {step.ending for cell in cells for step in cell.steps}
    if "tunnel" in routes:
        some = [cell for cell in cells if any(step.route == "tunnel" for step in cell.steps)]
        risk = "the agent held its credentials, and its cost is its own word"
        yield "not_sealed", f"Not sealed by the gateway, so {risk}: {_results(some)}."
    if "max_cost" in endings:
        some = [cell for cell in cells if any(step.ending == "max_cost" for step in cell.steps)]
        yield "max_cost", f"Stopped at max_cost, and graded as they stood: {_results(some)}."
    if some := [cell for cell in cells if cell.weak]:
        challenges = _distinct(cell.challenge for cell in some)
        yield "weak_grading", f"Weaker grading, by exit code and not test by test: {challenges}."
    if some := [cell for cell in cells if cell.restored]:
        yield "restored", f"Changes that steer the test runner were undone in {_results(some)}."
    remarks = Counter(note for cell in cells for note in cell.notes)
    for remark, _ in remarks.most_common(5):
        yield (
            "step_note",
            f"In {_results([c for c in cells if remark in c.notes])}: {one_line(remark)}",
        )
    if len(remarks) > 5:
        yield (
            "step_note",
            f"report.json has {plural(len(remarks) - 5, 'more remark')} on single cells.",
        )


def _on_costs(report: Report) -> Iterator[tuple[str, str]]:
    if some := [cell for cell in report.cells if cell.cost_usd is None]:
        known = sum(cell.cost_at_least_usd for cell in some)
        text = f"The cost is unknown for {_results(some)}."
        if known:
            text = f"The cost is at least {dollars(known)} in all for {_results(some)}."
        yield "unknown_cost", f"{text} {_what_is_missing(some)}"
    inexact = [row for row in report.leaderboard if row.cost_usd is None]
    if estimated := [row.config for row in inexact if row.ranking_cost_usd is not None]:
        yield (
            "estimated_cost",
            f"The cost of {_distinct(estimated)} still ranks, since at most 1 request in "
            f"{REQUESTS_PER_UNKNOWN} is unknown. Each such request counts as an average one.",
        )


def _what_is_missing(cells: Sequence[CellResult]) -> str:
    """What these cells' costs lack, and what the reader can do about it."""
    missing = [item for cell in cells for item in cell.cost_missing]
    count = ""
    if all(cell.unknown_requests or UNKNOWN_REQUESTS not in cell.cost_missing for cell in cells):
        unknown = sum(cell.unknown_requests for cell in cells)
        count = f" ({unknown} of {sum(cell.requests for cell in cells)})"
    named = (item + count if item == UNKNOWN_REQUESTS else item for item in missing)
    text = f"Missing: {_distinct(named)}."
    if any(item.startswith(NO_RATES) for item in missing):
        text += " Rates go in pricing.yaml."
    if NO_USAGE in missing:
        text += " A script sets `gateway`, or writes $BERBENCH_USAGE."
    return text


def unfinished_note(count: int) -> Note:
    """For the spend that the ledger holds, and no take does yet."""
    text = f"Errored spend includes {plural(count, 'unfinished take')}, killed or still running."
    return Note("unfinished", text)


def _on_race(report: Report) -> Iterator[tuple[str, str]]:
    race = report.race
    if not race:
        return
    explained = {*report.broken, *(each.challenge for each in report.skipped)}
    if invalid := [name for name in race.dropped if name not in explained]:
        yield "dropped", f"Left the race, as they did not validate: {_distinct(invalid)}."
    if not (report.run or report.missing) and race.cells < race.full_cells:
        yield (
            "filled_in",
            "Every cell is stored, and this report shows only those that the race needed. "
            "`berbench report` ranks on all of them with --no-race.",
        )
    if race.stopped and race.tolerance != report.tolerance:
        yield (
            "other_tolerance",
            f"The race stopped configs at a tolerance of {points(race.tolerance)}. At "
            f"{points(report.tolerance)} it would run more cells, and might pick one of those.",
        )


def _on_coverage(report: Report) -> Iterator[tuple[str, str]]:
    changed = Counter((name, cell.regrade) for cell in report.missing for name in cell.predates)
    for (name, regrade), count in changed.most_common():
        verb = "predates" if count == 1 else "predate"
        article = "an" if name[0] in "aeio" else "a"
        remedy = "; grading again is free." if regrade else "."
        yield "predates", f"{plural(count, 'result')} {verb} {article} {name} change{remedy}"
    incomplete = [name for name in report.unranked_challenges if name not in report.broken]
    if incomplete and report.cells and not (report.race and report.race.rates):
        challenges = _distinct(incomplete)
        yield "unranked", f"Not ranked, since not every config is measured on them: {challenges}."
    running = (row for row in report.leaderboard if row.standing != "stopped")
    if any(row.cells != report.k * row.challenges for row in running):
        yield (
            "uneven",
            "Attempts are uneven. Every challenge weighs the same, and two configs are "
            "compared over as many attempts as both have.",
        )
    for reason in dict.fromkeys(skipped.reason for skipped in report.skipped):
        challenges = _distinct(each.challenge for each in report.skipped if each.reason == reason)
        yield "skipped", f"Skipped ({reason}): {challenges}."


def _on_challenges(report: Report) -> Iterator[tuple[str, str]]:
    rivals = {row.config for row in report.leaderboard if row.kind != "control"}
    solved: set[str] = set()
    failed: set[str] = set()
    for cell in report.cells:
        if cell.config in rivals:
            (solved if cell.verdict == "passed" else failed).add(cell.challenge)
    # After a race, only the first challenges were put to everybody.
    tried = {(cell.challenge, cell.config) for cell in report.cells} if report.race else None
    shared = [
        challenge
        for challenge in report.ranked_challenges
        if tried is None or all((challenge, config) in tried for config in rivals)
    ]
    if rivals and (some := [each for each in shared if each not in solved]):
        yield "unsolved", f"Nobody solved {_by_name(some)}: check that the prompt says enough."
    if len(rivals) > 1 and (some := [each for each in shared if each not in failed]):
        yield "always_solved", f"Everybody solved {_by_name(some)}, which tells no configs apart."


def _by_name(challenges: list[str]) -> str:
    """Lists challenges so that an id cannot be read as a count."""
    word = "challenge" if len(challenges) == 1 else "challenges"
    return f"{word} {_distinct(challenges)}"
