import json
import shutil
import subprocess
import threading

import pytest

import berbench
from berbench import api
from berbench.challenges.origin import prompt_origin
from berbench.errors import BerbenchError
from berbench.jobs.write import read_reply
from tests.harvest.shop import Shop, change
from tests.prompts.model_server import ChatServer, completion
from tests.support.agent_clis import use_real_clis
from tests.support.mock_model_api import ANTHROPIC_KEY, OPENAI_KEY, MockModelApi
from tests.support.model_replies import Say
from tests.support.repo import BERBENCH
from tests.support.sandboxes import require_bubblewrap

CART = "def total(prices):\n    return sum(prices)\n"
FIXED = '''\
def total(prices, *, rebate=0):
    """Takes the rebate off what is owed."""
    if rebate < 0:
        raise ValueError(f"a rebate of {rebate} is below zero")
    return sum(prices) * (1 - rebate)
'''
TEST = """\
import pytest
from shop.cart import total

def test_it():
    assert total([4], rebate=0.5) == 2
    with pytest.raises(ValueError, match="below zero"):
        total([], rebate=-1)
"""
MESSAGE = "Discounts (#7)\n\nNow it is `return sum(prices)*(1-rebate)`.\nif rebate < 0:"
ISSUE = "# Rebates\n\n`total` should take a `rebate`, and say that a negative one is below zero.\n"
LEAK = ISSUE + "\nUse `return sum(prices) * (1 - rebate)`.\n"


@pytest.fixture(scope="module")
def harvested(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("harvested") / "shop")
    shop.commit("Start", {"shop/__init__.py": "", "shop/cart.py": CART})
    shop.harvest({"shop/cart.py": FIXED, "tests/test_cart.py": TEST}, MESSAGE)
    shop.configure()
    return shop


@pytest.fixture
def cart(harvested, tmp_path):
    shutil.copytree(harvested.path, tmp_path / "shop")
    return Shop(tmp_path / "shop")


@pytest.fixture
def server(cart, home):
    with ChatServer(ISSUE) as made:
        cart.add_script("own", "true", models={"small": {"id": "small-1", "endpoint": made.url}})
        prices = home / ".config/ber/bench/pricing.yaml"
        prices.parent.mkdir(parents=True)
        prices.write_text("models: {small-1: {input: 100, output: 1000}}")  # $0.20 a reply
        yield made


def write(shop, *args, model="own/small", **options):
    return shop.ber("challenge", "write", "--model", model, "--yes", *args, **options)


def files(shop):
    return {path.name: path.read_bytes() for path in shop.file(7, "").iterdir()}


def origin(shop):
    [challenge] = api.challenges.load(berbench.open(shop.path), ["7"])
    return prompt_origin(challenge)


def put_back(shop, saved):
    shutil.rmtree(shop.file(7, ""))
    shop.write({f".ber/bench/challenges/7/{name}": data for name, data in saved.items()})


def test_it_writes_the_prompt_keeps_the_old_one_and_records_the_model(cart, server):
    old = cart.prompt(7)
    server.replies = [f"Here is the issue:\n\n{ISSUE}\nSee #7.\n"]
    assert "Spent $0.20" in write(cart).err
    assert cart.prompt(7) == ISSUE and origin(cart) == "written"
    assert cart.file(7, "issue.original.md").read_text() == old
    assert json.loads(cart.file(7, "prompt.json").read_text())["model"] == "small-1"
    assert server.keys == [None]


def test_no_line_that_only_the_reference_has_reaches_the_writer(cart, server):
    require_bubblewrap()
    cart.ber("challenge", "lint", "--fix", code=1)  # which quotes the reference's signature
    cart.ber("challenge", "validate", "--repeat", 1)
    server.replies = [LEAK, ISSUE]
    write(cart)
    assert len(server.requests) == 2 and cart.prompt(7) == ISSUE
    for request in server.requests:
        squeezed = "".join(request.split())
        assert [line for line in FIXED.splitlines() if "".join(line.split()) in squeezed] == []
        shown = ("Discounts", "+    assert total([4]", "unexpected keyword", "return sum(prices)\n")
        assert [text for text in shown if text not in request] == []


def test_a_second_leak_changes_nothing_and_neither_draft_is_paid_again(cart, server):
    before = files(cart)
    server.replies = [LEAK]
    for _ in range(2):
        assert "gave away code" in write(cart, code=1).out
    assert len(server.requests) == 2 and files(cart) == before


def test_a_retry_that_is_still_to_buy_needs_confirming(cart, server):
    server.replies = [LEAK, ""]
    write(cart, code=1)
    assert "1 prompt to write" in cart.ber("challenge", "write", "--model=own/small", code=2).err


def test_a_teammate_gets_the_reply_from_the_cache(cart, server, tmp_path):
    (tmp_path / "cache").mkdir()
    env = {"BERBENCH_CACHE": str(tmp_path / "cache")}
    before = files(cart)
    write(cart, env=env)
    put_back(cart, before)
    env["BERBENCH_RESULTS"] = str(tmp_path / "theirs")
    assert "1 paid for already" in cart.ber("challenge", "write", "--model=own/small", env=env).err
    assert cart.prompt(7) == ISSUE and len(server.requests) == 1


def test_a_committed_prompt_is_not_bought_again_without_the_store(cart, server, tmp_path):
    write(cart)
    again = write(cart, 7, env={"BERBENCH_RESULTS": str(tmp_path / "theirs")})
    assert "small-1 has written it" in again.err and len(server.requests) == 1


def test_a_prompt_that_a_person_edited_stays_until_it_is_emptied(cart, server):
    cart.file(7, "issue.md").write_text("Mine.\n")
    assert "a person edited it" in write(cart, 7).err
    assert cart.prompt(7) == "Mine.\n" and not server.requests
    cart.file(7, "issue.md").write_text("")
    write(cart, 7)
    assert cart.prompt(7) == ISSUE and "Discounts" in server.requests[0]


def test_an_edit_made_while_the_model_writes_stays(cart, server):
    server.replies = [lambda: cart.file(7, "issue.md").write_text("Mine.\n") and ISSUE]
    write(cart, code=1)
    assert cart.prompt(7) == "Mine.\n"


def test_a_reply_of_no_use_changes_nothing_and_the_next_run_asks_again(cart, server):
    before = files(cart)
    useless = {
        "is empty": "",
        "refused: I'm sorry": "I'm sorry, but I can't help with writing that issue.",
        "the model refused": (200, completion(None, refusal="No.")),
        "cut off": (200, completion(ISSUE, finish="length")),
        "not JSON": (200, b"<html>"),
        "HTTP 500": (500, {"error": {"message": "broken"}}),
    }
    for message, reply in useless.items():
        server.replies = [reply]
        assert message in write(cart, code=1).out
        assert files(cart) == before
    server.replies = [ISSUE]
    write(cart)
    assert cart.prompt(7) == ISSUE


@pytest.mark.parametrize(
    "reply", ['{"issue": "a b c d e f"}', "Done.", "UNFAIR:", "<think>a b c d e f", "word " * 2001]
)
def test_what_is_no_issue(reply):
    with pytest.raises(BerbenchError):
        read_reply(reply)


@pytest.mark.parametrize(
    "reply",
    [f"<think>Hm.</think>\n{ISSUE}", f"```markdown\n{ISSUE}```", ISSUE.replace("\n", "\r\n")],
)
def test_an_issue_is_taken_out_of_its_wrapping(reply):
    assert read_reply(reply) == (ISSUE, "")


def test_an_issue_may_start_with_what_its_author_cannot_do():
    assert read_reply("I can't give total a rebate, and I should be able to.")[0]


def test_a_challenge_that_is_called_unfair_keeps_its_prompt_and_lint_says_why(cart, server):
    old = cart.prompt(7)
    server.replies = ["**UNFAIR:** The tests pin\nprivate state."]
    assert "7: unfair: The tests pin private state." in write(cart).out
    assert cart.prompt(7) == old and origin(cart) == "commit_messages"
    assert "says small-1: The tests pin" in cart.ber("challenge", "lint", code=1).out


def test_nothing_is_sent_before_the_price_is_confirmed(cart, server):
    plan = write(cart, "--dry-run", "--json").json
    assert 0.2 < plan["price"]["low_usd"] < plan["price"]["high_usd"]
    unasked = cart.ber("challenge", "write", "--model", "own/small", code=2)
    assert "Estimate: $" in unasked.err and "--yes" in unasked.err
    assert not server.requests


def test_the_budget_stops_what_it_cannot_pay_for(cart, server):
    for number in (8, 9):
        cart.commit(f"Fix it (#{number})", change(f"part{number}"))
    cart.create(8, 9)
    assert "has $0.01 left" in write(cart, "--budget", 0.01, code=1).out
    assert not server.requests
    done = write(cart, "--budget", 0.65, "--json", code=1).json
    assert sorted(each["status"] for each in done["outcomes"]) == ["failed", "written", "written"]
    assert done["cost_usd"] == 0.4


def test_a_budget_needs_a_price(cart, server, home):
    (home / ".config/ber/bench/pricing.yaml").unlink()
    assert "needs the price of small-1" in write(cart, "--budget", 1, code=2).err


def test_a_wrong_key_is_tried_once_and_never_shown(cart, server):
    cart.commit("Fix it (#8)", change("part"))
    cart.create(8)
    model = {"endpoint": server.url, "key_env": "OWN_KEY"}
    cart.add_script("own", "true", models={"small": model})
    assert "needs OWN_KEY" in write(cart, code=2).err
    server.replies = [(401, {"error": {"message": "bad key made-up-secret"}})]
    refused = write(cart, env={"OWN_KEY": "made-up-secret"}, code=1)
    assert server.keys == ["Bearer made-up-secret"] and "made-up-secret" not in refused.text


def test_a_rate_limit_is_waited_out_and_a_small_context_gets_less(cart, server):
    overflow = 400, {"error": {"message": "the request exceeds the available context size"}}
    server.replies = [(429, {"error": {"message": "slow down"}}), overflow, ISSUE]
    cart.file(7, "tests.patch").write_bytes(
        cart.file(7, "tests.patch").read_bytes() + cart.patch({"tests/data.txt": "words\n" * 3000})
    )
    write(cart, env={"BERBENCH_BACKOFF": "0.1s"})
    assert len(server.requests[2]) < len(server.requests[1]) / 2 and cart.prompt(7) == ISSUE


def test_it_warns_before_it_invalidates_paid_cells(cart, server):
    require_bubblewrap()
    cart.add_script("agent", "true")
    cart.add_experiment("e", "agent", "noop", attempts=1)
    cart.ber("challenge", "validate", "--repeat", 1)
    assert "invalidate" not in write(cart, "--dry-run").err
    cart.ber("run", "e")
    assert "invalidate 1 paid cell, of 7" in write(cart, "--dry-run").err
    assert "invalidate 1 paid cell, of 7" in write(cart).err


def test_the_spend_of_a_killed_process_is_kept(cart, server):
    asked = threading.Event()
    killed = threading.Event()
    server.replies = [lambda: asked.set() or (killed.wait(30) and ISSUE), ISSUE]
    command = [*BERBENCH, "challenge", "write", "--model", "own/small", "--yes"]
    with subprocess.Popen(command, cwd=cart.path, stderr=subprocess.DEVNULL) as process:
        assert asked.wait(60)
        process.kill()
    killed.set()
    write(cart)
    results = berbench.open(cart.path).project.results
    records = [json.loads(path.read_text()) for path in sorted(results.glob("prompts/*/*/*.json"))]
    assert [each["usage"]["unknown_requests"] for each in records] == [1, 0]
    assert not list(results.glob("ledger/*"))


def test_the_offer_has_a_price_until_nothing_needs_writing(cart, server):
    bench = berbench.open(cart.path)
    sentence, command = api.prompts.offer(bench)
    assert "1 prompt " in sentence and "$" in sentence
    assert command == "berbench challenge write --model opus-5"
    write(cart)
    assert api.prompts.offer(bench) is None


@pytest.mark.parametrize(
    ("model", "message"),
    [("opsu-5", "Did you mean 'opus-5'"), ("gold/x", "no model"), ("opus-5", "no credentials")],
)
def test_a_model_that_cannot_be_asked(cart, model, message):
    assert message in write(cart, model=model, code=2).err


@pytest.fixture
def provider(cart, tmp_path):
    with MockModelApi(tmp_path, lambda request: Say(ISSUE)) as made:
        cart.configure(agent={"ca_bundle": str(made.ca)})
        yield made


@pytest.mark.parametrize(
    ("model", "host", "key"),
    [("opus-5", "api.anthropic.com", ANTHROPIC_KEY), ("gpt-5.6-sol", "api.openai.com", OPENAI_KEY)],
)
def test_each_providers_api(cart, provider, model, host, key):
    assert write(cart, "--json", model=model, env=provider.env).json["cost_usd"] > 0
    [request] = provider.requests
    assert provider.tunnels == [f"{host}:443"] and key in str(request.headers)
    assert "tools" not in request.body and cart.prompt(7) == ISSUE


def test_a_server_without_the_makers_route_is_asked_its_own_way(cart, server):
    cart.add_script(
        "own", "true", models={"small": {"id": "claude-opus-5", "endpoint": server.url}}
    )
    write(cart)
    assert cart.prompt(7) == ISSUE


def test_with_only_a_subscription_the_agent_writes_and_sees_only_the_base(cart, provider):
    require_bubblewrap()
    use_real_clis()
    look = "cat shop/cart.py; git log --all -p; ls -R . .ber"
    provider.command = lambda request: Say(ISSUE) if request.has_tool_result else look
    env = {"HTTPS_PROXY": provider.url, "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up-token"}
    done = write(cart, model="opus-5", env=env)
    assert "login of claude-code" in done.err and "Spent $" in done.err
    assert cart.prompt(7) == ISSUE
    seen = provider.requests[-1].text
    assert provider.requests[-1].has_tool_result and "hidden_tests" in seen
    assert "(1 - rebate)" not in seen and "gold.patch" not in seen
