"""The tests that an agent wrote: whether they pass with its fix, and fail without it."""

import posixpath
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from berbench.challenges.runners import runnable, verify_commands
from berbench.challenges.runners.shell import words
from berbench.challenges.tree import FileChange
from berbench.grading import inline
from berbench.grading.blame import was_cut_short
from berbench.grading.hidden import HiddenTests
from berbench.grading.own_tests import OwnTest, own_tests
from berbench.grading.trees import Edits
from berbench.grading.verify import VerifyResult, verify
from berbench.grading.workspace import Workspace
from berbench.jobs.grade import require_undisturbed
from berbench.plan.exam import Exam
from berbench.quality.diffs import file_diffs
from berbench.quality.footprint import Footprint
from berbench.quality.trial import Trial, edits_of
from berbench.records.quality import OwnTests
from berbench.sandbox.protocol import File

Commands = tuple[str, ...]

_MAX_FILES = 50
_LOGGED_BYTES = 64 * 1024  # of each run
_NO_TESTS_COLLECTED = 5  # pytest's exit code
_RUNNER = re.compile(
    r"\b(?:pytest|unittest|manage\.py|go test|cargo|mvnw?|gradlew?|jest|vitest|mocha|ava|tap"
    r"|npm|yarn|pnpm|rspec)\b|--test\b"
)


@dataclass(frozen=True)
class WrittenTests:
    """A patch's tests, and the ways to run them."""

    pre_patch: bytes
    patch: bytes
    files: Collection[str]
    inline: Collection[str]
    """The source files that hold some."""
    ways: Mapping[Commands, bool]
    """In the order to try them. True for a runner that is known to work in the challenge's image,
    and that is told of these very files: its exit code can be believed."""
    log: bytearray = field(default_factory=bytearray)


def written_tests(
    exam: Exam, footprint: Footprint, pre_patch: bytes, own_command: str
) -> WrittenTests | None:
    """Finds a patch's tests and the ways to run them.

    None if its test files are only helpers and data, where the challenge's are not.
    """
    files = footprint.of_part("tests")
    written = [diff.path for diff in files if diff.added]
    hidden = [diff.path for diff in file_diffs(exam.tests_patch)]
    paths = [*_programs(written), *footprint.inline_tests][:_MAX_FILES]
    if not paths and _programs(hidden):
        return None
    commands = exam.grader.commands
    ways = {}
    if swapped := _swapped(commands, _programs(hidden), paths):
        ways[swapped] = True
    if paths and (derived := tuple(verify_commands(footprint.tree(), paths, own_command))):
        runners = set(_RUNNER.findall(" ".join(derived)))
        ways.setdefault(derived, not runners.isdisjoint(_RUNNER.findall(" ".join(commands))))
    if not swapped:
        ways.setdefault(commands, False)
    return WrittenTests(
        pre_patch=pre_patch,
        patch=footprint.patch,
        files={diff.path for diff in files},
        inline=set(footprint.inline_tests),
        ways=ways,
    )


def _programs(paths: Sequence[str]) -> list[str]:
    """Those that a known runner collects or, failing that, that any might."""
    found = runnable([FileChange("M", path) for path in paths], own_command="unknown")
    return [path for path in found if not path.endswith(("__init__.py", "conftest.py"))]


def _swapped(commands: Commands, hidden: Sequence[str], own: Sequence[str]) -> Commands:
    """The verify commands with the agent's files where they name the hidden ones, if they do."""
    kinds = {posixpath.splitext(path)[1] for path in own}
    names = "|".join(re.escape(p) for p in words(hidden) if posixpath.splitext(p)[1] in kinds)
    if not names:
        return ()
    one = rf"(?:\./)?(?:{names})(?:::\S+)?(?![^\s;)&|])"
    files = re.compile(rf"(?<!\S){one}(?: +{one})*")
    result: list[str] = []
    for command in commands:
        found = files.search(command)
        if not found:
            result.append(command)
            continue
        kind = posixpath.splitext(found[0].split()[-1].partition("::")[0])[1]
        alike = words(path for path in own if path.endswith(kind))
        # An interpreter would run only the first.
        groups = [" ".join(alike)] if _RUNNER.search(command) else alike
        result += [files.sub(group.replace("\\", "\\\\"), command) for group in groups]
    if not any(map(files.search, commands)):
        return ()
    return tuple(dict.fromkeys(result))


def try_tests(tests: WrittenTests, trial: Trial) -> tuple[OwnTests | None, bytes]:
    """Gives what the tests show, or None if they were not seen to run, and the runs' log."""
    findings = (_judged(tests, commands, trial) for commands in tests.ways)
    return next(filter(None, findings), None), bytes(tests.log)


def _judged(tests: WrittenTests, commands: Commands, trial: Trial) -> OwnTests | None:
    believed = tests.ways[commands]
    run, named = _run(tests, commands, trial, "the whole patch")
    outcomes = _outcomes(run)
    if was_cut_short(run):
        return None
    if not outcomes:
        return _by_exit_code(tests, commands, trial, run) if believed else None

    own = {id for test in named for id in test.among(outcomes) or test.file_among(outcomes)}
    if not own:  # such as new rows in a table of cases, or tests whose names are put together
        before = _outcomes(_run(tests, commands, trial, "the base")[0])
        believed = (believed and not named) or bool(outcomes.keys() - before.keys())
        own = {id for id in outcomes if before.get(id) != "failed"}
    if any(outcomes[id] == "failed" for id in own):
        return "failing"
    without_fix = _run(tests, commands, trial, "its tests alone")[0]
    after = _outcomes(without_fix)
    missing = "failed" if _exit_code(without_fix) != 0 or tests.inline else "passed"
    if any(outcomes[id] == "passed" and after.get(id, missing) == "failed" for id in own):
        return "fail_to_pass"
    is_seen = believed or any(test.among(outcomes) for test in named)
    return "vacuous" if is_seen else None


def _by_exit_code(
    tests: WrittenTests, commands: Commands, trial: Trial, run: VerifyResult
) -> OwnTests | None:
    """Judges tests that give no report, as when they do not compile."""
    code = _exit_code(run)
    if code in (126, 127):
        return None
    if code == _NO_TESTS_COLLECTED and any("pytest" in command for command in commands):
        return None
    if code != 0:
        return "failing"
    if _RUNNER.search(" ".join(commands)) and not trial.proof.weak:  # it would have named them
        return None
    without_fix = _run(tests, commands, trial, "its tests alone")[0]
    return "vacuous" if _exit_code(without_fix) == 0 else "fail_to_pass"


def _outcomes(run: VerifyResult) -> Mapping[str, str]:
    return run.tests([each.number for each in run.commands])


def _exit_code(run: VerifyResult) -> int | None:
    """The first that is not 0. None if a command did not end."""
    return next((each.code for each in run.commands if each.code != 0), 0)


def _run(
    tests: WrittenTests, commands: Commands, trial: Trial, what: str
) -> tuple[VerifyResult, list[OwnTest]]:
    """Runs the commands on "the whole patch", on "its tests alone" or on "the base"."""
    with trial.workspace() as workspace, tempfile.TemporaryDirectory() as folder:
        pre, changes = edits_of(workspace, tests.pre_patch, tests.patch)
        theirs = _as_hidden(workspace, trial.exam, commands, tests=tests, changes=changes)
        named = own_tests(workspace, theirs)
        if what == "its tests alone":
            changes = {**theirs.files, **_with_inline_tests(workspace, theirs.inline)}
        elif what == "the base":
            changes = {}
        trial.lay(workspace, {**pre, **changes})
        run = verify(workspace, theirs, Path(folder, "tests.log"))
    require_undisturbed(run)
    tests.log.extend(f"\n== With {what}\n".encode() + run.tail[-_LOGGED_BYTES:])
    return run, named


def _as_hidden(
    workspace: Workspace, exam: Exam, commands: Commands, *, tests: WrittenTests, changes: Edits
) -> HiddenTests:
    """The agent's tests in the form in which grading runs and names a pull request's."""
    theirs = HiddenTests(
        workspace,
        challenge=exam.id,
        tests_patch=b"",
        reference_patch=b"",
        commands=commands,
        timeout_seconds=exam.grader.timeout_seconds,
        protected=(),
        test_id=str,
    )
    theirs.files = {path: file for path, file in changes.items() if path in tests.files}
    sources = filter(None, map(changes.get, tests.inline))
    theirs.inline = {file.path: inline.decode(file.content) for file in sources}
    theirs.paths = theirs.paths.union(changes)
    return theirs


def _with_inline_tests(workspace: Workspace, texts: Mapping[str, str]) -> Edits:
    """The base's versions of these Rust files, with the test items of `texts`."""
    blobs = workspace.current.blobs
    edits = {}
    for old in workspace.trees.files({path: blobs[path] for path in texts if path in blobs}):
        with suppress(ValueError):
            text = inline.with_tests_of(inline.decode(old.content), texts[old.path])
            edits[old.path] = File(old.path, inline.encode(text))
    return edits
