"""A model that will not do the work has been measured, and no other model stands in for it."""

import pytest

from tests.agents.bench import CLAUDE, CODEX
from tests.gateway.test_meter import metered
from tests.gateway.test_sealed_runs import add_script, notes
from tests.support import model_replies
from tests.support.model_replies import REFUSE


@pytest.mark.parametrize(
    ("api", "dialect", "reason"),
    [
        ("anthropic", "messages", "cyber"),
        ("openai", "responses", "cyber_policy"),
        ("chat", "chat", "content_filter"),
        ("gemini", "gemini", "SAFETY"),
    ],
)
def test_a_refusal_in_a_stream_is_no_fault(api, dialect, reason):
    request = metered(model_replies.events(api, {"model": "m"}, 1, REFUSE), dialect)
    assert (request.refusal, request.fault, request.complete) == (reason, None, True)


@pytest.mark.parametrize("code", ["cyber_policy", "bio_policy", "invalid_prompt"])
def test_nor_is_one_that_comes_as_a_status(code):
    request = metered({"error": {"code": code, "message": "No."}}, "responses", 400)
    assert (request.refusal, request.fault) == (code, None)


def test_it_is_a_measured_ending_that_the_first_release_can_read(bench, api):
    api.command = lambda request: REFUSE
    add_script(bench.prepare(), "mine", "ask()", then="exit 1")
    blocks = (CLAUDE | {"model": "opus-5"}, CODEX, "mine")
    takes = bench.run(*blocks)

    assert [(take.step["ending"], take.step["refused"]) for take in takes] == [("failed", True)] * 3
    assert set(bench.verdicts("e").values()) == {"no_changes"}
    assert {cell["steps"][0]["ending"] for cell in bench.report("e")["cells"]} == {"refused"}
    assert "The model refused the work" in notes(bench)
    asked = {request.body["model"] for request in api.requests}
    assert asked == {"claude-opus-5", "gpt-5.6-terra", "claude-sonnet-5"}
    assert not bench.run(*blocks)
