"""What a run does when a provider throttles, a tool keeps failing, or the user has had enough."""

import os
import signal
import time

import pytest

from tests.support.provider import reported_spend
from tests.support.shop import FIX, agents_at_work, statuses, wait_for


@pytest.mark.parametrize("refusal", ["429", "529"])
def test_a_throttled_cell_waits_and_no_other_starts_into_the_overload(shop, provider, refusal):
    shop.start("1", "2")
    provider.add_agent(shop, "agent", 1)
    shop.add_experiment("e", "agent")
    asked = []

    def mishap(cell, step):
        asked.append((cell, time.monotonic()))
        return refusal if len(asked) <= 21 else None  # all of the first take's tries

    provider.mishap = mishap
    said = shop.ber("run", "e", env={"BERBENCH_BACKOFF": "2s"}).err
    assert "2 agent/m #1: rate-limited, queued again in 2s" in said
    assert [cell for cell, _ in asked[20:]] == ["2#1", "2#1", "1#1"]
    assert asked[21][1] - asked[20][1] >= 2


def test_a_fault_that_repeats_halts_the_tool_with_its_last_words(shop):
    shop.start(*"123456")
    shop.add_script("broken", "echo 'no licence server' >&2; exit 75")
    shop.add_experiment("e", "broken", "gold")
    said = shop.ber("run", "e", code=1).err
    assert "No more cells of broken will start: " in said
    assert "3 × adapter_error: Not started, as an earlier cell met: " in said
    assert "no licence server" in said.split("will start: ")[1].splitlines()[0]
    assert sum(take["config"] == "broken" for take in shop.takes()) == 3


def test_progress_shows_the_spend_and_the_time_left(shop):
    shop.start("1")
    shop.add_script("agent", f"""echo '{{"cost_usd": 0.25}}' > "$BERBENCH_USAGE"; sleep 1; {FIX}""")
    shop.add_experiment("e", "agent", attempts=3)
    lines = [line for line in shop.ber("run", "e").err.splitlines() if "agent #" in line]
    assert "$0.25 spent, about " in lines[0] and lines[0].endswith(" left")
    assert lines[2].endswith("$0.75 spent")


@pytest.mark.parametrize("command", [["run", "e"], ["doit", "run", "-n", "2", "run:e"]])
def test_an_interruption_ends_with_a_summary_and_no_line_for_each_cell(shop, home, command):
    shop.start("1")
    shop.add_script("agent", "echo started; sleep 300")
    shop.add_experiment("e", "agent", attempts=30, concurrency=2)
    with shop.started(*command) as process:
        wait_for(lambda: agents_at_work(home) == 2)
        before = process.output()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 130, process.output()
    after = process.output().removeprefix(before)
    assert "the same command resumes" in after and "agent #" not in after and "cell:" not in after
    assert shop.report("latest")["missing"][-1]["error"] == "interrupted"


@pytest.mark.parametrize("thread", [0, 1])  # the kernel may give a signal to any thread
def test_a_second_ctrl_c_stops_at_once_and_loses_no_spend(shop, provider, home, thread):
    shop.start("1")
    provider.add_agent(shop, "agent", 2, then="trap '' INT; echo deaf; sleep 300")
    shop.add_experiment("e", "agent")
    with shop.started("run", "e") as process:
        wait_for(lambda: agents_at_work(home))
        time.sleep(1)
        receiver = int(os.listdir(f"/proc/{process.pid}/task")[thread])
        os.kill(receiver, signal.SIGINT)
        wait_for(lambda: "Ctrl-C again" in process.output(), seconds=30)
        os.kill(receiver, signal.SIGINT)
        assert process.wait(30) == 130
    assert not shop.takes()  # it did not wait for the agent, which has two seconds' grace
    assert reported_spend(shop.report("e")) == (0.2, 0.2)
    assert statuses(shop.plan("e")) == {"run": 1}
