"""What was measured: the repository, the dates, the versions, and the controls' health check."""

from collections import Counter, defaultdict

from berbench.report.blocks import Section
from berbench.report.model import Report
from berbench.report.wording import listing, spent
from berbench.text import plural

_CONTROLS = {"gold": "the real fix (gold)", "noop": "no change (noop)"}
_PROMPT_ORIGINS = {
    "issue": "from the issue",
    "pr_description": "from the pull request's description",
    "commit_messages": "from commit messages",
    "written": "written by a model",
    "edited": "written or edited by hand",
    "": "of unknown origin",
}


def subject(report: Report) -> str:
    """Names the experiment, with the run or the challenges that the report is narrowed to."""
    run = f", run {report.run}" if report.run else ""
    only = f", only {listing(report.only)}" if report.only else ""
    return f"{report.experiment}{run}{only}"


def title(report: Report) -> str:
    return ": ".join(filter(None, (report.repository, subject(report))))


def dates(report: Report) -> str:
    """Gives the days on which the agents worked, in UTC. Empty if none has."""
    days = (f"{each:%Y-%m-%d}" for each in (report.first_measured, report.last_measured) if each)
    return " to ".join(dict.fromkeys(days))


def scope(report: Report) -> str:
    ranked = plural(len(report.ranked_challenges), "challenge")
    if report.race:
        return f"{ranked} ranked, {plural(len(report.cells), 'attempt')} measured"
    planned = plural(len(report.cells) + len(report.missing), "planned attempt")
    return f"{ranked} ranked, {len(report.cells)} of {planned} measured"


def versions(report: Report) -> list[str]:
    """Names each agent's CLI that has a version, and then berbench."""
    by_tool: dict[str, dict[str, None]] = defaultdict(dict)
    for axes in report.axes.values():
        for axis, version in axes.items():
            if axis.rpartition(".")[2] == "tool_version":
                by_tool[axes[axis.removesuffix("_version")]][version] = None
    if report.berbench_versions:
        by_tool["berbench"] = dict.fromkeys(report.berbench_versions)
    return [f"{tool} {' / '.join(each)}" for tool, each in by_tool.items()]


def spending(report: Report) -> str:
    parts = {}
    for kind, spend in report.spend.items():
        noun = "attempt" if kind == "counted" else f"{kind} attempt"
        if spend.takes:
            parts[kind] = f"{spent(spend)} on {plural(spend.takes, noun)}"
    counted = ""
    if "counted" in parts:
        counted = f"Spent {parts.pop('counted')}, whichever run paid for them."
    apart = f"Spent apart from the leaderboard: {listing(parts.values())}." if parts else ""
    return f"{counted} {apart}".strip()


def _prompts(report: Report) -> str:
    """Counts the prompts by origin, and the thin ones. Only a complete report knows them."""
    names = (*report.ranked_challenges, *report.unranked_challenges)
    if not (report.is_complete and names):
        return ""
    origins = Counter(report.prompt_origins.get(name, "") for name in names).most_common()
    counts = ", ".join(f"{count} {_PROMPT_ORIGINS[origin]}" for origin, count in origins)
    if thin := sum(name in report.thin_prompts for name in names):
        return f"Prompts: {counts}; {plural(thin, 'thin prompt')} may reward recall over skill."
    return f"Prompts: {counts}; none is thin."


def section(report: Report) -> Section:
    where = f" in {report.repository}" if report.repository else ""
    sentences = [f"Experiment {report.experiment}{where}: {scope(report)}."]
    if report.first_measured:
        when = "from" if " to " in dates(report) else "on"
        sentences.append(f"The agents ran {when} {dates(report)}.")
    if named := versions(report):
        sentences.append(f"Versions: {listing(named, 12)}.")
    if prompts := _prompts(report):
        sentences.append(prompts)
    if spend := spending(report):
        sentences.append(spend)
    return Section("What was measured", sentences)


def health(report: Report) -> str:
    """Says in a line how the controls did. Empty if none is measured."""
    verdicts: dict[str, list[bool]] = {
        name: [] for name, kind in report.configs.items() if kind == "control"
    }
    for cell in report.cells if verdicts else ():
        if cell.config in verdicts:
            verdicts[cell.config].append(cell.verdict == "passed")
    counts = [
        (_CONTROLS.get(name, f"{name} (control)"), f"{sum(each)}/{len(each)}")
        for name, each in sorted(verdicts.items())
        if each
    ]
    if not counts:
        return ""
    parts = [" passes ".join(counts[0]), *map(" ".join, counts[1:])]
    return f"Health check {'FAILED' if report.broken else 'OK'}: {', '.join(parts)}."
