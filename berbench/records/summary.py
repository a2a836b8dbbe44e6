"""The verdict file: all that a report needs of a cell, derived from its takes and grades."""

from berbench.records.base import Record
from berbench.records.grade import Grade, Verdict
from berbench.records.take import Take


class Summary(Record):
    take: Take
    """The take that counts."""
    take_ids: tuple[str, ...]
    """Every take that was there. Once the folder holds others, this summary is out of date."""
    verdict: Verdict
    weak: bool = False
    restored: bool = False
    grade: str = ""
    """The `id` of the grade that counts. Once there is a later one, this summary is out of date."""
    rules: int = 0
    doubtful: bool | None = None
    """Whether it is a failure that today's rules might change. The first release does not say."""

    @classmethod
    def of(cls, take: Take, grade: Grade, take_ids: tuple[str, ...]) -> "Summary":
        return cls(
            take=take,
            take_ids=take_ids,
            verdict=grade.verdict,
            weak=grade.weak,
            restored=bool(grade.hooks),
            grade=grade.id,
            rules=grade.rules,
            doubtful=_is_doubtful(grade),
        )


def _is_doubtful(grade: Grade) -> bool:
    """Whether the grade failed a patch, with no control, for anything but a failed test."""
    if grade.rules or grade.verdict != "failed":
        return False
    if "timed out" in grade.reason.partition(":")[0]:
        return True
    if grade.not_passed:
        return any(name not in grade.tests for name in grade.not_passed)
    return not (grade.weak and grade.reason.endswith("exited with 1."))
