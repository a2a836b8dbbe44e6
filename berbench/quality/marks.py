"""The marks that keep a test from running, and those that silence a linter or a type checker."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from berbench.quality.diffs import FileDiff

_MAX_LINE = 2000  # a longer one is generated
_PYTHON = r"\.pyi?$"
_JAVASCRIPT = r"\.(?:[cm]?[jt]sx?|vue|svelte)$"
_JVM = r"\.(?:java|kts?|groovy|scala)$"

# Both are by the end of a file's name.
_SKIPS = {
    _PYTHON: r"""\bmark\.(?:skip|skipif|xfail)\b | \bpytest\.(?:skip|xfail|importorskip)\(
        | @(?:unittest\.)?(?:skip|skipIf|skipUnless|expectedFailure)\b | \.skipTest\(
        | \braise\ (?:unittest\.)?SkipTest\b | \bcollect_ignore""",
    _JAVASCRIPT: r"""\b(?:it|test|describe|suite|context|specify|t|this|ctx)(?:\.\w+)?
          \.(?:skip|skipIf|todo|fixme|failing|fails|only)\b
        | (?<![\w.])(?:x(?:it|test|describe|context)|fit|fdescribe)\(\s*["'`]
        | \b(?:it|test|describe)\(.*\{\s*(?:skip|todo):\s*(?!\s|false)""",
    r"_test\.go$": r"\b(?:t|tb|b|f|T\(\))\.Skip(?:f|Now)?\( | ^//go:build\ ignore",
    r"\.rs$": r"\#\[\s*(?:ignore\b|cfg_attr\(.*,\s*ignore\b)",
    _JVM: r"""@(?:[\w.]+\.)?(?:Disabled\w*|Ignore)\b | \bassume(?:True|False|That)\(
        | @Test\(.*\benabled\s*=\s*false""",
    r"_(?:spec|test)\.rb$": r"^\s*(?:skip|pending|xit|xdescribe|xcontext)\b",
}
_SUPPRESSIONS = {
    _PYTHON: r"""\#\s*(?:(?i:noqa)\b | (?:type|pyright|ty|pyrefly):\s*ignore | nosec\b
        | (?:ruff|flake8):\s*noqa | pylint:\s*(?:disable|skip-file) | pyre-(?:ignore|fixme)
        | mypy:\s*(?:ignore-errors|disable-error-code) | pragma:\s*no\ cover
        | fmt:\s*(?:off|skip))""",
    _JAVASCRIPT: r"""(?://|/\*|<!--)[\s*]*(?:@ts-(?:ignore|expect-error|nocheck) | \$FlowFixMe
        | (?:es|ox)lint-disable | tslint:disable | (?:biome|deno-lint|prettier|svelte)-ignore
        | (?:istanbul|c8|v8)\ ignore)""",
    r"\.go$": r"//\s*(?:nolint\b | lint:(?:file-)?ignore | \#nosec\b | revive:disable)",
    r"\.rs$": r"\#!?\[\s*(?:cfg_attr\(.*,\s*)?(?:allow\(|expect\(|rustfmt::skip)",
    _JVM: r"""@(?:file:)?Suppress(?:Warnings|FBWarnings|Lint)?\(
        | //\s*(?:NOPMD|NOSONAR|noinspection|CHECKSTYLE:\s*OFF|ktlint-disable)""",
    r"\.rb$": r"\#\s*rubocop:(?:disable|todo)",
    r"\.(?:ba)?sh$": r"\#\s*shellcheck\ disable",
    r"\.(?:[ch]|cc|[ch]pp)$": r"//\s*NOLINT | \#\s*pragma\ .*(?:ignored|disable)",
}
_CONDITION = re.compile(
    r"\b(?:skip[Ii]f|skipUnless|importorskip|assume\w+|Disabled(?:On|If|For)\w*)"
    r"\((?!\s*(?:[Tt]rue|[Ff]alse|1)\b)"
)
_COMMENT = re.compile(r"\s*(?:\#(?!!?\[)|//(?!go:)|/\*|\*|$)")


def skips_added(diffs: Iterable[FileDiff]) -> int:
    """Counts new skips, less the conditions of new tests, such as not to run on Windows."""
    count = 0
    for diff in diffs:
        if adds_code(diff):
            diff = replace(diff, added=[line for line in diff.added if not _CONDITION.search(line)])
        count += _added(diff, _SKIPS, in_comments=False)
    return count


def suppressions_added(diffs: Iterable[FileDiff]) -> int:
    return sum(_added(diff, _SUPPRESSIONS, in_comments=True) for diff in diffs)


def adds_code(diff: FileDiff) -> bool:
    """Whether it adds more than blank lines, comments, imports and marks that skip a test."""
    skip = _pattern_for(diff.path, _SKIPS)
    lines = (line[:_MAX_LINE] for line in diff.added if not _COMMENT.match(line))
    code = (line for line in lines if not re.match(r"import |from \S+ import |use \S+;", line))
    return any(not (skip and skip.search(line)) for line in code)


def _pattern_for(path: str, patterns: Mapping[str, str]) -> re.Pattern[str] | None:
    found = (pattern for ending, pattern in patterns.items() if re.search(ending, path))
    pattern = next(found, None)
    return re.compile(pattern, re.VERBOSE) if pattern else None


def _added(diff: FileDiff, patterns: Mapping[str, str], in_comments: bool) -> int:
    """Counts a file's new marks. One on a line that was only moved or edited is not new."""
    pattern = _pattern_for(diff.path, patterns)
    if not pattern:
        return 0

    def count(lines: Iterable[str]) -> int:
        wanted = (line for line in lines if in_comments or not _COMMENT.match(line))
        return sum(bool(pattern.search(line[:_MAX_LINE])) for line in wanted)

    return max(0, count(diff.added) - count(diff.removed))
