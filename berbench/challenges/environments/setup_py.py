"""What setup.py and noxfile.py say, as far as it can be told without running them."""

import ast
import warnings
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from berbench.challenges.environments.commit import table

COMPUTED = "@computed"  # in a list, for what only running the project's code would tell
_MAX_DEPTH = 50


def _module(source: str) -> ast.Module:
    """Parses Python. What does not parse is an empty module."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of old escapes in its strings
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def nox_installs(source: str) -> Iterator[list[str]]:
    """Yields pip's arguments for each `install` in the session that runs the tests."""
    for statement in _module(source).body:
        if isinstance(statement, ast.FunctionDef) and statement.name in ("test", "tests"):
            for node in ast.walk(statement):
                match node:
                    case ast.Call(ast.Attribute(_, "install"), arguments):
                        yield [word for each in arguments for word in _words_for_pip(each)]


def _words_for_pip(argument: ast.expr) -> Iterator[str]:
    """Spells one argument. A text deeper in an expression need not be a package's name."""
    match argument:
        case ast.Constant(str(word)):
            yield word
        case ast.Starred(ast.Call(ast.Attribute(_, "dependency_groups"), [_, *groups])):
            for group in groups:
                yield from ("--group", *_words_for_pip(group))
        case _:
            yield "$UNKNOWN"


@lru_cache(maxsize=64)
def setup_arguments(source: str) -> dict[str, Any]:
    """Gives the arguments of the call of `setup`. One that is not a plain value is None."""
    module = _module(source)
    names: dict[str, Any] = {}
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                names[name] = _value(value, names)
            case ast.Assign([ast.Subscript(ast.Name(name), ast.Constant(key))], value):
                added = _value(value, names)
                if isinstance(names.get(name), dict):
                    names[name] = names[name] | {key: [COMPUTED] if added is None else added}
            case _:
                names |= dict.fromkeys(_changed_by(statement))
    for node in ast.walk(module):
        match node:
            case ast.Call(ast.Name("setup") | ast.Attribute(_, "setup"), _, keywords):
                found = {each.arg or "**": _value(each.value, names) for each in keywords}
                return found | table(found, "**")
    return {}


def _key(value: object) -> str:
    """Gives a mapping's key if it is a text. Spelling out lists of lists could take for ever."""
    return value if isinstance(value, str) else "unknown"


def _changed_by(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                yield name
            case ast.Attribute(
                ast.Name(name) | ast.Subscript(ast.Name(name)), "append" | "extend" | "update"
            ):
                yield name


def _value(node: ast.expr | None, names: dict[str, Any], depth: int = 0) -> Any:
    """Evaluates literals, known names, their items and their sums. All else is None."""
    if depth > _MAX_DEPTH:
        return None
    inner = partial(_value, names=names, depth=depth + 1)
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name)
        case ast.List(elements) | ast.Tuple(elements):
            return [inner(each) or COMPUTED for each in elements]
        case ast.Dict(keys, elements):
            pairs = zip(keys, elements, strict=True)
            found = {_key(inner(key)): inner(each) for key, each in pairs}
            known = {key: [COMPUTED] if it is None else it for key, it in found.items()}
            return None if None in keys else known
        case ast.Subscript(mapping, ast.Constant(str(key))):
            return table(inner(mapping)).get(key)
        case ast.BinOp(left, ast.Add(), right):
            parts = [inner(left), inner(right)]
            if all(isinstance(part, list) and len(part) < 1000 for part in parts):
                return parts[0] + parts[1]
    return None
