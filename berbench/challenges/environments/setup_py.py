"""The arguments of a setup.py, as far as they can be read without running it."""

import ast
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from berbench.challenges.environments.commit import table

COMPUTED = "@computed"  # in a list, for what only running the project's code would tell


@lru_cache(maxsize=64)
def setup_arguments(source: str) -> dict[str, Any]:
    """Gives the arguments of the call of `setup`. One that is not a plain value is None."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of old escapes in its strings
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return {}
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


def _changed_by(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                yield name
            case ast.Attribute(
                ast.Name(name) | ast.Subscript(ast.Name(name)), "append" | "extend" | "update"
            ):
                yield name


def _value(node: ast.expr | None, names: dict[str, Any]) -> Any:
    """Evaluates literals, known names, their items and their sums. All else is None."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name)
        case ast.List(elements) | ast.Tuple(elements):
            return [_value(each, names) or COMPUTED for each in elements]
        case ast.Dict(keys, elements):
            pairs = zip(keys, elements, strict=True)
            found = {str(_value(key, names)): _value(each, names) for key, each in pairs}
            known = {key: [COMPUTED] if it is None else it for key, it in found.items()}
            return None if None in keys else known
        case ast.Subscript(mapping, ast.Constant(str(key))):
            return table(_value(mapping, names)).get(key)
        case ast.BinOp(left, ast.Add(), right):
            parts = [_value(left, names), _value(right, names)]
            if all(isinstance(part, list) and len(part) < 1000 for part in parts):
                return parts[0] + parts[1]
    return None
