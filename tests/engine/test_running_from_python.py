"""`bench.plan`, `bench.run` and `bench.validate`, as a notebook or a service calls them."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import berbench
from tests.support.shop import FIX, agents_at_work, wait_for


@pytest.fixture
def bench(shop):
    shop.start("1", "2")
    shop.add_script("agent", f"""echo '{{"cost_usd": 0.25}}' > "$BERBENCH_USAGE"; echo hi; {FIX}""")
    shop.add_experiment("e", "agent")
    return berbench.open(shop.path)


def test_a_plan_counts_as_the_command_does(bench, shop):
    assert bench.plan("e").counts == shop.plan("e")["counts"]
    assert "2 to run" in str(bench.plan("e"))


def test_a_run_works_off_the_main_thread_and_prints_nothing(bench, capfd):
    handler = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor() as threads:
        result = threads.submit(bench.run, "e", budget=50).result()
    assert (result.unmeasured, str(result.spent)) == (0, "$0.50")
    assert result.report.rows() == bench.report("e").rows()
    assert capfd.readouterr() == ("", "") and signal.getsignal(signal.SIGINT) is handler
    assert bench.run("e").spent.usd == 0


def test_events_tell_of_the_whole_run(bench):
    events = []
    bench.run(bench.plan("e", challenges="1"), on_event=events.append, follow=True)
    kinds = [event.kind for event in events if event.kind not in ("started", "spend", "build")]
    assert kinds == ["plan", "phase", "finished", "phase", "agent", "finished", "report"]
    last = [event for event in events if event.kind == "finished"][-1]
    assert (last.subject, last.result, last.done, last.total) == ("1 agent #1", "passed", 1, 1)
    assert last.spent.usd == 0.25 and all(map(str, events))


def test_a_callback_that_raises_costs_no_take(bench, caplog):
    assert bench.run("e", on_event=lambda event: 1 / 0).unmeasured == 0
    assert "ZeroDivisionError" in caplog.text


def test_a_confirmation_that_raises_starts_nothing(bench, shop):
    def refuse(plan):
        raise LookupError(plan.paid_cells)

    with pytest.raises(LookupError, match="2"):
        bench.run("e", confirm=refuse)
    assert not shop.takes()


@pytest.mark.parametrize("budget", [-1, float("nan"), float("inf")])
def test_a_budget_must_be_an_amount(bench, budget):
    with pytest.raises(berbench.UserError, match="not an amount"):
        bench.run("e", budget=budget)


def test_setting_stop_ends_a_run(bench, shop):
    shop.add_script("agent", "echo asleep; sleep 300")
    stop = threading.Event()

    def on_event(event):
        if event.text == "asleep":
            stop.set()

    result = bench.run("e", on_event=on_event, follow=True, stop=stop)
    assert result.interrupted and {error for _, error, _ in result.causes()} == {"interrupted"}


def test_a_keyboard_interrupt_saves_the_work_before_it_is_raised(bench, shop, home):
    shop.add_script("agent", "echo started; sleep 300")
    command = [sys.executable, "-c", "import berbench; berbench.open().run('e')"]
    with shop.started(command=command) as process:
        wait_for(lambda: agents_at_work(home))
        process.send_signal(signal.SIGINT)
        process.wait(30)
    assert "KeyboardInterrupt" in process.output()
    assert [take["fault"]["kind"] for take in shop.takes()] == ["interrupted"]


def test_validation_gives_each_challenges_proof_or_problem(bench, shop):
    shop.edit("challenges/2/gold.patch", "+fixed", "+still broken")
    found = bench.validate()
    assert found["1"].proof.fail_to_pass and not found["2"].proof and found["2"].problem


def test_a_run_with_nothing_to_do_loads_neither_doit_nor_a_sandbox(bench, shop):
    bench.run("e")
    command = [sys.executable, "-X", "importtime", "-m", "berbench", "run", "e"]
    loaded = subprocess.run(command, cwd=shop.path, capture_output=True, text=True).stderr
    assert "berbench.engine.outcome" in loaded
    assert not [name for name in ("doit.", "berbench.sandbox.local", "rich") if name in loaded]
