"""Which change follows which log."""

from dataclasses import replace

import pytest

from berbench.challenges.environments import ladder, languages
from tests.environments.test_python import PROJECT

FILES = {
    "pyproject.toml": PROJECT + '[project.optional-dependencies]\nx = ["python-dotenv"]',
    "go.mod": "module shop",
}


@pytest.fixture(scope="module")
def commit(pull_request):
    return pull_request(FILES)


@pytest.mark.parametrize(
    ("cause", "log", "change"),
    [
        ("missing_package", "No module named 'dotenv'", {"added": ("python-dotenv",)}),
        ("missing_package", "No module named 'pkg_resources'", {"added": ("setuptools",)}),
        ("reference_fails", "E  fixture 'mocker' not found", {"added": ("pytest-mock",)}),
        ("missing_program", "sh: 1: dot: not found", {"system": ("graphviz",)}),
        (
            "missing_program",
            "No such file or directory: 'go'",
            {"versions": {"python": "3.12", "go": "1.21"}},
        ),
        (
            "build_failed",
            "#8 0.9 Because there are no\n#8 0.9   versions of Atomic_Writes and you require",
            {"exempt": ("atomic-writes",)},
        ),
        (
            "build_failed",
            "Because gone was not found in the package registry",
            {"dropped": ("gone",)},
        ),
        (
            "build_failed",
            "Failed to build `psycopg2==2.9`\nError: pg_config executable not found.",
            {"system": ("libpq-dev",)},
        ),
        ("build_failed", "Failed to build `pyyaml==5.4.1`", {"exempt": ("pyyaml",)}),
        ("build_failed", "Failed to build `shop @ file:///workspace`", {"install": "plain"}),
        ("build_failed", "six-1.whl is missing an upload date, but user provided", {"date": None}),
    ],
)
def test_changes_what_the_log_names(commit, cause, log, change):
    start = languages.first_choices(commit)
    assert ladder.mend(commit, start, cause, log)[1] == replace(start, **change)


def test_never_installs_a_name_that_the_repository_does_not_have(commit):
    log = "ModuleNotFoundError: No module named 'company_internal'"
    assert not ladder.mend(commit, languages.first_choices(commit), "missing_package", log)


@pytest.mark.parametrize(
    ("files", "module", "folder"),
    [
        (
            {"run.py": 'environ["DJANGO_SETTINGS_MODULE"] = "tests.base"', "tests/base.py": ""},
            "tests.base",
            "/workspace",
        ),
        (
            {"Makefile": "django-admin test --settings=site.conf", "tests/site/conf.py": ""},
            "site.conf",
            "/workspace/tests",
        ),
        ({"tests/settings/__init__.py": ""}, "tests.settings", "/workspace"),
    ],
)
def test_a_library_for_django_gets_the_settings_of_its_tests(pull_request, files, module, folder):
    commit = pull_request(FILES | files)
    log = "ImproperlyConfigured: Requested setting DEBUG, but settings are not configured."
    _, choices = ladder.mend(commit, languages.first_choices(commit), "reference_fails", log)
    assert choices.added == ("pytest-django",)
    assert choices.variables == {"DJANGO_SETTINGS_MODULE": module, "PYTHONPATH": folder}


def test_a_package_that_builds_in_no_version_is_left_out(commit):
    choices = replace(languages.first_choices(commit), exempt=("rope",))
    assert ladder.mend(commit, choices, "build_failed", "Failed to build `rope==1`")[1].dropped


def rungs(commit, cause, log=""):
    found = ladder.alternatives(commit, languages.first_choices(commit), cause, log)
    return [words for words, _ in found]


def test_a_syntax_error_asks_for_a_newer_interpreter_first(commit):
    assert rungs(commit, "does_not_compile", "SyntaxError: invalid syntax")[0] == "python 3.13"


@pytest.mark.parametrize("cause", ["base_passes", "flaky_tests", "timed_out"])
def test_spends_no_build_on_what_no_environment_mends(commit, cause):
    assert rungs(commit, cause) == []


@pytest.mark.parametrize(
    ("said", "rung"),
    [
        ({"title": "Fix a crash on 3.13"}, "python 3.13"),
        ({"mentions": "+if sys.version_info < (3, 10):"}, "python 3.9"),
    ],
)
def test_a_base_that_passes_gets_the_python_that_the_fix_was_for(commit, said, rung):
    assert rungs(replace(commit, **said), "base_passes")[0] == rung


@pytest.mark.parametrize(
    "mark",
    [
        '@pytest.mark.skipif(\n    shop.fancy_trace is None, reason="Not installed."\n)',
        '@unittest.skipUnless(has_it(), "Needs Fancy-Trace.")',
    ],
)
def test_skipped_tests_get_the_package_that_the_skip_names(pull_request, mark):
    tox = "[testenv:py3{,-ft}]\ndeps =\n    ft: fancy-trace>=2\n    other: rope\n    -r more.txt"
    tests = {"tests/test_a.py": f"{mark}\ndef test_a(): pytest.skip('needs stranger')  # rope"}
    commit = pull_request(FILES | {"tox.ini": tox}, tests)
    start = languages.first_choices(commit)
    _, choices = next(ladder.alternatives(commit, start, "tests_skipped", ""))
    assert choices.added == ("fancy-trace",)
