"""The scripts and plugins in the tree that the verify commands lead to."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set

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
_SETUP_FILE = re.compile(r"setup[^/]*\.[cm]?[jt]s$", re.IGNORECASE)
_JSON_FIELD = re.compile(r'"([^"]+)"\s*:\s*"((?:[^"\\]|\\.)*)"')
_THE_ROOT = {".", "PWD"}
_JS_RUNNERS = {"jest", "vitest", "mocha", "ava", "tap", "--test"}
_RUNS_MAKE = {"make", "gmake", "just", "task"}
_RUNS_SCRIPTS = {"npm", "yarn", "pnpm", "bun"}

Reader = Callable[[Iterable[str]], Mapping[str, str]]


def words_in(text: str) -> set[str]:
    """Splits shell code into words. `src:lib` counts both whole and as its two parts."""
    words = _WORD.findall(text)
    return {*words, *(part for word in words for part in word.split(":"))} - {""}


def words_reached(
    commands: Sequence[str], paths: Collection[str], folders: Collection[str], read: Reader
) -> set[str]:
    """Finds the commands' words, and those that they lead to through the tree's scripts."""
    words = words_in("\n".join(commands))
    while True:
        places = folders_named(words, folders)
        text = "\n".join(read(scripts_started(words, places, paths, read=read)).values())
        # Of a Makefile or a shell script, only what it starts: its other words name the source.
        more = set(filter(_may_start, words_in(text)))
        more |= words_in("\n".join(_FOLDERS.findall(text)))
        more |= words_in("\n".join(_package_scripts(words, places, paths, read=read)))
        if more <= words:
            return words
        words |= more


def folders_named(words: Set[str], folders: Collection[str]) -> set[str]:
    """Finds the folders that commands with these words may work in or import from."""
    return {"", *(word for word in map(_in_tree, words) if word in folders)}


def runs_make(words: Set[str]) -> bool:
    return not words.isdisjoint(_RUNS_MAKE)


def scripts_started(
    words: Set[str], places: Set[str], paths: Collection[str], read: Reader
) -> set[str]:
    """Finds the scripts and Makefiles that the words start, from any of the folders `places`."""
    named = _files(words, places, paths)
    bare = read(path for path in named if "." not in posixpath.basename(path))
    found = set(filter(names.SCRIPT.search, named))
    found |= {path for path, text in bare.items() if text.startswith("#!")}
    if runs_make(words):
        found |= set(filter(names.MAKEFILE.search, _files_in(places, paths)))
    return found


def settings_files(places: Set[str], paths: Collection[str]) -> list[str]:
    """Lists the files from which a runner that starts in one of `places` takes its settings."""
    nearby = _files_in(places, paths)
    found = [path for path in nearby if names.SETTINGS.search(path) or sections.is_mixed(path)]
    return found + [path for path in paths if path.endswith("/conftest.py")]


def plugins_loaded(
    text: str, words: Set[str], places: Set[str], paths: Collection[str], read: Reader
) -> set[str]:
    """Finds the plugins and setup files that the `text` of commands, scripts and settings names."""
    modules = words_in("\n".join(_PLUGINS.findall(text)))
    found = _files({f"{name.replace('.', '/')}.py" for name in modules}, {*places, "src"}, paths)
    found |= _files(filter(_SETUP_FILE.search, words_in(text)), places, paths)
    if not words.isdisjoint(_JS_RUNNERS):
        package_scripts = _package_scripts(words, places, paths, read=read)
        found |= _loaded("\n".join([text, *package_scripts]), places, paths)
    return found


def folders_on_path(text: str) -> set[str]:
    """Finds the tree's folders that the text puts on PATH."""
    found = set(map(_in_tree, words_in("\n".join(_PATH.findall(text)))))
    if found & _THE_ROOT:
        return (found - _THE_ROOT) | {""}
    return found


def _package_scripts(
    words: Set[str], places: Set[str], paths: Collection[str], read: Reader
) -> list[str]:
    """Lists the scripts of package.json files that the words run."""
    if words.isdisjoint(_RUNS_SCRIPTS):
        return []
    manifests = read(path for path in _files_in(places, paths) if path.endswith("package.json"))
    return [
        script
        for manifest in manifests.values()
        for name, script in _JSON_FIELD.findall(manifest)
        if name in words or re.sub("^(?:pre|post)", "", name) in words
    ]


def _files_in(places: Set[str], paths: Collection[str]) -> list[str]:
    return [path for path in paths if path.rpartition("/")[0] in places]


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
    """Makes a path relative to the tree, so that `$PWD/bin` and `/workspace/bin` are `bin`."""
    return posixpath.normpath(re.sub(r"^(?:PWD|/workspace)?/", "", word))


def _files(words: Iterable[str], places: Collection[str], paths: Collection[str]) -> set[str]:
    joined = (posixpath.join(place, _in_tree(word)) for word in words for place in places)
    return {path for path in map(posixpath.normpath, joined) if path in paths}
