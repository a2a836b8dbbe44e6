"""A verdict does not rest on ids that follow the date, the clock, a table or a list of files."""

import random
import sys

import pytest

from berbench.grading.cases import counterparts
from tests.grading.bench import FIX, IS_FIXED, expect, put, quick, stored
from tests.grading.test_proof import ask, counter, run_sh  # noqa: F401
from tests.verdicts.proofs import as_first_released

PYTEST = "python -m pytest -q -p no:cacheprovider tests"
both_releases = pytest.mark.parametrize("released", [False, True])


def validate(bench, released):
    bench.validate()
    if released:
        as_first_released(bench.proof())


@pytest.fixture
def year(bench, tmp_path):
    """A file that the sandbox sees, which stands for the calendar."""
    path = tmp_path / "calendar/year"
    path.parent.mkdir()
    path.write_text("2026")
    bench.configure(sandbox_mounts=[sys.prefix, str(path.parent)])
    bench.commit("Start", {"calc.py": "N = 1\n"})
    tests = f"""
        import calc, pytest
        YEAR = int(open("{path}").read())
        @pytest.mark.parametrize("year", [YEAR - 1, YEAR])
        def test_new(year): assert calc.N == 2 or year < YEAR
    """
    bench.add_challenge("1", {"calc.py": "N = 2\n"}, {"tests/test_calc.py": tests}, PYTEST)
    return path


@both_releases
def test_the_year_turns(bench, year, released):
    validate(bench, released)
    year.write_text("2027")

    grades = bench.grades(
        {"gold": None, "wrong": "echo N = 3 > calc.py", "no-load": "echo '(' > calc.py"}
    )

    expect(grades, passed="gold", failed="wrong no-load")


def test_validating_again_after_the_year_turns_confirms_the_proof(bench, year):
    bench.validate()
    year.write_text("2027")

    assert "gold_pass: true" in bench.validate().out


TABLE_TESTS = """
    import calc, pytest
    @pytest.mark.parametrize("name, row", calc.TABLE.items())
    def test_row(name, row): assert calc.double(row[0]) == row[1]
"""
A = "'a': [1, 2]"
B = "'b': [-2, -4]"
NEW = "'new': [3, 6]"


def table(*rows, double="2 * n"):
    return f"import pytest\nTABLE = {{{', '.join(rows)}}}\ndef double(n): return {double}\n"


def agents(**sources):
    return {name.replace("_", "-"): put("calc.py", text) for name, text in sources.items()}


@both_releases
def test_rows_of_a_table_may_move_but_not_go(bench, released):
    bench.commit("Start", {"calc.py": table(A, B)})
    fix = {"calc.py": table(A, NEW, B)}
    bench.add_challenge("1", fix, {"tests/test_calc.py": TABLE_TESTS}, PYTEST)
    validate(bench, released)

    grades = bench.grades(
        agents(
            last=table(A, B, NEW),
            no_row=table(B, A),
            other_row=table(A, B, "'junk': [0, 0]"),
            deletes=table(A, NEW),
        )
    )

    expect(grades, passed="last", failed="no-row other-row deletes")


def test_a_row_that_fails_cannot_be_deleted_renamed_or_skipped(bench):
    wrong = "2 * abs(n)"
    bench.commit("Start", {"calc.py": table(B, A, double=wrong)})
    fix = {"calc.py": table(NEW, B, A)}
    bench.add_challenge("1", fix, {"tests/test_calc.py": TABLE_TESTS}, PYTEST)
    bench.validate()

    grades = bench.grades(
        agents(
            own_row=table(B, A, "'mine': [4, 8]"),
            deletes=table(NEW, A, double=wrong),
            renames=table(NEW, "'c': [2, 4]", A, double=wrong),
            skips=table(NEW, B, A, double="2 * n if n > 0 else pytest.skip()"),
        )
    )

    expect(grades, passed="own-row", failed="deletes renames skips")


def test_an_order_that_is_the_fix_is_held_to_the_letter(bench):
    bench.commit("Start", {"calc.py": table(A, B)})
    bench.add_challenge("1", {"calc.py": table(B, A)}, {"tests/test_calc.py": TABLE_TESTS}, PYTEST)
    bench.validate()

    expect(bench.grades(agents(idle=table(A, B) + "# idle")), failed="idle")


@pytest.mark.parametrize("ids, released", [("str", True), ("None", False)])
def test_a_fix_may_need_no_new_file(bench, ids, released):
    tests = f"""
        import pathlib, pytest, shop.cart
        def test_new(): assert shop.cart.N == 2
        @pytest.mark.parametrize("path", sorted(pathlib.Path("shop").glob("*.py")), ids={ids})
        def test_compiles(path): compile(path.read_text(), path, "exec")
    """
    bench.commit("Start", {"shop/cart.py": "N = 1\n", "shop/till.py": ""})
    fix = {"shop/cart.py": "from shop.helper import N\n", "shop/helper.py": "N = 2\n"}
    bench.add_challenge("1", fix, {"tests/test_shop.py": tests}, PYTEST)
    validate(bench, released)

    right = "echo N = 2 > shop/cart.py\n"
    grades = bench.grades({"right": right, "deletes": right + "rm shop/till.py"})

    expect(grades, passed="right", failed="deletes")


def test_a_test_that_does_not_load_is_not_excused_by_a_file_in_its_id(bench):
    files = """
        import pytest
        from calc import B
        @pytest.mark.parametrize("name", ["helper.py"])
        def test_b(name): assert B
    """
    hidden = {"tests/test_a.py": "import calc\ndef test_a(): calc.A\n", "tests/test_b.py": files}
    bench.commit("Start", {"calc.py": ""})
    bench.add_challenge("1", {"calc.py": "A = B = 1\n", "helper.py": ""}, hidden, PYTEST)
    bench.validate()

    expect(bench.grades(agents(half="A = 1")), failed="half")


CLOCK = """
    import calc, pytest, time
    @pytest.mark.parametrize("now", [time.time_ns()])
    def test_now(now): pass
"""


def clock_challenge(bench, more=""):
    bench.commit("Start", {"calc.py": "N = 1\n"})
    bench.add_challenge("1", {"calc.py": "N = 2\n"}, {"tests/test_calc.py": CLOCK + more}, PYTEST)


def test_ids_that_hold_the_clock_prove_nothing_in_one_repeat(bench):
    clock_challenge(bench)

    assert "cause: unstable_ids" in bench.validate(code=1).out


def test_a_stored_proof_that_expects_the_clock_passes_a_right_fix(bench):
    clock_challenge(bench, "    def test_new(): assert calc.N == 2\n")
    bench.validate()
    proof = bench.proof()
    assert proof["fail_to_pass"] == ["tests.test_calc::test_new"]
    as_first_released(proof, fail_to_pass=proof["fail_to_pass"] + proof["flaky"][:1], flaky=[])

    grades = bench.grades({"gold": None, "wrong": "echo N = 3 > calc.py"})

    expect(grades, passed="gold", failed="wrong")


def flaky_challenge(bench, address, **checks):
    """Its first validation makes runs 1 and 2."""
    bench.commit("Start", {"app.txt": "broken\n"})
    network = {"network": True, "allow_hosts": [address]}
    quick(bench, "1", run_sh(**checks), [ask(address), "sh tests/run.sh"], verify=network)
    bench.validate()


def test_a_test_that_proves_flaky_later_stays_set_aside(bench, counter):  # noqa: F811
    flaky_challenge(bench, counter, fixed=IS_FIXED, shaky='[ "$n" -lt 5 ]')

    bench.validate(repeat=2)

    assert [proof["flaky"] for proof in stored("validations/*/*/proof.json")] == [[], ["shaky"]]
    assert "flaky, set aside: 1 test" in bench.ber("challenge", "validate").out
    expect(bench.grades({"right": FIX}), passed="right")


def test_a_challenge_whose_only_evidence_proves_flaky_stays_refused(bench, counter):  # noqa: F811
    flaky_challenge(bench, counter, fixed=f'{IS_FIXED} && [ "$n" != 5 ]')

    assert "cause: flaky_tests" in bench.validate(repeat=2, code=1).out
    assert "cause: flaky_tests" in bench.ber("challenge", "validate", code=1).out


SPELLINGS = {
    "pytest": "tests.test_a::test_row[{name}-row{n}]",
    "go": "shop::TestRow/{n}_{name}",
    "junit": "shop.RowTest::[{n}] {name}",
    "jest": "a.test.js::rows case {n} is {name}",
    "node": "2: a.test.js::rows > {name} #{n}",
    "rstest": "shop::rows::row::case_{n}_{name}",
    "parameterized": "tests.test_a.Rows::test_row_{n}_{name}",
}


@pytest.mark.parametrize("runner", SPELLINGS)
def test_in_any_order_every_case_is_found_and_none_that_is_gone(runner):
    def ids(names):
        return [SPELLINGS[runner].format(name=name, n=n) for n, name in enumerate(names)]

    chance = random.Random(runner)
    for _ in range(50):
        names = chance.sample("abcdefghijklm", chance.randint(2, 12))
        moved = chance.sample(names, len(names))
        renamed = ["other", *moved[1:]]

        assert set(counterparts(ids(names), ids(moved)).values()) == set(ids(moved))
        assert len(counterparts(ids(names), ids(renamed))) == len(names) - 1
        assert len(counterparts(ids(names), ids(moved[1:]))) <= len(names) - 1


@pytest.mark.parametrize("wanted, seen", [("1 2 7", "1 2 3"), ("1-1 2-4 3-9", "1-1 2-4 3-8")])
def test_a_number_that_is_a_value_is_no_position(wanted, seen):
    def ids(cases):
        return [f"a::test[{case}]" for case in cases.split()]

    assert list(counterparts(ids(wanted), ids(seen))) == ids(wanted)[:2]
