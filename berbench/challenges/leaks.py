"""Code of the reference patch that the prompt already shows."""

import keyword
import re

from berbench.challenges.fairness import PatchedTrees
from berbench.challenges.interface import without_items
from berbench.challenges.lexer import lex

_SHORTEST = 10  # characters, spaces aside
_STRING = re.compile(r"""[rbfu]{0,2}("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""")
_COMMENT = re.compile(r"(?:#|//|/\*|\*\s|--\s|>>>|\.\.\s|:\w)")
# A declaration is the interface, which a fair prompt may well give.
_DECLARATION = re.compile(
    r"(?:(?:pub(?:\(\w+\))?|export|default|async|public|private|protected|static|final)\s+)*"
    r"(?:(?:def|class|func|fn|function|struct|enum|interface|trait|import|from|use|package)\s"
    r"(?!.*\breturn\b)|@)|(?:public|private|protected)\s[^=]*\{$|\w+: [^=]*(?:= [^(]*)?,$"
)
_OPERATION = re.compile(r"[\w)\]]\(|\w\[|[=<>]|\s[-+*/%&|]+\s")
_KEYWORDS = {*keyword.kwlist, "const", "let", "var", "mut", "new", "throw", "final", "typeof"}


def may_be_a_requirement(code: str) -> bool:
    """Whether it raises an error, which a fair prompt can ask for in the reference's very words."""
    return bool(re.match(r"raise |throw |panic!?\(", code))


def leaks(prompt: str, reference: bytes, trees: PatchedTrees | None) -> list[tuple[int, str]]:
    """Finds the reference's new lines of code in the prompt, each with its line number there.

    Without the trees, only the patch can tell what is new and what is code.
    """
    added = []
    old = set()
    for line in reference.decode(errors="replace").splitlines():
        if line.startswith("+") and not line.startswith("+++ "):
            added.append(_code(line[1:]))
        elif line.startswith(("-", " ")):
            old.add(_squeezed(line[1:]))
    whole = "\n".join(_squeezed(line) for line in without_items(prompt).split("\n"))
    found = []
    for code in dict.fromkeys(added):
        squeezed = _squeezed(code)
        if len(squeezed) < _SHORTEST or (start := whole.find(squeezed)) < 0:
            continue
        if any(squeezed in line for line in old):
            continue
        if not trees or (_runs(code, trees) and not trees.base.mentions(code)):
            found.append((whole.count("\n", 0, start) + 1, code))
    return sorted(found)


def _runs(code: str, trees: PatchedTrees) -> bool:
    """Whether the code runs. An example in a docstring, often copied from the issue, does not."""
    for path in trees.base.paths_changed_in(trees.solved):
        text = trees.solved.read(path)
        if lexed := lex(path, text):
            text = lexed.program
        if code in text and not path.endswith((".md", ".rst")):
            return True
    return False


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _code(line: str) -> str:
    """Gives a line's code, which is empty for prose, comments, declarations and bare strings."""
    line = line.strip()
    bare = _STRING.sub(lambda match: "~" * len(match[0]), line)
    if comment := _COMMENT.match(bare) or re.search(r"\s(?:#|//)\s", bare):
        line = line[: comment.start()].rstrip()
        bare = bare[: comment.start()]
    words = [word.isalpha() and word not in _KEYWORDS for word in bare.split()]
    three_in_a_row = any(map(all, zip(words, words[1:], words[2:], strict=False)))
    is_prose = bare.startswith("`") or "``" in bare or three_in_a_row
    if is_prose or _DECLARATION.match(line) or not _OPERATION.search(bare):
        return ""
    return line.rstrip(";,{: ")
