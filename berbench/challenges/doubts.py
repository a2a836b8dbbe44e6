"""Signs that a candidate's tests will not fail before it and pass after it.

They only decide the order in which candidates are tried, so a wrong guess loses nothing.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from berbench.challenges.split import Split
from berbench.challenges.tree import FileChange, read_blobs
from berbench.challenges.usage import is_program
from berbench.git import Git

_SETTINGS = re.compile(
    r"""(?:^|/)(?:
        pyproject\.toml | setup\.(?:py|cfg) | tox\.ini | noxfile\.py | MANIFEST\.in | Pipfile
      | (?:[\w-]*requirements|constraints)[^/]*(?:/[^/]*)?\.(?:txt|in) | package\.json
      | Cargo\.toml | go\.(?:mod|sum|work) | pom\.xml | [^/]*\.gradle(?:\.kts)? | Makefile
      | [^/]*[.-]lock(?:\.json|\.yaml)? | \.[^/]* | (?:mypy|pytest)\.ini | docs?/conf\.py )$""",
    re.VERBOSE,
)
_VERSION_FILE = re.compile(r"(?i)(?:^|/)_*(?:version|about)_*(?:\.\w+)?$")
_VERSION_LINE = re.compile(r"(?i)version|\d+\.\d+\.\d+")
_VERSION = re.compile(r"\d+(?:[.,] ?\d+)*(?:[.+-]?(?:a|b|rc|dev|alpha|beta|post|SNAPSHOT)\.?\d*)?")
_BUMP_TITLE = re.compile(
    r"(?:\w+(?:\([\w-]+\))?: )?(?:bump\b|(?:(?:prepare|prep|start)(?: for)? )?(?:release|version)"
    r"(?: version)?:? v?\d|v?\d+\.\d+\.\d+\S*(?: release)?$)",
    re.IGNORECASE,
)
_TOOLS = "black|ruff|isort|flake8|pyupgrade|prettier|eslint|gofmt|gofumpt|rustfmt|clippy|codespell"
_FORMAT_TITLE = re.compile(
    rf"(?:style(?:\(.*\))?:|\[pre-commit|reformat\b|(?:\w+: )?(?:apply|run|use) (?:{_TOOLS})\b)",
    re.IGNORECASE,
)
_TIDY_TITLE = re.compile(
    rf"\b(?:{_TOOLS}|typos?|spelling|lint(?:ers?|ing|s)?|pre-commit|mypy|pyright|code style"
    r"|type (?:hints|annotations|checking)|f-strings)\b",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"(?:^|\s)(?:#(?![\[!]|\w)|//(?!go:)).*")
_TOKEN = re.compile(r"""\"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|[^\s\w(),;\\]""")
_NEW_TEST = re.compile(
    r"^\s*(?:(?:async )?def test|func Test|(?:it|test)[(.]|@(?:Parameterized)?Test\b"
    r"|#\[(?:\w+::)?test\b)"
)
_CHECK = re.compile(r"(?i)assert|expect|raises|warns|\bt\.(?:Error|Fatal)|\brequire\.")
_OS = r"(?:win(?:32|dows)?|nt|darwin|mac(?:os|_os)?|osx)"
_ONLY_ELSEWHERE = re.compile(
    rf"""(?:skipif|skipIf)\(\s*(?:not\ [\w.]*?(?:is_?)?(?<![a-z]){_OS}\b
                               | not\ [\w.()]*startswith\(["']{_OS}
                               | [\w.()]+\ !==?\ ["']{_OS}["'])
      | skipUnless\(\s*(?:[\w.]*?(?:is_?)?(?<![a-z]){_OS}\b | [\w.()]+(?:\ ==\ |\()["']{_OS}["'])
      | \bif\ \(?(?:runtime\.GOOS|process\.platform)\ !==?\ ["']{_OS}["']
      | \#\[cfg\((?:all\(test,\ )?(?:windows|target_os\ =\ "{_OS}")
      | @EnabledOnOs\((?:OS\.)?{_OS}\) | @(?:\w+\.)*(?:{_OS}_only|only_{_OS}|requires?_{_OS})\b""",
    re.IGNORECASE | re.VERBOSE,
)
_FILE_FOR_ELSEWHERE = re.compile(
    r"(?i)_(?:windows|darwin|plan9|\w+bsd)_test\.go$|(?:^|/)test_(?:win32|windows|macos)[^/]*$"
)


def doubt_by_names(title: str, split: Split, tests: Sequence[str]) -> str | None:
    """Judges by the title and the paths, for a pull request whose diff is not read."""
    if _BUMP_TITLE.match(title):
        return "version_bump"
    if _FORMAT_TITLE.match(title):
        return "formatting"
    return _by_paths(split, tests)


def doubt_by_diff(
    git: Git,
    title: str,
    split: Split,
    *,
    tests: Sequence[str],
    diffs: Mapping[FileChange, Sequence[str]],
) -> str | None:
    """Judges by each file's changed lines. `tests` are the files that a runner collects."""
    sources = [change for change in split.reference if not _is_setting(change.path)]
    bumped = [change for change in split.reference if _is_bump(change.path, diffs[change])]
    if set(sources or split.reference).issubset(bumped):
        return "version_bump"
    if sources and all(_is_cosmetic(git, change, diffs[change]) for change in sources):
        return "formatting"
    if all(_is_cosmetic(git, change, diffs[change]) for change in split.with_tests):
        return "formatting" if _sounds_like_tidying(title) else "no_new_test"
    test_lines = [line for change in split.with_tests for line in diffs[change]]
    removed = _removed(test_lines)
    added = _added(test_lines)
    is_text = all(diffs[change] for change in split.with_tests)
    if is_text and not _tokens(added) and not any(map(_may_enable_a_test, removed)):
        return "no_new_test"
    new_tests = _count(_NEW_TEST, added) - _count(_NEW_TEST, removed)
    if new_tests > 0 and len(_ONLY_ELSEWHERE.findall("\n".join(added))) >= new_tests:
        return "other_platform"
    checks_more = new_tests > 0 or _count(_CHECK, added) > _count(_CHECK, removed)
    if not checks_more and _BUMP_TITLE.match(title):
        return "version_bump"
    if not checks_more and _sounds_like_tidying(title):
        return "formatting"
    return _by_paths(split, tests)


def _added(diff: Sequence[str]) -> list[str]:
    return [line[1:] for line in diff if line[0] == "+"]


def _removed(diff: Sequence[str]) -> list[str]:
    return [line[1:] for line in diff if line[0] == "-"]


def _sounds_like_tidying(title: str) -> bool:
    return bool(_FORMAT_TITLE.match(title) or _TIDY_TITLE.search(title))


def _by_paths(split: Split, tests: Sequence[str]) -> str | None:
    if tests and all(map(_is_for_elsewhere, tests)):
        return "other_platform"
    if all(_is_setting(change.path) for change in split.reference):
        return "only_settings"
    return None


@cache
def _is_setting(path: str) -> bool:
    return bool(_SETTINGS.search(path))


@cache
def _is_for_elsewhere(path: str) -> bool:
    return bool(_FILE_FOR_ELSEWHERE.search(path))


def _count(pattern: re.Pattern[str], lines: Iterable[str]) -> int:
    return sum(1 for line in lines if pattern.search(line))


def _may_enable_a_test(removed_line: str) -> bool:
    return bool(re.search(r"(?i)skip|xfail|ignore|disabled|expectedFailure|todo", removed_line))


def _is_bump(path: str, diff: Sequence[str]) -> bool:
    """Whether only version numbers change."""
    added = _added(diff)
    removed = _removed(diff)
    if not added or len(added) != len(removed):
        return False
    is_about_versions = _is_setting(path) or _VERSION_FILE.search(path)
    if not (is_about_versions or all(map(_VERSION_LINE.search, added))):
        return False
    pairs = zip(removed, added, strict=True)
    return all(_VERSION.sub("", old) == _VERSION.sub("", new) for old, new in pairs)


def _is_cosmetic(git: Git, change: FileChange, diff: Sequence[str]) -> bool:
    """Whether a program changes only in its layout, quotes, comments or order of imports."""
    if not is_program(change.path) or not change.raw.endswith("M"):
        return False
    if _tokens(_removed(diff)) != _tokens(_added(diff)):
        return False
    # Lines alone do not show that they moved, or lie inside a string, or left a block.
    old, new = (text.decode(errors="replace") for text in read_blobs(git, change.blobs))
    if change.path.endswith(".py"):
        return _syntax(old) == _syntax(new)
    return _tokens(old.splitlines()) == _tokens(new.splitlines())


def _tokens(lines: Iterable[str]) -> list[str]:
    """The words and signs of some code, and after them those of its imports, in any order."""
    code = []
    imported = set()
    for line in lines:
        found = [token.strip("\"'") for token in _TOKEN.findall(_COMMENT.sub("", line))]
        if line.startswith(("import ", "from ", "use ")):
            imported.update(found)
        else:
            code += found
    return code + sorted(imported)


def _syntax(text: str) -> list[str]:
    """A Python file's statements, less its imports. Its text, if it is not today's Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(text).body
        return [
            ast.dump(each) for each in body if not isinstance(each, ast.Import | ast.ImportFrom)
        ]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _tokens(text.splitlines())
