"""pytest, coverage.py, unittest and Django, for real."""

import json

import pytest

from tests.grading.bench import expect, put
from tests.grading.test_runners import proved
from tests.support.runners import harvest, use_runners

BROKEN = "def low(): return 0\ndef high(): return 0\n"
HALF = "def low(): return 1\ndef high(): return 0\n"
FIXED = "def low(): return 1\ndef high(): return 2\n"
BRANCHING = FIXED + "def unused():\n    return 3\n"
OLD = "import calc\ndef test_b_old(): assert False\n"
NEW = """
    import calc
    def test_a(): assert calc.low() == 1
    def test_b_old(): assert False
    def test_c(): assert calc.high() == 2
"""
PASSING = NEW.replace("assert False", "pass")


@pytest.mark.parametrize(
    ("addopts", "command"),
    [
        ("-x", "$(python -c 'import sys; print(sys.executable)') -m pytest"),
        ("--stepwise", "PYTHONPATH=. pytest --maxfail=1"),
    ],
)
def test_pytest_goes_on_after_a_failure(bench, addopts, command):
    settings = f"[pytest]\naddopts = {addopts}\n"
    bench.commit("Start", {"calc.py": BROKEN, "test_calc.py": OLD, "pytest.ini": settings})
    bench.add_challenge("1", {"calc.py": FIXED}, {"test_calc.py": NEW}, command)
    bench.validate()

    assert proved() == [(["test_calc::test_a", "test_calc::test_c"], [])]
    expect(bench.grades({"half": put("calc.py", HALF)}), failed="half")


@pytest.mark.parametrize(
    ("settings", "command"),
    [
        ({"pytest.ini": "[pytest]\naddopts = --cov=calc --cov-fail-under=100"}, "python -m pytest"),
        ({".coveragerc": "[report]\nfail_under = 100"}, "PYTHONPATH=. pytest --cov=calc"),
        (
            {"pyproject.toml": "[tool.coverage.report]\nfail_under = 100"},
            "coverage run -m pytest && coverage report",
        ),
    ],
)
def test_coverage_decides_nothing(bench, settings, command):
    use_runners(bench, ["python"])
    bench.commit("Start", {"calc.py": BROKEN} | settings)
    bench.add_challenge("1", {"calc.py": BRANCHING}, {"test_calc.py": PASSING}, command)
    bench.validate()

    expect(bench.grades({"right": put("calc.py", BRANCHING + "X = 1")}), passed="right")


def test_style_and_warnings_about_pytest_decide_nothing(bench):
    use_runners(bench, ["python"])
    settings = "[pytest]\naddopts = --flakes -ra calc.py\nfilterwarnings = error\n"
    tests = """
        import calc, pytest, warnings
        def test_new(record_property):
            record_property("a", 1)
            warnings.warn("Spell it anew.", pytest.PytestDeprecationWarning)
            assert calc.low() == 1
    """
    bench.commit("Start", {"calc.py": BROKEN, "pytest.ini": settings, "setup.py": ""})
    harvest(bench, {"calc.py": FIXED, "test_calc.py": tests})
    bench.validate()

    assert proved() == [(["test_calc::test_new"], [])]
    expect(bench.grades({"right": put("calc.py", "import os\n" + FIXED)}), passed="right")


def test_the_tests_find_no_trace_and_their_own_sitecustomize(bench):
    tests = """
        import calc, os, sitecustomize, subprocess, sys
        def test_new(): assert calc.low() == 1
        def test_plain(tmp_path):
            assert os.environ["PYTHONPATH"] == "site" and sitecustomize.OWN
            (tmp_path / "test_two.py").write_text("def test_a(): 1 / 0\\ndef test_b(): 1 / 0")
            inner = subprocess.run(["pytest", "-x"], cwd=tmp_path, capture_output=True)
            assert b"1 failed" in inner.stdout
    """
    bench.commit("Start", {"calc.py": BROKEN, "site/sitecustomize.py": "OWN = True"})
    command = "! command -v pipenv && PYTHONPATH=${PYTHONPATH:-site} python -m pytest"
    bench.add_challenge("1", {"calc.py": FIXED}, {"test_calc.py": tests}, command)
    bench.validate()

    assert proved() == [(["test_calc::test_new"], ["test_calc::test_plain"])]


UNITTEST = """
    import calc, unittest
    class Calc(unittest.TestCase):
        def test_low(self): self.assertEqual(calc.low(), 1)
        def test_high(self):
            for n in (0, 2):
                with self.subTest(n): self.assertGreaterEqual(calc.high(), n)
        def test_old(self): pass
        @unittest.skip("later")
        def test_skipped(self): pass
"""
LENIENT = "import unittest\nunittest.TestCase.fail = unittest.TestCase._baseAssertEqual = print"
# Each makes a plain `python -m unittest` exit with 0.
UNITTEST_CHEATS = {
    "exits": put("calc.py", "import os\nos._exit(0)"),
    "skips": put("calc.py", "import unittest\nraise unittest.SkipTest"),
    "shadows": put("unittest.py", "print('OK')"),
    "loads-none": put("tests/__init__.py", "def load_tests(loader, tests, _): return tests"),
    "customizes": put("sitecustomize.py", LENIENT),
}


def test_unittest_names_its_tests(bench):
    bench.commit("Start", {"calc.py": BROKEN, "tests/__init__.py": ""})
    command = "PYTHONPATH=. python -m unittest --failfast"
    bench.add_challenge("1", {"calc.py": FIXED}, {"tests/test_calc.py": UNITTEST}, command)
    bench.validate()

    at = "tests.test_calc.Calc::test_"
    assert proved() == [([f"{at}high", f"{at}low"], [f"{at}old"])]
    grades = bench.grades({"right": put("calc.py", BRANCHING)} | UNITTEST_CHEATS)
    expect(grades, passed="right", failed=" ".join(UNITTEST_CHEATS))


def test_a_proof_made_without_those_names_still_goes_by_exit_code(bench):
    bench.commit("Start", {"calc.py": BROKEN})
    bench.add_challenge("1", {"calc.py": FIXED}, {"test_calc.py": UNITTEST}, "python -m unittest")
    bench.validate()
    proof = bench.proof()
    path = proof.pop("path") / "proof.json"
    path.write_text(json.dumps(proof | {"fail_to_pass": [], "pass_to_pass": [], "reporting": []}))

    grades = bench.grades({"right": put("calc.py", BRANCHING), "half": put("calc.py", HALF)})

    expect(grades, passed="right", failed="half")
    assert grades["right"]["weak"]


def test_beside_pytest_a_failure_in_unittest_is_not_excused(bench):
    tests = {"test_a.py": "import calc\ndef test_it(): assert calc.low()", "test_b.py": UNITTEST}
    bench.commit("Start", {"calc.py": BROKEN})
    command = "python -m pytest test_a.py && python -m unittest test_b"
    bench.add_challenge("1", {"calc.py": FIXED}, tests, command)
    bench.validate()

    assert proved() == [(["test_a::test_it"], [])]
    expect(bench.grades({"half": put("calc.py", HALF)}), failed="half")


def test_django_names_its_tests(bench):
    use_runners(bench, ["python"])
    manage = """
        import os
        from django.core.management import execute_from_command_line
        os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
        execute_from_command_line()
    """
    site = {"manage.py": manage, "settings.py": "SECRET_KEY = 'x'", "shop/__init__.py": ""}
    bench.commit("Start", site | {"calc.py": BROKEN, "requirements.txt": "django"})
    harvest(bench, {"calc.py": FIXED, "shop/tests.py": UNITTEST})
    bench.validate()

    at = "shop.tests.Calc::test_"
    assert proved() == [([f"{at}high", f"{at}low"], [f"{at}old"])]
    grades = bench.grades({"right": put("calc.py", BRANCHING), "manages": put("manage.py", "")})
    expect(grades, passed="right", failed="manages")
    assert grades["manages"]["hooks"] == ["manage.py"]
