"""What the wider suite gives without an agent's patch."""

from datetime import datetime

from berbench.records.base import Record


class Suite(Record):
    """The reference's result on one image."""

    id: str
    grader: str
    created_at: datetime
    image: str
    tests: tuple[str, ...] = ()
    """Those that a patch must not break: they passed at the base, and always with the reference."""
    problem: str = ""
    """Why grading goes without the suite. Then there are no `tests`."""
