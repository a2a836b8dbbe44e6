"""Sorts challenges by their reference patch: its size, its area of the repository, its language."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from berbench.quality.diffs import file_diffs

SIZES = {10: "up to 10 lines", 50: "11 to 50 lines"}
LARGEST_SIZE = "over 50 lines"
ELSEWHERE = "elsewhere"

_MOST_AREAS = 6
_FEWEST_IN_AREA = 3
_OTHER_LANGUAGE = "other files"
_EXTENSIONS = {
    "C": "c h",
    "C#": "cs",
    "C++": "cc cpp cxx hh hpp hxx",
    "CSS": "css less sass scss",
    "Clojure": "clj cljc cljs",
    "Dart": "dart",
    "Elixir": "ex exs",
    "Erlang": "erl hrl",
    "Go": "go",
    "Haskell": "hs",
    "HTML": "html htm",
    "Java": "java",
    "JavaScript": "cjs js jsx mjs",
    "Julia": "jl",
    "Kotlin": "kt kts",
    "Lua": "lua",
    "OCaml": "ml mli",
    "Objective-C": "m mm",
    "PHP": "php",
    "Perl": "pl pm",
    "Python": "pxd py pyi pyx",
    "R": "r",
    "Ruby": "rb",
    "Rust": "rs",
    "SQL": "sql",
    "Scala": "scala",
    "Shell": "bash sh zsh",
    "Svelte": "svelte",
    "Swift": "swift",
    "Terraform": "tf",
    "TypeScript": "cts mts ts tsx",
    "Vue": "vue",
    "Zig": "zig",
}
_LANGUAGES = {end: name for name, ends in _EXTENSIONS.items() for end in ends.split()}

_Place = tuple[str, ...]  # the parts of a path, folders with their slash


def lines_by_file(patch: bytes) -> Counter[str]:
    """Counts the lines that a unified diff adds to and removes from each file."""
    counts: Counter[str] = Counter()
    for diff in file_diffs(patch):
        if diff.lines:
            counts[os.fsencode(diff.path).decode(errors="replace")] += diff.lines
    return counts


def _language(path: str) -> str:
    _, dot, extension = path.rpartition(".")
    return _LANGUAGES.get(extension.lower() if dot else "", _OTHER_LANGUAGE)


def sort_by_change(
    references: Mapping[str, bytes], repositories: Mapping[str, str]
) -> dict[str, dict[str, list[str]]]:
    """Gives the challenges of each size, area and language. Each is in one group of each sort.

    Only code counts, unless a patch has none: a changelog would say the same of every challenge.
    `repositories` names each challenge's repository, where there are several.
    """
    sizes: dict[str, list[str]] = {name: [] for name in (*SIZES.values(), LARGEST_SIZE)}
    languages = defaultdict(list)
    places = {}
    for challenge, patch in references.items():
        files = lines_by_file(patch)
        code = {path: n for path, n in files.items() if _language(path) != _OTHER_LANGUAGE}
        lines = Counter(code) or files
        if not lines:
            continue
        fitting = (name for most, name in SIZES.items() if lines.total() <= most)
        sizes[next(fitting, LARGEST_SIZE)].append(challenge)
        by_language: Counter[str] = Counter()
        for path, count in lines.items():
            by_language[_language(path)] += count
        languages[by_language.most_common(1)[0][0]].append(challenge)
        main_file = lines.most_common(1)[0][0]
        if challenge in repositories:
            main_file = f"{repositories[challenge]}/{main_file}"
        places[challenge] = tuple(re.findall(r"[^/]+/?", main_file))
    return {
        "size": {name: members for name, members in sizes.items() if members},
        "area": _areas(places),
        "language": dict(sorted(languages.items(), key=lambda item: -len(item[1]))),
    }


def _areas(places: Mapping[str, _Place]) -> dict[str, list[str]]:
    """Goes down from the root, and splits the largest folder while it holds most challenges."""
    areas = _split((), list(places), places)
    while areas:
        largest = max(areas, key=lambda place: len(areas[place]))
        parts = _split(largest, areas[largest], places)
        if 2 * len(areas[largest]) <= len(places) or not parts:
            break
        kept = sum(map(len, parts.values()))
        if 2 * kept < len(areas[largest]):
            break
        del areas[largest]
        areas |= parts
    chosen = sorted(areas, key=lambda place: (-len(areas[place]), place))[:_MOST_AREAS]
    named = {"".join(place): areas[place] for place in chosen}
    placed = {challenge for members in named.values() for challenge in members}
    if rest := [challenge for challenge in places if challenge not in placed]:
        named[ELSEWHERE] = rest
    return named


def _split(
    folder: _Place, challenges: Sequence[str], places: Mapping[str, _Place]
) -> dict[_Place, list[str]]:
    """Gives those of a folder's entries that enough of its challenges lie in."""
    entries = defaultdict(list)
    for challenge in challenges:
        if len(places[challenge]) > len(folder):
            entries[places[challenge][: len(folder) + 1]].append(challenge)
    return {place: each for place, each in entries.items() if len(each) >= _FEWEST_IN_AREA}
