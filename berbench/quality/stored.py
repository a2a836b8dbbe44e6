"""Finding a take's quality in the store. A run with nothing to do needs only this."""

from collections import defaultdict
from collections.abc import Iterable

from berbench.config.settings import Settings
from berbench.plan.exam import Exam
from berbench.records.base import canonical, digest
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.store import Store
from berbench.store.kinds import QUALITY

REVISION = 1  # raised when findings would differ; they are then worked out again, for free
PARTIAL = "partial"  # stands for the terms in the id of what was found with no sandbox to be had


def terms_of(settings: Settings) -> str:
    """A digest of all that a patch's quality depends on, besides the patch and its grader."""
    harvest = settings.harvest
    split = [harvest.test_patterns, harvest.noise_patterns, harvest.test_command]
    return digest(canonical([REVISION, settings.checks, *split]))[:16]


def assessment_id(take: str, terms: str) -> str:
    return f"{take}-{terms}"


def unassessed(
    store: Store, settings: Settings, results: Iterable[tuple[Exam, Summary | None]]
) -> dict[Exam, list[Take]]:
    """The graded takes whose quality is not stored. It lists one folder for each challenge."""
    terms = terms_of(settings)
    ending = assessment_id("", terms)
    done: dict[Exam, set[str]] = {}
    lacking = defaultdict(list)
    for exam, summary in results:
        if exam not in done:
            ids = store.ids(QUALITY, exam.grader.key)
            done[exam] = {id.removesuffix(ending) for id in ids}
        # A patch that broke a rule may not even have been kept.
        if summary and summary.take.id not in done[exam] and summary.verdict != "guard_violation":
            lacking[exam].append(summary.take)
    return dict(lacking)
