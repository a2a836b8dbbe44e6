"""Gemini's API through the gateway, to the mock model API."""

import json
import socket

import pytest

from berbench.records.usage import Tokens
from tests.gateway.test_meter import cost, metered
from tests.gateway.test_requests import KEY, URL, Rig
from tests.support import model_replies
from tests.support.mock_model_api import MockModelApi

MODEL = "/v1beta/models/gemini-2.5-pro"
HELLO = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with MockModelApi(tmp_path_factory.mktemp("gemini")) as api:
        yield api


@pytest.fixture
def rig(provider):
    provider.requests.clear()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Rig(provider, listener)


@pytest.mark.parametrize(
    "call", ["generateContent", "streamGenerateContent", "streamGenerateContent?alt=sse"]
)
def test_a_reply_is_metered_under_the_model_in_the_path(rig, call):
    key = {"Authorization": "", "x-goog-api-key": rig.gateway.placeholder}
    assert b"functionCall" in rig.send(HELLO | {"model": "free"}, f"{MODEL}:{call}", **key).read()
    [request] = rig.requests
    assert rig.sent == [request.model] == ["gemini-2.5-pro"]
    assert request.tokens == Tokens(input=300, cache_read=1000, output=50)
    assert cost(request, input=10, cache_read=1, output=100).usd == pytest.approx(0.009)


def test_the_provider_gets_the_real_key_and_no_other(rig):
    query = f"?key={rig.gateway.placeholder}&alt=sse&fields=candidates"
    rig.send(HELLO, f"{MODEL}:streamGenerateContent{query}", Authorization="").read()
    [seen] = rig.provider.requests
    assert seen.path == f"{MODEL}:streamGenerateContent?alt=sse"
    assert seen.headers["x-goog-api-key"] == KEY and "authorization" not in seen.headers


def test_counting_tokens_is_free(rig):
    assert json.load(rig.send(HELLO, f"{MODEL}:countTokens"))["totalTokens"]
    assert not rig.sent


def parts(*given):
    return {"contents": [{"parts": list(given)}]}


@pytest.mark.parametrize(
    "body",
    [
        *({"tools": [{name: {}}]} for name in ("googleSearch", "google_search", "urlContext")),
        {"tools": {"functionDeclarations": [], "codeExecution": {}}},
        {"tools": [{"somethingNew": {}}]},
        {"cachedContent": "cachedContents/1"},
        parts({"fileData": {"fileUri": URL}}),
        parts({"function_response": {"parts": [{"file_data": {"file_uri": URL}}]}}),
    ],
)
def test_what_would_reach_the_web_is_refused(rig, body):
    assert rig.send(body, f"{MODEL}:generateContent").status == 403
    assert not rig.provider.requests


def test_the_clients_own_tools_and_their_data_pass(rig):
    data = {"tools": [{"googleSearch": {}}], "fileData": URL}
    body = parts({"functionCall": {"args": data}}, {"functionResponse": {"response": data}})
    body["tools"] = [{"functionDeclarations": [{"name": "google_search"}], "googleSearch": None}]
    assert rig.send(body, f"{MODEL}:generateContent").status == 200


@pytest.mark.parametrize(
    "route",
    [f"{MODEL}:batchGenerateContent", "/v1beta/cachedContents", "/v1beta/models/..:countTokens"],
)
def test_other_routes_are_refused(rig, route):
    assert rig.send(HELLO, route).status == 403


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("401", "credentials"),
        ("404", "unknown_model"),
        ("429", "rate_limit"),
        ("500", "outage"),
        ("quota", "quota"),
        ("overflow", None),
    ],
)
@pytest.mark.parametrize("within_a_stream", [False, True])
def test_whose_fault_an_error_is(name, fault, within_a_stream):
    status, body = model_replies.error("gemini", name)
    request = metered([body], "gemini") if within_a_stream else metered(body, "gemini", status)
    assert (request.fault, request.overflow, cost(request).usd) == (fault, not fault, 0)


def test_a_daily_limit_is_not_waited_for():
    status, body = model_replies.error("gemini", "429")
    body["error"]["details"] = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]
    assert metered(body, "gemini", status).fault == "quota"


def test_a_stream_that_breaks_off_is_a_lower_bound():
    first, _ = model_replies.events("gemini", {"model": "gemini-2.5-pro"}, 1, None)
    found = cost(metered([first], "gemini"))
    assert found.usd is None and found.at_least > 0
