"""One patch put to the hidden tests. Proofs, grades and exported graders all go this way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from berbench.grading.cases import added_by_reference, counterparts, families, family_of
from berbench.grading.hidden import HiddenTests
from berbench.grading.overlay import Overlay, overlay, write
from berbench.grading.rebuild import rebuild, repeatable_setup
from berbench.grading.verify import CommandResult, VerifyResult
from berbench.grading.workspace import Workspace
from berbench.text import listed, plural, printable
from berbench.units import format_duration

_FIRST_TO_STAND_IN = ("failed", "passed", "skipped")


def lay_patch(
    workspace: Workspace,
    hidden: HiddenTests,
    patch: bytes,
    pre_patch: bytes = b"",
    setup: Sequence[str] | None = None,
) -> Overlay:
    """Writes the patch, less what it may not change, and the hidden tests into a fresh workspace.

    Between the two it runs `setup`, by default those of the setup commands that can run again.
    Raises PatchError if a patch does not apply. Writes nothing if the result has a `violation`.
    """
    trees = workspace.trees
    start = workspace.current.tree
    baseline = trees.apply(start, pre_patch)
    pre = trees.edits(start, baseline)
    changes = trees.edits(baseline, trees.apply(baseline, patch))
    laid = overlay(workspace, hidden, pre=pre, patch=changes)
    if laid.violation:
        return laid
    if setup is None:
        setup = repeatable_setup(workspace, hidden)
    if setup:
        rebuild(workspace, hidden, {**pre, **changes}, final=laid.edits, commands=setup)
    else:
        write(workspace, laid.edits)
    return laid


@dataclass(frozen=True)
class Expected:
    """What a proof asks of a run of the hidden tests."""

    tests: Sequence[str]  # the ids that must pass
    reporting: Collection[int]  # the commands, counted from 1, that give a test report
    weak: bool  # no named test tells a fix from the base
    replaceable: Sequence[str] | None = None
    """Cases for which any new case of their test may stand. None holds every id to the letter."""
    optional: Sequence[str] = ()  # those of them that may be absent from a test that ran

    def outcomes(self, run: VerifyResult) -> dict[str, str]:
        """What became of each expected test that is not excused: its outcome, or "not run"."""
        seen = run.tests(self.reporting)
        found = {id: id for id in self.tests if id in seen}
        if self.replaceable is not None and len(found) < len(self.tests):
            in_order = sorted(seen, key=lambda id: _FIRST_TO_STAND_IN.index(seen[id]))
            found = counterparts(self.tests, dict.fromkeys(in_order), set(self.replaceable))
        ran = families(seen) if self.optional else {}
        optional = {id for id in self.optional if family_of(id) in ran}
        outcomes: dict[str, str] = {}
        for id in self.tests:
            if id in found:
                outcomes[id] = seen[found[id]]
            elif id not in optional:
                outcomes[id] = "not run"
        return outcomes

    def not_passed(self, run: VerifyResult) -> tuple[str, ...]:
        return tuple(id for id, outcome in self.outcomes(run).items() if outcome != "passed")

    def shortfall(self, run: VerifyResult) -> str | None:
        """Says why the run does not meet the proof. None if it does."""
        if run.broken_build:
            return f"It does not build. {printable(run.broken_build).splitlines()[0][:300]}"
        if run.timed_out:
            return f"The tests timed out after {format_duration(run.timeout_seconds)}."
        outcomes = self.outcomes(run).items()
        if missed := [f"{id} ({outcome})" for id, outcome in outcomes if outcome != "passed"]:
            count = f"{len(missed)} of {plural(len(self.tests), 'expected test')}"
            return " ".join([f"{count} did not pass: {listed(missed)}.", *run.faults[:1]])
        # In a weak proof the exit code is all that tells of the fix, so no failed test excuses it.
        excusing = () if self.weak else self.reporting
        if broken := run.broken(excusing):
            return _ending(broken)
        return None

    def with_loose_cases(self, base: VerifyResult, new_files: Collection[str]) -> "Expected":
        """Lets the cases that follow the source vary, as far as the base still fails.

        `new_files` are those that the reference patch adds.
        """
        movable = replace(self, replaceable=(), optional=())
        if not movable._tells_apart(base):  # only the order of the cases shows the fix
            return replace(self, replaceable=None, optional=())
        added, for_files = added_by_reference(self.tests, base.tests(self.reporting), new_files)
        if set(added).issuperset(movable.not_passed(base)):  # they are all that shows the fix
            return movable
        return replace(self, replaceable=tuple(added), optional=tuple(for_files))

    def with_todays_ids(
        self,
        references: Sequence[VerifyResult],
        base: VerifyResult,
        set_aside: Collection[str],
        own: Collection[str] = (),
    ) -> "Expected":
        """Follows the tests to which the reference itself now gives other ids, as a date does.

        Ids that differ among `references` are left out. `own` are the ids of the pull request's
        tests, which become expected if the proof never saw them. Unless the base still fails,
        nothing changes.
        """
        if any(run.timed_out or run.broken(self.reporting) for run in references):
            return self
        today, *others = (run.tests(self.reporting) for run in references)
        known = {*self.tests, *set_aside}
        new = [id for id in today if id not in known]
        turned = {_kin(id) for id in self.tests if id not in today}
        turned &= {_kin(id) for id in new if today[id] == "passed"}
        # A new id that fails is that of a test that was set aside, or else a fault.
        excused = {_kin(id) for id in set_aside if id not in today}
        turned -= {_kin(id) for id in new if today[id] == "failed"} - excused
        tests = [id for id in self.tests if id in today or _kin(id) not in turned]
        tests += [
            id
            for id in new
            if _kin(id) in turned or id in own
            if all(run.get(id) == "passed" for run in (today, *others))
        ]
        renewed = replace(self, tests=tuple(tests))
        return renewed if renewed._tells_apart(base) else self

    def _tells_apart(self, base: VerifyResult) -> bool:
        """Whether a run of the base falls short, as it must."""
        if self.weak:
            return bool(self.shortfall(base))
        return bool(self.not_passed(base))


def _kin(id: str) -> str:
    """What the id of a test keeps when its date turns: the test's name, or else its group's."""
    return family_of(id) or id.rpartition("::")[0]


def _ending(result: CommandResult) -> str:
    how = f"exited with {result.code}"
    if result.code is None:
        how = "did not run, since an earlier command ended the shell"
    return f"`{printable(result.command)[:200]}` {how}."
