"""Costs that are lower bounds, and spend that several takes or only the ledger know of."""

import csv
from pathlib import Path

import pytest

from berbench.models.ledger import Ledger
from berbench.models.prices import usage_of
from berbench.plan.plan import make_plan
from berbench.records.base import new_id, now
from berbench.records.take import ModelRequest
from berbench.records.usage import Tokens
from berbench.report.build import report_of_plan
from berbench.store import layout
from tests.report.bench import Bench, rows


def request(complete=True, model="claude-sonnet-5"):
    """Ten cents, or a stream that broke off before it said anything."""
    tokens = Tokens(output=10_000 if complete else 0)
    fields = {"at": now(), "seconds": 1, "route": "/v1/messages", "status": 200}
    return ModelRequest(model=model, tokens=tokens, complete=complete, **fields)


def usage(whole, broken):
    return usage_of([request()] * whole + [request(complete=False)] * broken)


def spend(report):
    return {kind: (each["takes"], each["cost_usd"]) for kind, each in report["spend"].items()}


@pytest.fixture
def one_broke(repo):
    bench = Bench(repo, "dear", "broken", challenges=1)
    bench.fill("dear", "P", cost=5)
    [bench.take] = bench.fill("broken", "P", usage=usage(20, 1))
    return bench


def test_one_broken_stream_of_21_leaves_a_lower_bound_that_ranks(one_broke, repo):
    row = rows(repo.report("exp"))["broken"]
    assert (row["rank"], row["frontier"]) == (1, True)
    assert (row["cost_usd"], row["cost_at_least_usd"], row["ranking_cost_usd"]) == (None, 2, 2.1)


def test_the_note_says_what_is_missing_and_does_not_blame_the_rates(one_broke):
    text = one_broke.text()
    assert "Missing: requests that did not say what they used (1 of 21)." in text
    assert "at most 1 request in 10 is unknown" in text
    assert "pricing.yaml" not in text


def test_every_view_gives_the_lower_bound(one_broke, repo):
    def written(kind):
        return Path(repo.ber("report", "exp", f"--{kind}").out.strip()).read_text()

    assert "for at least $2.00 per solved task" in one_broke.text()
    assert "Cost: at least $2.00." in one_broke.text("cell", one_broke.take.key)
    assert "at least $2.00" in repo.ber("compare", "exp", "broken", "dear").out
    assert r"| at least \$2.00 |" in written("markdown")
    page = written("html")
    assert "<td>at least $2.00</td>" in page and "100%, at least $2.00</title>" in page
    line = next(
        each for each in csv.DictReader(written("csv").splitlines()) if "broken" in each["config"]
    )
    assert (line["cost_usd"], line["cost_at_least_usd"]) == ("", "2.0")


@pytest.mark.parametrize(
    ("whole", "broken", "rival_usd", "rank"),
    [(9, 1, 5, 1), (8, 1, 5, 2), (20, 1, 2.05, 2)],
    ids=["a tenth is missing", "more is missing", "the missing part would decide"],
)
def test_when_a_lower_bound_wins_a_tie(repo, whole, broken, rival_usd, rank):
    bench = Bench(repo, "broken", "rival", challenges=1)
    bench.fill("broken", "P", usage=usage(whole, broken))
    bench.fill("rival", "P", cost=rival_usd)
    assert rows(repo.report("exp"))["broken"]["rank"] == rank


def test_a_model_without_rates_is_named_and_keeps_a_cost_from_ranking(repo):
    bench = Bench(repo, "a", challenges=1)
    bench.fill("a", "P", usage=usage_of([*[request()] * 20, request(model="in-house")]))
    assert rows(repo.report("exp"))["a"]["ranking_cost_usd"] is None
    assert "Missing: the rates of in-house. Rates go in pricing.yaml." in bench.text()


def killed(bench, take_id=None, in_flight=False):
    """Leaves an account of fifty cents in the ledger."""
    account = Ledger(bench.store.paths, {}).open(bench.cells["a", "1", 1].key, take_id or new_id())
    for _ in range(5):
        account.send("claude-sonnet-5")
        account.ended(request())
    if in_flight:
        account.send("claude-sonnet-5")


@pytest.mark.parametrize(("in_flight", "said"), [(False, "$0.50"), (True, "at least $0.50")])
def test_killed_work_is_errored_spend(repo, in_flight, said):
    bench = Bench(repo, "a", challenges=1)
    [take] = bench.fill("a", "P")
    killed(bench, in_flight=in_flight)
    text = bench.text()
    assert f"Spent apart from the leaderboard: {said} on 1 errored attempt." in text
    assert "1 unfinished take, killed or still running" in text
    assert f"unfinished, {said}" in bench.text("cell", take.key)


def test_an_account_that_a_take_already_holds_is_not_counted_again(repo):
    bench = Bench(repo, "a", challenges=1)
    [take] = bench.fill("a", "E", cost=0.5)
    killed(bench, take.id)
    assert spend(repo.report("exp"))["errored"] == (1, 0.5)


@pytest.mark.parametrize("names_the_first_payer", [True, False])
def test_a_step_that_was_passed_on_is_spent_once(repo, names_the_first_payer):
    repo.add_script("part", "true")
    steps = [{"name": name, "tool": "part"} for name in ("plan", "build")]
    repo.write({".ber/bench/tools/both.yaml": {"steps": steps}})
    bench = Bench(repo, {"tool": "both"}, challenges=1)
    takes = [bench.fill("both", letter)[0] for letter in "EEP"]  # each step costs $1
    for index in (1, 2):
        take = takes[index]
        payer = takes[0 if names_the_first_payer else index - 1]
        plan = take.steps[0].model_copy(update={"paid_by": payer.id})
        record = bench.store.paths.take(take.key, take.id) / layout.TAKE_RECORD
        record.write_text(
            take.model_copy(update={"steps": (plan, take.steps[1])}).model_dump_json()
        )

    report = repo.report("exp")
    assert report["cells"][0]["cost_usd"] == 2
    assert spend(report) == {"counted": (1, 2), "errored": (2, 2)}
    assert spend(repo.report(bench.end_run())) == spend(report)


def test_rows_are_flat_and_typed(repo):
    bench = Bench(repo, "a", challenges=2)
    bench.fill("a", "P E", denied_hosts=["=a.example", "b.example"])
    plan = make_plan(bench.matrix, bench.store)
    measured, errored = report_of_plan(plan, bench.store, {}).rows()
    assert list(measured) == list(errored)
    assert (measured["attempt"], measured["cost_usd"], measured["tokens"]) == (1, 1.0, 1234)
    assert measured["ranked"] is True and measured["denied_hosts"] == "=a.example b.example"
    assert (errored["verdict"], errored["cost_usd"], errored["error"]) == (
        None,
        None,
        "adapter_error",
    )
