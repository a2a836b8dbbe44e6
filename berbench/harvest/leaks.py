"""Code of the reference patch that the prompt already shows."""

import keyword
import re

from berbench.harvest.tree import Tree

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


def leaked_lines(prompt: str, reference: bytes, base: Tree | None) -> list[tuple[int, str]]:
    """Each with its line in the prompt. Code that the base has is no secret."""
    added, old = [], set()
    for line in reference.decode(errors="replace").splitlines():
        if line.startswith("+") and not line.startswith("+++ "):
            added.append(_code(line[1:]))
        elif line.startswith(("-", " ")):
            old.add(_squeezed(line[1:]))
    lines = [_squeezed(line) for line in prompt.split("\n")]
    whole, leaks = "\n".join(lines), []
    for code in dict.fromkeys(added):
        squeezed = _squeezed(code)
        if len(squeezed) < _SHORTEST or (start := whole.find(squeezed)) < 0:
            continue
        if not any(squeezed in line for line in old) and not (base and base.mentions(code)):
            leaks.append((whole.count("\n", 0, start) + 1, code))
    return sorted(leaks)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _code(line: str) -> str:
    """Empty for prose, comments, declarations and bare strings."""
    line = line.strip()
    bare = _STRING.sub(lambda match: "~" * len(match[0]), line)
    if comment := _COMMENT.match(bare) or re.search(r"\s(?:#|//)\s", bare):
        line, bare = line[: comment.start()].rstrip(), bare[: comment.start()]
    words = [word.isalpha() and word not in _KEYWORDS for word in bare.split()]
    is_prose = "`" in bare[:1] or "``" in bare or "111" in "".join(str(int(w)) for w in words)
    if is_prose or _DECLARATION.match(line) or not _OPERATION.search(bare):
        return ""
    return line.rstrip(";,{: ")
