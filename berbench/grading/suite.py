"""The wider suite: how it runs, which of its tests count, and which of those a run misses."""

from collections.abc import Sequence

from berbench.grading.cases import counterparts, families, family_of
from berbench.grading.hidden import HiddenTests
from berbench.grading.verify import VerifyResult

WHOLE_SUITE = "(the suite's exit code)"  # the one test of a suite that names none

_MOST_THAT_MAY_VARY = 0.1  # of the tests, between two runs of the reference


def commands_with(commands: Sequence[str], suite: str) -> tuple[str, ...]:
    """The verify commands, for what they build and set, and then the suite, from the root."""
    return (*commands, 'cd "$_workdir"', suite)


def protect_tests(hidden: HiddenTests) -> None:
    """Makes the test files that the reference changes hidden ones, so that no patch alters them."""
    tests = {p: file for p, file in hidden.reference.items() if hidden.roles.of(p) == "test"}
    hidden.files = {**tests, **hidden.files}


def outcomes_of(run: VerifyResult) -> dict[str, str]:
    """The suite's own outcomes, by id."""
    suite = run.commands[-1]
    if suite.tests:
        return dict(suite.tests)
    if suite.code == 0 and not run.timed_out:
        return {WHOLE_SUITE: "passed"}
    return {WHOLE_SUITE: "failed"}


def stable_tests(runs: Sequence[VerifyResult]) -> list[str]:
    """The tests that passed in every one of the runs."""
    first, *others = map(outcomes_of, runs)
    return sorted(id for id in first if all(each.get(id) == "passed" for each in (first, *others)))


def is_unstable(first: VerifyResult, second: VerifyResult) -> bool:
    """Whether so many tests vary on one tree that the others cannot be trusted either."""
    before = outcomes_of(first)
    after = outcomes_of(second)
    varying = sum(after.get(id, outcome) != outcome for id, outcome in before.items())
    return varying > max(1, _MOST_THAT_MAY_VARY * len(before))


def missed(tests: Sequence[str], run: VerifyResult) -> dict[str, str]:
    """Those of `tests` that the run does not pass, each with its outcome or "not run".

    A case that is gone is excused if other cases of its test ran, since ids may follow the source.
    """
    seen = outcomes_of(run)
    found = counterparts(tests, seen)
    having_cases = families(seen)
    outcomes = {}
    for id in tests:
        if id in found:
            outcomes[id] = seen[found[id]]
        elif run.commands[-1].code != 0 or family_of(id) not in having_cases:
            outcomes[id] = "not run"
    return {id: outcome for id, outcome in outcomes.items() if outcome != "passed"}
