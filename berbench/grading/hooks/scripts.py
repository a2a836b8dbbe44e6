"""The scripts and plugins in the tree that the verify commands lead to."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from berbench.grading.hooks import names, sections

_WORD = re.compile(r"[\w./@+:-]+")
_PLUGINS = re.compile(r"pytest_plugins\s*=\s*(?:[\[(][^\])]*|.*)|(?<![\w-])-p[ \"',]+[\w.]+")
_FOLDERS = re.compile(r"(?:\bcd +|PYTHONPATH *:?= *)(\S+)")
_PATH = re.compile(r"\bPATH *:?= *(\S+)")
# What a JavaScript runner is told to load: by an option, or by a key of its settings.
_LOADED = re.compile(
    r"(?<![\w-])(?:-[cr]|--(?:config|rcfile|require|import|file|before|after|loader))[ =]+\S+"
    r"|\b(?:require|before|after|node-?[aA]rg\w*|setupFiles\w*|globalSetup|testEnvironment)"
    r"[\"']?:\s*(?:\[[^\]]*|(?:-.*\s*)+|.*)"
)
_LOADABLE = re.compile(r"(?!(?:.*/)?(?:src|lib)/).*\.(?:[cm]?[jt]s|jsonc?|ya?ml)")
_JS_RUNNERS = {"jest", "vitest", "mocha", "ava", "tap", "--test"}
_RUNS_MAKE = {"make", "gmake", "just", "task"}
_RUNS_SCRIPTS = {"npm", "yarn", "pnpm", "bun"}

Reader = Callable[[Iterable[str]], Mapping[str, str]]


@dataclass(frozen=True)
class UsedByCommands:
    """What the verify commands name or start, directly or through scripts."""

    words: Set[str]  # of the commands, and of the package scripts that they run
    folders: Set[str]  # that they name, and so may work in or import from
    on_path: Set[str]  # the folders that they put on PATH
    scripts: Set[str]
    runs_make: bool


def words_in(text: str) -> set[str]:
    """`PYTHONPATH=src:lib` gives its folders, and `test:unit` stays whole too."""
    words = _WORD.findall(text)
    return {*words, *(part for word in words for part in word.split(":"))} - {""}


def used_by(
    commands: Sequence[str], paths: Collection[str], folders: Collection[str], read: Reader
) -> UsedByCommands:
    """Follows the commands through the validated tree, whose files' text `read` gives."""
    text = "\n".join(commands)
    words = words_in(text)
    scripts: set[str] = set()
    package_scripts: set[str] = set()
    while True:
        places = {"", *(word for word in map(_in_tree, words) if word in folders)}
        nearby = [path for path in paths if posixpath.dirname(path) in places]
        named = _files(words, places, paths)
        bare = read(path for path in named if "." not in posixpath.basename(path))
        found = {p for p in named if names.SCRIPT.search(p) or bare.get(p, "").startswith("#!")}
        if runs_make := bool(words & _RUNS_MAKE):
            found |= set(filter(names.MAKEFILE.search, nearby))
        texts = read(found - scripts)
        scripts |= found
        # Of a Makefile or a shell script, only what it starts: its other words name the source.
        more = {w for each in texts.values() for w in words_in(each) if _may_start(w)}
        more |= {
            w for value in _FOLDERS.findall("\n".join(texts.values())) for w in words_in(value)
        }
        if words & _RUNS_SCRIPTS:
            manifests = read(path for path in nearby if path.endswith("package.json")).values()
            for each in manifests:
                for name, script in re.findall(r'"([^"]+)"\s*:\s*"((?:[^"\\]|\\.)*)"', each):
                    if {name, re.sub("^(?:pre|post)", "", name)} & words:
                        more |= words_in(script)
                        package_scripts.add(script)
        text += "\n".join(texts.values())
        if more <= words:
            break
        words |= more

    settings = [p for p in nearby if names.SETTINGS.search(p) or sections.is_mixed(p)]
    settings += [path for path in paths if path.endswith("/conftest.py")]
    text = "\n".join([text, *read(settings).values()])
    plugins = {word.replace(".", "/") for m in _PLUGINS.findall(text) for word in words_in(m)}
    scripts |= _files({f"{name}.py" for name in plugins}, {*places, "src"}, paths)
    setups = {word for word in words_in(text) if re.search(r"setup[^/]*\.[cm]?[jt]s$", word, re.I)}
    scripts |= _files(setups, places, paths)
    if words & _JS_RUNNERS:
        scripts |= _loaded("\n".join([text, *package_scripts]), places, paths)
    on_path = {_in_tree(word) for value in _PATH.findall(text) for word in words_in(value)}
    on_path = {"" if folder in (".", "PWD") else folder for folder in on_path}
    return UsedByCommands(words, places, on_path, scripts=scripts, runs_make=runs_make)


def _loaded(text: str, places: Collection[str], paths: Collection[str]) -> set[str]:
    """The settings and preloaded modules that the text names, less the project's own source."""
    named = {word for found in _LOADED.findall(text) for word in words_in(found)}
    # Only a path may leave out its suffix: any other word is a package's name.
    named |= {f"{word}.{suffix}" for word in named if "/" in word for suffix in ("js", "ts")}
    files = _files(named, places, paths)
    return {path for path in files if _LOADABLE.fullmatch(path) and not sections.is_mixed(path)}


def _may_start(word: str) -> bool:
    is_script = names.SCRIPT.search(word) or re.search(r"/[\w-]+$", word)
    return bool(is_script or word in _RUNS_MAKE | _RUNS_SCRIPTS or word == "test")


def _in_tree(word: str) -> str:
    """`$PWD/bin`, `$(CURDIR)/bin` and `/workspace/bin` are all `bin`."""
    return posixpath.normpath(re.sub(r"^(?:PWD|/workspace)?/", "", word))


def _files(words: Iterable[str], places: Collection[str], paths: Collection[str]) -> set[str]:
    joined = (posixpath.join(place, _in_tree(word)) for word in words for place in places)
    return {path for path in map(posixpath.normpath, joined) if path in paths}
