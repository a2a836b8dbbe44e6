"""A forge that fails costs no more than it must, and never changes a prompt in silence."""

import time

import pytest

import berbench
from berbench import api
from berbench.challenges.forge.site import Site
from berbench.config.project import Project
from tests.harvest.shop import Shop, change
from tests.harvest.test_forges import TOKEN, create, github, gitlab, programs, squashed
from tests.support.mock_forge import RESET

__all__ = ["github", "gitlab", "programs"]

LOST = "may state the fix"
LIMIT = {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded for user ID 1."}]}


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr("berbench.challenges.forge.client.sleep", waited.append)
    return waited


def on(ending, answer):
    return lambda request: answer if request.path.endswith(ending) else None


def linked(shop, github, number=7, body="I changed the rounding."):
    github.add_issue(1, "Wrong total", "It is off.")
    squashed(shop, github, number, closes=[1], body=body)


def test_a_short_graphql_limit_is_waited_out(shop, github, waits):
    linked(shop, github)
    headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 30}
    github.trouble = lambda request: request.body and not waits and (200, headers, LIMIT)
    create(shop, env=TOKEN)
    assert shop.prompt(7) == "# Wrong total\n\nIt is off.\n"
    assert 20 < waits[0] < 32


def test_a_long_graphql_limit_is_asked_once_and_named_for_each_prompt(shop, github):
    linked(shop, github, 7)
    linked(shop, github, 8)
    github.trouble = on("graphql", (200, {}, LIMIT))
    said = shop.ber("challenge", "create", 7, 8, env=TOKEN).err
    assert said.count(LOST) == 2 and "rate limited" in said
    assert sum(request.path.endswith("graphql") for request in github.requests) == 1


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (
            (200, {}, {"data": None, "errors": [{"type": "FORBIDDEN", "message": "No scope"}]}),
            "No scope",
        ),
        ((502, {}, "Bad gateway"), "502"),
        ((403, {}, {"message": "Blocked"}), "Blocked"),
        ((404, {}, {}), "not found"),
        ((200, {}, "<html>"), "does not answer as"),
    ],
)
def test_any_other_failure_of_graphql_is_named(shop, github, answer, said):
    linked(shop, github)
    github.trouble = on("graphql", answer)
    result = create(shop, env=TOKEN)
    assert said in result.err and LOST in result.err


def test_keywords_still_find_the_issue_when_graphql_is_limited(shop, github):
    linked(shop, github, body="Fixes #1 by rounding.")
    github.trouble = on("graphql", (200, {}, LIMIT))
    assert LOST not in create(shop, env=TOKEN).err
    assert shop.prompt(7) == "# Wrong total\n\nIt is off.\n"


@pytest.mark.parametrize("fields", [{"closes": [99]}, {"body": "Fixes other/private#3"}])
def test_an_issue_that_cannot_be_seen_is_named(shop, github, fields):
    squashed(shop, github, **fields)
    assert LOST in create(shop, env=TOKEN).err


def test_gitlab_failing_to_list_the_issues_is_named(shop, gitlab):
    squashed(shop, gitlab, description="I changed the rounding.")
    gitlab.trouble = on("closes_issues", (500, {}, {}))
    assert LOST in create(shop).err


def test_a_pull_request_that_closes_no_issue_gets_no_warning(shop, github):
    squashed(shop, github, body="I changed the rounding.")
    assert LOST not in create(shop, env=TOKEN).err


@pytest.fixture
def rebased(shop, gitlab):
    """Four merge requests that only the API can place, and only by their diffs."""
    for number in range(1, 5):
        start = shop.head
        landed = shop.commit(f"Work {number}", change(f"n{number}"))
        gitlab.add_pull(shop, number, start, landed, None)
    return gitlab


@pytest.mark.parametrize("listing", ["diffs", "commits", "merge_requests"])
def test_a_server_that_fails_on_large_pages_is_asked_for_small_ones(shop, rebased, listing):
    fails = on(listing, (500, {}, {}))
    rebased.trouble = lambda request: int(request.query.get("per_page", 0)) > 30 and fails(request)
    assert list(shop.scan()[0]) == ["4", "3", "2", "1"]
    sizes = {each.query["per_page"] for each in rebased.requests if each.path.endswith("diffs")}
    assert sizes == {"20"}


@pytest.mark.parametrize("answer", [(500, {}, {}), (403, {}, {}), (200, {}, [None]), RESET])
def test_one_failure_costs_one_merge_request(shop, rebased, answer):
    rebased.trouble = on("/4/diffs", answer)
    candidates, left_out = shop.scan()
    assert list(candidates) == ["3", "2", "1"]
    assert left_out == {"4": "got no answer from the forge's API"}


def test_a_reset_is_tried_again(shop, github):
    squashed(shop, github, body="From the API")
    github.script = [RESET, RESET]
    create(shop)
    assert "From the API" in shop.prompt(7)


def test_an_api_whose_every_request_fails_is_given_up(shop, github):
    for number in range(1, 6):
        squashed(shop, github, number)
    github.trouble = lambda request: (503, {}, {})
    assert "from here on" in shop.ber("challenge", "create", 1, 2, 3, 4, 5).err
    assert {request.path[-1] for request in github.requests} == {"1", "2", "3"}


def test_a_proxy_that_cannot_be_used_is_named(shop, github, monkeypatch):
    squashed(shop, github)
    monkeypatch.delenv("all_proxy", raising=False)
    assert "ALL_PROXY" in create(shop, env={"ALL_PROXY": "socks4://127.0.0.1:1"}).err


SSH_CONFIG = """
Host work personal.github.com
    HostName ssh.github.com
Host Lab
    HostName gitlab.corp.test
Host github.corp.test
    HostName 10.0.0.5
"""


def aliased(tmp_path, remote):
    repo = Shop(tmp_path / "aliased", remote=remote)
    (tmp_path / "ssh_config").write_text(SSH_CONFIG)
    repo.git("config", "core.sshCommand", f"ssh -F {tmp_path / 'ssh_config'}")
    repo.git("config", "url.https://gitlab.com/.insteadOf", "gl:")
    repo.git("config", "url.https://mirror.test/.insteadOf", "https://github.com/")
    return repo


@pytest.mark.parametrize(
    ("remote", "api_url"),
    [
        ("git@work:a/b.git", "https://api.github.com"),
        ("ssh://git@personal.github.com:443/a/b", "https://api.github.com"),
        ("git@github.com-work:a/b", "https://api.github.com"),
        ("Lab:a/b", "https://gitlab.corp.test/api/v4"),
        ("gl:a/b", "https://gitlab.com/api/v4"),
        ("https://www.github.com/a/b", "https://api.github.com"),
        ("git@github.corp.test:a/b", "https://github.corp.test/api/v3"),
        ("https://github.com/a/b", "https://api.github.com"),
    ],
)
def test_the_api_is_at_the_host_behind_an_alias(tmp_path, remote, api_url):
    site = Site.of(Project.load(aliased(tmp_path, remote).path))
    assert (site.api, site.path) == (api_url, "a/b")


def test_an_alias_that_an_earlier_init_wrote_down_is_resolved_too(tmp_path):
    repo = aliased(tmp_path, "git@work:a/b")
    repo.configure(source={"provider": "github", "host": "work"})
    assert Site.of(Project.load(repo.path)).api == "https://api.github.com"


def test_the_host_behind_an_alias_counts_as_one_that_serves_the_fix(tmp_path):
    project = Project.load(aliased(tmp_path, "git@Lab:a/b").path)
    assert "gitlab.corp.test" in project.own_hosts
    assert project.remote_url == "git@Lab:a/b"  # which names the results directory


@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_the_check_makes_one_request_and_names_the_token(shop, request, monkeypatch, name):
    forge = request.getfixturevalue(name)
    forge.token = "s3cret"
    monkeypatch.setenv(f"{name.upper()}_TOKEN", "s3cret")
    found = api.challenges.check_forge(berbench.open(shop.path))
    assert found == f"{forge.api_url} shows {forge.path} with the token from {name.upper()}_TOKEN."
    assert len(forge.requests) == 1


@pytest.mark.parametrize(
    ("answer", "said"),
    [((404, {}, {}), "set GITHUB_TOKEN"), ((429, {"Retry-After": 5}, ""), "rate limited for 5")],
)
def test_the_check_says_what_is_wrong_without_trying_again(shop, github, answer, said):
    github.script = [answer]
    with pytest.raises(berbench.BerbenchError, match=said):
        api.challenges.check_forge(berbench.open(shop.path))
    assert len(github.requests) == 1


def test_the_check_asks_nobody_where_no_forge_is_known(shop):
    shop.configure(source={"provider": "none"})
    assert "No forge" in api.challenges.check_forge(berbench.open(shop.path))
