"""The section that `lint --fix` appends: each needed name and text, as the reference has it."""

import re

from berbench.challenges.fairness import PatchedTrees, unescaped
from berbench.challenges.lexer import Lexed
from berbench.challenges.wording import NOTE_HEADING, as_typed

_LONGEST = 400  # characters of a signature or a message
_MOST_EXAMPLES = 3
_TEXTS = "Use these exact texts:"
_HOLE = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[-+#\d.]*[a-z]")
_CODE_IN_A_HOLE = re.compile(r"\{[\w.]+[(\[][^{}]*\}")  # which is the reference's own business
_FUNCTION = re.compile(
    r"""^[ \t]*(?P<head>
          (?:(?:pub(?:\(\w+\))?|export|default|async|const|unsafe|static)[ ]+)*
          (?:def|fn|fun|function|func(?:[ ]*\([^()\n]*\))?)[ ]+(?P<name>[\w$]+)[^()\n]*
        | (?:public|protected)[ ][^=()\n]*?(?P<method>[\w$]+)[ ]*
        | (?:export[ ]+)?const[ ]+(?P<arrow>[\w$]+)[ ]*=[ ]*(?:async[ ]*)?
        )\(""",
    re.VERBOSE | re.MULTILINE,
)
_TYPE = r"(?:class|struct|enum|trait|interface|impl|record)"
_OWNER = re.compile(
    rf"^([ \t]*)(?:[\w()]+ )*?{_TYPE}(?:<[^>\n]*>)? +(?:[^\n{{]* for )?(\w+)", re.MULTILINE
)


def with_needs(prompt: str, trees: PatchedTrees, names: list[str], texts: list[str]) -> str:
    """Appends a section that states the names with their signatures, and the texts in whole."""
    parts = [prompt.rstrip(), NOTE_HEADING]
    if names:
        lines = (f"- `{name}`{_described(name, trees)}" for name in names)
        parts += ["Use these new names:", "\n".join(lines)]
    if texts:
        items = dict.fromkeys(line for text in texts for line in _in_whole(text, trees))
        parts += [_TEXTS, "\n".join(items)]
    return "\n\n".join(parts) + "\n"


def stated_messages(prompt: str) -> list[str]:
    """Gives the texts of several words that the appended section lists."""
    return re.findall(r'^- "(.* .*)"$', as_typed(prompt).partition(_TEXTS)[2], re.MULTILINE)


def without_items(prompt: str) -> str:
    """Blanks the appended section's texts and signatures, which quote the reference by design."""
    told, heading, section = prompt.partition(NOTE_HEADING)
    item = r'^(?:- ".*"|  - as in ".*"|- `[\w$]+`, (?:as|a parameter of) `.*)$'
    return told + heading + re.sub(item, "", as_typed(section), flags=re.MULTILINE)


def _described(name: str, trees: PatchedTrees) -> str:
    declarations = (_declaration(name, source) for source in trees.reference)
    description = next(filter(None, declarations), "")
    if module := _imported_from(name, trees.tests):
        description += f", imported from `{module}`"
    return description


def _declaration(name: str, source: Lexed) -> str:
    """Describes the function or type of that name, or else the function with that parameter."""
    program = source.program
    word = rf"(?<![\w$]){re.escape(name)}(?![\w$])"
    as_parameter = ""
    for match in _FUNCTION.finditer(program):
        signature = _signature(program, match)
        if len(signature) > _LONGEST:
            continue
        if name in (match["name"], match["method"], match["arrow"]):
            return f", as `{signature}`{_owner(program, match)}"
        if not as_parameter and re.search(rf"[(,] ?{word}", signature):
            as_parameter = f", a parameter of `{signature}`{_owner(program, match)}"
    if line := re.search(
        rf"^[ \t]*((?:[\w()]+ )*?{_TYPE} {word}[^\n:{{;]*)", program, re.MULTILINE
    ):
        return f", as `{line[1].strip()}`"
    return as_parameter


def _signature(program: str, start: re.Match[str]) -> str:
    """Reads from a function's first word to where its body begins."""
    end = start.end()
    depth = 1
    while depth and end < min(len(program), start.end() + 4 * _LONGEST):
        depth += {"(": 1, ")": -1}.get(program[end], 0)
        end += 1
    result = re.split(r"\n|\{|;|=>|:(?!\S)", program[end + 1 : end + _LONGEST], maxsplit=1)[0]
    separator = program[end : end + 1]
    if separator == "\n" or (separator == ":" and " def " in f" {start['head']}"):
        result = ""
    signature = program[start.start("head") : end]
    if result.strip():
        signature += separator + result
    return re.sub(r"(?<=\() |,? (?=\))", "", " ".join(signature.split()))


def _owner(program: str, function: re.Match[str]) -> str:
    """Names the type that the function is indented under."""
    indent = function.start("head") - function.start()
    owners = _OWNER.finditer(program, 0, function.start())
    outer = [match[2] for match in owners if len(match[1]) < indent]
    return f" in `{outer[-1]}`" if outer else ""


def _imported_from(name: str, tests: list[Lexed]) -> str:
    word = rf"\b{re.escape(name)}\b"
    pattern = re.compile(
        rf"^\s*from (\w[\w.]*) import (?:\([^)]*|[^\n(]*){word}"
        rf"|\bimport \{{[^}}]*{word}[^}}]*\}} from ['\"]([^'\"]+)"
        rf"|^\s*use ((?!super\b)[\w:]+)::(?:\{{[^}}]*)?{word}",
        re.MULTILINE,
    )
    matches = (pattern.search(source.program) for source in tests)
    return next((match[match.lastindex or 0] for match in matches if match), "")


def _in_whole(text: str, trees: PatchedTrees) -> list[str]:
    """Lists the reference's messages that hold the text, with what their holes look like filled."""
    messages = _holding(text, trees.reference) or [text]
    lines = [f'- "{_CODE_IN_A_HOLE.sub("{...}", message)}"' for message in messages]
    if any(map(_HOLE.search, messages)):
        examples = [each for each in _holding(text, trees.tests) if each != text]
        lines += [f'  - as in "{example}"' for example in examples[:_MOST_EXAMPLES]]
    return lines


def _holding(text: str, sources: list[Lexed]) -> list[str]:
    """Finds the new string literals that hold the text, and are no part of a longer one."""
    strings = {unescaped(each).replace("\n", r"\n") for s in sources for each in s.strings}
    if text in strings and " " not in text:  # a key or a flag, and no piece of a message
        return [text]
    found = {string for string in strings if text in string and len(string) <= _LONGEST}
    return sorted(one for one in found if not any(one != other and one in other for other in found))
