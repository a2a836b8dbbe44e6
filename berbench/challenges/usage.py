"""Whether a file belongs to the tests, judged by which other files use it.

A name only gives a first guess. `fixtures/a.golden` is the tests' if they alone read it, and
`commands/test.ts` is source if the program imports it.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import cache

from berbench.challenges.lexer import lex
from berbench.challenges.tree import Tree
from berbench.grading import inline, rust
from berbench.grading.hooks import names, sections

_PROGRAM = re.compile(
    r"\.(?:pyi?|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|java|kts?|scala|groovy|rb|php|[ch]|cc|[ch]pp|cs"
    r"|swift|sh|bash|pl|lua|exs?)$"
)
_JAVASCRIPT = re.compile(r"(?:\.d)?\.[cm]?[jt]sx?$")
_EDGE = r"(?:^|[/._-])"
_FIXTURE = re.compile(
    rf"{_EDGE}(?:fixtures?|goldens?|expected|snapshots?|snaps?|cassettes?|baselines?|approved"
    rf"|test[_-]?(?:data|cases?|files|vectors|resources))(?:$|[/._-])",
    re.IGNORECASE,
)
# Such a name marks a helper anywhere. One like `testing` does only outside the project's package,
# since libraries ship modules of that name.
_HELPER = re.compile(
    rf"{_EDGE}(?:test(?:ing)?[_-]?(?:utils?|helpers?|support|lib|setup|kit)|mocks?|fakes?)[/._-]"
    r"|(?:^|/)setupTests\.|^(?:helpers?|support|testing)[/.]",
    re.IGNORECASE,
)
# Around the product: that these use a file does not make it source.
_ASIDE = re.compile(r"(?:^|/)(?:docs?|examples?|bench\w*|scripts|tools|fuzz|\.[^/]*)(?:/|$)")
_OUTERMOST_TESTS = re.compile(r"(?:tests?|__tests__|testdata)/|(?:.*/)?src/test/(?:java|kotlin)/")
_HOLDS_TESTS = re.compile(
    r"^\s*(?:(?:async )?def test|func (?:Test|Benchmark|Fuzz)|(?:describe|it|test)[(.]|@Test\b"
    r"|#\[(?:\w+::)?test\b)",
    re.MULTILINE,
)
_PYTHON_IMPORT = re.compile(
    r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|.*)", re.MULTILINE
)


def serves_only_tests(tree: Tree, path: str, named_as_test: Callable[[str], bool]) -> bool:
    """Whether a file that is not named as a test is used by tests, and by nothing else."""
    if path.endswith(".rs") and (declared := _is_test_module(tree, path)) is not None:
        return declared
    name = posixpath.basename(path)
    builds = names.BUILD.search(path) or names.MAKEFILE.search(path) or sections.is_mixed(path)
    if name.startswith(".") or ((builds or "lock" in name) and not _FIXTURE.search(path)):
        return False
    if _PROGRAM.search(path) and not (_FIXTURE.search(path) or _HELPER.search(path)):
        return False  # a module that only tests import is most often what they test
    users = set(_users(tree, path, named_as_test))
    return users == {"test"}


def serves_the_source(tree: Tree, path: str, named_as_test: Callable[[str], bool]) -> bool:
    """Whether a file that is named as a test holds none, and is used by the source."""
    if not may_serve_the_source(path):
        return False
    if path.endswith(".rs"):
        is_module = _is_test_module(tree, path) is False
        return is_module and not _HOLDS_TESTS.search(_parts_of_rust(tree.read(path))["bare"])
    if holds_tests(tree.read(path)):
        return False
    return "source" in _users(tree, path, named_as_test, exactly=True)


def holds_tests(text: str) -> bool:
    return _HOLDS_TESTS.search(text) is not None


# These are cached, since a long history changes the same paths again and again.


@cache
def may_serve_the_source(path: str) -> bool:
    """False for a file whose name alone makes it a test."""
    is_settings = names.SETTINGS.search(path)
    return not (_OUTERMOST_TESTS.match(path) or is_settings or path.endswith("_test.go"))


@cache
def is_program(path: str) -> bool:
    return _PROGRAM.search(path) is not None


@cache
def looks_like_a_fixture(path: str) -> bool:
    return _FIXTURE.search(path) is not None


@cache
def looks_like_test_data(path: str) -> bool:
    return looks_like_a_fixture(path) and not is_program(path)


def source_above_test_module(tree: Tree, path: str) -> str | None:
    """The Rust source file whose `#[cfg(test)] mod` item leads to this file, if there is one."""
    declarers = list(_declarers(tree, path))
    if not declarers or _OUTERMOST_TESTS.match(declarers[-1][0]):
        return None
    return next((parent for parent, for_tests in reversed(declarers) if for_tests), None)


def _is_test_module(tree: Tree, path: str) -> bool | None:
    """Whether a Rust file is compiled only for tests. None if no source file declares it."""
    declarers = list(_declarers(tree, path))
    if any(for_tests for _, for_tests in declarers):
        return True
    if not declarers or "/tests/" in f"/{declarers[-1][0]}":
        return None
    return False


def _declarers(tree: Tree, path: str) -> Iterator[tuple[str, bool]]:
    """Yields the Rust files from this one's parent module up to its crate's root.

    With each comes whether it declares the one before only for tests.
    """
    seen = {path}
    while True:
        folder = posixpath.dirname(path)
        near = (folder, posixpath.dirname(folder))
        stem = posixpath.basename(path.removesuffix(".rs").removesuffix("/mod"))
        others = (p for p in tree.modes if p.endswith(".rs") and posixpath.dirname(p) in near)
        texts = tree.read_many(other for other in others if other not in seen)
        declares = re.compile(rf"\bmod\s+(?:r#)?{re.escape(stem)}\b|{re.escape(stem)}\.rs\"")
        modules = {
            p: inline.module_files(p, text) for p, text in texts.items() if declares.search(text)
        }
        parent = next((other for other in modules if path in modules[other]), None)
        if not parent:
            return
        yield parent, modules[parent][path]
        seen.add(parent)
        path = parent


def _parts_of_rust(text: str) -> dict[str, str]:
    """A file's source, its test items, and those of these that are in no test module."""
    try:
        items = rust.parse(text)
    except ValueError:
        return {"source": text, "test": "", "bare": text}
    tests = list(rust.outermost_tests(items))
    return {
        "source": " ".join(rust.source_words(items)),
        "test": "".join(item.text for item in tests),
        "bare": "".join(item.text for item in tests if item.kind != "mod"),
    }


def _users(
    tree: Tree, path: str, named_as_test: Callable[[str], bool], exactly: bool = False
) -> Iterator[str]:
    """Yields "test" or "source" for each program that imports the file or reads it.

    To name a folder above the file counts too, unless it must be named `exactly`. For a test, it
    counts only if the file looks like a fixture.
    """
    *folders, name = path.split("/")
    is_fixture = bool(_FIXTURE.search(path))
    folders = [each for each in folders if each == folders[-1] or _FIXTURE.search(each)]
    hints = [name.lstrip(".").partition(".")[0], *folders]
    programs = [p for p in tree.files_that_mention(hints) if p != path and _PROGRAM.search(p)]
    for user, text in tree.read_many(programs).items():
        looks_like_test = _HELPER.search(user) or _FIXTURE.search(posixpath.dirname(user))
        if named_as_test(user) or names.SETTINGS.search(user) or looks_like_test:
            parts = {"test": text}
        elif _ASIDE.search(user) or ("/" not in user and names.SCRIPT.search(user)):
            continue
        elif user.endswith(".rs"):
            parts = {k: part for k, part in _parts_of_rust(text).items() if k != "bare"}
            if name in text and _is_test_module(tree, user):
                parts = {"test": text}
        else:
            parts = {"source": text}
        for role, part in parts.items():
            segments = _path_segments(user, part)
            names_folder = not segments.isdisjoint(folders)
            if exactly:
                reads = name in segments and (names_folder or not folders)
            else:
                reads = name in segments or (names_folder and (is_fixture or role == "source"))
            if _imports(tree, user, part, path=path) or (reads and _may_be_read(path)):
                yield role


def _may_be_read(path: str) -> bool:
    return not _PROGRAM.search(path) or bool(_FIXTURE.search(posixpath.dirname(path)))


def _path_segments(path: str, text: str) -> set[str]:
    """The parts of every string literal that could be a path."""
    lexed = lex(path, text)
    strings = lexed.strings if lexed else set(text.split())
    strings |= set(" ".join(re.findall(r"//go:embed (.*)", text)).split())
    return {part for each in strings if " " not in each for part in each.strip("\"'").split("/")}


def _imports(tree: Tree, user: str, text: str, path: str) -> bool:
    """Whether `text`, the code of `user`, imports the file or the package that holds it."""
    folder = posixpath.dirname(path)
    if user.endswith(".py") and path.endswith(".py"):
        return _python_imports(tree, user, text, path=path)
    lexed = lex(user, text)
    strings = lexed.strings if lexed else set()
    if user.endswith(".go") and path.endswith(".go"):
        return any(each.endswith(f"/{folder}") for each in strings)
    if _JAVASCRIPT.search(path):
        module = _JAVASCRIPT.sub("", path)
        relative = (each for each in strings if each.startswith(("./", "../")))
        targets = {posixpath.normpath(posixpath.join(user, "..", each)) for each in relative}
        # An alias such as "@/mocks/api" stands for a folder that is not known here.
        aliased = (each.partition("/")[2] for each in strings if re.match(r"[@~#]/", each))
        wanted = {module, module.removesuffix("/index")}
        if any(_JAVASCRIPT.sub("", each) in wanted for each in targets):
            return True
        return any(module.endswith(f"/{each}") for each in aliased)
    stem = posixpath.basename(path).partition(".")[0]
    return path.endswith((".java", ".kt")) and stem in re.findall(r"\w+", text)


def _python_imports(tree: Tree, user: str, text: str, path: str) -> bool:
    module = path.removesuffix(".py").removesuffix("/__init__")
    targets = {module}
    folder = posixpath.dirname(module)
    if names.TEST_FOLDER.search(folder) and f"{folder}/__init__.py" in tree:
        targets.add(folder)  # as with django.test, whose __init__ imports its modules
    lexed = lex(user, text)
    assert lexed
    imported = [each for each in lexed.strings if re.fullmatch(r"\w+(?:\.\w+)+", each)]
    for package, listing in _PYTHON_IMPORT.findall(lexed.code):
        for name in re.findall(r"(?:^|[,(])\s*([\w.]+|\*)", listing):
            separator = "." if package.strip(".") else ""
            imported += [package, f"{package}{separator}{name}"]
    for dotted in filter(None, imported):
        relative = dotted.lstrip(".").replace(".", "/")
        if dots := len(dotted) - len(dotted.lstrip(".")):
            if posixpath.normpath(posixpath.join(user, *[".."] * dots, relative)) in targets:
                return True
            continue
        for target in targets:
            root = f"/{target}".removesuffix(f"/{relative}")
            if root != f"/{target}" and f"{root}/__init__.py"[1:] not in tree:
                return True
    return False
