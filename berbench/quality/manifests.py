"""The dependencies that a project's manifests name, in each supported language."""

import ast
import configparser
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

LOCK_FILE = re.compile(
    r"(?:^|/)(?:[^/]*\.lock(?:file|b)?|package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml"
    r"|pylock\.toml|go\.(?:work\.)?sum)$"
)


def is_manifest(path: str) -> bool:
    return _reader(path) is not None


def dependencies(path: str, text: str) -> set[str]:
    """The names that a manifest depends on. Raises ValueError if it cannot be read."""
    reader = _reader(path)
    text = text.removeprefix("\ufeff")
    if not reader or not text.strip():
        return set()
    try:
        return set(reader(text))
    except (configparser.Error, SyntaxError, RecursionError, AttributeError, TypeError) as error:
        raise ValueError(str(error)) from None


def _reader(path: str) -> Callable[[str], Iterable[str]] | None:
    if re.search(r"(?:^|/)(?:node_modules|vendor|testdata|_*fixtures_*)/", path):
        return None
    found = (read for name, read in _READERS.items() if re.search(f"(?:^|/)(?:{name})$", path))
    return next(found, None)


def _python_names(requirements: Iterable[object]) -> Iterator[str]:
    for requirement in requirements:
        line = re.sub(r"^-e\s+", "", requirement.strip()) if isinstance(requirement, str) else ""
        if re.match(r"[\w+]+://", line):
            line = line.partition("#egg=")[2] or line.rpartition("/")[2].partition(".git")[0]
        if name := re.match(r"[A-Za-z0-9][\w.-]*", line):
            yield re.sub(r"[-_.]+", "-", name[0]).lower()


def _requirements(text: str) -> Iterator[str]:
    return _python_names(text.splitlines())


def _pyproject(text: str) -> set[str]:
    data = tomllib.loads(text)
    project = data.get("project", {})
    tool = data.get("tool", {})
    poetry = tool.get("poetry", {})
    lists = [
        project.get("dependencies", ()),
        data.get("build-system", {}).get("requires", ()),
        tool.get("uv", {}).get("dev-dependencies", ()),
        poetry.get("dependencies", ()),
        poetry.get("dev-dependencies", ()),
        *project.get("optional-dependencies", {}).values(),
        *data.get("dependency-groups", {}).values(),
        *tool.get("pdm", {}).get("dev-dependencies", {}).values(),
        *(group.get("dependencies", ()) for group in poetry.get("group", {}).values()),
    ]
    own = {"python", *_python_names([project.get("name")])}
    return {name for each in lists for name in _python_names(each)} - own


def _pipfile(text: str) -> Iterator[str]:
    data = tomllib.loads(text)
    return _python_names([*data.get("packages", ()), *data.get("dev-packages", ())])


def _setup_cfg(text: str) -> Iterator[str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    for section in parser.sections():
        for key, value in parser.items(section):
            is_list = section == "options" and key.endswith(("_requires", "_require"))
            if (is_list and key != "python_requires") or section == "options.extras_require":
                yield from _requirements(value)


def _setup_py(text: str) -> Iterator[str]:
    """Reads the lists whose argument or variable is named as requirements are."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = ast.parse(text)
    for node in ast.walk(module):
        if not isinstance(node, ast.keyword | ast.Assign):
            continue
        name = node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0])
        if not re.search(r"require|dep(?:s|endencies)|extras", name or "", re.IGNORECASE):
            continue
        for inner in ast.walk(node.value):
            if isinstance(inner, ast.List | ast.Tuple):
                yield from _python_names(e.value for e in inner.elts if isinstance(e, ast.Constant))


def _package_json(text: str) -> Iterator[str]:
    data = json.loads(text)
    for table in ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies"):
        for name, version in (data.get(table) or {}).items():
            if not str(version).startswith(("workspace:", "file:", "link:")):
                yield name


def _cargo(text: str) -> Iterator[str]:
    data = tomllib.loads(text)
    holders: list[dict[str, Any]] = [data, data.get("workspace", {})]
    for holder in (*holders, *data.get("target", {}).values()):
        for table in ("dependencies", "dev-dependencies", "build-dependencies"):
            for name, terms in holder.get(table, {}).items():
                if not isinstance(terms, dict):
                    yield name
                elif "path" not in terms and not terms.get("workspace"):
                    yield str(terms.get("package", name))


def _go_mod(text: str) -> Iterator[str]:
    """Reads the direct requirements. An indirect one is the choice of another module."""
    for block, single in re.findall(r"^require\s*(?:\(([^)]*)\)|(.*))", text, re.MULTILINE):
        for line in (block or single).splitlines():
            name = re.match(r'\s*"?(\w[^\s"]*)"?\s+v\d', line)
            if name and "// indirect" not in line:
                yield name[1]


def _pom(text: str) -> Iterator[str]:
    text = re.sub(r"(?s)<!--.*?-->|<exclusions>.*?</exclusions>", "", text)
    for body in re.findall(r"(?s)<dependency>(.*?)</dependency>", text):
        parts = (re.search(rf"<{tag}>\s*([^<\s]*)", body) for tag in ("groupId", "artifactId"))
        yield ":".join(part[1] for part in parts if part)


def _gradle(text: str) -> Iterator[str]:
    """Reads build scripts and version catalogues."""
    for line in text.splitlines():
        if line.lstrip().startswith(("//", "#")):
            continue
        short = re.search(r"""["']([A-Za-z][\w.-]*):([A-Za-z][\w.-]*)[:"']""", line)
        long = re.search(
            r"""group\s*[:=]\s*["'](.+?)["']\s*,\s*name\s*[:=]\s*["'](.+?)["']""", line
        )
        if found := short or long:
            yield f"{found[1]}:{found[2]}"


def _gemfile(text: str) -> list[str]:
    return re.findall(r"""(?m)^\s*(?:gem|\w+\.add_\w*dependency)[ (]+["']([^"']+)""", text)


_READERS: dict[str, Callable[[str], Iterable[str]]] = {
    r"[^/]*requirements[^/]*\.(?:txt|in)|requirements/[^/]*\.(?:txt|in)": _requirements,
    r"pyproject\.toml": _pyproject,
    r"Pipfile": _pipfile,
    r"setup\.cfg": _setup_cfg,
    r"setup\.py": _setup_py,
    r"package\.json": _package_json,
    r"Cargo\.toml": _cargo,
    r"go\.mod": _go_mod,
    r"pom\.xml": _pom,
    r"build\.gradle(?:\.kts)?|[^/]*\.versions\.toml": _gradle,
    r"Gemfile|[^/]*\.gemspec": _gemfile,
}
