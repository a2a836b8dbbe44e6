"""What a scan makes of a batch of pull requests: left out, doubted, or a plain candidate.

File names settle nearly all of them. Where names may mislead, it asks what `create` asks.
"""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from berbench.challenges import usage
from berbench.challenges.blobs import changed_lines, sizes_of
from berbench.challenges.causes import LEFT_OUT
from berbench.challenges.doubts import doubt_by_diff, doubt_by_names
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import CommitRange, day_of
from berbench.challenges.runners import LANGUAGES, runnable
from berbench.challenges.split import Split, items_add_up, make_patches
from berbench.challenges.suitability import checked_commands, checked_split, no_tests
from berbench.challenges.tree import FileChange, Tree, read_blobs
from berbench.config.files import MAX_PATCH_BYTES
from berbench.errors import UserError
from berbench.git import Git
from berbench.sandbox import lfs

_LARGE_BYTES = MAX_PATCH_BYTES // 4  # of all versions of the files: a patch can be larger
_LARGEST_POINTER_BYTES = 1024
_POINTER = re.compile(re.escape(lfs.MARK) + rb"\s+oid \S+\s+size (\d{1,18})")
_MOST_FIXTURES = 20  # finding what uses one takes a search of the whole tree
_MANIFESTS = [name for language in LANGUAGES for name in language.manifests]
_SUFFIXES = tuple(suffix for language in LANGUAGES for suffix in language.suffixes)
_DATA_FOLDER = re.compile(r"(?:^|/)(?:testdata|_*(?:fixtures?|snapshots?|data)_*)/")
_NO_DATA = re.compile(r"(?:^|/)(?:README|requirements|Makefile|CMakeLists|\.)[^/]*$")

Batch = list[tuple[CommitRange, list[FileChange]]]  # pull requests, with the files they change


@dataclass(slots=True)
class Candidate:
    """A merged pull request, and what a scan has found out about it."""

    landed: CommitRange
    split: Split = field(repr=False)
    tests: Sequence[str] = ()  # the files that a runner collects
    left_out: str | None = None  # why it would not make a challenge
    cause: str | None = None  # the same as a stable code, from `LEFT_OUT`
    doubt: str | None = None  # the code of why it is unlikely to be valid, and so comes last

    @property
    def id(self) -> str:
        return str(self.landed.number)

    @property
    def title(self) -> str:
        return self.landed.title

    @property
    def date(self) -> str:
        """The day on which it landed, in UTC: 2026-01-31."""
        return day_of(self.landed.time)

    @property
    def base_commit(self) -> str:
        return self.landed.base

    @property
    def fix_commit(self) -> str:
        return self.landed.fix

    @property
    def test_files(self) -> list[str]:
        return [change.path for change in self.split.with_tests]

    @property
    def gold_files(self) -> list[str]:
        return [change.path for change in self.split.reference]

    def leave_out(self, cause: str, reason: str = "") -> None:
        self.cause = cause
        self.left_out = reason or LEFT_OUT[cause]
        self.doubt = None


def judge(
    harvester: Harvester,
    batch: Batch,
    max_gold_files: int,
    most_diffs: int,
) -> list[Candidate]:
    """Judges each pull request, and reads the diffs of the first `most_diffs` that are usable."""
    git = harvester.git
    split = harvester.splitter.split
    judged = [Candidate(landed, split(changes, quickly=True)) for landed, changes in batch]
    for each in judged:
        _by_names(harvester, each, max_gold_files)
    if not harvester.is_partial_clone:  # where each file that is read would be a download
        _leave_out_without_runner(harvester, [each for each in judged if each.doubt])
        usable = [each for each in judged if not each.cause]
        data = [change for each in usable for change in _data(each.split)]
        to_read = [change for each in usable[:most_diffs] for change in each.split.changes]
        sizes = sizes_of(git, (id for change in to_read + data for id in change.blobs))
        in_lfs = _sizes_in_lfs(git, data, sizes)
        sizes |= in_lfs
        uncertain = [each for each in judged if _may_have_test_data(each, max_gold_files)]
        for each in (*uncertain, *_may_be_refused(git, usable, sizes)):
            _as_create_would(harvester, each, max_gold_files)
        _try_lfs(harvester, usable, in_lfs.keys(), max_gold_files=max_gold_files)
        _doubt_by_diffs(git, [each for each in usable[:most_diffs] if _is_readable(each, sizes)])
    return judged


def _by_names(harvester: Harvester, each: Candidate, max_gold_files: int) -> None:
    split = each.split
    if each.landed.cause:
        each.leave_out(each.landed.cause, each.landed.unsuitable)
    elif not (split.tests or split.inline):
        each.leave_out("no_tests" if split.reference else "no_code", no_tests(split))
    elif not split.reference:
        each.leave_out("no_source")
    elif any(change.submodule for change in split.changes):
        each.leave_out("moves_submodule")
    elif len(split.reference) > max_gold_files:
        reason = f"changes more than {max_gold_files} source files (--max-gold-files)"
        each.leave_out("too_many_files", reason)
    else:
        each.tests = runnable(split.with_tests, harvester.test_command)
        each.doubt = doubt_by_names(each.landed.title, split, each.tests)
        if not each.tests and harvester.names_test_files:
            _without_a_test_to_name(each)


def _without_a_test_to_name(each: Candidate) -> None:
    kept = [change.path for change in each.split.with_tests if not change.deleted]
    programs = [path for path in kept if usage.is_program(path) and not _DATA_FOLDER.search(path)]
    if not kept:
        each.leave_out("only_deletes_tests")
    elif not all(path.endswith(_SUFFIXES) for path in programs):
        each.leave_out("no_runner")
    elif all(path in programs or _NO_DATA.search(path) for path in kept):
        each.leave_out("only_helpers")
    else:
        each.doubt = each.doubt or "only_test_data"


def _leave_out_without_runner(harvester: Harvester, doubted: Sequence[Candidate]) -> None:
    """With no test file to name, only a manifest at the root says which runner to use."""
    if harvester.test_command:
        return
    unnamed = [each for each in doubted if not each.tests]
    names = [f"{each.landed.fix}:{name}" for each in unnamed for name in _MANIFESTS]
    declared = {name.partition(":")[0] for name in sizes_of(harvester.git, names)}
    for each in unnamed:
        if each.landed.fix not in declared:
            each.leave_out("no_runner")


# Where names may mislead


def _as_create_would(harvester: Harvester, each: Candidate, max_gold_files: int) -> None:
    landed = each.landed
    id = str(landed.number)
    try:
        split = checked_split(harvester, id, landed)
        checked_commands(harvester, id, Tree(harvester.git, landed.fix), split=split)
        make_patches(harvester.git, landed.base, landed.fix, split=split)
    except UserError as error:
        each.leave_out(error.cause or "cannot_create")
    else:
        each.split = split
        each.cause = None
        each.left_out = None
        _by_names(harvester, each, max_gold_files)


def _may_have_test_data(each: Candidate, max_gold_files: int) -> bool:
    """Whether it is left out only because fixtures of the tests were taken for source."""
    if each.cause not in ("no_tests", "too_many_files"):
        return False
    reference = each.split.reference
    if len(reference) < 2:
        return False
    fixtures = sum(usage.looks_like_test_data(change.path) for change in reference)
    return 0 < fixtures <= _MOST_FIXTURES and 0 < len(reference) - fixtures <= max_gold_files


def _may_be_refused(
    git: Git, usable: Sequence[Candidate], sizes: Mapping[str, int]
) -> Iterator[Candidate]:
    testless = _without_a_sure_test(git, usable)
    for each in usable:
        split = each.split
        if (
            each.landed.fix in testless
            or all(usage.looks_like_a_fixture(change.path) for change in split.reference)
            or (split.inline and not items_add_up(git, split))
            or (sizes and _size(split, sizes) >= _LARGE_BYTES)
            or _swaps_file_and_folder(split)
        ):
            yield each


def _data(split: Split) -> list[FileChange]:
    return [each for each in split.reference + split.tests if not usage.is_program(each.path)]


def _size(split: Split, sizes: Mapping[str, int]) -> int:
    return sum(sizes.get(id, 0) for change in split.changes for id in change.blobs)


def _is_readable(each: Candidate, sizes: Mapping[str, int]) -> bool:
    """Whether it is still usable, and git has all of its files, and they are not too large."""
    ids = [id for change in each.split.changes for id in change.blobs if id.strip("0")]
    if each.cause or not all(id in sizes for id in ids):
        return False
    return sum(sizes[id] for id in ids) < _LARGE_BYTES


def _sizes_in_lfs(git: Git, data: Sequence[FileChange], sizes: Mapping[str, int]) -> dict[str, int]:
    """Gives the size of the content that each pointer stands for, by the pointer's id."""
    ids = {id for change in data for id in change.blobs}
    small = [id for id in ids if 0 < sizes.get(id, 0) <= _LARGEST_POINTER_BYTES]
    contents = zip(small, read_blobs(git, small), strict=True)
    return {id: int(found[1]) for id, content in contents if (found := _POINTER.match(content))}


def _try_lfs(
    harvester: Harvester, usable: Sequence[Candidate], pointers: Set[str], max_gold_files: int
) -> None:
    """Tries those with files in LFS until one shows that they can be had: each is a download."""
    for each in usable:
        if harvester.lfs_works or not pointers:
            return
        if not each.cause and any(pointers & set(change.blobs) for change in _data(each.split)):
            _as_create_would(harvester, each, max_gold_files)
            harvester.lfs_works = not each.cause and shutil.which("git-lfs") is not None


def _without_a_sure_test(git: Git, usable: Sequence[Candidate]) -> set[str]:
    """The fix commits of those whose every test file may turn out to be source."""
    unsure = [
        each
        for each in usable
        if not each.split.inline
        and all(usage.may_serve_the_source(change.path) for change in each.split.tests)
    ]
    ids = list({change.blobs[1] for each in unsure for change in _programs(each.split.tests)})
    contents = zip(ids, read_blobs(git, ids), strict=True)
    sure = {id for id, content in contents if usage.holds_tests(content.decode(errors="replace"))}
    return {
        each.landed.fix
        for each in unsure
        if sure.isdisjoint(change.blobs[1] for change in each.split.tests)
    }


def _programs(changes: Iterable[FileChange]) -> list[FileChange]:
    return [change for change in changes if usage.is_program(change.path)]


def _swaps_file_and_folder(split: Split) -> bool:
    changes = split.changes
    if not any(change.deleted for change in changes):
        return False
    paths = {change.path for change in changes}
    folders = {path[: slash.start()] for path in paths for slash in re.finditer("/", path)}
    return not paths.isdisjoint(folders)


def _doubt_by_diffs(git: Git, readable: Sequence[Candidate]) -> None:
    found = changed_lines(git, [(each.landed.base, each.landed.fix) for each in readable])
    for each in readable:
        diffs = {change: found.get("..".join(change.blobs), []) for change in each.split.changes}
        doubt = doubt_by_diff(git, each.landed.title, each.split, tests=each.tests, diffs=diffs)
        # What the diff shows replaces what the title suggested.
        if doubt or each.doubt != "only_test_data":
            each.doubt = doubt
