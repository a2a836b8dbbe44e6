"""What the meter makes of a reply: its tokens, its price and its error."""

import json
from contextlib import suppress

import pytest

from berbench.models.gateway.meter import Meter
from berbench.records.base import now
from tests.support import model_replies

MODELS = {"messages": "claude-sonnet-5", "responses": "gpt-5.6-terra", "chat": "gpt-5.6-terra"}


def metered(reply, dialect="messages", status=200):
    """A list is a stream of events."""
    meter = Meter(dialect, MODELS[dialect])
    if isinstance(reply, list):
        meter.start(status, "text/event-stream")
        for event in reply:
            meter.feed(f"data: {json.dumps(event)}\n\n".encode())
    else:
        meter.start(status, "application/json")
        meter.feed(reply.encode() if isinstance(reply, str) else json.dumps(reply).encode())
    with suppress(ValueError):
        meter.end()
    return meter.request(now(), "/v1/messages", sent=True)


@pytest.mark.parametrize(("api", "dialect"), [("anthropic", "messages"), ("openai", "responses")])
@pytest.mark.parametrize("name", model_replies.ERRORS)
def test_only_an_overload_is_marked_as_one(api, dialect, name):
    status, body = model_replies.error(api, name)
    assert metered(body, dialect, status).overloaded == (name == "529")


@pytest.mark.parametrize(
    ("status", "reply"),
    [(200, [model_replies.error("anthropic", "529")[1]]), (503, "<html>Busy</html>"), (529, "")],
)
def test_an_overload_is_an_outage_that_waiting_helps(status, reply):
    request = metered(reply, status=status)
    assert (request.fault, request.throttled) == ("outage", True)
