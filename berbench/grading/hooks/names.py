"""What a path's name alone says about its part in running tests."""

import re
import sys


def _paths(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|/)(?:{pattern})\Z", re.VERBOSE | re.DOTALL)


_JS = r"[cm]?[jt]sx?"

# Nothing but a runner's settings and hooks.
SETTINGS = _paths(
    rf"""conftest\.py | \.?pytest\.(?:ini|toml) | \.coveragerc | tox\.toml | noxfile\.py
      | (?:jest|vitest|ava|karma)\.(?:[\w-]+\.)?(?:config|conf|setup|workspace|projects)\.[\w.]+
      | setupTests\.{_JS} | \.mocharc\.\w+ | mocha\.opts | \.taprc | \.tap/.*
      | \.(?:nyc|c8)rc(?:\.\w+)? | (?:nyc|c8)\.config\.\w+ | \.config/nextest\.toml
      | junit-platform\.properties"""
)
# Loaded by a runner or its toolchain unasked. A fix rarely needs one, but may.
LOADED = _paths(
    rf"""(?:site|user)customize(?:\.[^/]*|/.*) | conftest(?:\.[^/]*|/.*) | [^/]*\.egg-link
      | [^/]*\.(?:dist-info|egg-info)(?:/.*)? | pyvenv\.cfg | \.python-version
      | \.npmrc | \.yarnrc(?:\.yml)? | \.pnp\.[\w.]+ | \.pnpmfile\.cjs | node\.config\.json
      | \.yarn/(?:releases|plugins|cache|unplugged)/.* | \.corepack\.env | craco\.config\.\w+
      | \.babelrc(?:\.\w+)? | \.swcrc | (?:babel|vite)\.config\.(?:{_JS}|json)
      | go\.work | \.cargo(?:/.*)? | rust-toolchain(?:\.toml)?
      | \.mvn(?:/.*)? | (?:build|settings|init)\.gradle(?:\.kts)? | gradle\.properties
      | gradle/wrapper/.* | META-INF/services/org\.(?:junit|testng|apache\.maven)\.[^/]*
      | src/main/(?:java|kotlin)/(?:org/)?(?:junit|testng|hamcrest|assertj|opentest4j)/.*"""
)
# Kept, since fixes do change them, though they run or decide what is imported.
BUILD = _paths(r"setup\.py | [jt]sconfig[\w.-]*\.json | CMakeLists\.txt | meson\.build | \.env")
MAKEFILE = _paths(r"(?:GNUm|M|m)akefile | [^/]*\.mk | \.?[Jj]ustfile | Taskfile\.ya?ml")
TEST_FILE = _paths(
    rf"""test_[^/]*\.py | [^/]*_test\.(?:py|go) | tests\.(?:py|rs) | [^/]*\.snap
      | (?:[^/]*[._-]test|[^/]*\.spec|test)\.{_JS} | [^/]*_(?:spec|test)\.rb
      | test[_-]?(?:utils?|helpers?|support|lib)\.\w+"""
)
TEST_FOLDER = _paths(
    r"""tests? | test[_-]?(?:data|utils?|helpers?|support|lib)
      | __(?:tests|snapshots|mocks|fixtures)__ | ^(?:specs?|testing|fixtures)"""
)
HELPER = re.compile(r"helper|fixture|golden|expected|snapshot|mock|fake|stub|assert|testing", re.I)
# A program that a test command starts is the tests' own if it is a shell script or so named.
SCRIPT = _paths(
    rf"""[^/]*\.(?:sh|bash|bats|mk)
      | (?i:(?:[^/]*[._-])?(?:tests?|check|verify|run|runtests|runner|ci|setup)(?:[._-][^/]*)?)
        \.(?:py|rb|pl|php|lua|{_JS}) | manage\.py"""
)
PROGRAMS = {"sh", "bash", "python", "python3", "pytest", "node", "npm", "npx", "go", "cargo"}
PROGRAMS |= {"yarn", "pnpm", "coverage", "mvn"}

_RUNNER_MODULES = """
    py pluggy iniconfig packaging pygments colorama exceptiongroup tomli attr attrs xdist execnet
    coverage hypothesis anyio mock nose nose2 tox nox pip setuptools pkg_resources
    typing_extensions importlib_metadata
"""
_MODULES = {*_RUNNER_MODULES.split(), *sys.stdlib_module_names}


def shadows_a_module(name: str) -> bool:
    """Whether a Python module of this name would be imported in place of one that runners use."""
    return name in _MODULES or re.fullmatch(r"_?pytest(?:_\w+)?", name) is not None
