"""A proof says what the hidden tests expect; a grade says whether a take's patch met that."""

from datetime import datetime
from typing import Literal

from berbench.records.base import Record

Verdict = Literal["passed", "failed", "no_changes", "guard_violation"]
TestOutcome = Literal["passed", "failed", "skipped"]


class Proof(Record):
    """Evidence that the hidden tests fail at the base and pass with the reference patch."""

    id: str
    grader: str
    created_at: datetime
    image: str
    architecture: str
    repeats: int
    fail_to_pass: tuple[str, ...] = ()
    pass_to_pass: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    """Set aside: they did not give the same outcome each time."""
    tolerated: tuple[str, ...] = ()
    """Set aside: they fail with the reference patch, and failed before the pull request too."""
    reference_only: tuple[str, ...] = ()
    """Set aside: the reference patch itself defines them, so no other fix would have them."""
    reporting: tuple[int, ...] = ()
    """The verify commands, counted from 1, that give a test report. The others must exit 0."""
    replaceable: tuple[str, ...] | None = None
    """Expected cases that exist only with the reference: any new case of their test may stand for
    one. None where every id counts to the letter, or the proof did not look."""
    optional: tuple[str, ...] = ()
    """Those of `replaceable` that stand for a file which the reference adds, and may be absent."""
    not_expected: dict[str, str] | None = None
    """The pull request's own tests that are not expected in full, each with the reason. None
    where the proof did not look."""
    setup_again: tuple[str, ...] | None = None
    """The setup commands that run again after a patch. None where the proof did not try them."""
    private_items: tuple[str, ...] = ()
    """Private Rust items that the hidden tests use, and that only the reference patch has."""
    limit_seconds: float | None = None
    """Where the base hangs: the time that a patch's tests get, less than the base was given."""

    @property
    def expected(self) -> tuple[str, ...]:
        return self.fail_to_pass + self.pass_to_pass

    @property
    def set_aside(self) -> tuple[str, ...]:
        return self.flaky + self.tolerated + self.reference_only

    @property
    def weak(self) -> bool:
        """With no named test to tell a fix from the base, grading goes by exit code."""
        return not self.fail_to_pass


class Grade(Record):
    take: str
    grader: str
    id: str = ""
    """Empty for a take's first grade by this grader. Of several, the last in text order counts."""
    rules: int = 0
    """The rules that made it. 0 is the first release's, which blamed a patch with no control."""
    proof: str
    created_at: datetime
    verdict: Verdict
    reason: str = ""
    weak: bool = False
    image: str = ""
    controlled: bool = False
    """Whether the reference patch was run too, to rule the machine out as a failure's cause."""
    tests: dict[str, TestOutcome] = {}
    """Every outcome. Of more than 1,000 tests, only the first 1,000 that failed."""
    tests_run: int | None = None
    not_passed: tuple[str, ...] = ()
    """The expected tests that were not seen to pass, up to 1,000."""
    suite: str = ""
    """The id of the wider suite's result with the reference, if the patch got as far as that."""
    suite_problem: str = ""
    """Why the patch was graded without the wider suite."""
    broken: tuple[str, ...] = ()
    """The wider suite's tests that the patch breaks, up to 1,000."""
    restored: tuple[str, ...] = ()
    """Tests, protected paths, runner hooks and configuration that were put back."""
    hooks: tuple[str, ...] = ()
    """Those of `restored` that would have steered the test runner."""
    flagged: tuple[str, ...] = ()
    """Changes that were kept but could affect the test runner."""
