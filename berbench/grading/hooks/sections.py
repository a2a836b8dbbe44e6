"""Files that hold both a test runner's settings and things that a fix may need to change."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, MutableMapping
from functools import partial
from typing import Any
from xml.etree import ElementTree

_MAX_BYTES = 4 * 1024**2
_PYPROJECT = """
    tool.pytest tool.tox tool.coverage tool.hatch.envs tool.pdm.scripts tool.poe
    project.entry-points.pytest11 tool.poetry.plugins.pytest11
"""
_CARGO = """
    test dev-dependencies patch replace profile.test package.autotests package.build
    lib.test lib.doctest lib.harness
"""
_PACKAGE = "jest vitest mocha ava tap nyc c8 tsd packageManager"
_INI_NAME = r"(?:(?:tool:)?pytest|coverage:.*|tox(?::.*)?|testenv.*|DEFAULT)"
# Readers differ on what a header is. The loosest reading opens a runner's section here, and
# only the strictest closes it.
_INI_OPENS = re.compile(rf"\s*\[\s*{_INI_NAME}\s*\]")
_INI_HEADER = re.compile(r"\[[^#;]+\]\s*(?:[#;].*)?", re.DOTALL)
_GO_REPLACE = re.compile(r"^[ \t\r]*replace\b\s*(?:\([^)]*)?.*\n?", re.MULTILINE)
_POM_PLUGINS = ("maven-surefire-plugin", "maven-failsafe-plugin")
_POM_SETTING = re.compile(
    r"test|skipTests|argLine|jvm|testSourceDirectory|testOutputDirectory|testResources|extensions"
    r"|(?:maven\.test|surefire)\..*"
)
_POM_CONTAINERS = {"build", "plugins", "pluginManagement", "properties", "profiles", "profile"}

Words = Collection[str]


def is_mixed(path: str) -> bool:
    return posixpath.basename(path) in _FORMATS


def with_runner_sections(path: str, content: bytes, model: bytes, words: Words) -> bytes:
    """`content` with the runner's settings of `model`; the same bytes if it has them already.

    `words` are those of the verify commands. A file that cannot be parsed stays as it is, to
    break the build as it would anywhere else.
    """
    if len(content) > _MAX_BYTES:  # no manifest, and slow to parse
        return model
    ours, theirs = (data.decode("utf-8-sig", "surrogateescape") for data in (content, model))
    try:
        text = _FORMATS[posixpath.basename(path)](ours, theirs, words)
        if text is None:
            return content
        return text.encode(errors="surrogateescape")
    except (ValueError, SyntaxError, RecursionError):
        return content


def _copy_keys(document: Any, model: Any, keys: list[list[str]]) -> bool:
    """Gives `document` the model's values at `keys`. Returns whether anything changed."""

    def find(node: Any, key: list[str]) -> Any:
        for name in key:
            node = node.get(name) if isinstance(node, dict) else None
        return node

    differing = [key for key in keys if find(document, key) != find(model, key)]
    for *parents, name in differing:
        node = document
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        if (value := find(model, [*parents, name])) is None:
            del node[name]
        else:
            node[name] = value
    return bool(differing)


def _toml(keys: str, text: str, model: str, _: Words) -> str | None:
    import tomlkit

    try:
        document, wanted = (tomlkit.parse(each).unwrap() for each in (text, model))
    except tomlkit.exceptions.TOMLKitError as error:
        raise ValueError(error) from None
    changed = _copy_keys(document, wanted, [key.split(".") for key in keys.split()])
    return tomlkit.dumps(document) if changed else None


def _package_json(text: str, model: str, words: Words) -> str | None:
    document, wanted = (json.loads(each or "{}") for each in (text, model))
    if not isinstance(document, MutableMapping):
        return None
    keys = [[name] for name in _PACKAGE.split()]
    for name in {"test", *words}:
        keys += [["scripts", f"{when}{name}"] for when in ("pre", "", "post")]
    if not _copy_keys(document, wanted, keys):
        return None
    return json.dumps(document, indent=2) + "\n"


def _ini(text: str, model: str, words: Words) -> str | None:
    def split(text: str) -> tuple[str, str]:
        others: list[str] = []
        runners: list[str] = []
        section = others
        for line in text.splitlines():
            if _INI_OPENS.match(line):
                section = runners
            elif _INI_HEADER.fullmatch(line):
                section = others
            section.append(line)
        return "\n".join(others).strip(), "\n".join(runners).strip()

    rest, own = split(text)
    _, wanted = split(model)
    return None if own == wanted else f"{rest}\n\n{wanted}\n"


def _go_mod(text: str, model: str, _: Words) -> str | None:
    wanted = _GO_REPLACE.findall(model)
    if _GO_REPLACE.findall(text) == wanted:
        return None
    return "\n".join([_GO_REPLACE.sub("", text), *wanted])


_Way = tuple[tuple[str, str], ...]  # each container's tag, and its id if it has one


def _pom(text: str, model: str, _: Words) -> str | None:
    def parse(text: str) -> ElementTree.Element:
        if "<!ENTITY" in text:
            raise ValueError("it declares entities")
        root = ElementTree.fromstring(text or "<project/>")
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root

    def take_out(parent: ElementTree.Element, way: _Way) -> list[tuple[_Way, str]]:
        taken = []
        for child in list(parent):
            plugin = (child.findtext("artifactId") or "").strip() in _POM_PLUGINS
            if plugin or _POM_SETTING.fullmatch(child.tag):
                parent.remove(child)
                markup = ElementTree.tostring(child, "unicode")
                taken.append((way, ElementTree.canonicalize(markup, strip_text=True)))
            elif child.tag in _POM_CONTAINERS:
                taken += take_out(child, (*way, (child.tag, child.findtext("id") or "")))
        return taken

    root = parse(text)
    wanted = take_out(parse(model), ())
    if take_out(root, ()) == wanted:
        return None
    for way, markup in wanted:
        node = root
        for tag, id in way:
            found = [each for each in node.findall(tag) if (each.findtext("id") or "") == id]
            if found:
                node = found[0]
                continue
            node = ElementTree.SubElement(node, tag)
            if id:
                ElementTree.SubElement(node, "id").text = id
        node.append(ElementTree.fromstring(markup))
    return ElementTree.tostring(root, "unicode")


_FORMATS: dict[str, Callable[[str, str, Words], str | None]] = {
    "pyproject.toml": partial(_toml, _PYPROJECT),
    "Cargo.toml": partial(_toml, _CARGO),
    "package.json": _package_json,
    "setup.cfg": _ini,
    "tox.ini": _ini,
    "go.mod": _go_mod,
    "pom.xml": _pom,
}
