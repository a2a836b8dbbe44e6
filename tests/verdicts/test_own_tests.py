"""Every test that a pull request adds or changes is expected, or is named with the reason."""

import pytest

from berbench.grading.own_tests import OwnTest, _changed_tests
from tests.grading.bench import expect, put
from tests.grading.test_runners import use
from tests.verdicts.proofs import as_first_released

GO_SOURCE = "package calc\n\nconst A, B = {}, {}\n".format
GO_OLD = """
    package calc

    import ("os"; "testing")

    var _ = os.Exit
    {first}
    func TestParallel(t *testing.T) {{ t.Parallel() }}
    func TestOld(t *testing.T) {{ {ending} }}
    {last}
"""


def go_challenge(bench, ending, command="go test -vet=off ./..."):
    use(bench, "go")
    old = GO_OLD.format(first="", last="", ending=ending)
    module = "module example.test/calc\n\ngo 1.19\n"
    bench.commit("Start", {"go.mod": module, "calc.go": GO_SOURCE(0, 0), "calc_test.go": old})
    check = "func Test{0}(t *testing.T) {{ if {0} != 1 {{ t.Fail() }} }}".format
    new = GO_OLD.format(first=check("A"), last=check("B"), ending=ending)
    bench.add_challenge("1", {"calc.go": GO_SOURCE(1, 1)}, {"calc_test.go": new}, command)
    bench.validate()


HALF_AND_WHOLE = {"half": put("calc.go", GO_SOURCE(1, 0)), "whole": put("calc.go", GO_SOURCE(1, 1))}
GO = "example.test/calc::Test"


def test_an_old_go_test_that_panics_hides_no_later_one(bench):
    go_challenge(bench, 'panic("here")')

    assert bench.proof()["fail_to_pass"] == [f"{GO}A", f"{GO}B"]
    assert bench.proof()["pass_to_pass"] == [f"{GO}Parallel"]
    expect(bench.grades(HALF_AND_WHOLE), passed="whole", failed="half")


def test_a_go_test_that_exits_hides_none_that_the_command_chose(bench):
    go_challenge(bench, "os.Exit(3)", "go test -vet=off -failfast -run 'A$|Old|B$' .")

    proof = bench.proof()
    assert (proof["fail_to_pass"], proof["pass_to_pass"]) == ([f"{GO}A", f"{GO}B"], [])
    assert proof["tolerated"] == [f"{GO}Old"]


def test_a_stored_proof_that_never_saw_a_test_lets_no_half_fix_pass(bench):
    go_challenge(bench, 'panic("here")')
    as_first_released(bench.proof(), fail_to_pass=[f"{GO}A"])

    expect(bench.grades(HALF_AND_WHOLE), passed="whole", failed="half")


OLD = "def test_old(): assert False\n"
A_OLD_B = "import calc\ndef test_a(): assert calc.A\n" + OLD + "def test_b(): assert calc.B\n"


def python_challenge(bench, tests, base=None, command="python -m pytest -q tests"):
    bench.commit("Start", {"calc.py": "A = B = 0\n", "tests/test_calc.py": OLD, **(base or {})})
    bench.add_challenge("1", {"calc.py": "A = B = 1\n"}, tests, command)


def test_a_run_that_ends_before_a_new_test_is_refused(bench):
    stop = """
        def pytest_runtest_logreport(report):
            if report.failed and "old" in report.nodeid:
                SESSION[0].shouldfail = "enough"
        SESSION = []
        def pytest_sessionstart(session):
            SESSION.append(session)
    """
    python_challenge(bench, {"tests/test_calc.py": A_OLD_B}, {"conftest.py": stop})

    result = bench.validate(code=1)

    assert "cause: run_ends_early" in result.out
    assert "did not run: tests/test_calc.py::test_b." in result.err


def test_each_own_test_that_is_not_expected_is_named_with_the_reason(bench):
    tests = """
        import calc, pytest
        def test_old(): assert not "changed"
        def test_a(): assert calc.A
        @pytest.mark.skip
        def test_skipped(): pass
        def test_left_out(): pass
        @pytest.fixture
        def test_client(): pass
        @pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.skip)])
        def test_cases(n): pass
    """
    other = "import pytest\npytest.importorskip('absent')\ndef test_a(): pass\n"
    hidden = {"tests/test_calc.py": tests, "tests/test_other.py": other}
    python_challenge(bench, hidden, command="python -m pytest -q tests -k 'not left_out'")

    assert "A fix need not pass 5 tests of the pull request" in bench.validate().err

    skipped = "skipped with the reference patch"
    assert bench.proof()["not_expected"] == {
        "tests/test_calc.py::test_old": "fails with the reference patch, as it did before",
        "tests/test_calc.py::test_skipped": skipped,
        "tests/test_calc.py::test_left_out": "not seen to run",
        "tests/test_calc.py::test_cases": f"in 1 of 2 cases, {skipped}",
        "tests/test_other.py::test_a": f"its whole file: {skipped}",
    }


LANGUAGES = {
    "t/test_a.py": (
        "class TestCart:\n    def test_sum(self):\n        'def test_not(): pass'\n",
        "t.test_a.TestCart::test_sum[1]",
        "t.test_b.TestCart::test_sum",
    ),
    "a_test.go": (
        "func TestMain(m *testing.M) {\n}\nfunc (s *Cart) TestSum() {\n}\n",
        "shop::TestCart/TestSum",
        "shop::TestSummary",
    ),
    "tests/a.rs": (
        "fn helper() {}\n#[tokio::test]\n#[should_panic]\nasync fn sum() {\n}\n",
        "shop::a::cart::sum",
        "shop::a::checksum",
    ),
    "CartTest.java": (
        "class CartTest {\n  void a() {}\n  @ParameterizedTest\n  @Ints({1})\n  void sum(int n) {"
        "\n  }\n}\n",
        "shop.CartTest::sum(int)[1]",
        "shop.CartTest::summary",
    ),
    "a.test.ts": (
        "describe('cart', () => {\n  it(\"sums it's all\", () => {\n  });\n  it(`${n}`, f);\n});\n",
        "a.test.ts::cart sums it's all",
        "a.test.ts::cart sums it's all again",
    ),
}


@pytest.mark.parametrize("path", LANGUAGES)
def test_a_test_is_read_from_its_file_and_found_among_the_ids(path):
    text, own, other = LANGUAGES[path]

    [name] = _changed_tests(path, old=b"", new=text.encode())

    assert OwnTest(path, name).among([other, own]) == [own]
    assert OwnTest(path, name).among([other]) == []


@pytest.mark.parametrize("path", LANGUAGES)
def test_what_follows_a_test_does_not_change_it(path):
    text = LANGUAGES[path][0]
    longer = text + "\nhelper = 1\n"

    assert _changed_tests(path, old=text.encode(), new=longer.encode()) == []


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("assert f('a')", 'assert f(\n"a",\n)  # formatted', []),
        ("assert f('a')", "assert f('b')", ["test_a"]),
        ("[1]", "[1, 2]", ["test_a"]),
        ("@cases", "@pytest.fixture", []),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_python_test_changes_with_its_syntax_and_not_its_layout(old, new, changed, newline):
    text = "\f\n@cases([1])\ndef test_a(n):\n    assert f('a')\ndef test_b(): pass\n"
    before = text.replace("\n", newline).encode()
    after = text.replace(old, new).replace("\n", newline).encode()

    assert _changed_tests("test_a.py", old=before, new=after) == changed
