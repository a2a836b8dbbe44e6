"""Source files as code, string literals and prose: enough for lint, in many languages."""

import re
from typing import NamedTuple

_STRINGS = r"""  "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'  """
_HASH_COMMENTS = re.compile(
    rf'''\#[^\n]* | (?P<string> """.*?""" | \'\'\'.*?\'\'\' | {_STRINGS} )''', re.X | re.S
)
_SLASH_COMMENTS = re.compile(rf"//[^\n]* | /\*.*?\*/ | (?P<string>`[^`]*`|{_STRINGS})", re.X | re.S)
# A lone ' starts a lifetime, and a string may span lines.
_RUST = re.compile(r"""//[^\n]*|/\*.*?\*/|(?P<string>"(?:\\.|[^"\\])*"|'\\?.')""", re.S)
_SLASH_SUFFIXES = "js jsx mjs cjs ts tsx mts cts go java kt c h cc cpp cs swift php"
_LEXERS = dict.fromkeys(_SLASH_SUFFIXES.split(), _SLASH_COMMENTS) | {"rs": _RUST}
_LEXERS |= dict.fromkeys(("py", "rb", "sh"), _HASH_COMMENTS)
_JOINS = re.compile(r"[\s\\+]*[rf]{0,2}")  # between the parts of a message that is wrapped


class Lexed(NamedTuple):
    """A source file, taken apart."""

    path: str
    program: str  # without comments and docstrings
    code: str  # and with every string emptied
    strings: set[str]


def lex(path: str, text: str) -> Lexed | None:
    """Tells a file's code from its strings. Gives None for a language that is not known here."""
    lexer = _LEXERS.get(path.rpartition(".")[2])
    if not lexer:
        return None
    program = []
    strings = set()
    end = 0
    code: list[str] = []
    joined = [""]
    for match in lexer.finditer(text):
        between = text[end : match.start()]
        literal = match["string"] or ""
        end = match.end()
        quotes = 3 if literal[:3] in ('"""', "'''") else 1
        line_start = text.rfind("\n", 0, match.start()) + 1
        if quotes == 3 and not text[line_start : match.start()].strip(" r"):
            literal = ""  # a docstring
        if literal:
            if code[-1:] != ['""'] or not _JOINS.fullmatch(between):
                joined.append("")
            joined[-1] += literal[quotes:-quotes]
            strings.add(literal[quotes:-quotes])
        program += [between, literal or " "]
        code += [between, '""' if literal else " "]
    program.append(text[end:])
    code.append(text[end:])
    return Lexed(path, program="".join(program), code="".join(code), strings={*strings, *joined})
