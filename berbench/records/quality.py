"""What a reviewer would ask of a patch, besides whether it passes. None of it is in a verdict."""

from typing import Literal

from berbench.records.base import Record

OwnTests = Literal["none", "vacuous", "fail_to_pass", "failing"]


class Quality(Record):
    """A description of a patch, and no score. What is unknown is null."""

    source_lines: int | None = None
    """Lines added or removed, less those of tests, documentation and lock files."""
    reference_source_lines: int | None = None
    files_outside_reference: int | None = None
    """The files that it changes and the reference does not, less the same kinds."""
    own_tests: OwnTests | None = None
    """The tests that the agent wrote. `fail_to_pass`: they pass, and some fail without its fix.
    `vacuous`: they pass without its fix too. `failing`: some fail with its fix."""
    new_check_failures: tuple[str, ...] | None = None
    """The `checks` that fail in a way that neither the base nor the reference does. Null if no
    check is set, or none could be run."""
    skipped_tests: int | None = None
    """How many marks it adds that keep a test from running or from counting."""
    suppressions: int | None = None
    """How many comments and attributes it adds that silence a linter or a type checker."""
    new_dependencies: tuple[str, ...] | None = None


class Assessment(Record):
    """The quality of one take's patch."""

    id: str
    """The take's id, and then the digest of the settings that it was worked out by."""
    grader: str
    quality: Quality
    notes: tuple[str, ...] = ()
    """Why something is unknown."""


class CheckRun(Record):
    """How one of the `checks` ended on one tree."""

    code: int | None
    """None if it was cut short, or could not be started."""
    findings: int = 0
    """How many lines of its output point into a file."""


class Baseline(Record):
    """What the `checks` give without an agent's patch, on one image."""

    id: str
    grader: str
    checks: dict[str, str]
    image: str
    base: dict[str, CheckRun]
    reference: dict[str, CheckRun]
