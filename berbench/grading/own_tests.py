"""The tests that a pull request adds or changes, read from its files and found in a run."""

import ast
import posixpath
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from berbench.grading import inline
from berbench.grading.hidden import HiddenTests
from berbench.grading.workspace import Workspace

NEVER_RAN = "not seen to run"

_JAVASCRIPT = (
    r"^(?P<indent>[ \t]*)(?:await )?(?:it|test|specify)(?:\.(?:only|skip|concurrent|serial))*\(\s*"
    r"""(?P<quote>["'`])(?P<name>(?:(?!(?P=quote)|\\|\$\{).)+)(?P=quote)\s*,"""
)
_JVM = (
    r"^(?P<indent>[ \t]*)@(?:Test|ParameterizedTest|RepeatedTest)\b(?s:.{0,2000}?)"
    r"\b(?:void|fun) +`?(?P<name>[^(`\n]+?)`? *\("
)
# By the end of a file's name: how a test begins in it.
_BEGINNINGS = {
    r"_test\.go": r"^(?P<indent>)func (?:\([^)]*\) )?(?P<name>(?!TestMain\()(?:Test|Fuzz)\w*)\(",
    r"\.rs": (
        r"^(?P<indent>[ \t]*)#\[(?:\w+::)*(?:test|rstest|test_case)\b"
        r"(?s:.{0,2000}?)\bfn +(?P<name>\w+)"
    ),
    r"\.(?:java|kt)": _JVM,
    r"\.[cm]?[jt]sx?": _JAVASCRIPT,
}
_PYTHON_TESTS = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test|tests)\.py$")
_DATA = re.compile(r"(?:^|/)(?:testdata|_*fixtures_*|node_modules)/")

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class OwnTest:
    path: str
    name: str  # in Python, with its classes: `TestShop.test_cart`

    def __str__(self) -> str:
        return f"{self.path}::{self.name}"

    def among(self, ids: Collection[str]) -> list[str]:
        """Picks the ids of this test and of its cases."""
        group = ""
        name = self.name
        if self._is_python:
            group, _, name = name.rpartition(".")
        if re.search(r"\.[cm]?[jt]sx?$", self.path):
            pattern = re.compile(rf"(?:::| |^){re.escape(name.strip())}(?:$| > )")
        else:
            pattern = re.compile(rf"(?:^|::|[./ ]){re.escape(name)}(?:$|[\[(/ ]|::|_\d)")
        found = [id for id in ids if name.strip() in id and pattern.search(id)]
        # Another file or class may have a test of the same name. Only some runners say which.
        in_group = [id for id in found if _has_word(id, group)] or found
        in_file = [id for id in in_group if _has_word(id, self._stem)]
        if self._is_python and all(map(_names_a_module, in_group)):
            return in_file
        return in_file or in_group

    def file_among(self, ids: Collection[str]) -> list[str]:
        """The ids that stand for its whole file or package, as when that does not load."""
        if self.path.endswith(".go"):
            folder = posixpath.dirname(self.path)
            return [id for id in ids if "::" not in id and id.endswith(folder)]
        ends = (self._stem, posixpath.basename(self.path))
        return [id for id in ids if id.endswith(ends)]

    @property
    def _is_python(self) -> bool:
        return self.path.endswith(".py")

    @property
    def _stem(self) -> str:
        return posixpath.splitext(posixpath.basename(self.path))[0]


def _has_word(id: str, word: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(word)}(?!\w)", id) is not None


def _names_a_module(id: str) -> bool:
    return re.search(r"(?:\btest_\w+|\w_test)(?:\.\w+)*::", id) is not None


def own_tests(workspace: Workspace, hidden: HiddenTests) -> list[OwnTest]:
    """Lists the tests that the hidden files have, and the base has not or has otherwise."""
    after = {path: file.content for path, file in hidden.files.items() if file}
    after |= {path: inline.encode(text) for path, text in hidden.inline.items()}
    before = {file.path: file.content for file in workspace.files(after)}
    found = {}
    for path, content in after.items():
        if not _DATA.search(path):
            for name in _changed_tests(path, old=before.get(path, b""), new=content):
                found[OwnTest(path, name)] = True
    return list(found)


def new_files(workspace: Workspace, hidden: HiddenTests) -> list[str]:
    """Lists the files that the reference patch adds."""
    blobs = workspace.current.blobs
    return [path for path, file in hidden.reference.items() if file and path not in blobs]


def _changed_tests(path: str, *, old: bytes, new: bytes) -> list[str]:
    if _PYTHON_TESTS.search(path):
        return _changed_python_tests(old=old, new=new)
    known = set(_tests_in(path, old))
    return [name for name, text in _tests_in(path, new) if (name, text) not in known]


def _tests_in(path: str, content: bytes) -> Iterator[tuple[str, str]]:
    """Yields each test's name and its text."""
    text = content.decode(errors="replace")
    for ending, beginning in _BEGINNINGS.items():
        if re.search(f"{ending}$", path):
            starts = list(re.finditer(beginning, text, re.MULTILINE))
            limits = [*(start.start() for start in starts[1:]), len(text)]
            for start, limit in zip(starts, limits, strict=False):
                yield start["name"], _up_to_its_end(text[start.start() : limit], start["indent"])


def _up_to_its_end(text: str, indent: str) -> str:
    """Cuts a test's text at the first brace that is indented no further than its beginning."""
    if end := re.search(rf"^[ \t]{{0,{len(indent)}}}\}}", text, re.MULTILINE):
        text = text[: end.start()]
    return text.rstrip()


def _changed_python_tests(*, old: bytes, new: bytes) -> list[str]:
    """Compares the tests' syntax, but only where their lines differ, since that is slow."""
    before = _python_tests(old)
    after = _python_tests(new)
    known = {(name, _syntax(before[name, text])) for name, text in before.keys() - after.keys()}
    return [
        name
        for (name, text), function in after.items()
        if (name, text) not in before and (name, _syntax(function)) not in known
        if not (function and _is_fixture(function))
    ]


def _python_tests(content: bytes) -> dict[tuple[str, bytes], _Function | None]:
    """Gives each function that is named as a test, by its name and its lines."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about the file's escapes
            module = ast.parse(content)
    except (SyntaxError, ValueError, RecursionError):  # it is for a later Python
        names = re.findall(rb"(?m)^(?:async )?def (test\w*)", content)
        return {(name.decode(), b""): None for name in names}
    lines = content.splitlines(keepends=True)
    found: dict[tuple[str, bytes], _Function | None] = {}
    ahead: list[tuple[str, ast.AST]] = [("", module)]
    for prefix, parent in ahead:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _Function):
                if node.name.startswith("test"):
                    first = min(part.lineno for part in (node, *node.decorator_list))
                    found[prefix + node.name, b"".join(lines[first - 1 : node.end_lineno])] = node
            elif isinstance(node, ast.ClassDef):
                ahead.append((f"{prefix}{node.name}.", node))
            elif isinstance(node, ast.stmt):
                ahead.append((prefix, node))
    return found


def _syntax(function: _Function | None) -> str:
    return ast.dump(function) if function else ""


def _is_fixture(function: _Function) -> bool:
    return any("fixture" in ast.unparse(each).partition("(")[0] for each in function.decorator_list)


def why_unexpected(test: OwnTest, outcomes: Collection[str], reasons: Mapping[str, str]) -> str:
    """Says why a proof does not expect the whole of `test`. Empty if it does.

    `outcomes` has the ids that the reference gave, and `reasons` those that are not expected.
    """
    if ids := test.among(outcomes):
        found = [reasons[id] for id in ids if id in reasons]
        if not found:
            return ""
        if len(found) < len(ids):
            return f"in {len(found)} of {len(ids)} cases, {found[0]}"
        return found[0]
    for id in test.file_among(reasons):
        return f"its whole file: {reasons[id]}"
    return NEVER_RAN
