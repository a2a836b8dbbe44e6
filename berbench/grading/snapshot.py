"""The tree in a sandbox as a git tree, taken from outside, whatever happened to its `.git`."""

import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from pathspec import GitIgnoreSpec

from berbench.grading.ignore import folders_of, ignoring, is_rule_file, parse_rules
from berbench.grading.redact import Redactor
from berbench.grading.trees import Blob, Trees, blob_of
from berbench.sandbox.protocol import MAX_PATH_BYTES, File, Sandbox, Stat
from berbench.units import format_size

MAX_PATCH_BYTES = 64 * 1024**2
MAX_PATCH_FILES = 20_000
_MAX_RULE_FILE_BYTES = 256 * 1024
_NO_SECRETS = Redactor()


class TooLarge(Exception):
    def __init__(self, sizes: Mapping[str, int]) -> None:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:5]
        super().__init__(
            f"The change is over the limit of {format_size(MAX_PATCH_BYTES)} or "
            f"{MAX_PATCH_FILES:,} files: {format_size(sum(sizes.values()))} in {len(sizes):,}. "
            f"Largest: {', '.join(f'{path!a} ({format_size(sizes[path])})' for path in largest)}"
        )


@dataclass(frozen=True)
class Snapshot:
    tree: str
    blobs: Mapping[str, Blob]
    stats: Mapping[str, Stat] = field(default_factory=dict)  # of ignored files too
    rules: Mapping[str, GitIgnoreSpec] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()  # what is new or changed since the last one, and left out
    redacted: bool = False


def take_snapshot(
    sandbox: Sandbox,
    trees: Trees,
    last: Snapshot,
    *,
    baseline: Snapshot | None = None,
    keep: Callable[[str], bool] = lambda path: False,
    redactor: Redactor = _NO_SECRETS,
    limited: bool = False,
) -> Snapshot:
    """Takes the workdir's tree, reading only the files whose Stat has changed since `last`.

    An agent's work has a `baseline`, the tree that it began with: no new ignore rule hides a file
    from that. `keep` takes a file even if it is ignored. A `limited` change may raise TooLarge.
    """
    stats = sandbox.scan(sandbox.workdir)
    touched = [path for path, stat in stats.items() if last.stats.get(path) != stat]
    gone = [path for path in last.blobs if path not in stats]
    if not touched and not gone:
        return replace(last, ignored=(), redacted=False)

    rules = _rules(sandbox, last, stats, touched=touched)
    baseline = baseline or replace(last, rules=rules)
    wanted = [path for path in touched if path in last.blobs]
    ignored = set()
    if untracked := [path for path in touched if path not in last.blobs]:
        ignored_as = ignoring(baseline.rules, rules, folders_of(baseline.blobs), paths=stats)
        for path in untracked:
            cause = ignored_as(path)
            if cause and keep(path):
                cause = None
            if cause or not _storable(path, stats[path]):
                ignored.add(cause or path)
            else:
                wanted.append(path)
    if limited:
        _check_size(last, stats, wanted)

    read = sandbox.read(sandbox.workdir, wanted) if wanted else ()
    files = [file for file in read if blob_of(file) != last.blobs.get(file.path)]
    clean = [_redacted(file, redactor, trees, baseline=baseline) for file in files]
    blobs = dict(last.blobs) | {file.path: blob_of(file) for file in clean}
    for path in gone:
        del blobs[path]
    tree = trees.edited(last.tree, clean, gone)
    return Snapshot(
        tree, blobs, stats, rules=rules, ignored=tuple(sorted(ignored)), redacted=clean != files
    )


def _storable(path: str, stat: Stat) -> bool:
    refused_by_git = stat.kind == "symlink" and path.lower().endswith(".gitmodules")
    return not refused_by_git and len(os.fsencode(path)) <= MAX_PATH_BYTES


def _rules(
    sandbox: Sandbox, last: Snapshot, stats: Mapping[str, Stat], touched: list[str]
) -> dict[str, GitIgnoreSpec]:
    changed = [
        path
        for path in touched
        if is_rule_file(path) and "node_modules/" not in path
        if stats[path].kind != "symlink" and stats[path].size <= _MAX_RULE_FILE_BYTES
    ]
    kept = {k: v for k, v in last.rules.items() if posixpath.join(k, ".gitignore") in stats}
    return kept | parse_rules(sandbox.read(sandbox.workdir, changed) if changed else ())


def _check_size(last: Snapshot, stats: Mapping[str, Stat], wanted: list[str]) -> None:
    """Raises TooLarge. A tracked file of the same size may only be touched, and is not counted."""
    sizes = {
        path: stats[path].size
        for path in wanted
        if path not in last.blobs or path not in last.stats
        or last.stats[path].size != stats[path].size
    }  # fmt: skip
    if sum(sizes.values()) > MAX_PATCH_BYTES or len(sizes) > MAX_PATCH_FILES:
        raise TooLarge(sizes)


def _redacted(file: File, redactor: Redactor, trees: Trees, baseline: Snapshot) -> File:
    """The file without secrets. This comes before the diff, so that the patch still applies."""
    before = baseline.blobs.get(file.path)
    content = redactor.bytes(file.content)
    if before and content != file.content:
        # What the repository itself holds is no secret, and changing it could break a fix.
        redactor = redactor.less(trees.files({file.path: before})[0].content)
        content = redactor.bytes(file.content)
    return File(file.path if before else redactor.text(file.path), content, file.kind)
