"""Would it be merged? Each cell's stored quality, and what it comes to for each config.

It stands beside the pass rate, and is never part of it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from statistics import median

from berbench.quality.stored import PARTIAL, assessment_id
from berbench.records.base import NeedsUpgrade
from berbench.records.quality import Assessment, Quality
from berbench.report.evidence import record_at
from berbench.report.wording import UNKNOWN, listing, times
from berbench.store import Store
from berbench.store.kinds import QUALITY
from berbench.text import plural

HEADER = ("config", "passed", "size", "other files", "tested", "checks fail", "shortcuts")
LEGEND = (
    "Of the patches that passed. Size: the typical number of source lines, against the merged "
    "pull request's. Other files: it changes files that the pull request did not. Tested: it has "
    "tests of its own that fail without its fix. Checks fail: a new lint or type failure. "
    "Shortcuts: it skips a test or silences a check. None of this is in the pass rate."
)


def assessment_reader(store: Store, terms: str) -> Callable[[str, str], Assessment | None]:
    """Gives a function that finds the assessment of a grader's key and a take's id.

    `terms` is `quality.stored.terms_of(settings)`. Until a run has worked a take out by these,
    what was found by others will do, less its checks.
    """

    @cache
    def terms_by_take(grader: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for id in store.ids(QUALITY, grader):
            take, _, its_terms = id.rpartition("-")
            found.setdefault(take, []).append(its_terms)
        return found

    @cache
    def folder_of(grader: str) -> str:
        return f"{store.paths.root}/{QUALITY.parent(grader)}"

    def read(grader: str, take: str) -> Assessment | None:
        stored = terms_by_take(grader).get(take, [])
        if terms in stored:  # the usual case, read without the store's care for damage
            id = assessment_id(take, terms)
            found = record_at(Assessment, f"{folder_of(grader)}/{id}/{QUALITY.record_file}")
            if found and found.id == id and found.grader == grader:
                return found
        for each in sorted(stored, key=lambda each: (each != terms, each == PARTIAL)):
            with suppress(NeedsUpgrade):
                if found := store.record(QUALITY, grader, assessment_id(take, each)):
                    return found if each == terms else _without_checks(found)
        return None

    return read


def _without_checks(assessment: Assessment) -> Assessment:
    quality = assessment.quality.model_copy(update={"new_check_failures": None})
    return assessment.model_copy(update={"quality": quality})


@dataclass(frozen=True)
class ConfigQuality:
    """A config's passing patches. Each pair is how many are so, and of how many that is known."""

    config: str
    patches: int
    size_ratio: float | None
    """The median of their source lines over the reference's."""
    outside_reference: tuple[int, int]
    tested: tuple[int, int]
    """Their own tests pass, and fail without the fix."""
    vacuous_tests: tuple[int, int]
    failing_tests: tuple[int, int]
    failing_checks: tuple[int, int]
    shortcuts: tuple[int, int]
    """They skip a test, or silence a linter or a type checker."""
    failed_checks: tuple[str, ...]
    new_dependencies: tuple[str, ...]


def of_configs(passing: Mapping[str, Sequence[Quality | None]]) -> tuple[ConfigQuality, ...]:
    """Sums up the qualities of each config's passing cells. One with none known is left out."""
    return tuple(_of_config(name, each) for name, each in passing.items() if any(each))


def _of_config(config: str, qualities: Sequence[Quality | None]) -> ConfigQuality:
    known = [quality for quality in qualities if quality]
    ratios = [
        quality.source_lines / quality.reference_source_lines
        for quality in known
        if quality.source_lines is not None and quality.reference_source_lines
    ]
    tests = [quality.own_tests for quality in known if quality.own_tests]
    return ConfigQuality(
        config=config,
        patches=len(qualities),
        size_ratio=round(median(ratios), 3) if ratios else None,
        outside_reference=_share(quality.files_outside_reference for quality in known),
        tested=(tests.count("fail_to_pass"), len(tests)),
        vacuous_tests=(tests.count("vacuous"), len(tests)),
        failing_tests=(tests.count("failing"), len(tests)),
        failing_checks=_share(quality.new_check_failures for quality in known),
        shortcuts=_share(quality.skipped_tests or quality.suppressions for quality in known),
        failed_checks=_union(quality.new_check_failures for quality in known),
        new_dependencies=_union(quality.new_dependencies for quality in known),
    )


def _share(values: Iterable[object]) -> tuple[int, int]:
    known = [value for value in values if value is not None]
    return sum(map(bool, known)), len(known)


def _union(lists: Iterable[Sequence[str] | None]) -> tuple[str, ...]:
    return tuple(sorted({name for names in lists for name in names or ()}))


def row(of: ConfigQuality) -> tuple[str, ...]:
    """The config's line under `HEADER`."""
    size = UNKNOWN if of.size_ratio is None else times(of.size_ratio)
    shares = (of.outside_reference, of.tested, of.failing_checks, of.shortcuts)
    counts = (f"{count}/{known}" if known else UNKNOWN for count, known in shares)
    return of.config, str(of.patches), size, *counts


def remarks(configs: Iterable[ConfigQuality]) -> list[str]:
    """What the table has no room for: a few words for each config that has any."""
    by_finding = defaultdict(list)
    for of in configs:
        failing, _ = of.failing_tests
        vacuous, _ = of.vacuous_tests
        facts = []
        if failing:
            facts.append(f"In {plural(failing, 'case')} its own tests fail.")
        if vacuous:
            facts.append(f"In {plural(vacuous, 'case')} its own tests pass without the fix too.")
        if of.failed_checks:
            facts.append(f"Checks that it newly fails: {listing(of.failed_checks)}.")
        if of.new_dependencies:
            facts.append(f"New dependencies: {listing(of.new_dependencies)}.")
        if facts:
            by_finding[" ".join(facts)].append(of.config)
    return [f"{listing(names)}: {finding}" for finding, names in by_finding.items()]


_OWN_TESTS = {
    "none": "It has no tests of its own.",
    "vacuous": "Its own tests pass without its fix too.",
    "fail_to_pass": "Its own tests pass, and fail without its fix.",
    "failing": "Its own tests fail.",
    None: "What its own tests show is not known.",
}


def of_cell(quality: Quality) -> list[str]:
    """One patch's quality, in sentences."""
    found = []
    if quality.source_lines is not None and quality.reference_source_lines is not None:
        lines = plural(quality.source_lines, "source line")
        found.append(f"It changes {lines}, and the reference {quality.reference_source_lines}.")
    if files := quality.files_outside_reference:
        found.append(f"It changes {plural(files, 'file')} that the reference does not.")
    found.append(_OWN_TESTS[quality.own_tests])
    if quality.new_check_failures:
        found.append(f"Checks that it newly fails: {listing(quality.new_check_failures)}.")
    elif quality.new_check_failures is not None:
        found.append("It adds no lint or type failure.")
    if skipped := quality.skipped_tests:
        found.append(f"It skips tests in {plural(skipped, 'place')}.")
    if silenced := quality.suppressions:
        found.append(f"It silences a linter or a type checker in {plural(silenced, 'place')}.")
    if quality.new_dependencies:
        found.append(f"It adds dependencies: {listing(quality.new_dependencies)}.")
    return found
