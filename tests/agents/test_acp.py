"""`type: acp`, with scripted agents: in a sandbox, and message by message."""

import io
import json
import random

import pytest

from berbench.agents.drivers import acp_client
from berbench.agents.script import Script
from tests.agents.damage import SCALE
from tests.support.agent_clis import use_packages

# It does what its one argument says, once it has the prompt.
AGENT = """
import json, subprocess, sys

def send(**message):
    print(json.dumps(message), flush=True)

def fix():
    open("hello.txt", "w").write("fixed")

for line in sys.stdin:
    message = json.loads(line)
    if message.get("method") == "initialize":
        send(id=message["id"], result={"protocolVersion": 1})
    elif message.get("method") == "session/new":
        send(id=message["id"], result={"sessionId": "s"})
    elif message.get("method") == "session/cancel":
        fix()
        send(id=turn, result={"stopReason": "cancelled"})
    elif message.get("method") == "session/prompt":
        turn = message["id"]
        exec(sys.argv[1])
"""
OPENING = [{"id": 1, "result": {"protocolVersion": 1}}, {"id": 2, "result": {"sessionId": "s"}}]
DONE = {"id": 3, "result": {"stopReason": "end_turn"}}


def run(bench, action, code=0, **challenge):
    use_packages("python")
    bench.prepare(**challenge).write({".ber/bench/tools/agent.py": AGENT})
    settings = {"type": "acp", "files": ["agent.py"], "args": [action]}
    bench.add_script("mine", "python3 {tooldir}/agent.py", **settings)
    return bench.run("mine", code=code)[-1]


def test_the_time_limit_cancels_through_the_protocol(bench):
    take = run(bench, "pass", settings={"defaults": {"cell_timeout": "3s"}})
    assert take.step["ending"] == "timeout"
    assert "+fixed" in take.file("agent.patch")  # which it does on hearing of the cancellation


def test_work_is_graded_although_the_agent_dies_and_leaves_a_child(bench):
    take = run(bench, "fix(); subprocess.Popen(['sleep', '600']); sys.exit(3)")
    assert (take.step["ending"], bench.verdicts("e")) == ("failed", {"mine": "passed"})


def test_an_error_before_any_work_is_no_measurement(bench):
    take = run(bench, "send(id=turn, error={'message': 'Log in first'})", code=1)
    assert take.step["ending"] == "fault" and "Log in first" in take["fault"]["message"]


def converse(messages, **settings):
    """Returns the reason of the end, what the client sent, and the events that it printed."""
    lines = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in messages]
    sent = []
    shown = []
    client = acp_client.AcpClient(iter(lines), sent.append, shown.append)
    reason = client.work("/fix it", {"model": "", "effort": "", "mcpServers": [], **settings})
    return reason, sent, shown


def update(kind, **fields):
    return {"method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}}


def offering(**choices):
    return [OPENING[0], {"id": 2, "result": {"sessionId": "s", **choices}}]


WORK = [
    update("agent_thought_chunk", content={"type": "text", "text": "Hm."}),
    update("agent_message_chunk", content={"type": "text", "text": "I will "}),
    update("agent_message_chunk", content={"type": "text", "text": "look."}),
    update("tool_call", toolCallId="1", title="bash"),
    update("tool_call_update", toolCallId="1", rawInput={"command": "ls"}),
    update("tool_call_update", toolCallId="1", status="completed", rawOutput="a.txt"),
]
OPTIONS = [{"kind": "reject_once", "optionId": "no"}, {"kind": "allow_once", "optionId": "yes"}]
ASKS = [
    {"id": 3, "method": "session/request_permission", "params": {"options": OPTIONS}},
    {"id": "x", "method": "fs/read_text_file", "params": {"path": "/etc/hostname"}},
]
MODELS = {
    "id": "m",
    "category": "model",
    "currentValue": "other",
    "options": [{"group": "all", "options": [{"value": "other"}, {"value": "acme/small"}]}],
}


def test_updates_become_a_transcript():
    _, _, shown = converse([*OPENING, *WORK, DONE])
    events = [event for line in shown for event in Script().events(json.dumps(line))]
    assert [(event.kind, event.text) for event in events] == [
        ("thinking", "Hm."),
        ("message", "I will look."),
        ("tool", "bash ls"),
        ("result", "a.txt"),
    ]


def test_permission_is_given_and_nothing_else_is_served():
    _, sent, _ = converse([*OPENING, *ASKS, DONE])
    assert sent[-2]["result"] == {"outcome": {"outcome": "selected", "optionId": "yes"}}
    assert (sent[-1]["id"], sent[-1]["error"]["code"]) == ("x", -32601)


def test_a_prompt_is_never_a_slash_command():
    _, sent, _ = converse([*OPENING, DONE])
    assert sent[2]["params"]["prompt"] == [{"type": "text", "text": " /fix it"}]


@pytest.mark.parametrize(
    "choices",
    [{"configOptions": [MODELS]}, {"models": {"availableModels": [{"modelId": "acme/small"}]}}],
)
def test_an_offered_model_is_chosen(choices):
    _, sent, _ = converse(offering(**choices), model="small")
    assert sent[2]["method"].startswith("session/set_")
    assert "acme/small" in sent[2]["params"].values()


def test_an_agent_that_lacks_the_model_gets_no_prompt():
    reason, sent, shown = converse(offering(configOptions=[MODELS]), model="large")
    assert (reason, len(sent)) == ("setup", 2)
    assert "acme/small" in shown[-1]["text"]


def test_another_version_of_the_protocol_is_refused():
    assert converse([{"id": 1, "result": {"protocolVersion": 2}}, OPENING[1], DONE])[0] == "setup"


def test_a_message_over_the_limit_costs_only_itself():
    stream = io.BytesIO(b"x" * (acp_client.MAX_LINE_BYTES + 5) + b"\n{}\n")
    remark, rest = acp_client.whole_lines(stream)
    assert b"left out" in remark and rest == b"{}\n"


JUNK = [None, True, 0, 3, -1.5, "", "\ud800", "x" * 300, [], [[]], [None], {}, {"id": {}}]


def damaged(value, chance):
    if chance.random() < 0.06:
        return chance.choice(JUNK)
    if isinstance(value, dict):
        return {key: damaged(each, chance) for key, each in value.items() if chance.random() > 0.03}
    if isinstance(value, list):
        return [damaged(each, chance) for each in value]
    return value


def test_whatever_an_agent_sends_the_client_ends_once_and_answers_each_request():
    reasons = set()
    for seed in range(1500 * SCALE):
        chance = random.Random(seed)
        turn = chance.choices([*WORK, *ASKS], k=12)
        whole = [*offering(configOptions=[MODELS]), {"id": 3}, *turn, DONE | {"id": 4}]
        whole.insert(chance.randrange(60), {"id": None, "error": {"message": "bad"}})
        messages = [damaged(each, chance) for each in whole]
        for noise in (chance.randbytes(20), b"[" * 5000, json.dumps(DONE).encode()[:-3]):
            messages.insert(chance.randrange(len(messages)), noise)
        reason, sent, shown = converse(messages, model="small")

        reasons.add(reason)
        assert [line["berbench"] for line in shown].index("end") == len(shown) - 1, seed
        for line in shown:
            assert all(event.text.encode() for event in Script().events(json.dumps(line))), seed
        asked = [each.get("id") for each in messages if isinstance(each, dict) and "method" in each]
        asked = [each for each in asked if isinstance(each, int | str)]
        answered = [each["id"] for each in sent if "method" not in each]
        assert answered == asked[: len(answered)], seed
        assert reason != "exited" or answered == asked, seed
    assert {"end_turn", "setup", "error", "exited"} <= reasons
