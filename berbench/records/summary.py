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

    @classmethod
    def of(cls, take: Take, grade: Grade, take_ids: tuple[str, ...]) -> "Summary":
        return cls(
            take=take,
            take_ids=take_ids,
            verdict=grade.verdict,
            weak=grade.weak,
            restored=bool(grade.hooks),
        )
