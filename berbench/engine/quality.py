"""Works out the quality of a challenge's graded patches. No failure here fails a run."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from berbench.challenges.split import Splitter
from berbench.challenges.tree import Tree, scratch_tree
from berbench.config.project import Project
from berbench.engine.ensure import Results, Wanted
from berbench.engine.events import Progress
from berbench.engine.executor import Executor
from berbench.errors import BerbenchError, InfrastructureError, Interrupted
from berbench.grading.trees import PatchError
from berbench.models.ledger import Account
from berbench.plan.exam import Exam
from berbench.quality.checks import Runs, new_failures, run_checks
from berbench.quality.footprint import Footprint, parts_for
from berbench.quality.own_tests import try_tests, written_tests
from berbench.quality.stored import PARTIAL, assessment_id, terms_of
from berbench.quality.trial import Trial
from berbench.records.base import new_id
from berbench.records.quality import Assessment, Baseline, Quality
from berbench.records.take import Take
from berbench.sandbox.source import Source
from berbench.store import layout
from berbench.store.kinds import BASELINE, QUALITY
from berbench.text import listed, plural

log = logging.getLogger(__name__)

T = TypeVar("T")

CHECKS_LOG = "checks.log"
OWN_TESTS_LOG = "own-tests.log"
_TITLE = "Running checks and the agents' own tests, for free"
_MAX_PROBLEMS = 3  # after which the other patches would fail as well, and as slowly


class Assessments:
    """A run's work on quality. It is silent unless it needs a sandbox, and warns at its end."""

    def __init__(
        self, project: Project, results: Results, executor: Executor, progress: Progress
    ) -> None:
        self.project = project
        self.results = results
        self._executor = executor
        self._progress = progress
        self._lock = threading.Lock()
        self._left = 0  # patches
        self._is_shown = False
        self._no_sandbox = ""  # why there is none
        self._problems: list[str] = []
        self._unjudged: dict[str, list[str]] = defaultdict(list)  # challenges, by check

    def expect(self, patches: int) -> None:
        with self._lock:
            self._left += patches
            if self._is_shown:
                self._progress.begin(_TITLE, [""] * patches)

    def in_sandbox(self, exam: Exam, work: Callable[[Trial], T]) -> T:
        """Does the work in a sandbox. The first call checks for one, and begins a phase."""
        with self._lock:
            if self._no_sandbox:
                raise InfrastructureError(self._no_sandbox)
            if not self._is_shown:
                try:
                    self._executor.check([])
                except BerbenchError as error:
                    self._no_sandbox = error.message
                    raise
                self._is_shown = True
                self._progress.begin(_TITLE, [""] * self._left)
        return self._executor.in_sandbox(exam, work)

    def assess(self, exam: Exam, takes: Sequence[Take]) -> None:
        """Stores each take's quality. It raises nothing."""
        problems: list[str] = []
        left = list(takes)
        try:
            with closing(_Assessor(self, exam, problems)) as assessor, assessor.holding():
                while left and not self.results.stop.is_set():
                    label = f"{exam.id} {left[0].config}: quality"
                    with self._progress.activity(label) if self._is_shown else nullcontext():
                        assessor.assess(left[0])
                    left.pop(0)
                    self._count(1)
                for name in sorted(assessor.unjudged):
                    self._unjudged[name].append(exam.id)
        except Interrupted:
            pass
        except Exception as error:
            log.debug("The quality of %s's patches met an error:", exam.id, exc_info=error)
            problems += [str(error) or repr(error)] * len(left)
        self._problems += problems
        self._count(len(left))

    def _count(self, patches: int) -> None:
        with self._lock:
            self._left -= patches
            if self._is_shown:
                for _ in range(patches):
                    self._progress.skip("")

    def warn(self) -> None:
        if self._problems:
            log.warning(
                "The quality of %s is not known in full. No verdict depends on it, and the next "
                "run tries again, for free. %s",
                plural(len(self._problems), "take"),
                self._problems[0].partition("\n")[0],
            )
        for name, challenges in self._unjudged.items():
            log.warning(
                "The check '%s' does not run to its end at the base or with the reference of %s, "
                "so it is not held against a patch there. Is its program in the image?",
                name,
                listed(sorted(challenges)),
            )


class _Assessor:
    """Assesses one challenge's takes, on one thread. What may go better later is in `problems`."""

    def __init__(self, run: Assessments, exam: Exam, problems: list[str]) -> None:
        self.unjudged: set[str] = set()  # the checks that do not run on the base or the reference
        self._run = run
        self._settings = run.project.settings
        self._results = run.results
        self._exam = exam
        self._problems = problems
        self._cleanup = ExitStack()
        self._base_tree: Tree | BerbenchError | None = None
        self._part_of = parts_for(
            Splitter(run.project).part_of,
            reference=exam.reference_patch,
            tests=exam.tests_patch,
            by_name=self._settings.harvest.test_patterns is None,
        )
        self._reference = Footprint(exam.reference_patch, self._part_of, self._base)
        self._by_patch: dict[tuple[str, str], Assessment] = {}  # by the patches' digests
        self._baselines: dict[str, Baseline] = {}  # by image

    def close(self) -> None:
        self._cleanup.close()

    def holding(self) -> AbstractContextManager[None]:
        """Takes one lock and one claim for all of the challenge's patches."""
        return self._results.holding(self._wanted(""))

    def assess(self, take: Take) -> None:
        """Stores the take's quality or, if that fails, the part that needs no sandbox."""
        try:
            self._ensure(take, terms_of(self._settings))
        except Interrupted:
            raise
        except BerbenchError as error:
            self._problems.append(error.message)
            with suppress(BerbenchError):
                self._ensure(take, PARTIAL)

    def _wanted(self, id: str) -> Wanted[Assessment]:
        key = self._exam.grader.key
        find = partial(self._results.store.record, QUALITY, key, id)
        return Wanted(QUALITY, key, f"{self._exam.id} quality", find)

    def _ensure(self, take: Take, terms: str) -> None:
        id = assessment_id(take.id, terms)
        digests = take.pre_patch_digest, take.patch_digest

        def make(account: Account) -> Assessment:
            if twin := self._by_patch.get(digests):
                return twin.model_copy(update={"id": id})
            pre_patch, patch = self._results.store.read_patches(take)
            footprint = self._footprint(pre_patch, patch)
            quality = footprint.quality(self._reference)
            assessment = Assessment(id=id, grader=self._exam.grader.key, quality=quality)
            if terms != PARTIAL:
                assessment = self._tried(assessment, footprint, pre_patch, account.folder)
                self._by_patch[digests] = assessment
            return assessment

        self._results.ensure(self._wanted(id), make)

    def _base(self) -> Tree:
        """The base commit's tree. A fetch that failed raises again, and is not repeated."""
        if not self._base_tree:
            try:
                needs = self._exam.environment
                source = Source.of(self._run.project.git, needs.base_commit, needs.skip_submodules)
                self._base_tree = self._cleanup.enter_context(scratch_tree(source.git, source.tree))
            except BerbenchError as error:
                self._base_tree = InfrastructureError(error.message)
        if isinstance(self._base_tree, BerbenchError):
            raise self._base_tree
        return self._base_tree

    def _footprint(self, pre_patch: bytes, patch: bytes) -> Footprint:
        before = Footprint(pre_patch, self._part_of, self._base)
        return Footprint(patch, self._part_of, cache(before.tree))

    def _tried(
        self, assessment: Assessment, footprint: Footprint, pre_patch: bytes, folder: Path
    ) -> Assessment:
        """Adds what only a sandbox can tell, and starts none if there is nothing of the kind."""
        found: dict[str, object] = {}
        notes = []
        try:
            if self._settings.checks:
                failures, unknown = self._checked(pre_patch, footprint.patch, folder)
                if len(unknown) < len(self._settings.checks):
                    found["new_check_failures"] = tuple(failures)
                if unknown:
                    notes.append(f"These checks did not run to their end: {listed(unknown)}.")
            if footprint.wrote_tests:
                found["own_tests"] = self._own_tests(footprint, pre_patch, folder)
                if not found["own_tests"]:
                    notes.append(f"Its tests were not seen to run to their end: {OWN_TESTS_LOG}")
        except PatchError as error:
            notes.append(f"The patch no longer applies: {error.message}")
        quality: Quality = assessment.quality.model_copy(update=found)
        return assessment.model_copy(update={"quality": quality, "notes": tuple(notes)})

    def _try(self, work: Callable[[Trial], T]) -> T:
        if len(self._problems) >= _MAX_PROBLEMS:
            raise InfrastructureError(self._problems[0])
        return self._run.in_sandbox(self._exam, work)

    def _own_tests(self, footprint: Footprint, pre_patch: bytes, folder: Path) -> str | None:
        own_command = self._settings.harvest.test_command
        tests = written_tests(self._exam, footprint, pre_patch, own_command)
        if not tests:
            return "none"
        finding, output = self._try(partial(try_tests, tests))
        (folder / OWN_TESTS_LOG).write_bytes(output)
        return finding

    def _checked(self, pre_patch: bytes, patch: bytes, folder: Path) -> tuple[list[str], list[str]]:
        """The checks that the patch is to blame for, and those that cannot be judged."""
        if not patch or patch == self._exam.reference_patch:
            return [], []
        image, runs = self._run_checks(pre_patch, patch, folder / CHECKS_LOG)
        if all(run.code == 0 for run in runs.values()):
            return [], []
        baseline = self._baseline(image)
        controls: list[Runs] = [baseline.base, baseline.reference]
        self.unjudged.update(name for each in controls for name in each if each[name].code is None)
        if pre_patch and new_failures(runs, controls)[0]:  # the config's doing, not the agent's
            controls.append(self._run_checks(pre_patch, b"", folder / layout.CONTROL_LOG)[1])
        return new_failures(runs, controls)

    def _run_checks(self, pre_patch: bytes, patch: bytes, log_file: Path) -> tuple[str, Runs]:
        work = partial(run_checks, dict(self._settings.checks), pre_patch, patch)
        image, runs, output = self._try(work)
        log_file.write_bytes(output)
        return image, runs

    def _baseline(self, image: str) -> Baseline:
        exam = self._exam
        key = exam.grader.key
        checks = self._settings.checks

        def find() -> Baseline | None:
            stored = self._results.store.records(BASELINE, key)
            return next((b for b in stored if b.image == image and b.checks == checks), None)

        def make(account: Account) -> Baseline:
            made_on, base = self._run_checks(b"", b"", account.folder / layout.BASE_LOG)
            reference_log = account.folder / "reference.log"
            _, fixed = self._run_checks(b"", exam.reference_patch, reference_log)
            return Baseline(
                id=new_id(), grader=key, checks=checks, image=made_on, base=base, reference=fixed
            )

        if image not in self._baselines:
            wanted = Wanted(BASELINE, key, f"{exam.id} checks", find)
            self._baselines[image], _ = self._results.ensure(wanted, make)
        return self._baselines[image]
