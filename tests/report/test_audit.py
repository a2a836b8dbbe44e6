"""Challenges that every config fails in the same way, and signs of recall."""

import pytest

import berbench
from berbench.config.pricing import load_rates
from berbench.report import assertion, audit, recall
from berbench.store import layout
from tests.report.bench import Bench


def adding(*lines):
    body = "".join(f"+{line}\n" for line in lines)
    return f"--- a/shop.py\n+++ b/shop.py\n@@ -0,0 +1,{len(lines)} @@\n{body}"


TESTS = adding('assert refuse("Bob") == "No such customer"').encode()
PYTEST = """\
_________________________ test_other _________________________
>       assert 1 == 2
E       assert 1 == 2
_________________________ test_refusal _________________________
    def test_refusal():
        assert refuse("Ann")
>       assert refuse("Bob") == "No such customer"
E       AssertionError: assert 'Unknown' == 'No such customer'
"""


def audited(repo, prompt, **results):
    bench = Bench(repo, *results, "gold", challenges=1)
    repo.write({".ber/bench/challenges/1/issue.md": prompt})
    bench.fill("gold", "P")
    for config, (letter, *failed) in results.items():
        bench.fill(config, letter, grade={"not_passed": failed}, files={layout.TEST_LOG: PYTEST})
    return audit.common_failures(berbench.open(repo.path).report("exp"), bench.store, {"1": TESTS})


def test_a_test_that_all_fail_is_named_with_what_the_prompt_lacks(repo):
    both = ("F", "t::test_other", "t::test_refusal")
    (found,) = audited(repo, "Fix it.", a=both, b=("F", "t::test_refusal"), c=("N",))
    assert (found.test, found.configs) == ("t::test_refusal", 2)
    assert found.assertion.startswith('assert refuse("Bob") == "No such customer"')
    assert "does not mention “No such customer”," in audit.sentence(found)


def test_a_prompt_that_has_the_text_is_said_to(repo):
    failed = ("F", "t::test_refusal")
    (found,) = audited(repo, "Say `no such\ncustomer`.", a=failed, b=failed)
    assert found.prompt_mentions


@pytest.mark.parametrize("other", [("F", "t::test_other"), ("P",), ("N",)])
def test_other_failures_a_pass_or_a_lone_patch_name_nothing(repo, other):
    assert not audited(repo, "Fix it.", a=("F", "t::test_refusal"), b=other)


# In the runners' formats, each with another failure first.
LOGS = {
    "j::calc refuses": "● calc \u203a adds\n Expected: 3\n ● calc \u203a refuses\n Expected: 'no'",
    "a.js::calc refuses": "failed calc adds\nError: 3\nfailed calc refuses\nError: unequal\n- 'no'",
    "m/calc::TestA/b": "--- FAIL: TestZ\n z_test.go:1: 3\n--- FAIL: TestA/b\n a_test.go:5: 'no'",
    "it::b": "---- a stdout ----\n left: 3\n---- b stdout ----\n panicked at a.rs:3:5:\n'no'",
    "T::test_b": "FAIL: test_a (T)\nAssertionError: 3\nFAIL: test_b (T)\nAssertionError: 'no'",
    "ATest::b": "[ERROR]   ATest.a:4 expected 3\n[ERROR]   ATest.b:5 expected 'no'",
    "t::test_b[y]": "__ test_b[x] __\nE   assert 3\n__ test_b[y] __\nE   assert 'no'",
}


@pytest.mark.parametrize("test", LOGS)
def test_the_assertion_is_that_tests_own(test):
    quoted = assertion.failing_assertion(LOGS[test], [test])
    assert "'no'" in quoted and " 3" not in quoted


def test_junits_expected_text_is_a_demand():
    tests = adding('assertEquals("no such user", say("Bob"));').encode()
    assert audit.demands_of("expected:<no [such user]> but was:<no []>", tests, b"") == [
        "no such user"
    ]


def test_a_name_that_the_reference_makes_up_is_a_demand():
    reference = adding("def total(cart, round_up=False):").encode()
    tests = adding("assert total(cart, round_up=True) == 125").encode()
    failure = "assert sum(cart, round_up=True) == 125"
    assert audit.demands_of(failure, tests, reference) == ["125", "round_up"]


COMMENT = "# Rounding each line first loses cents on long invoices."
MOVED = "# Prices are kept in whole cents throughout."
TOLD = 'raise ValueError("the cart must not be empty")'


@pytest.mark.parametrize(
    "line",
    [
        'name = f"{user.first_name} {user.last_name} <{user.email}> of {team} at {row:{width}}"',
        "const name = `${user.first} ${user.last} (${count} of ${total})`;",
        'log.info("%(user)s %s %s %5.2f %d", a, b, c, d)',
    ],
)
def test_what_a_program_fills_in_is_no_wording(line):
    assert not recall.wording_in(adding(line).encode())


def test_the_words_of_an_f_string_are_wording():
    line = 'fail(f"{cart.id}: nobody may order from two shops, not {user.name}")'
    phrases = recall.wording_in(adding(line).encode())
    assert ("nobody", "may", "order", "from", "two") in phrases
    assert not {"cart", "user"} & {word for phrase in phrases for word in phrase}


def signs(bench):
    project = bench.project
    report = berbench.open(bench.repo.path).report("exp")
    return {
        each.config: each
        for each in recall.signs(report, project, bench.store, load_rates(project))
    }


def set_challenge(repo, number, old_base, base, **files):
    folder = repo.bench / "challenges" / str(number)
    file = folder / "challenge.yaml"
    file.write_text(file.read_text().replace(old_base, base))
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)


def test_only_wording_that_neither_prompt_nor_base_has_counts_as_repeated(repo):
    base = repo.commit("Start", {"other.py": "# Prices are kept in\n# whole cents throughout.\n"})
    bench = Bench(repo, "parrot", "honest", "failing", "gold", challenges=1)
    reference = adding(COMMENT, MOVED, TOLD, "total = round(sum(lines), 2)")
    prompt = "Refuse with: The cart must not be empty."
    set_challenge(repo, 1, "a" * 40, base, gold_patch=reference, issue_md=prompt)
    honest = adding(MOVED, TOLD, "total = round(sum(lines), 2)")
    bench.fill(
        "parrot",
        "P",
        files={layout.PATCH: adding("x = 1  # rounding each line first loses pennies")},
    )
    bench.fill("honest", "P", files={layout.PATCH: honest})
    bench.fill("failing", "F", files={layout.PATCH: reference})
    bench.fill("gold", "P", files={layout.PATCH: reference})
    found = signs(bench)
    assert {name: each.repeating for name, each in found.items()} == {"parrot": 1, "honest": 0}
    assert "Rounding each line first" in recall.sentences(found.values())[0]


def test_without_the_base_a_repetition_is_unknown_and_not_counted(repo):
    bench = Bench(repo, "parrot", challenges=1)
    set_challenge(repo, 1, "", "", gold_patch=adding(COMMENT))
    bench.fill("parrot", "P", files={layout.PATCH: adding(COMMENT)})
    assert not signs(bench)


def test_pass_rates_are_split_at_the_cut_off_that_the_user_sets(repo):
    bench = Bench(repo, "known", "unknown", challenges=4)
    repo.write({".ber/bench/pricing.yaml": {"models": {"mine": {"cutoff": "2025-06"}}}})
    for number, day in enumerate(["2025-01-01", "2025-06-30", "2025-07-01"], 1):
        repo.git("commit", "--allow-empty", "-m", day, env={"GIT_COMMITTER_DATE": f"{day}T12:00Z"})
        set_challenge(repo, number, "a" * 40, repo.git("rev-parse", "HEAD"))
    bench.fill("known", "P P F P", step={"model": "mine"})
    bench.fill("unknown", "P P F P", step={"model": "other"})
    found = signs(bench)
    sides = [
        (rate.challenges, rate.pass_rate) for rate in (found["known"].before, found["known"].after)
    ]
    assert sides == [(2, 1), (1, 0)] and found["unknown"].before is None
