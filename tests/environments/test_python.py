"""What is read from each way of packaging a Python project."""

import random
import re
import subprocess
from dataclasses import replace

import pytest
from packaging.specifiers import SpecifierSet

from berbench.challenges.environments import dockerfile, languages, python, python_needs
from berbench.challenges.environments.python_manifests import version_range
from berbench.config.settings import EnvironmentSettings

PROJECT = '[project]\nname = "shop"\nversion = "1"\n'
PACKAGE = {"pyproject.toml": PROJECT, "shop/__init__.py": ""}


def needs(commit):
    found = python_needs.requirements(commit, languages.first_choices(commit))
    return {str(each) for each in found if each.name not in ("pytest", "setuptools")}


def rendered(commit, **choices):
    chosen = replace(languages.first_choices(commit), **choices)
    return dockerfile.render(commit, chosen, EnvironmentSettings())


STYLES = {
    "extras": {
        "pyproject.toml": PROJECT + 'dependencies = ["Six>=1"]\n[project.optional-dependencies]\n'
        'tests = ["shop[more]"]\nmore = ["mock"]\ndocs = ["myst"]\ndev = ["rope"]'
    },
    "groups": {
        "pyproject.toml": PROJECT + 'dependencies = ["six>=1"]\n[dependency-groups]\n'
        'test = [{include-group = "Base"}]\nbase = ["mock"]\ndev = ["rope"]'
    },
    "poetry": {
        "pyproject.toml": '[tool.poetry]\nname = "shop"\n[tool.poetry.dependencies]\n'
        'python = "^3.8"\nsix = ">=1"\nrope = {version = "*", optional = true}\n'
        '[tool.poetry.group.dev.dependencies]\nmock = "*"\nblack = "^22"'
    },
    "setup.cfg": {
        "setup.cfg": "[metadata]\nname = shop\n[options]\ninstall_requires =\n  six>=1  # why\n"
        "[options.extras_require]\ntesting = mock",
        "setup.py": "import setuptools\nsetuptools.setup()",
    },
    "setup.py": {
        "setup.py": "BASE = ['six>=1']\nE = {'tests': ['mock']}\nE['dev'] = E['tests'] + ['rope']\n"
        "setup(name='shop', install_requires=BASE, extras_require=E)"
    },
    "requirements": {
        "requirements.txt": "six>=1\n-e .",
        "requirements/tests.txt": "-r ../requirements.txt\nmock==4.0 \\\n --hash=sha256:0\nmypy",
        "requirements/tests-dev.txt": "https://forge.invalid/main.zip\nrope",
        "requirements/tests-min.txt": "six==1.0\nrope",
    },
    "saved on Windows": {
        "requirements.txt": "six>=1\r\n".encode("utf-16"),
        "requirements-dev.txt": "mock\r\n".encode("utf-8-sig"),
    },
    "tox": {
        "tox.ini": "[testenv]\ndeps =\n  -r{toxinidir}/ci/requirements.txt\n  mock\n  min: rope",
        "ci/requirements.txt": "six>=1",
    },
    "nox": {
        "noxfile.py": 'def tests(s):\n    s.install("mock", "-r", "requirements/x.txt")\n',
        "requirements/x.txt": "six>=1",
    },
    "nox with groups": {
        "pyproject.toml": PROJECT + '[dependency-groups]\nunit = ["six>=1", "mock"]',
        "noxfile.py": 'def tests(s):\n    s.install(*nox.project.dependency_groups(P, "unit"))\n'
        '    s.install(pick("rope"))',
    },
    "hatch": {
        "pyproject.toml": PROJECT + '[tool.hatch.envs.default]\ndependencies = ["six>=1", "mock"]'
    },
    "pipenv": {"Pipfile": '[packages]\nsix = ">=1"\n[dev-packages]\nmock = "*"'},
    "ci": {
        "pyproject.toml": PROJECT + '[project.optional-dependencies]\nx = ["six>=1", "mock"]',
        ".github/workflows/ci.yml": "jobs: {a: {steps: [{run: \"pip install '.[x]' && pytest\"}]}}",
    },
}


@pytest.mark.parametrize("style", STYLES)
def test_finds_what_the_tests_need_and_no_more(pull_request, style):
    assert needs(pull_request(STYLES[style])) == {"six>=1", "mock"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", '[[package]]\nname = "a"\nversion = "2"\n\n[[package]]\nname = "six"\n'),
        ("poetry.lock", '[[package]]\ncategory = "dev"\nname = "Six"\noptional = false\n'),
        ("pylock.toml", '[[packages]]\nname = "six"\n'),
    ],
)
def test_prefers_the_locked_version(pull_request, name, text):
    commit = pull_request(PACKAGE | {name: text + 'version = "1.12.0"\n'})
    assert "six==1.12.0" in python_needs.preferred(commit)


def test_prefers_the_versions_of_pipenv_and_of_pinned_requirements(pull_request):
    files = {"Pipfile.lock": '{"default": {"six": {"version": "==1.12.0"}}}'}
    commit = pull_request(files | {"requirements.txt": "six==1.0\nmock==4.0"})
    assert python_needs.preferred(commit) == ["six==1.12.0", "mock==4.0"]


def test_has_what_the_pull_request_adds_and_what_it_removes(pull_request):
    base = {"pyproject.toml": PROJECT + 'dependencies = ["six"]'}
    changes = {"pyproject.toml": PROJECT + 'dependencies = ["idna"]', "tests/test_a.py": ""}
    commit = pull_request(base, changes)
    assert needs(commit) == {"six", "idna"}
    assert python.added(commit) == ["idna"]


def test_installs_an_optional_package_that_the_tests_import(pull_request):
    base = {"pyproject.toml": PROJECT + '[project.optional-dependencies]\ny = ["PyYAML>5", "rope"]'}
    changes = {"tests/test_a.py": "import unheard_of\nyaml = pytest.importorskip('yaml')"}
    assert needs(pull_request(base, changes)) == {"pyyaml>5"}


def test_leaves_computed_requirements_to_the_resolver(pull_request):
    commit = pull_request({"setup.py": "setup(name='shop', install_requires=read('base.txt'))"})
    choices = languages.first_choices(commit)
    assert "\nCOPY . ." in dockerfile.probe(commit, choices, EnvironmentSettings(), "python")


def test_a_sibling_comes_from_the_tree_and_not_from_the_index(pull_request):
    base = {
        "libs/app/pyproject.toml": '[project]\nname = "app"\ndependencies = ["core>=1"]',
        "libs/core/pyproject.toml": '[project]\nname = "core"\ndependencies = ["six"]',
        "libs/other/pyproject.toml": '[project]\nname = "other"\ndependencies = ["rope"]',
    }
    commit = pull_request(base, {"libs/app/app.py": "", "libs/app/tests/test_app.py": ""})
    assert needs(commit) == {"six"}
    assert "-e /workspace/libs/app -e /workspace/libs/core\n" in rendered(commit)


def test_a_release_of_the_project_that_a_dependency_wants_is_not_pinned(pull_request):
    log = "#7 1.5 resolved> shop==9.0\n#7 1.5 resolved> six==1.16.0\n#7 1.5 resolved> .\n"
    assert dockerfile.pins_in(pull_request(PACKAGE), "python", log) == ("six==1.16.0",)


def test_output_that_was_cut_short_gives_no_pins(pull_request):
    assert dockerfile.pins_in(pull_request(PACKAGE), "python", "resolved> six==1\n") is None


MATRIX = "jobs: {test: {strategy: {matrix: {python-version: [3.9, 3.10, pypy-3.11]}}}}"


@pytest.mark.parametrize(
    ("files", "day", "version"),
    [
        ({}, "2021-06-01", "3.9"),
        ({}, "2024-01-01", "3.11"),  # few packages had wheels for 3.12 yet
        ({}, "2015-01-01", "3.8"),
        ({".python-version": "3.10.4\n"}, "2024-06-01", "3.10"),
        ({".tool-versions": "nodejs 20.1.0\npython 3.9.1\n"}, "2024-06-01", "3.9"),
        ({"mise.toml": '[tools]\npython = "3.13"'}, "2024-06-01", "3.13"),
        ({".github/workflows/ci.yml": MATRIX}, "2024-06-01", "3.10"),
        ({"pyproject.toml": PROJECT + 'requires-python = ">=3.13"'}, "2024-06-01", "3.13"),
        ({"pyproject.toml": PROJECT + 'requires-python = ">=3.8.1,<3.11"'}, "2024-06-01", "3.10"),
        (
            {"setup.py": "classifiers=['Programming Language :: Python :: 3.9']"},
            "2024-06-01",
            "3.9",
        ),
    ],
)
def test_chooses_the_interpreter(pull_request, files, day, version):
    assert python.versions(pull_request(PACKAGE | files, day=day))[0] == version


@pytest.mark.parametrize(
    ("pins", "fits"),
    [("six==1.16 pytest==8.0", True), ("six==1.2 pytest==8.0", False), ("pytest==8.0", False)],
)
def test_a_neighbours_pins_must_meet_the_requirements(pull_request, pins, fits):
    wanted = """dependencies = ["six>=1.10", "colorama; os_name == 'nt'"]"""
    commit = pull_request({"pyproject.toml": PROJECT + wanted})
    choices = replace(languages.first_choices(commit), pins={"python": tuple(pins.split())})
    assert python.fits(commit, choices) == fits


def test_an_applications_folder_is_not_taken_for_a_copy_of_a_package(pull_request):
    commit = pull_request({"requirements.txt": "redis", "redis/__init__.py": ""})
    assert "rm -r" not in rendered(commit)


def test_an_extension_module_is_compiled_again_after_a_patch(pull_request):
    base = {"setup.py": "setup(name='shop', ext_modules=modules)"}
    commit = pull_request(base, {"shop/fast.c": "", "tests/test_fast.py": ""})
    assert python.rebuild_commands(commit) == ["python setup.py -q build_ext --inplace"]


def test_a_caret_allows_the_versions_that_keep_the_first_number_above_zero():
    numbers = random.Random(1)
    for _ in range(300):
        floor, other = ([numbers.randrange(3) for _ in range(3)] for _ in range(2))
        kept = next((at for at, number in enumerate(floor) if number), 2) + 1
        allowed = SpecifierSet(version_range("^" + ".".join(map(str, floor))))
        expected = other >= floor and other[:kept] == floor[:kept]
        assert (".".join(map(str, other)) in allowed) == expected


def test_a_namespace_is_not_taken_for_a_copy_of_the_project(pull_request):
    commit = pull_request({"pyproject.toml": PROJECT, "zope/__init__.py": "declare_namespace()"})
    assert "rm -r" not in rendered(commit)


def test_an_application_below_a_root_with_settings_gets_its_requirements(pull_request):
    base = {"pyproject.toml": "[tool.ruff]", "backend/requirements.txt": "six"}
    commit = pull_request(base, {"backend/app.py": "", "backend/tests/test_app.py": ""})
    assert needs(commit) == {"six"}


def test_the_password_of_pips_index_is_not_written_for_uv(pull_request):
    commit = pull_request(PACKAGE)
    step = python.tool_steps(commit, languages.first_choices(commit))[-1]
    filters = re.search(r"(?s)config list \| (.*?) >/etc", step)[1]
    listing = ":env:.index-url='https://me:s3cret@mirror.test/simple'\nglobal.index-url='x'\n"
    done = subprocess.run(["sh", "-c", filters], input=listing, capture_output=True, text=True)
    assert done.stdout == "index-url='https://mirror.test/simple'\n"


def test_what_setup_py_computes_for_another_extra_does_not_matter(pull_request):
    source = "setup(name='shop', extras_require={'dev': ['six', 'mypy'], 'rs': [f'rs=={v()}']})"
    commit = pull_request({"setup.py": source})
    assert needs(commit) == {"six"}
    assert not python_needs.computed(commit, languages.first_choices(commit))


def test_a_package_comes_from_where_the_project_takes_it(pull_request):
    sources = """dependencies = ["own>1"]
        [tool.uv]
        sources.own = {git = "https://me:s3cret@forge.test/own", tag = "v2"}
        index = [{url = "https://me:s3cret@index.test/simple"}]"""
    commit = pull_request({"pyproject.toml": PROJECT + sources})
    assert [line.replace(" ", "") for line in needs(commit)] == [
        "own@git+https://forge.test/own@v2"
    ]
    assert python_needs.indexes(commit) == ["--extra-index-url https://index.test/simple"]


def test_of_the_packages_that_only_ci_names_the_tests_get_those_that_they_import(pull_request):
    base = {".gitlab-ci.yml": "test: {script: [pip install -U rope 'six>=1', pytest]}"}
    assert needs(pull_request(base, {"tests/test_a.py": "import six"})) == {"six>=1"}
