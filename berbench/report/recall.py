"""Signs that a model has seen the answers. They are signs, and no proof.

Older challenges may be easier, and two authors can hit on the same words.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache

from berbench import stats
from berbench.config.challenge import challenge_paths, load_challenges
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import Git, GitError
from berbench.models.catalogue import cutoff_of
from berbench.quality.diffs import file_diffs
from berbench.quality.manifests import LOCK_FILE
from berbench.records.recipe import Problem
from berbench.report.evidence import excerpt
from berbench.report.model import CellResult, Report
from berbench.report.results import Prices
from berbench.report.sample import by_config
from berbench.report.wording import listing, one_line, percent, percent_range
from berbench.store import Store, layout
from berbench.text import plural

CAVEAT = (
    "These are signs, not proof: older challenges may be easier, and two authors can hit on the "
    "same words."
)

_PHRASE_WORDS = 5
_NAME_WORDS = 3
_PATCH_BYTES = 512 * 1024
_MOST_PHRASES = 200  # that are looked up in one challenge's base
_PROSE = re.compile(
    r"""(?:(?:^|\s)(?:#|//+!?|/\*+)|^\s*\*)\s(.+)|("{3}|["'`])((?:\\.|(?!\2).)+)\2"""
)
# What a program fills in, as in an f-string, a template or a format: code, and no wording.
_PLACEHOLDER = re.compile(r"[$#]?\{(?:[^{}]|\{[^{}]*\})*\}|%(?:\(\w+\))?[-+#\d.]*[a-z]\b")
_CODE = re.compile(r"[=(){}\[\];<>]")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w{9,60}")
_ENGLISH = re.compile(r"\b(?:the|an?|this|to|of|be)\s\w")
_BOILERPLATE = re.compile(
    r"copyright|licen[sc]e|https?://|generated|version(?:added|changed)|noqa|type: ignore|nolint"
    r"|eslint-|\b(?:def|fn|func) test",
    re.IGNORECASE,
)

Phrase = tuple[str, ...]


@dataclass(frozen=True)
class Rate:
    """Over the challenges on one side of a cut-off, each with the same weight."""

    challenges: int
    pass_rate: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Recall:
    """One config's signs."""

    config: str
    cutoff: date | None
    """The end of its models' training data; of several, the last. Null if one is not known."""
    before: Rate | None
    """On the challenges whose fix landed by then. Null without a cut-off or without dates."""
    after: Rate | None
    passing: int
    """Its passing patches that could be held against the base."""
    repeating: int
    """Those of them that repeat new wording of the reference's, which prompt and base lack."""
    examples: Mapping[str, str]
    """By challenge, some of that wording."""


def signs(report: Report, project: Project, store: Store, rates: Prices) -> tuple[Recall, ...]:
    """Gives the signs of each config that has a cut-off or a passing patch. Controls have none."""
    rivals = [c for c in report.cells if report.configs[c.config] != "control"]
    cells = [cell for cell in rivals if cell.challenge not in report.broken]
    repeated = _repeated(report, cells, project.git, store)
    days = cache(lambda: _days(project, {cell.challenge for cell in cells}))
    found = []
    for config, by_challenge in by_config(cells).items():
        own = [cell for attempts in by_challenge.values() for cell in attempts]
        models = {step.model for cell in own for step in cell.steps if step.model}
        cutoff = _last_cutoff(models, rates)
        before = None
        after = None
        landed = days() if cutoff else {}
        dated = {name: landed[name] for name in by_challenge if name in landed}
        if cutoff and dated:
            before = _rate(by_challenge[name] for name in dated if dated[name] <= cutoff)
            after = _rate(by_challenge[name] for name in dated if dated[name] > cutoff)
        places = [(cell.challenge, cell.take) for cell in own]
        held = [(place[0], repeated[place]) for place in places if place in repeated]
        if cutoff or held:
            recall = Recall(
                config=config,
                cutoff=cutoff,
                before=before,
                after=after,
                passing=len(held),
                repeating=sum(bool(wording) for _, wording in held),
                examples={challenge: wording for challenge, wording in held if wording},
            )
            found.append(recall)
    return tuple(found)


def across_repositories(recalls: Iterable[Recall]) -> tuple[Recall, ...]:
    """Adds each config's repeated wording up.

    The rates around a cut-off are left out: they would set one repository against another.
    """
    by_name = defaultdict(list)
    for each in recalls:
        if each.passing:
            by_name[each.config].append(each)
    return tuple(
        Recall(
            config=config,
            cutoff=None,
            before=None,
            after=None,
            passing=sum(part.passing for part in parts),
            repeating=sum(part.repeating for part in parts),
            examples={name: text for part in parts for name, text in part.examples.items()},
        )
        for config, parts in by_name.items()
    )


def _last_cutoff(models: Iterable[str], rates: Prices) -> date | None:
    cutoffs = [cutoff_of(model, rates) for model in models]
    if None in cutoffs:
        return None
    return max(filter(None, cutoffs), default=None)


def _days(project: Project, names: Iterable[str]) -> dict[str, date]:
    """Says when each fix landed, as far as this clone knows."""
    from berbench.challenges.standing import standings  # which loads all of grading

    with suppress(UserError):  # a run outlives its challenges' files
        known = sorted(set(names).intersection(challenge_paths(project)))
        found = standings(project, load_challenges(project, known)) if known else []
        return {each.challenge.id: date.fromisoformat(each.date) for each in found if each.date}
    return {}


def _rate(challenges: Iterable[Sequence[CellResult]]) -> Rate:
    scores = [stats.mean([cell.verdict == "passed" for cell in cells]) for cells in challenges]
    if not scores:
        return Rate(0, None, None)
    return Rate(len(scores), round(stats.mean(scores), 9), stats.rate_interval(scores))


def _repeated(
    report: Report, cells: Sequence[CellResult], git: Git, store: Store
) -> dict[tuple[str, str], str]:
    """By challenge and take, what a passing patch repeats, or "". What is unknown is left out."""
    passing = defaultdict(list)
    for cell in cells:
        if cell.verdict == "passed" and cell.challenge in report.references:
            passing[cell.challenge].append(cell)
    found = {}
    for challenge, own in passing.items():
        wording = wording_in(report.references[challenge])
        repeats: dict[str, list[Phrase]] = {cell.take: [] for cell in own}
        if wording:
            repeats = {cell.take: _phrases_among(wording, cell) for cell in own}
        shared = {phrase for phrases in repeats.values() for phrase in phrases}
        recipe = store.recipe(own[0].key) if shared else None
        new = _new_among(shared, recipe.problem, git) if recipe else None
        for take, phrases in repeats.items():
            if new is not None or not phrases:
                first = next((phrase for phrase in phrases if new and phrase in new), None)
                found[challenge, take] = one_line(wording[first], 80) if first else ""
    return found


def _phrases_among(wording: Mapping[Phrase, str], cell: CellResult) -> list[Phrase]:
    patch = excerpt(f"{cell.path}/{layout.PATCH}", _PATCH_BYTES).encode(errors="replace")
    return [phrase for phrase in wording_in(patch) if phrase in wording]


def wording_in(patch: bytes) -> dict[Phrase, str]:
    """What an author chose freely in the added lines, each with the text that it stands in.

    That is a run of words in a comment or a message, or a long name. Code is not: there may be only
    one good way to write it.
    """
    found: dict[Phrase, str] = {}
    for diff in file_diffs(patch):
        if not LOCK_FILE.search(diff.path):
            for line in diff.added:
                found |= dict(_phrases(line[:500]))
    return found


def _phrases(line: str) -> Iterator[tuple[Phrase, str]]:
    if _BOILERPLATE.search(line):
        return
    texts = [match[1] or match[3] for match in _PROSE.finditer(line)]
    if not _CODE.search(line) and _ENGLISH.search(line):  # as in the middle of a docstring
        texts = [line.strip(" \t#/*\"'")]
    pieces = (piece.strip() for text in texts for piece in _PLACEHOLDER.split(text))
    for text in (piece for piece in pieces if len(piece.split()) >= _PHRASE_WORDS):
        words = re.findall(r"[^\W_]+", text.lower())
        for start in range(len(words) - _PHRASE_WORDS + 1):
            yield tuple(words[start : start + _PHRASE_WORDS]), text
    for name in _NAME.findall(line):
        word = re.escape(name)
        is_made_up = re.search(rf"\b(?:def|fn|func|function|class) {word}|{word} ?:?= ", line)
        if is_made_up and len(_words(name)) >= _NAME_WORDS:
            yield (name.lower(),), name


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def _new_among(phrases: set[Phrase], problem: Problem, git: Git) -> set[Phrase] | None:
    """Those that neither prompt nor base has. None if the clone lacks the base."""
    # Whoever is given all of the words may well put them in the same order.
    prompt = {*_words(problem.prompt), *re.findall(r"\w+", problem.prompt.lower())}
    unprompted = (
        p for p in phrases if not (prompt >= set(p) or prompt >= set(_words(" ".join(p))))
    )
    wanted = sorted(unprompted, key=lambda phrase: (-len(phrase), phrase))[:_MOST_PHRASES]
    if not wanted:
        return set()
    # Whole lines are fetched by one word of each phrase, which is far quicker than a pattern.
    anchors = "\n".join({max(phrase, key=len) for phrase in wanted}).encode(errors="replace")
    search = ("grep", "-h", "-i", "-I", "-F", "-C1", "--no-color", "-f", "-")
    commit = problem.environment.base_commit
    local = {"GIT_NO_LAZY_FETCH": "1"}
    try:
        lines = git.run(*search, commit, stdin=anchors, env=local).decode(errors="replace").lower()
    except GitError as error:
        return set(wanted) if error.message.endswith("exit 1") else None  # 1 is for no match
    words = " ".join(["", *re.findall(r"[^\W_]+", lines), ""])

    def is_in_base(phrase: Phrase) -> bool:
        if len(phrase) == 1:  # a name
            return phrase[0] in lines
        return f" {' '.join(phrase)} " in words

    return {phrase for phrase in wanted if not is_in_base(phrase)}


def sentences(recalls: Iterable[Recall]) -> list[str]:
    """A few words for each config that has something to show. `CAVEAT` belongs beside them."""
    by_finding = defaultdict(list)  # configs of one model often have the same
    for each in recalls:
        facts = []
        if each.before and each.after:
            facts.append(_around_cutoff(each.before, each.after, f"{each.cutoff}"))
        if each.examples:
            patches = "passing patch" if each.passing == 1 else "passing patches"
            example = next(iter(each.examples.values()))
            facts.append(
                f"In {each.repeating} of its {each.passing} {patches} is wording that only the "
                f"reference has, such as “{example}” (on {listing(each.examples)})."
            )
        if facts:
            by_finding[" ".join(facts)].append(each.config)
    return [f"{listing(configs, 3)}: {finding}" for finding, configs in by_finding.items()]


def _around_cutoff(before: Rate, after: Rate, cutoff: str) -> str:
    if not after.challenges:
        return f"No challenge is newer than its training cut-off, {cutoff}, so it may know them."
    if not before.challenges:
        return f"Every challenge is newer than its training cut-off, {cutoff}."

    def passes(rate: Rate) -> str:
        assert rate.pass_rate is not None and rate.interval
        challenges = plural(rate.challenges, "challenge")
        return f"{percent(rate.pass_rate)} ({percent_range(rate.interval)}) of {challenges}"

    return (
        f"It passes {passes(before)} from before its training cut-off, {cutoff}, "
        f"and {passes(after)} from after."
    )
