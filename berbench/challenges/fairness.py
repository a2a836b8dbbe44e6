"""What the hidden tests need, the reference introduces, and nobody told the agent.

The files are read as words and string literals, in any language, so this finds likely cases.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from berbench.challenges.lexer import lex
from berbench.challenges.tree import Tree
from berbench.grading import inline, rust

NOTE_HEADING = "## Interface"

_LARGEST_FILE = 2**20
_NAME = r"([A-Za-z_$][\w$]*)"
_DEFINITION = re.compile(
    rf"""\b(?:def|class|fn|function|struct|enum|trait|interface|type|record|mod|fun)\s+{_NAME}
      | \bfunc\s+(?:\([^)]*\)\s*)?{_NAME}
      | (?:^|\b(?:export|pub)\s+)(?:const|let|var|static)\s+{_NAME}
      | ^{_NAME}\s*(?::[^=\n]*)?=(?!=)
      | ^\s*(?:public|protected)\s[^=(\n]*?{_NAME}\s*[(=;]
      | \bexports\.{_NAME}\s*=""",
    re.X | re.M,
)
# Parameters, fields and methods. Locals look the same, so the tests must use these as members.
_MEMBER = re.compile(
    rf"""(?:^\s*(?:(?:pub|async|static|get|readonly)\s+)*|[(,{{]\s*|\b(?:self|this)\.){_NAME}
        (?: \??\s*(?::(?!:)|=(?![=>])) | \([^()\n]*\)[^(){{\n]*\{{\s*$ | [ \t]+[\w*\[\].]+\s*$ )""",
    re.X | re.M,
)
_PARAMETERS = re.compile(r"\bdef\s+\w+\(([^)]*)")
_MEMBER_USE = re.compile(rf"(?:\.|::){_NAME}|(?:[(,{{]|^)\s*{_NAME}(?:=(?!=)|:\s)", re.M)
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%(?:\(\w+\))?[-+#\d.]*[a-z]|\\[nrt]|\n")


@dataclass(frozen=True)
class _Source:
    path: str
    before: str  # its text at the base
    code: str  # without comments and strings
    strings: set[str]  # those that the file did not have before


def unstated_needs(
    base: Tree, solved: Tree, tested: Tree, prompt: str
) -> tuple[list[str], list[str]]:
    """Finds the names, and then the texts, that the tests need and the agent cannot know."""
    shared = _shared_files(tested)
    reference = list(_sources(base, solved))
    fixed = {source.path for source in reference}.difference(shared)
    tests = [source for source in _sources(base, tested, shared) if source.path not in fixed]
    # What the changed files had before spares most searches of the whole base.
    known = set(re.findall(_NAME, "\n".join((prompt, *(s.before for s in reference + tests)))))
    names = [name for name in _shared_names(reference, tests) if name not in known]
    names = [name for name in names if not base.mentions(name, whole_word=True)]
    prompt = " ".join(prompt.split())
    texts = [t for t in _shared_texts(reference, tests) if " ".join(t.split()) not in prompt]
    texts = [text for text in texts if text not in names and not base.mentions(text)]
    longest = [t for t in texts if not any(t != other and t in other for other in texts)]
    return names, longest


def private_needs(base: Tree, solved: Tree, tested: Tree, prompt: str) -> list[str]:
    """Finds the reference's private Rust items that inline tests use and the prompt omits."""
    shared = _shared_files(tested)
    if not shared:
        return []
    fixed = [path for path in base.paths_changed_in(solved) if path.endswith(".rs")]
    whole = [path for path in base.paths_changed_in(tested) if path.endswith(".rs")]
    after = tested.read_many(whole) | solved.read_many(fixed)
    for path in shared:
        with suppress(ValueError):  # validation names a file that cannot be parsed
            after[path] = inline.with_tests_of(solved.read(path), tested.read(path))
    names = inline.private_items_reached(base.read_many([*fixed, *whole, *shared]), after)
    stated = set(re.findall(_NAME, prompt))
    return [name for name in names if name not in stated]


def _shared_files(tested: Tree) -> list[str]:
    """The source files of which only the test items are hidden."""
    return inline.listed_in(tested.read(inline.LIST).encode())


def _test_items(text: str) -> str:
    with suppress(ValueError):
        return "".join(item.text for item in rust.outermost_tests(rust.parse(text)))
    return text


def with_needs(prompt: str, names: list[str], texts: list[str]) -> str:
    """Appends a section to the prompt that states the names and the texts."""
    parts = [prompt.rstrip(), NOTE_HEADING]
    if names:
        parts += ["Use these new names:", "\n".join(f"- `{name}`" for name in names)]
    if texts:
        parts += ["Use these exact texts:", "\n".join(f'- "{text}"' for text in texts)]
    return "\n\n".join(parts) + "\n"


def _sources(base: Tree, changed: Tree, shared: Collection[str] = ()) -> Iterator[_Source]:
    """Reads the changed files. Of the `shared` ones, it reads only the test items."""
    for path in base.paths_changed_in(changed):
        text = changed.read(path)
        if path in shared:
            text = _test_items(text)
        if 0 < len(text) < _LARGEST_FILE and (after := lex(path, text)):
            old = base.read(path)
            before = lex(path, old) or after
            yield _Source(path, before=old, code=after.code, strings=after.strings - before.strings)


def _found(pattern: re.Pattern[str], sources: list[_Source]) -> set[str]:
    matches = (match for source in sources for match in pattern.finditer(source.code))
    return {match[match.lastindex or 0] for match in matches}


def _shared_names(reference: list[_Source], tests: list[_Source]) -> list[str]:
    words = {word for source in tests for word in re.findall(_NAME, source.code)}
    # As in monkeypatch.setattr(module, "name") and patch("package.name").
    dotted = (s for source in tests for s in source.strings if re.fullmatch(r"[\w./-]+", s))
    quoted = {word for text in dotted for word in re.findall(_NAME, text)}
    parameters = set(re.findall(_NAME, " ".join(_found(_PARAMETERS, reference))))
    members = (_found(_MEMBER, reference) | parameters) & _found(_MEMBER_USE, tests)
    defined = _found(_DEFINITION, reference) & (words | quoted)
    imported = {
        word
        for source in tests
        for line in re.findall(r"^\s*(?:from|import|use)\s.*", source.code, re.M)
        for word in re.findall(_NAME, line)
    }
    modules = {s.path.rpartition("/")[2].partition(".")[0] for s in reference if not s.before}
    names = (defined | members | modules & (imported | quoted)) - _found(_DEFINITION, tests)
    return sorted(name for name in names if len(name) > 1 and not name.endswith("__"))


def _shared_texts(reference: list[_Source], tests: list[_Source]) -> list[str]:
    def unescaped(text: str) -> str:
        return re.sub(r"\\+([^\w\s])", r"\1", text)

    def pieces(sources: list[_Source], gaps: re.Pattern[str]) -> set[str]:
        parts = (part for s in sources for text in s.strings for part in gaps.split(text))
        return {unescaped(part).strip(" ^$'\"") for part in parts}

    made = pieces(reference, _PLACEHOLDER)
    expected = pieces(tests, re.compile(rf"{_PLACEHOLDER.pattern}|\.[*+]\??"))
    shared = {text for text in made & expected if re.fullmatch(r"-*[A-Za-z][\w-]{2,}", text)}
    for some, others in ((made, expected), (expected, made)):
        whole = "\n".join(others)
        shared |= {text for text in some if _is_phrase(text) and text in whole}
    return sorted(shared)


def _is_phrase(text: str) -> bool:
    return len(text) >= 8 and len(re.findall(r"[A-Za-z]{2,}", text)) >= 2
