"""What a Python project declares, in each of the places where one may.

Nothing of the project is run. A *list* is a named list of requirements: `runtime`, `build`,
`extra:NAME`, `group:NAME`, `file:PATH`, `runner` (tox, nox and Hatch), `ci`, `named in ci` or
`named in tox`. A line `@LIST` stands for another list.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from packaging.utils import canonicalize_name

from berbench.challenges.environments import ci
from berbench.challenges.environments.commit import (
    ini,
    is_aside,
    items,
    manifests,
    parse_ini,
    read,
    table,
    texts,
    toml,
)
from berbench.challenges.environments.setup_py import COMPUTED, nox_installs, setup_arguments
from berbench.challenges.runners.python import source_folder
from berbench.challenges.tree import Tree
from berbench.loose_json import Json

Lists = dict[str, list[str]]

_PLUGIN = r"^pytest[\w\[\]<>=.,-]*$"
_TOX_CONDITION = r"([\w!{},.-]+): +"  # before a line that holds in only some runs
_ANY_PACKAGE = r"^(?!.*\.(?:whl|gz|txt)$)[A-Za-z][\w\[\]<>=~!.,-]*$"
_NO_PACKAGES = ("tasks", "scripts", "tools", "utils")
_REQUIREMENTS_FILE = re.compile(r"\.(?:txt|in|pip)$")
_TAKES_A_VALUE = re.compile(r"-[cfipt]|--(?:python|constraint|target|[\w-]*(?:url|binary|links))")


@lru_cache(maxsize=128)
def lists_of(tree: Tree, folder: PurePosixPath) -> Lists:
    """Reads every list of requirements that the project in `folder` has."""
    found: Lists = defaultdict(list)
    for source in (_pyproject, _poetry, _setup_cfg, _setup_py, _pipfile, _runners):
        for name, lines in source(tree, folder):
            found[name] += lines
    for path, text in manifests(tree).items():
        if _REQUIREMENTS_FILE.search(path):
            found[f"file:{path}"] = _file_lines(text, PurePosixPath(path).parent)
    for words in ci.arguments(tree, "pip3? install|uv sync|uv run(?= -)|poetry install"):
        found["ci"] += _pip_arguments(words, folder)
    for words in ci.arguments(tree, "pip3? install"):  # most are CI's own tools
        found["named in ci"] += _pip_arguments(words, folder, packages=_ANY_PACKAGE)
    found["named in tox"] += _named_in_tox(tree, folder)
    return dict(found)


@lru_cache(maxsize=512)
def name_of(tree: Tree, folder: PurePosixPath) -> str:
    """Gives the name under which the project in `folder` is published, if it says."""
    document = toml(tree, folder / "pyproject.toml")
    flit = table(document, "tool", "flit", "metadata")
    arguments = setup_arguments(read(tree, folder / "setup.py"))
    names = (
        table(document, "project").get("name"),
        table(document, "tool", "poetry").get("name"),
        flit.get("dist-name") or flit.get("module"),
        table(ini(tree, folder / "setup.cfg"), "metadata").get("name"),
        arguments.get("name"),
    )
    name = next((name for name in names if isinstance(name, str)), "")
    if not name and arguments:  # setup.py works it out, most likely from the package's
        name = next(iter(packages_in(tree, folder)), "")
    return canonicalize_name(name)


@lru_cache(maxsize=64)
def packages_in(tree: Tree, folder: PurePosixPath) -> list[str]:
    """Lists the names that a project's packages are imported by."""
    prefix = re.escape(f"{source_folder(tree, folder)}/").removeprefix(r"\./")
    pattern = re.compile(rf"{prefix}(\w+)/__init__\.py", re.ASCII)
    names = (match[1] for match in map(pattern.fullmatch, tree.modes) if match)
    names = (name for name in names if not is_aside(f"{name}/") and name not in _NO_PACKAGES)
    source = source_folder(tree, folder)
    starts = tree.read_many(str(source / name / "__init__.py") for name in names)
    # A namespace is shared with other projects' packages.
    own = (path for path in starts if not re.search("extend_path|declare_namespace", starts[path]))
    return [PurePosixPath(path).parent.name for path in own]


def _pyproject(tree: Tree, folder: PurePosixPath) -> Iterator[tuple[str, list[str]]]:
    document = toml(tree, folder / "pyproject.toml")
    project = table(document, "project")
    tool = table(document, "tool")
    flit = table(tool, "flit", "metadata")
    yield "build", texts(table(document, "build-system").get("requires"))
    yield "runtime", texts(project.get("dependencies")) + texts(flit.get("requires"))
    if {"dependencies", "optional-dependencies"} & set(texts(project.get("dynamic"))):
        is_elsewhere = table(tool, "poetry") or folder / "setup.py" in tree
        if not is_elsewhere:
            yield "runtime", [COMPUTED]
    extras = table(project, "optional-dependencies") | table(flit, "requires-extra")
    for name, lines in extras.items():
        yield _key("extra", name), texts(lines)
    groups = table(tool, "pdm", "dev-dependencies") | table(document, "dependency-groups")
    for name, lines in groups.items():
        included = [table(each).get("include-group") for each in items(lines)]
        references = [f"@{_key('group', each)}" for each in texts(included)]
        yield _key("group", name), texts(lines) + references
    for manager in ("uv", "rye"):
        yield "group:dev", texts(table(tool, manager).get("dev-dependencies"))


def git_sources(tree: Tree, folder: PurePosixPath) -> dict[str, str]:
    """Maps the packages that uv takes from a git repository to their addresses."""
    sources = table(toml(tree, folder / "pyproject.toml"), "tool", "uv", "sources")
    addresses = {name: _git_address(table(source)) for name, source in sources.items()}
    return {canonicalize_name(name): address for name, address in addresses.items() if address}


def _git_address(details: dict[str, Any]) -> str:
    if "git" not in details:
        return ""
    revisions = texts([details.get(key) for key in ("rev", "ref", "tag", "branch")])
    address = "@".join((f"git+{details['git']}", *revisions[:1]))
    return address + "".join(f"#subdirectory={it}" for it in texts([details.get("subdirectory")]))


def other_indexes(tree: Tree, folder: PurePosixPath) -> list[str]:
    """Lists the addresses of the indexes that uv, Poetry or PDM is told of."""
    tool = table(toml(tree, folder / "pyproject.toml"), "tool")
    places = (("uv", "index"), ("poetry", "source"), ("pdm", "source"))
    entries = [each for manager, key in places for each in items(table(tool, manager).get(key))]
    return texts([table(each).get("url") for each in entries])


def _key(kind: str, name: object) -> str:
    return f"{kind}:{canonicalize_name(str(name).strip())}"


def _poetry(tree: Tree, folder: PurePosixPath) -> Iterator[tuple[str, list[str]]]:
    poetry = table(toml(tree, folder / "pyproject.toml"), "tool", "poetry")
    main = table(poetry, "dependencies")
    needed = {name: value for name, value in main.items() if not table(value).get("optional")}
    yield "runtime", _from_table(needed)
    for extra, names in table(poetry, "extras").items():
        yield _key("extra", extra), _from_table({name: main.get(name) for name in texts(names)})
    yield "group:dev", _from_table(table(poetry, "dev-dependencies"))
    for name, group in table(poetry, "group").items():
        yield _key("group", name), _from_table(table(group, "dependencies"))


def _pipfile(tree: Tree, folder: PurePosixPath) -> Iterator[tuple[str, list[str]]]:
    document = toml(tree, folder / "Pipfile")
    yield "runtime", _from_table(table(document, "packages"))
    yield "group:dev", _from_table(table(document, "dev-packages"))


def _from_table(dependencies: dict[str, Any]) -> list[str]:
    """Spells the dependencies of Poetry or Pipenv as requirements."""
    lines = []
    for name, value in dependencies.items():
        for each in items(value) or [value]:
            details = table(each) or {"version": each}
            line = name + str(texts(details.get("extras")) or "").replace("'", "")
            if "git" in details:
                line += f" @ {_git_address(details)} "
            else:
                line += version_range(details.get("version"))
            markers = [f"({marker})" for marker in texts([details.get("markers")])]
            markers += _python_markers(details.get("python"))
            markers += [f"sys_platform == '{it}'" for it in texts([details.get("platform")])]
            if name != "python":
                lines.append(f"{line}; {' and '.join(markers)}" if markers else line)
    return lines


def _python_markers(wanted: object) -> list[str]:
    alternatives = []
    for text in re.split(r"\|+", wanted) if isinstance(wanted, str) else ():
        bounds = re.findall(r"([<>=!]+)([\d.*]+)", version_range(text))
        alternatives.append(" and ".join(f"python_version {sign} '{it}'" for sign, it in bounds))
    return [f"({' or '.join(alternatives)})"] if alternatives and all(alternatives) else []


def version_range(text: object) -> str:
    """Spells one of Poetry's ranges as a standard one. One with alternatives allows all."""
    if not isinstance(text, str) or "|" in text:
        return ""
    parts = []
    for sign, version in re.findall(r"([\^~<>=!]{0,3}) {0,9}(\d[\w.*+]{0,99})", text):
        if sign in ("^", "~"):
            numbers = [int(each) for each in re.findall(r"(?:^|(?<=\.))\d+", version)[:3]]
            fixed = min(1, len(numbers) - 1)
            if sign == "^":
                fixed = next((at for at, each in enumerate(numbers) if each), len(numbers) - 1)
            limit = ".".join(map(str, [*numbers[:fixed], numbers[fixed] + 1]))
            parts.append(f">={version.removesuffix('.*')},<{limit}")
        elif sign in ("", "="):
            parts.append(f"=={version}")
        else:
            parts.append(f"{sign}{version}")
    return ",".join(parts)


def _setup_cfg(tree: Tree, folder: PurePosixPath) -> Iterator[tuple[str, list[str]]]:
    sections = ini(tree, folder / "setup.cfg")
    options = table(sections, "options")
    lists = {"runtime": options.get("install_requires"), "group:test": options.get("tests_require")}
    for name, value in table(sections, "options.extras_require").items():
        lists[_key("extra", name)] = value
    for name, value in lists.items():
        if str(value).strip().startswith("file:"):
            yield name, [_file(folder, path) for path in str(value).strip()[5:].split(",")]
        else:
            yield name, _file_lines(value or "", folder)


def _setup_py(tree: Tree, folder: PurePosixPath) -> Iterator[tuple[str, list[str]]]:
    arguments = setup_arguments(read(tree, folder / "setup.py"))
    if any(
        arguments.get(name, []) is None for name in ("install_requires", "extras_require", "**")
    ):
        yield "runtime", [COMPUTED]
    yield "runtime", texts(arguments.get("install_requires"))
    yield "build", texts(arguments.get("setup_requires"))
    yield "group:test", texts(arguments.get("tests_require"))
    for key, lines in table(arguments, "extras_require").items():
        name, _, marker = str(key).partition(":")
        marked = [f"{line}; {marker}" if marker else line for line in texts(lines)]
        yield _key("extra", name) if name else "runtime", marked


def _runners(tree: Tree, folder: PurePosixPath) -> Iterator[tuple[str, list[str]]]:
    """Reads what tox, Hatch and nox install before they run the tests."""
    tool = table(toml(tree, folder / "pyproject.toml"), "tool")
    tox = toml(tree, folder / "tox.toml") or table(tool, "tox")
    hatch = toml(tree, folder / "hatch.toml") or table(tool, "hatch")
    sections = [
        table(ini(tree, folder / "tox.ini"), "testenv"),
        table(parse_ini(str(tox.get("legacy_tox_ini", ""))), "testenv"),
        table(tox, "env_run_base"),
        *(table(hatch, "envs", name) for name in ("default", "test", "tests", "hatch-test")),
    ]
    for section in sections:
        for key in ("deps", "dependencies", "extra-dependencies"):
            yield "runner", _file_lines("\n".join(_for_tests(section.get(key))), folder)
        for key, kind in (
            ("extras", "extra"),
            ("features", "extra"),
            ("dependency_groups", "group"),
        ):
            names = ",".join(_for_tests(section.get(key))).split(",")
            yield "runner", [f"@{_key(kind, name)}" for name in names]
        commands = "\n".join(_for_tests(section.get("commands")))
        for arguments in re.findall(r"pip install (.*)", commands):
            words = [word.strip("'\"") for word in arguments.split()]
            yield "runner", _pip_arguments(words, folder)
    for words in nox_installs(read(tree, folder / "noxfile.py")):
        yield "runner", _pip_arguments(words, folder, packages=_ANY_PACKAGE)


def _named_in_tox(tree: Tree, folder: PurePosixPath) -> list[str]:
    """Names what any of tox's runs installs, without the versions, on which they differ."""
    sections = ini(tree, folder / "tox.ini")
    runs = [table(sections, name) for name in sections if name.startswith("testenv")]
    lines = [line for run in runs for line in texts(run.get("deps"))]
    pattern = rf"(?:{_TOX_CONDITION})?(?P<name>\w[\w.-]*) *(?:[<>=~!\[;]|$)"
    return [found["name"] for line in lines if (found := re.match(pattern, line))]


def tox_variables(tree: Tree, folder: PurePosixPath) -> dict[str, str]:
    """Gives the variables that tox sets to a fixed value for the tests."""
    section = table(ini(tree, folder / "tox.ini"), "testenv")
    lines = "\n".join(_for_tests(section.get("setenv") or section.get("set_env")))
    return dict(re.findall(r"(?m)^(\w+) *= *([^{}\n]+)$", lines))


def _for_tests(value: object) -> Iterator[str]:
    """Yields those of tox's lines that hold in an ordinary run of the tests."""
    for line in texts(value):
        line = re.sub(r"\{(?:toxinidir|tox_root)\}/?", "", line)
        condition = re.match(rf"{_TOX_CONDITION}(.*)", line)
        if not condition:
            yield line
        elif re.search(r"(?:^|,)(?:tests?|![\w!-]+)(?:,|$)", condition[1]):
            yield condition[2]


def _file(folder: PurePosixPath, path: str) -> str:
    return f"@file:{posixpath.normpath(folder / path.strip())}"


def _file_lines(text: str, folder: PurePosixPath) -> list[str]:
    """Reads the format of requirements.txt."""
    lines = []
    for line in text.replace("\\\n", " ").splitlines():
        line = re.sub(r"(?:^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(\S+)", line):
            lines.append(_file(folder, included[1]))
        elif line:
            lines += _own_extras(line) or [line]
    return lines


def _own_extras(word: str) -> list[str]:
    own = re.fullmatch(r"(?:-e *)?(?:file:)?\./?\[(.*)\]", word)
    return [f"@{_key('extra', name)}" for name in own[1].split(",")] if own else []


def _pip_arguments(words: list[str], folder: PurePosixPath, packages: str = _PLUGIN) -> list[str]:
    """Gives the lists that a command of pip, uv or Poetry installs, and the matching packages."""
    lines = []
    words = [part for word in words for part in re.split(r"(?<=^-r)(?=.)", word)]
    for before, word in zip(["", *words], words, strict=False):
        if before in ("-r", "--requirement"):
            lines.append(_file(folder, word))
        elif before in ("--extra", "--extras", "-E"):
            lines += [f"@{_key('extra', name)}" for name in word.split()]
        elif before in ("--group", "--with"):
            lines += [f"@{_key('group', name)}" for name in word.split(",")]
        elif word == "--all-extras":
            lines.append("@extra:*")
        elif not _TAKES_A_VALUE.fullmatch(before):
            lines += _own_extras(word) or re.findall(packages, word)
    return lines


def locked_versions(tree: Tree, folders: Iterable[PurePosixPath]) -> list[str]:
    """Gives `name==version` for each package in the lock files of these folders."""
    found = []
    for folder in folders:
        for name in ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml"):
            # As text, since parsing a large lock takes longer than all the rest.
            for entry in re.split(r"(?m)^\[\[packages?\]\]$", read(tree, folder / name))[1:]:
                head = entry.partition("\n[")[0]
                fields = dict(re.findall(r'(?m)^(name|version) = "([^"\n]+)"', head))
                found.append((fields.get("name", ""), fields.get("version", "")))
        pipenv = Json.parse(read(tree, folder / "Pipfile.lock").encode())
        for section in ("default", "develop"):
            for name, details in table(pipenv.value, section).items():
                found.append((name, str(table(details).get("version")).lstrip("=")))
    return [f"{name}=={version}" for name, version in found if re.match(r"\d", version)]
