"""A paid model call that is no attempt needs only one more kind. No sandbox is needed."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from berbench.config.pricing import Rates
from berbench.engine.budget import Quote
from berbench.engine.ensure import Results, Wanted
from berbench.errors import BerbenchError
from berbench.models.ledger import Ledger, Total
from berbench.records.base import Record, digest
from berbench.records.take import ModelRequest
from berbench.records.usage import Tokens, Usage
from berbench.store import Store, kinds
from berbench.store.cache import NO_CACHE
from berbench.store.shared_cache import SharedCache
from cache_backends import open_backend
from tests.support.shop import wait_for

RATES = {"own": Rates(input=1.0, output=1.0)}


class Haiku(Record):
    id: str
    usage: Usage


HAIKU = kinds.Kind("haiku", "haikus", Haiku, "haiku.json", paid=True)


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    monkeypatch.setenv("BERBENCH_CLAIM_LEASE", "2s")
    kinds.KINDS.append(HAIKU)
    yield
    kinds.KINDS.remove(HAIKU)


def buy(account, usd, complete=True, model="own"):
    account.send(model)
    request = ModelRequest(
        at=datetime.now(UTC),
        seconds=1,
        route="/v1/messages",
        model=model,
        status=200,
        tokens=Tokens(input=round(usd * 1e6)),
        complete=complete,
    )
    account.ended(request)


class Machine:
    def __init__(self, folder, budget=None, cache=None):
        self.store = Store(folder)
        shared = SharedCache(self.store, open_backend(str(cache), 1), "team") if cache else NO_CACHE
        self.ledger = Ledger(self.store.paths, RATES, budget)
        self.results = Results(self.store, shared, self.ledger, threading.Event())
        self.made = []

    def haiku(self, topic, work=lambda account: buy(account, 1), **quote):
        key = digest(str(topic))

        def make(account):
            self.made.append(topic)
            work(account)
            return Haiku(id=account.id, usage=account.usage())

        def find():
            return next(iter(self.store.records(HAIKU, key)), None)

        wanted = Wanted(HAIKU, key, str(topic), find, quote=lambda: Quote("a haiku", **quote))
        return self.results.ensure(wanted, make)[0]

    def side_by_side(self, topics, work, **quote):
        """Gives how many were declined."""
        with ThreadPoolExecutor(len(topics)) as threads:
            tries = [threads.submit(self.haiku, topic, work, **quote) for topic in topics]
        errors = [each.exception() for each in tries if each.exception()]
        assert all(error.cause == "declined" for error in errors), errors
        return len(errors)


def test_it_is_made_once_and_found_from_then_on(tmp_path):
    machine = Machine(tmp_path / "a")
    assert machine.haiku("frog") == Machine(tmp_path / "a").haiku("frog") == machine.haiku("frog")
    assert machine.made == ["frog"] and machine.ledger.total == Total(1)
    assert not machine.ledger.unfinished([digest("frog")])


def test_threads_that_want_the_same_one_pay_once(tmp_path):
    machine = Machine(tmp_path / "a")
    machine.side_by_side(["frog"] * 4, lambda account: time.sleep(0.1))
    assert machine.made == ["frog"]


def test_another_machine_waits_for_the_claim_and_fetches_it(tmp_path):
    (cache := tmp_path / "cache").mkdir()
    first, second = (Machine(tmp_path / name, cache=cache) for name in "ab")
    done = threading.Event()
    with ThreadPoolExecutor(2) as threads:
        made = threads.submit(first.haiku, "frog", lambda account: done.wait(10))
        wait_for(lambda: first.made)
        fetched = threads.submit(second.haiku, "frog")
        time.sleep(0.3)
        done.set()
    assert fetched.result() == made.result() and not second.made


def test_the_spend_of_work_that_fails_stays_in_the_ledger(tmp_path):
    def fail(account):
        buy(account, 0.5)
        account.send("own")
        raise RuntimeError

    with pytest.raises(RuntimeError):
        Machine(tmp_path).haiku("frog", fail)
    (account,) = Machine(tmp_path).ledger.unfinished([digest("frog")])
    assert account.total == Total(0.5, unknown_requests=1)


def test_nothing_starts_that_the_rest_of_the_budget_cannot_pay_for(tmp_path):
    machine = Machine(tmp_path, budget=2.5)
    assert machine.side_by_side(range(6), lambda account: buy(account, 1)) == 4
    assert machine.ledger.total == Total(2)


def test_a_budget_may_be_reached_exactly(tmp_path):
    machine = Machine(tmp_path, budget=0.3)
    assert machine.side_by_side(range(4), lambda account: buy(account, 0.1)) == 1


def test_concurrency_rises_only_as_costs_become_known(tmp_path):
    machine = Machine(tmp_path, budget=1000)
    running, known, seen = set(), [], []

    def work(account):
        running.add(account.id)
        seen.append((len(running), len(known)))
        time.sleep(0.15)
        running.remove(account.id)
        known.append(buy(account, 1))

    assert machine.side_by_side(range(9), work) == 0
    assert all(at_once <= max(1, costs) for at_once, costs in seen)
    assert max(at_once for at_once, _ in seen) > 1


def test_running_work_holds_its_money(tmp_path):
    def work(account):
        time.sleep(0.2)
        buy(account, 1)

    machine = Machine(tmp_path, budget=2.5)
    assert machine.side_by_side(range(6), work, costs=[1] * 6) == 4


def test_it_plans_for_a_dear_piece_and_not_for_the_mean(tmp_path):
    with pytest.raises(BerbenchError, match=r"may need \$1.00"):
        Machine(tmp_path, budget=0.9).haiku("frog", costs=[0.05, 0.05, 1])


def test_what_was_cut_off_needs_more_than_it_had(tmp_path):
    with pytest.raises(BerbenchError, match=r"more than \$0.50"):
        Machine(tmp_path, budget=0.5).haiku("frog", costs=[0.1], more_than_usd=0.5)
    assert Machine(tmp_path, budget=0.6).haiku("frog", costs=[0.1], more_than_usd=0.5)


def test_what_was_cut_off_holds_more_than_it_had_while_others_start(tmp_path):
    def work(account):
        time.sleep(0.2)
        buy(account, 0.8)

    machine = Machine(tmp_path, budget=1.5)
    assert machine.side_by_side(range(3), work, costs=[0.1] * 8, more_than_usd=0.4) == 2


def test_a_finished_part_needs_no_money_again(tmp_path):
    assert Machine(tmp_path, budget=1).haiku("frog", costs=[3], paid_usd=2)


def test_the_cap_refuses_the_next_request(tmp_path):
    def work(account):
        for _ in range(10):
            buy(account, 0.4)

    machine = Machine(tmp_path, budget=1)
    with pytest.raises(BerbenchError, match="budget is reached"):
        machine.haiku("frog", work)
    assert machine.ledger.total == Total(1.2)


def test_a_request_that_broke_off_counts_against_the_cap_as_the_dearest(tmp_path):
    def work(account):
        buy(account, 0.4)
        for _ in range(10):
            buy(account, 0, complete=False)

    machine = Machine(tmp_path, budget=1)
    with pytest.raises(BerbenchError, match="budget is reached"):
        machine.haiku("frog", work)
    assert machine.ledger.total == Total(0.4, unknown_requests=2)


def test_under_a_cap_a_model_without_a_price_is_refused(tmp_path):
    with pytest.raises(BerbenchError, match="in-house-7"):
        Machine(tmp_path, budget=1).haiku("frog", lambda a: buy(a, 1, model="in-house-7"))
