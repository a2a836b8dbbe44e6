"""What the hidden tests need, the reference introduces, and nobody told the agent.

The files are read as words and string literals, in any language, so this finds likely cases.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from berbench.challenges.lexer import Lexed, lex
from berbench.challenges.tree import Tree
from berbench.challenges.wording import is_only_subjects
from berbench.grading import inline, rust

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
_LONG_OUTPUT = 160  # characters
_LONG_FOR_A_SUBJECT = 40  # a description may settle what a subject line leaves open
_BEFORE_EXPECTED = re.compile(
    r"""(?: == | (?:expect|want)\w*[ ]*:?=? | \.to(?:Be|Equal|StrictEqual|MatchInlineSnapshot)
          | (?:equals?|_eq!)\([^;"']*, )
        (?<!expect) (?: [\s(\\"'`@] | \b[rbf]\#? | (?:textwrap\.)?dedent )* \Z""",
    re.X | re.I,
)
_RECORDED_OUTPUT = re.compile(
    r"\.(?:snap|ambr|golden|expected|out|stdout|stderr|approved\.\w+)$"
    r"|(?:^|/)(?:_*snapshots_*|golden|expected)/"
)
_USUAL_ERRORS = {"Error", "Exception", "KeyError", "TypeError", "ValueError"}  # anyone's choice
_RAISED = re.compile(
    r"\b(?:raises|warns|assertRaises\w*|assertWarns\w*|toThrow\w*|assertThrows)\(\s*(?:\w+\.)*([A-Z]\w+)"
)


@dataclass(frozen=True)
class PatchedTrees:
    """A challenge's base, alone, with the reference patch, and with the hidden tests."""

    base: Tree
    solved: Tree
    tested: Tree

    @cached_property
    def shared(self) -> list[str]:
        """The source files of which only the test items are hidden."""
        return inline.listed_in(self.tested.read(inline.LIST).encode())

    @cached_property
    def reference(self) -> list[Lexed]:
        """The files that the reference changes, each with only the strings that are new."""
        return list(_sources(self.base, self.solved))

    @cached_property
    def tests(self) -> list[Lexed]:
        """The same for the hidden tests."""
        fixed = {source.path for source in self.reference}.difference(self.shared)
        sources = _sources(self.base, self.tested, self.shared)
        return [source for source in sources if source.path not in fixed]

    @cached_property
    def before(self) -> dict[str, str]:
        """What those files held at the base, by path. A new file is left out."""
        return self.base.read_many(source.path for source in self.reference + self.tests)


def unstated_needs(trees: PatchedTrees, prompt: str) -> tuple[list[str], list[str]]:
    """Finds the names, and then the texts, that the tests need and the agent cannot know."""
    base = trees.base
    reference = trees.reference
    tests = trees.tests
    # What the changed files had before spares most searches of the whole base.
    known = set(re.findall(_NAME, "\n".join((prompt, *trees.before.values()))))
    needed = sorted({*_shared_names(trees), *_raised_types(reference, tests)})
    names = [name for name in needed if name not in known]
    names = [name for name in names if not base.mentions(name, whole_word=True)]
    prompt = " ".join(prompt.split())
    texts = [t for t in _shared_texts(reference, tests) if " ".join(t.split()) not in prompt]
    texts = [text for text in texts if text not in names and not base.mentions(text)]
    longest = [t for t in texts if not any(t != other and t in other for other in texts)]
    return names, longest


def private_needs(trees: PatchedTrees, prompt: str) -> list[str]:
    """Finds the reference's private Rust items that inline tests use and the prompt omits."""
    shared = trees.shared
    if not shared:
        return []
    base = trees.base
    solved = trees.solved
    tested = trees.tested
    fixed = [path for path in base.paths_changed_in(solved) if path.endswith(".rs")]
    whole = [path for path in base.paths_changed_in(tested) if path.endswith(".rs")]
    after = tested.read_many(whole) | solved.read_many(fixed)
    for path in shared:
        with suppress(ValueError):  # validation names a file that cannot be parsed
            after[path] = inline.with_tests_of(solved.read(path), tested.read(path))
    names = inline.private_items_reached(base.read_many([*fixed, *whole, *shared]), after)
    stated = set(re.findall(_NAME, prompt))
    return [name for name in names if name not in stated]


def pinned_outputs(trees: PatchedTrees, prompt: str) -> dict[str, int]:
    """Finds long output that the tests compare exactly, and that the prompt does not show.

    It gives the length of the longest in each file.
    """
    told = "".join(prompt.split())
    shortest = _LONG_FOR_A_SUBJECT if is_only_subjects(prompt) else _LONG_OUTPUT
    outputs = [
        (source.path, re.sub(r"\\n", "\n", text))
        for source in trees.tests
        for text in source.strings
        if len(text) >= shortest and _is_compared(text, source.program)
    ]
    for path in filter(_RECORDED_OUTPUT.search, trees.base.paths_changed_in(trees.tested)):
        old = set(trees.base.read(path).splitlines())
        new = (line for line in trees.tested.read(path).splitlines() if line not in old)
        outputs.append((path, "\n".join(new)))
    known = "".join("".join(trees.before.get(each.path, "").split()) for each in trees.tests)
    longest: dict[str, int] = {}
    for path, text in outputs:
        lines = ("".join(line.split()) for line in text.splitlines())
        is_new = any(line not in told and line not in known for line in lines)
        if is_new and len(text) >= shortest:
            longest[path] = max(len(text), longest.get(path, 0))
    return longest


def _is_compared(text: str, program: str) -> bool:
    """Whether a literal is what a test expects, as its input is not."""
    start = program.find(text)
    if start < 0:  # it is written in several pieces
        start = program.find(text.partition("\\")[0][:20])
    before = program[max(0, start - 200) : max(0, start)]
    after = program[start + len(text) :][:6]
    comes_first = re.search(r"""assert [rbf]?["']\Z""", before) and " ==" in after
    return bool(comes_first or _BEFORE_EXPECTED.search(before))


def _test_items(text: str) -> str:
    with suppress(ValueError):
        return "".join(item.text for item in rust.outermost_tests(rust.parse(text)))
    return text


def _sources(base: Tree, changed: Tree, shared: Collection[str] = ()) -> Iterator[Lexed]:
    """Reads the changed files. Of the `shared` ones, it reads only the test items."""
    for path in base.paths_changed_in(changed):
        text = changed.read(path)
        if path in shared:
            text = _test_items(text)
        if 0 < len(text) < _LARGEST_FILE and (after := lex(path, text)):
            before = lex(path, base.read(path)) or after
            yield after._replace(strings=after.strings - before.strings)


def _found(pattern: re.Pattern[str], sources: list[Lexed]) -> set[str]:
    matches = (match for source in sources for match in pattern.finditer(source.code))
    return {match[match.lastindex or 0] for match in matches}


def _shared_names(trees: PatchedTrees) -> list[str]:
    """The names that the reference defines and the tests use."""
    reference = trees.reference
    tests = trees.tests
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
    new_files = (source.path for source in reference if not trees.before.get(source.path))
    modules = {path.rpartition("/")[2].partition(".")[0] for path in new_files}
    names = (defined | members | modules & (imported | quoted)) - _found(_DEFINITION, tests)
    return sorted(name for name in names if len(name) > 1 and not name.endswith("__"))


def _raised_types(reference: list[Lexed], tests: list[Lexed]) -> set[str]:
    """The errors that the tests expect and the reference raises, wherever they are defined."""
    code = "".join(source.code for source in reference)
    return {name for name in _found(_RAISED, tests) - _USUAL_ERRORS if name in code}


def unescaped(text: str) -> str:
    return re.sub(r"\\+([^\w\s])", r"\1", text)


def _shared_texts(reference: list[Lexed], tests: list[Lexed]) -> list[str]:
    def pieces(sources: list[Lexed], gaps: re.Pattern[str]) -> set[str]:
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
