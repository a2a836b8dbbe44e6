"""Which of a Python project's requirements its tests need."""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from berbench.challenges.environments.commit import (
    Choices,
    FixCommit,
    is_aside,
    manifests,
    named,
    upwards,
)
from berbench.challenges.environments.python_manifests import (
    git_sources,
    lists_of,
    locked_versions,
    name_of,
    other_indexes,
)
from berbench.challenges.environments.setup_py import COMPUTED
from berbench.challenges.environments.steps import WORKSPACE
from berbench.challenges.tree import Tree
from berbench.git import without_credentials

_LONGEST_REQUIREMENT = 1000
_PACKAGE_FILES = ("pyproject.toml", "setup.py")
_TEST_LIST = re.compile(r"(?:extra|group):(?:dev-|unit-?)?(?:py)?test(?:s|ing)?(?:-core|-deps)?")
_DEV_LIST = re.compile(r"(?:extra|group):(?:dev|devel|develop|development|ci)")
# They judge style, or build documents and releases. A test that imports one still gets it.
_TOOL = re.compile(
    r"(?:flake8|mkdocs|mkdocstrings|sphinx|sphinxcontrib|types|tox|nox|pre-commit|mypy|pylint|myst"
    r"|griffe|docstr)(?:-.*)?|.*-(?:stubs|sphinx-themes?|typing)|ruff|black|isort|autoflake|pyright"
    r"|ty|pyrefly|pytype|pyre-check|pycodestyle|pydocstyle|pyflakes|pep8.*|autopep8|yapf|bandit"
    r"|safety|codespell|prek|twine|build|check-manifest|readme-renderer|towncrier|bump.*version"
    r"|furo|mkautodoc|zensical|codecov|coveralls|pip-tools|pip-compile-multi|pip-audit|uv|poetry"
    r"|hatch|flit|pdm|ipdb|pudb|asv|seed-isort-config|pyupgrade|slotscheck|python-semantic-release"
    r"|portray|pdoc3?|mdx-.*|proselint|diff-cover|reno"
)
_SKIP = re.compile(r"\bskip(?:if|If|Unless)?\(((?:[^()]|\([^()]{0,100}\)){0,300})")
_NAMES_SETTINGS = re.compile(r"""(?:DJANGO_SETTINGS_MODULE|--settings)["'\] ,=:]+(\w[\w.]*)""")
_USUAL_SETTINGS = ("tests.settings", "test_settings", "settings")
# Modules whose package has another name.
_PACKAGES = {
    "yaml": "pyyaml",
    "attr": "attrs",
    "pil": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "socks": "pysocks",
    "jwt": "pyjwt",
    "git": "gitpython",
    "openssl": "pyopenssl",
    "crypto": "pycryptodome",
    "dns": "dnspython",
    "mysqldb": "mysqlclient",
    "rest-framework": "djangorestframework",
    "pkg-resources": "setuptools",
    "distutils": "setuptools",
    "markdown-it": "markdown-it-py",
}
# These may be installed though no file names them. Any other name could be a stranger's package.
_WELL_KNOWN = {
    *("pip", "wheel", "mock", "six", "toml", "tomli", "py", "pytz", "tzdata", "typing-extensions"),
    *("hypothesis", "freezegun", "pretend", "numpy", "pandas", "requests", "packaging", "coverage"),
    *("pytest-cov", "pytest-mock", "pytest-asyncio", "pytest-xdist", "pytest-timeout"),
    *("pytest-benchmark", "pytest-django", "pytest-subtests", "pytest-rerunfailures", "django"),
    *_PACKAGES.values(),
}


@lru_cache(maxsize=32)
def projects(commit: FixCommit) -> list[PurePosixPath]:
    """Gives the folders of the projects that the pull request touches, and of those they use."""
    found = commit.folders((".py", ".pyi", ".pyx"), *_PACKAGE_FILES)
    touched = upwards(PurePosixPath(path).parent for path in (*commit.tests, *commit.sources))
    for folder in commit.folders((".py",), "requirements.txt", "Pipfile"):  # an application
        if folder in touched and folder not in found and not is_aside(f"{folder}/"):
            found.append(folder)
    found = found or [PurePosixPath()]
    own = own_projects(commit.fix)
    for folder in found:  # it grows meanwhile
        for requirement in parsed(_lines(commit.fix, folder, all_extras=False)):
            sibling = own.get(requirement.name)
            if sibling is not None and sibling not in found:
                found.append(sibling)
    return found


@lru_cache(maxsize=32)
def own_projects(tree: Tree) -> dict[str, PurePosixPath]:
    """Maps the name of each package that the repository publishes to its folder."""
    paths = [path for path in named(tree, *_PACKAGE_FILES) if not is_aside(str(path))]
    names = {name_of(tree, path.parent): path.parent for path in reversed(paths)}
    return {name: folder for name, folder in names.items() if name}


def _homes(commit: FixCommit) -> list[PurePosixPath]:
    """The projects' folders, and the root, where a monorepo lists its test tools."""
    return list(dict.fromkeys([*projects(commit), PurePosixPath()]))


def requirements(commit: FixCommit, choices: Choices) -> list[Requirement]:
    """Lists what to resolve. Exact versions of tools are left to `preferred`, as a lock's are."""
    homes = _homes(commit)
    own = runtime(commit.fix, homes)
    # The base, and a fix other than the reference, may use what the pull request removes.
    names = {each.name for each in own}
    own += [each for each in runtime(commit.base, homes) if each.name not in names]
    lines = [line for home in homes for line in _lines(commit.fix, home, choices.all_extras)]
    for_tests = [each for each in parsed(lines) if not _TOOL.fullmatch(each.name)]
    wanted = {*choices.added, *_imported_by_tests(commit), "pytest"}
    if choices.versions["python"] in ("3.8", "3.9", "3.10", "3.11"):
        wanted.add("setuptools")  # every virtual environment had it
    declared = _declared(commit)
    for name in sorted(wanted - {each.name for each in (*own, *for_tests)}):
        for_tests.append(declared.get(name) or Requirement(name))
    for_tests = [_unbound(it) if it.name in choices.exempt else _loosened(it) for it in for_tests]
    found = [*own, *for_tests]
    if not any(each.name == "pytest" and each.specifier for each in found):
        found.append(Requirement("pytest>=4.6"))  # or a gap in the index would yield an ancient one
    found = [_loosened(each) if each.name in choices.exempt else each for each in found]
    for home in homes:  # the index may have a stranger's package of the same name
        for name, address in git_sources(commit.fix, home).items():
            if any(each.name == name for each in found):
                found = [it for it in found if it.name != name] + parsed([f"{name} @ {address}"])
    left_out = {*own_projects(commit.fix), *own_projects(commit.base), *choices.dropped}
    return sorted({each for each in found if each.name not in left_out}, key=str)


def preferred(commit: FixCommit) -> list[str]:
    """Lists the versions that the commit's locks and pinned requirements name."""
    homes = _homes(commit)
    locked = parsed(locked_versions(commit.fix, upwards(homes)))  # several, by Python's version
    lines = [line for home in homes for line in _lines(commit.fix, home, all_extras=False)]
    names = {each.name for each in locked}
    for each in (*parsed(lines), *_declared(commit).values()):
        if _is_exact(each) and each.name not in names:
            locked.append(each)
            if not each.marker:
                names.add(each.name)
    return list(dict.fromkeys(f"{each.name}{each.specifier}" for each in locked))


def computed(commit: FixCommit, choices: Choices) -> list[str]:
    """Lists, with their extras, the projects whose requirements only their own code can tell."""
    found = []
    for folder in projects(commit):
        if COMPUTED in _lines(commit.fix, folder, choices.all_extras):
            lists = _roots(commit.fix, folder, choices.all_extras)
            extras = {name.removeprefix("extra:") for name in lists if name.startswith("extra:")}
            extras |= {"test", "tests", "testing"}
            if choices.all_extras:
                extras |= {"all", "dev"}
            found.append(f"./{folder}[{','.join(sorted(extras))}]")
    return found


def indexes(commit: FixCommit) -> list[str]:
    """Lists the options by which the projects name other indexes than the usual one."""
    lines = [line for home in _homes(commit) for line in _lines(commit.fix, home, all_extras=False)]
    urls = [url for home in _homes(commit) for url in other_indexes(commit.fix, home)]
    lines += [f"--extra-index-url {url}" for url in urls]
    option = re.compile(r"(?:-i|-f|--(?:extra-)?index-url|--find-links)[ =]+https?://\S+")
    return sorted({without_credentials(line) for line in lines if option.fullmatch(line)})


def added(commit: FixCommit) -> list[str]:
    """Names the packages that the pull request adds to the project's own requirements."""
    homes = _homes(commit)
    before = {each.name for each in runtime(commit.base, homes)} | set(own_projects(commit.fix))
    return sorted({each.name for each in runtime(commit.fix, homes)} - before)


def package_of(commit: FixCommit, module: str) -> str:
    """Names the package that has a module, if the repository names it or it is well known."""
    known = {*_declared(commit), *_WELL_KNOWN}
    known |= {line.partition("==")[0] for line in preferred(commit)}
    return next((name for name in _spellings(module) if name in known), "")


def django_variables(commit: FixCommit) -> dict[str, str]:
    """Gives the variables that lead Django to the settings for the tests, if the tree has any."""
    tree = commit.fix
    runners = tree.read_many(
        tree.files_that_mention(["DJANGO_SETTINGS_MODULE", "--settings"])[:100]
    )
    modules = _NAMES_SETTINGS.findall("\n".join(runners.values()))
    modules.sort(key=lambda module: "test" not in module)
    homes = upwards(PurePosixPath(path).parent for path in commit.tests)
    for module in [*modules, *_USUAL_SETTINGS]:
        file = module.replace(".", "/")
        for home in reversed(homes):
            if home / f"{file}.py" in tree or home / file / "__init__.py" in tree:
                return {"DJANGO_SETTINGS_MODULE": module, "PYTHONPATH": str(WORKSPACE / home)}
    return {}


def _spellings(module: str) -> list[str]:
    top = canonicalize_name(module.partition(".")[0])
    usual = [top, f"python-{top}", f"py{top}", f"{top}-binary", f"django-{top}", f"pytest-{top}"]
    return [_PACKAGES.get(top, top), *usual, canonicalize_name(module)]


def _imported_by_tests(commit: FixCommit) -> Iterator[str]:
    """Yields the packages that the tests import, among those that any list names."""
    declared = _declared(commit)
    for module in imports(commit):
        yield from [name for name in _spellings(module) if name in declared][:1]


def imports(commit: FixCommit) -> set[str]:
    """Gives the modules that the pull request's tests, or a conftest.py above them, import."""
    pattern = r"""(?m)(?:^[ \t]*(?:from|import) +|importorskip\(\s*["'])(\w[\w.]*)"""
    found = set(re.findall(pattern, _code_of_tests(commit)))
    return {name for name in found if name.partition(".")[0] not in sys.stdlib_module_names}


def named_by_skips(commit: FixCommit) -> set[str]:
    """Names the packages of the projects' lists that the condition or reason of a skip mentions."""
    skips = _SKIP.findall(_code_of_tests(commit))
    words = {canonicalize_name(word) for word in re.findall(r"\w[\w-]*", " ".join(skips))}
    return {name for name in _declared(commit) if name in words and not _TOOL.fullmatch(name)}


def _code_of_tests(commit: FixCommit) -> str:
    above = upwards(PurePosixPath(path).parent for path in commit.tests)
    paths = [*commit.tests, *(str(folder / "conftest.py") for folder in above)]
    return "\n".join(commit.fix.read_many(p for p in paths if p.endswith(".py")).values())


@lru_cache(maxsize=32)
def _declared(commit: FixCommit) -> dict[str, Requirement]:
    """Gives a requirement for each package that any of the projects' lists names."""
    found: dict[str, Requirement] = {}
    for home in _homes(commit):
        for name, lines in lists_of(commit.fix, home).items():
            if not re.search(r"\bmin|lowest|oldest|legacy|-dev\.|examples?/|^build$", name):
                found = {each.name: each for each in parsed(lines) if not each.url} | found
    return found


def runtime(tree: Tree, folders: Iterable[PurePosixPath]) -> list[Requirement]:
    return parsed(line for folder in folders for line in _expanded(tree, folder, ["runtime"]))


def _lines(tree: Tree, folder: PurePosixPath, all_extras: bool) -> list[str]:
    return _expanded(tree, folder, _roots(tree, folder, all_extras))


def _roots(tree: Tree, folder: PurePosixPath, all_extras: bool) -> list[str]:
    """Chooses the lists for the tests: those named for them, or else those for development."""
    lists = {name: lines for name, lines in lists_of(tree, folder).items() if lines}
    for_tests = [*filter(_TEST_LIST.fullmatch, lists), *_files(tree, folder, "test(?:s|ing)?")]
    for_development = [*filter(_DEV_LIST.fullmatch, lists), *_files(tree, folder, "dev\\w*|ci")]
    roots = ["runtime", "runner", *_files(tree, folder, ""), *(for_tests or for_development)]
    # CI's other files are for its other jobs: the oldest versions, say, or unreleased ones.
    is_listed = bool(for_tests or for_development)
    roots += [line[1:] for line in lists.get("ci", ()) if line[0] == "@" and not is_listed]
    roots += [line[1:] for line in lists.get("ci", ()) if line.startswith("@extra:")]
    if all_extras or "extra:*" in roots:
        roots += [name for name in lists if re.match(r"extra:(?!doc|lint|bench)", name)]
    if all_extras:
        roots += [*for_development, "ci"]
    return [name for name in roots if name != "extra:*"]


def _files(tree: Tree, folder: PurePosixPath, role: str) -> list[str]:
    """Finds the requirements files whose names give them exactly this role."""
    named_for_it = rf"requirements[-_/.](?:{role})|(?:{role})[-_/]requirements"
    spellings = rf"(?:(?:requirements|tests?|ci)/)?(?:{named_for_it})"
    if not role:
        spellings = r"requirements|requirements/(?:base|common|default|main|prod\w*|requirements)"
    prefix = re.escape(f"{folder}/").removeprefix(r"\./")
    pattern = re.compile(rf"{prefix}(?:{spellings})\.(?:txt|pip|in)")
    paths = [path for path in manifests(tree) if pattern.fullmatch(path)]
    return [f"file:{path}" for path in paths if f"{path.removesuffix('.in')}.txt" not in paths]


def _expanded(tree: Tree, folder: PurePosixPath, roots: list[str]) -> list[str]:
    """Gives the lines of these lists, and of all that they refer to."""
    lists = lists_of(tree, folder)
    own = name_of(tree, folder)
    roots = list(dict.fromkeys(roots))
    found = [line for line in lists.get("ci", ()) if line[0] != "@" and "runner" in roots]
    for name in roots:  # it grows meanwhile
        for line in lists.get(name, ()):
            references = [line[1:]] if line.startswith("@") else []
            for each in parsed([line]):
                if each.name == own:
                    references = [f"extra:{canonicalize_name(extra)}" for extra in each.extras]
            roots += [reference for reference in references if reference not in roots]
            found.append(line)
    return found


def parsed(lines: Iterable[str]) -> list[Requirement]:
    """Reads the lines that are requirements. Options and local paths are none."""
    return [each for each in map(_requirement, lines) if each]


@lru_cache(maxsize=8192)
def _requirement(line: str) -> Requirement | None:
    if len(line) > _LONGEST_REQUIREMENT:
        return None
    if egg := re.fullmatch(r"(?:-e +)?(\w+\+https://[^#\s]+)#egg=([\w.-]+)", line):
        line = f"{egg[2]} @ {egg[1]}"
    try:
        requirement = Requirement(without_credentials(line))
    except InvalidRequirement:
        return None
    requirement.name = canonicalize_name(requirement.name)
    if requirement.url and not re.match(r"(?:\w+\+)?(?:https|ssh)://", requirement.url):
        requirement.url = None  # a sibling project, which is known by its name
        return requirement if "file:" in line else None
    return requirement


def _is_exact(requirement: Requirement) -> bool:
    return bool(re.fullmatch(r"==[^,*=]+", str(requirement.specifier)))


def _loosened(requirement: Requirement) -> Requirement:
    return _unbound(requirement) if _is_exact(requirement) else requirement


def _unbound(requirement: Requirement) -> Requirement:
    loose = Requirement(str(requirement))
    loose.specifier = SpecifierSet()
    return loose
