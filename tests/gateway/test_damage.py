"""Replies in any chunks, and damaged ones: the right bill, or a lower bound that says so."""

import json
import random

import pytest

from berbench.models.gateway import meter as meter_module
from berbench.models.gateway.meter import Meter
from berbench.models.gateway.protocols import PROTOCOLS
from berbench.models.prices import cost_of, usage_of
from berbench.records.base import now
from berbench.records.take import ModelRequest
from tests.agents.damage import JUNK, SCALE, damaged, mangled
from tests.gateway.test_meter import MODELS, SPOKEN
from tests.support import model_replies

APIS = {"messages": "anthropic", "responses": "openai", "chat": "chat", "gemini": "gemini"}
AT = now()
each_dialect = pytest.mark.parametrize("dialect", APIS)


def events_of(dialect):
    body = {"model": MODELS[dialect]}
    return model_replies.events(APIS[dialect], body, 1, model_replies.Say("Café ☕"))


def stream(events, end=b"\n"):
    return b"".join(b"data: " + json.dumps(event).encode() + end + end for event in events)


def billed(dialect, data, rng=None, content_type="text/event-stream", status=200):
    """Meters a reply as the gateway does. With `rng`, it comes in chunks of any size."""
    meter = Meter(PROTOCOLS[SPOKEN[dialect]], MODELS[dialect])
    meter.start(status, content_type)
    while data:
        size = rng.choice([1, 2, 7, 60, 500]) if rng else len(data)
        meter.feed(data[:size])
        data = data[size:]
    try:
        meter.end()
    except ValueError as error:
        meter.broke(str(error))
    request = meter.request(AT, "/", sent=True).model_copy(update={"seconds": 0})
    assert ModelRequest.model_validate_json(request.model_dump_json()) == request
    return request


@each_dialect
def test_any_split_of_any_reply_gives_the_same_bill(dialect):
    error = model_replies.error(SPOKEN[dialect], "429")[1]
    whole = json.dumps(model_replies.whole(APIS[dialect], events_of(dialect))).encode()
    samples = [stream(events_of(dialect)), stream(events_of(dialect), b"\r\n"), whole]
    samples.append(stream([*events_of(dialect)[:1], error]))
    for seed in range(40 * SCALE):
        rng = random.Random(seed)
        data = rng.choice(samples)
        for _ in range(seed % 3):
            data = mangled(data, rng)
        head = {
            "content_type": rng.choice(["text/event-stream", "application/json"]),
            "status": rng.choice([200, 200, 200, 429, 500]),
        }
        request = billed(dialect, data, rng, **head)
        assert request == billed(dialect, data, **head), seed
        assert cost_of(usage_of([request]), {}).at_least >= 0, seed


def broken(events, rng):
    """Damage that leaves no other number in a count's place, and so can be noticed."""
    lines = stream(events).splitlines(keepends=True)
    index = 2 * rng.randrange(len(events))
    kind = rng.choice(["cut", "drop", "repeat", "tear", "junk", "junk"])
    if kind == "junk":
        return stream([damaged(event, rng, 0.04, JUNK) for event in events])
    if kind == "cut":
        data = b"".join(lines)
        return data[: rng.randrange(len(data))]
    torn = lines[index][: rng.randrange(len(lines[index]))] + b"\n"
    lines[index] = {"drop": b"", "repeat": lines[index] * 2, "tear": torn}[kind]
    return b"".join(lines)


@each_dialect
def test_a_damaged_stream_gives_the_right_tokens_or_says_that_it_does_not(dialect):
    events = events_of(dialect)
    right = billed(dialect, stream(events)).tokens
    assert right.total == model_replies.TOKENS_PER_REPLY
    outcomes = set()
    for seed in range(300 * SCALE):
        request = billed(dialect, broken(events, random.Random(seed)))
        outcomes.add(request.complete)
        if request.complete and not request.error:
            assert request.tokens.total == right.total, seed
            assert request.tokens.output == right.output, seed
        assert request.tokens.total <= right.total, seed
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("dialect", "old", "new"),
    [
        ("messages", b'"output_tokens": 50', b'"output_tokens": null'),
        ("messages", b'"cache_read_input_tokens": 1000', b'"cache_read_input_tokens": "1000"'),
        ("chat", b'"cached_tokens": 1000', b'"cached_tokens": -1000'),
        ("gemini", b'"STOP"}], "usageMetadata"', b'"STOP"}], "other"'),
    ],
)
def test_a_count_that_is_missing_or_no_count_makes_a_lower_bound(dialect, old, new):
    data = stream(events_of(dialect))
    assert billed(dialect, data).complete
    assert not billed(dialect, data.replace(old, new)).complete


def test_an_event_over_the_limit_costs_only_itself(monkeypatch):
    monkeypatch.setattr(meter_module, "_MAX_EVENT_BYTES", 2000)
    first, *rest = events_of("messages")
    data = stream([first, {"type": "content_block_delta", "text": "x" * 9000}, *rest])
    for rng in (None, random.Random(0)):
        request = billed("messages", data, rng)
        assert (request.tokens.total, request.complete) == (model_replies.TOKENS_PER_REPLY, False)
