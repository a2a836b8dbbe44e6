"""Writes the parts of the reference that come from the code. `./dev docs` runs it.

A page marks each such part with `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from berbench.challenges.causes import FIXES, LEFT_OUT
from berbench.cli import berbench
from berbench.config.schemas import FILE_MODELS, schema_of

Schema = dict[str, Any]

DOCS = Path(__file__).parent

_PART = re.compile(r"(?s)<!-- generated: (\w+) -->\n.*?<!-- end -->")
_FILE_NAMES = {
    "config": "config.yaml",
    "challenge": "challenge.yaml",
    "experiment": "experiments/NAME.yaml",
    "tool": "tools/NAME.yaml",
    "pricing": "pricing.yaml",
}
_TYPE_NAMES = {"string": "text", "integer": "whole number", "boolean": "true or false"}


def commands(group: click.Group = berbench, prefix: str = "") -> dict[str, click.Command]:
    """Returns every command that does something itself, by its full name."""
    found = {}
    for name in group.commands:
        command = group.get_command(click.Context(group), name)
        assert command
        if isinstance(command, click.Group):
            found |= commands(command, f"{prefix}{name} ")
        else:
            found[f"{prefix}{name}"] = command
    return found


def _context(name: str, command: click.Command) -> click.Context:
    # No help option: click keeps the spelling of its first use, which would move the columns.
    return command.context_class(
        command, info_name=f"berbench {name}", terminal_width=96, help_option_names=[]
    )


def _row(*cells: str) -> str:
    escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def _table(titles: list[str], rows: list[str]) -> str:
    return "\n".join([_row(*titles), "|" + "---|" * len(titles), *rows])


def _flag(option: click.Option, context: click.Context) -> str:
    text = "|".join([max(option.opts, key=len), *option.secondary_opts])
    if not option.is_flag:
        text += f" {option.make_metavar(context).strip('[]')}"
    if not option.required:
        text = f"[{text}]"
    return f"{text}..." if option.multiple else text


def command_table() -> str:
    """Returns a row for each command, with its arguments and flags."""
    rows = []
    for name, command in commands().items():
        context = _context(name, command)
        words = [name]
        for parameter in command.params:
            if isinstance(parameter, click.Option):
                words.append(_flag(parameter, context))
            else:
                words += parameter.get_usage_pieces(context)
        summary = command.get_short_help_str(limit=200)
        link = f"[Help](reference/commands.md#{name.replace(' ', '-')})"
        rows.append(_row(f"`{' '.join(words)}`", f"{summary} {link}"))
    return _table(["command", "what it does"], rows)


def command_help() -> str:
    """Returns a section for each command, with what `--help` prints."""
    sections = []
    for name, command in commands().items():
        text = click.unstyle(command.get_help(_context(name, command)))
        text = re.sub(r"(?m)^Options:(\n\n|\n?\Z)", "", text)
        text = re.sub(r"(?m) +$", "", text)
        sections.append(f"## {name}\n\n```\n{text.strip()}\n```")
    return "\n\n".join(sections)


def _forms(schema: Schema, definitions: Schema) -> list[Schema]:
    """Returns the forms that a value may take, with references followed, and without null."""
    if "$ref" in schema:
        return _forms(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return [form for each in schema["anyOf"] for form in _forms(each, definitions)]
    return [] if schema.get("type") == "null" else [schema]


def _kind(schema: Schema, definitions: Schema) -> str:
    """Says in a few words what a value is."""
    forms = _forms(schema, definitions)
    for form in forms:
        if "items" in form:  # a single value always stands for a list of one
            return f"list of {_kind(form['items'], definitions)}"
    kinds = []
    for form in forms:
        if "enum" in form or "const" in form:
            kinds += [f"`{value}`" for value in form.get("enum") or [form["const"]]]
        elif "properties" in form:
            kinds.append("settings")
        elif form.get("type") == "object":
            kinds.append("mapping")
        elif isinstance(form.get("type"), str):
            kinds.append(_TYPE_NAMES.get(form["type"], form["type"]))
        else:
            kinds.append("text")
    return ", ".join(dict.fromkeys(kinds))


def _default(schema: Schema) -> str:
    value = schema.get("default")
    if value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _setting_rows(schema: Schema, definitions: Schema, path: str = "") -> Iterator[str]:
    """Yields a row for each setting below `path`, at any depth."""
    forms = _forms(schema, definitions)
    if lists := [form for form in forms if "items" in form]:
        yield from _setting_rows(lists[0]["items"], definitions, f"{path}[]")
        return
    for form in forms:
        if isinstance(form.get("additionalProperties"), dict):
            yield from _setting_rows(form["additionalProperties"], definitions, f"{path}.NAME")
        for name, field in form.get("properties", {}).items():
            key = f"{path}.{name}".lstrip(".")
            kind = _kind(field, definitions)
            default = "required" if name in form.get("required", ()) else _default(field)
            if kind != "settings" or "description" in field:
                yield _row(f"`{key}`", kind, default, field.get("description", ""))
            yield from _setting_rows(field, definitions, key)


def settings() -> str:
    """Returns a section for each file that users write, with all its keys."""
    sections = []
    for kind, model in FILE_MODELS.items():
        schema = schema_of(model)
        rows = list(_setting_rows(schema, schema.get("$defs", {})))
        table = _table(["key", "value", "default", "notes"], rows)
        sections.append(f"## {_FILE_NAMES[kind]}\n\n{table}")
    return "\n\n".join(sections)


def left_out() -> str:
    """Returns the table of the causes for which a pull request makes no challenge."""
    rows = [_row(f"`{code}`", what, FIXES.get(code, "")) for code, what in LEFT_OUT.items()]
    return _table(["cause", "the pull request", "what to do"], rows)


_PARTS: dict[str, Callable[[], str]] = {
    make.__name__: make for make in (command_table, command_help, settings, left_out)
}


def _filled(part: re.Match[str]) -> str:
    return f"<!-- generated: {part[1]} -->\n\n{_PARTS[part[1]]()}\n\n<!-- end -->"


def pages() -> dict[Path, str]:
    """Returns each page that has a generated part, as it should read today."""
    texts = {path: path.read_text(encoding="utf-8") for path in sorted(DOCS.rglob("*.md"))}
    return {path: _PART.sub(_filled, text) for path, text in texts.items() if _PART.search(text)}


if __name__ == "__main__":
    for page, wanted in pages().items():
        page.write_text(wanted, encoding="utf-8")
