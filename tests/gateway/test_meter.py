"""What the meter makes of a reply: its tokens, its price and its error."""

import json
from contextlib import suppress

import pytest

from berbench.config.pricing import Rates
from berbench.models.gateway.meter import Meter
from berbench.models.gateway.protocols import PROTOCOLS
from berbench.models.prices import UNKNOWN_REQUESTS, cost_of, usage_of
from berbench.records.base import now
from berbench.records.take import ModelRequest
from tests.support import model_replies

MODELS = {"messages": "claude-sonnet-5", "responses": "gpt-5.6-terra", "chat": "gpt-5.6-terra"}
MODELS["gemini"] = "gemini-2.5-pro"
SPOKEN = {"messages": "anthropic", "responses": "openai", "chat": "openai", "gemini": "gemini"}


def metered(reply, dialect="messages", status=200, model=None):
    """A list is a stream of events."""
    meter = Meter(PROTOCOLS[SPOKEN[dialect]], model or MODELS[dialect])
    if isinstance(reply, list):
        meter.start(status, "text/event-stream")
        for event in reply:
            meter.feed(f"data: {json.dumps(event)}\n\n".encode())
    else:
        meter.start(status, "application/json")
        meter.feed(reply.encode() if isinstance(reply, str) else json.dumps(reply).encode())
    with suppress(ValueError):
        meter.end()
    request = meter.request(now(), "/v1/messages", sent=True)
    return ModelRequest.model_validate_json(request.model_dump_json(exclude_defaults=True))


def cost(request, **rates):
    own = {request.model: Rates(**rates)} if rates else {}
    return cost_of(usage_of([request]), own)


def message(model="", start=(), **usage):
    """Anthropic's stream for 1,000 tokens in and 50 out: $0.0025 of Sonnet, $0.00625 of Opus."""
    first = {"input_tokens": 1000, "output_tokens": 1, **dict(start)}
    return [
        {"type": "message_start", "message": {"model": model, "usage": first}},
        {"type": "message_delta", "usage": {"output_tokens": 50, **usage}},
        {"type": "message_stop"},
    ]


def response(usage=(), **fields):
    """OpenAI's for the same tokens: $0.0026 of Terra."""
    usage = {"input_tokens": 1000, "output_tokens": 50, **dict(usage)}
    return [
        {"type": "response.created", "response": {"service_tier": "auto", "usage": None}},
        {"type": "response.output_text.delta", "delta": "Hello"},
        {"type": "response.completed", "response": {"usage": usage, **fields}},
    ]


def iteration(kind, sent, received, **fields):
    return {"type": kind, "input_tokens": sent, "output_tokens": received, **fields}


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


@pytest.mark.parametrize("answer", [[], [iteration("message", 1000, 50)]])
def test_a_compaction_pass_counts(answer):
    request = metered(message(iterations=[iteration("compaction", 150_000, 3000), *answer]))
    assert request.tokens.total == 154_050
    assert cost(request).usd == pytest.approx(0.3325)


def test_an_advisor_is_priced_as_its_own_model():
    advice = iteration("advisor_message", 1000, 50, model="claude-opus-5")
    request = metered(message(iterations=[iteration("message", 1000, 50), advice]))
    assert cost(request).usd == pytest.approx(0.0025 + 0.00625)


@pytest.mark.parametrize(
    ("written", "usd", "at_least"), [(50, 0.00875, 0.00875), (0, None, 0.00625)]
)
def test_a_pass_before_a_fallback_counts_if_it_wrote_anything(written, usd, at_least):
    passes = [
        iteration("message", 1000, written, model="claude-sonnet-5"),
        iteration("fallback_message", 1000, 50, model="claude-opus-5"),
    ]
    found = cost(metered(message("claude-opus-5", iterations=passes)))
    assert (found.usd, found.at_least) == (usd, at_least)


TERMS = [
    ("gpt-5.6-terra", response(service_tier="default"), 0.0026, 1),
    ("gpt-5.6-terra", response(service_tier="priority"), 0.0026, 2),
    ("gpt-5.6-terra", response(service_tier="flex"), 0.0026, 0.5),
    ("gpt-5.5", response(service_tier="priority"), 0.0065, 2.5),
    ("claude-opus-5", message(start={"service_tier": "standard", "speed": None}), 0.00625, 1),
    ("claude-opus-5", message(start={"speed": "fast"}, speed=None), 0.00625, 2),
    ("claude-opus-5", message(inference_geo="us"), 0.00625, 1.1),
    ("claude-opus-5", message(speed="fast", inference_geo="us"), 0.00625, 2.2),
]


@pytest.mark.parametrize(("model", "reply", "standard", "factor"), TERMS)
def test_terms_multiply_the_builtin_price_and_the_users(model, reply, standard, factor):
    request = metered(reply, "messages" if "claude" in model else "responses", model=model)
    assert cost(request).usd == pytest.approx(standard * factor)
    assert cost(request, input=10, output=200).usd == pytest.approx(0.02 * factor)


def test_a_tools_figure_cannot_undo_a_surcharge():
    usage = usage_of([metered(response(service_tier="priority"), "responses")])
    assert cost_of(usage.model_copy(update={"tool_cost_usd": 0.0026}), {}).usd == 0.0052


def test_the_users_rate_for_cache_writes_is_that_of_five_minutes():
    written = {"cache_creation_input_tokens": 1000}
    written["cache_creation"] = {"ephemeral_1h_input_tokens": 1000}
    request = metered(message(start=written))
    assert cost(request, input=0, output=0, cache_write=10).usd == pytest.approx(0.016)


@pytest.mark.parametrize(
    ("reply", "item"),
    [
        (message(service_tier="priority"), "service_tier priority"),
        (message(speed="fast"), "speed fast"),
        (message(inference_geo="moon"), "inference_geo moon"),
        (message(server_tool_use={"web_search_requests": 2}), "web_search_requests"),
        (message(cache_creation={"ephemeral_1d_input_tokens": 5}), "ephemeral_1d_input_tokens"),
        (message("claude-sonnet-99"), "answers by claude-sonnet-99"),
        (response(service_tier="platinum"), "service_tier platinum"),
        (response({"input_tokens_details": {"audio_tokens": 9}}), "audio tokens"),
        (response(output=[{"type": "file_search_call"}]), "file_search_call"),
    ],
)
def test_what_has_no_price_makes_a_lower_bound_and_is_named(reply, item):
    is_message = reply[0]["type"] == "message_start"
    found = cost(metered(reply, "messages" if is_message else "responses"))
    assert (found.usd, found.at_least) == (None, 0.0025 if is_message else 0.0026)
    assert found.missing == (f"the price of {item}",)


@pytest.mark.parametrize(
    ("asked", "answered", "billed"),
    [
        ("claude-sonnet-5", "claude-opus-5", "claude-opus-5"),
        ("claude-sonnet-99", "claude-opus-5", "claude-opus-5"),
        ("claude-sonnet-5", "claude-sonnet-5-20260101", "claude-sonnet-5"),
        ("us.anthropic.claude-opus-5", "claude-opus-5", "us.anthropic.claude-opus-5"),
        ("claude-sonnet-5", "/models/small.gguf", "claude-sonnet-5"),
        ("our-alias", "claude-opus-5", "our-alias"),
    ],
)
def test_another_models_answer_is_billed_as_its_own(asked, answered, billed):
    [used] = usage_of([metered(message(answered), model=asked)]).models
    assert (used.model, used.unpriced) == (billed, ())


def test_reasoning_that_only_the_total_holds_is_output():
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1450}
    assert metered({"usage": usage}, "chat").tokens.output == 450


ERROR = {"type": "error", "error": {"type": "api_error", "message": "Sorry"}}
FAILED = {"type": "response.failed", "response": {"error": {"code": "server_error"}, "usage": None}}
RUNNING = {"choices": [{"finish_reason": None}], "usage": {"prompt_tokens": 9}}


@pytest.mark.parametrize(
    ("dialect", "status", "reply"),
    [
        ("messages", 200, [message()[0], ERROR]),
        ("messages", 200, message()[:1]),
        ("messages", 200, {"content": []}),
        ("messages", 504, "<html>Gateway timeout</html>"),
        ("responses", 200, [*response()[:2], FAILED]),
        ("chat", 200, [RUNNING]),
        ("chat", 200, {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}),
    ],
)
def test_work_that_was_never_counted_makes_a_lower_bound(dialect, status, reply):
    found = cost(metered(reply, dialect, status))
    assert (found.usd, found.missing) == (None, (UNKNOWN_REQUESTS,))


@pytest.mark.parametrize(
    ("dialect", "status", "reply"),
    [
        ("messages", 500, ERROR),
        ("messages", 200, [{"type": "ping"}, ERROR]),
        ("responses", 200, [response()[0], FAILED]),
    ],
)
def test_an_error_before_any_work_is_free(dialect, status, reply):
    assert cost(metered(reply, dialect, status)).usd == 0
