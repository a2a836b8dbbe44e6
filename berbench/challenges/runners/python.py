"""Commands for pytest, and for Django's own runner."""

import configparser
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from berbench.challenges.runners.shell import ROOT, by_folder, command, words
from berbench.challenges.tree import Tree

# In the order in which pytest looks for its settings, each with the sections that may hold them.
_SETTINGS = {
    "pytest.toml": ["pytest"],
    "pytest.ini": ["pytest"],
    "pyproject.toml": ["tool.pytest.ini_options", "tool.pytest"],
    "tox.ini": ["pytest"],
    "setup.cfg": ["tool:pytest"],
}
# The switches of plug-ins that add a test of style for each file.
_LINTERS = re.compile(
    r"--(?:flake8|flakes|pep8|pep257|pylint|black|isort|ruff(?:-format)?|(?:py)?(?:code|doc)style"
    r"|mccabe|mypy|mypy-ignore-missing-imports)"
)
_DEFINES_A_TEST = re.compile(r"\bdef +test|\bclass +(?:Test|\w+\([\w.]*Test)")
_MAY_NAME_PYTEST = re.compile(r"(?:^|/)(?:pyproject\.toml|setup\.\w+|Pipfile|.*requirements.*)$")


def for_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    commands = []
    in_django = [path for path in paths if _django_site(tree, path) is not None]
    if in_django:
        for site, files in _sites(tree, in_django).items():
            labels = (".".join(file.with_suffix("").parts) for file in files)
            commands.append(command("python manage.py test", words(labels), site))
    others = [path for path in paths if path not in in_django]
    others = [path for path in others if not _is_for_another_tool(tree, path)] or others
    if others or not paths:
        projects = list(_projects(tree, others))
        start = _pytest(tree, projects[0], [source_folder(tree, each) for each in projects])
        commands.append(command(start, words(map(pytest_argument, others))))
    return commands


def for_suite(tree: Tree, paths: Sequence[str]) -> list[str]:
    """Runs pytest in each project's own folder, where its `testpaths` hold."""
    if in_django := [path for path in paths if _django_site(tree, path) is not None]:
        return [command("python manage.py test", folder=site) for site in _sites(tree, in_django)]
    commands = []
    for project in _projects(tree, paths):
        source = source_folder(tree, project).relative_to(project)
        commands.append(command(_pytest(tree, project, [source]), folder=project))
    return commands


def pytest_argument(path: str) -> str:
    """Gives the file, or its folder if pytest would take `[` or `::` for part of a test's id."""
    while "[" in path or "::" in path:
        path = str(PurePosixPath(path).parent)
    return path


def _is_for_another_tool(tree: Tree, path: str) -> bool:
    """Whether pytest's settings pass the file over, and it has no test: a type checker's, say."""
    settings = _settings(tree, tree.nearest(path, "pyproject.toml", "setup.py"))
    options = " ".join(_options(settings.get("addopts", "")))
    patterns = _options(settings.get("norecursedirs", ""))
    patterns += re.findall(r"--ignore(?:-glob)?[= ](\S+)", options)
    file = PurePosixPath("/", path)
    is_passed_over = any(
        fnmatchcase(str(each), f"*/{pattern.removeprefix('./').rstrip('/')}")
        for each in (file, *file.parents)
        for pattern in patterns
    )
    return is_passed_over and not _DEFINES_A_TEST.search(tree.read(path))


def _projects(tree: Tree, paths: Sequence[str]) -> Iterable[PurePosixPath]:
    return by_folder(paths, lambda path: tree.nearest(path, "pyproject.toml", "setup.py"))


def source_folder(tree: Tree, project: PurePosixPath) -> PurePosixPath:
    for folder, marker in ((project / "src", ".py"), (project / "lib", "/__init__.py")):
        inside = (name for name in tree.modes if name.startswith(f"{folder}/"))
        if folder / "__init__.py" not in tree and any(name.endswith(marker) for name in inside):
            return folder
    return project


def _django_site(tree: Tree, path: str) -> PurePosixPath | None:
    """Gives the folder of the manage.py that runs this file's tests, unless pytest does."""
    site = tree.nearest(path, "manage.py")
    if "django" not in tree.read(site / "manage.py") or _settings(tree, site):
        return None
    has_conftest = any(PurePosixPath(name).name == "conftest.py" for name in tree.modes)
    manifests = filter(_MAY_NAME_PYTEST.search, tree.modes)
    if has_conftest or any("pytest" in tree.read(name) for name in manifests):
        return None
    return site


def _sites(tree: Tree, paths: Sequence[str]) -> dict[PurePosixPath, list[PurePosixPath]]:
    return by_folder(paths, lambda path: tree.nearest(path, "manage.py"))


def _pytest(tree: Tree, project: PurePosixPath, sources: Iterable[PurePosixPath]) -> str:
    """Gives the start of a command, with options that keep style and pytest's age out of it."""
    parts = ["python -m pytest -q"]
    # Without the variable, an installed copy of the project could be tested in place of the tree.
    if folders := ":".join(str(folder) for folder in sources if folder != ROOT):
        parts.insert(0, f"PYTHONPATH={shlex.quote(folders)}")
    settings = _settings(tree, project)
    options = _options(settings.get("addopts", ""))
    kept = [option for option in options if not _LINTERS.fullmatch(option)]
    if kept != options:
        parts.append(f"-o {shlex.quote(f'addopts={shlex.join(kept)}')}")
    if "error" in _options(settings.get("filterwarnings", "")) or "-Werror" in "".join(options):
        parts.append("-W default::pytest.PytestDeprecationWarning")
    return " ".join(parts)


def _options(value: object) -> list[str]:
    if isinstance(value, list):
        return [str(each) for each in value]
    try:
        return shlex.split(str(value))
    except ValueError:  # an odd quote, as a warning's message may have
        return str(value).split()


def _settings(tree: Tree, project: PurePosixPath) -> Mapping[str, object]:
    """Gives pytest's settings for the project. A file that cannot be read has none."""
    for folder in (project, *project.parents):
        for name, sections in _SETTINGS.items():
            text = tree.read(folder / name).removeprefix("\ufeff")
            for section in sections:
                try:
                    found = _section(name, text, section)
                except (ValueError, RecursionError, configparser.Error):
                    continue
                if found:
                    return found
    return {}


def _section(name: str, text: str, section: str) -> Mapping[str, object]:
    if name.endswith(".toml"):
        table = tomllib.loads(text)
        for key in section.split("."):
            table = table[key] if isinstance(table.get(key), dict) else {}
        return table
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return dict(parser[section]) if section in parser else {}
