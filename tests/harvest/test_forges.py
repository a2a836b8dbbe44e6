import os
import time

import pytest

from berbench.challenges.forge.site import Site
from berbench.config.project import Project
from tests.harvest.shop import Shop, change
from tests.support.mock_forge import MockForge

TOKEN = {"GITHUB_TOKEN": "s3cret"}
COMMITS = [("First half", change("one")), ("Nothing", {}), ("Second half", change("two"))]
BOTH = {"shop/one.py", "shop/two.py"}


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """`gh` and `glab` that are signed in nowhere, in front of any that are installed."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("gh", "glab"):
        (folder / name).write_text("#!/bin/sh\nexit 1\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


@pytest.fixture
def github(shop):
    with MockForge() as forge:
        shop.configure(source={"api_url": forge.api_url})
        yield forge


@pytest.fixture
def gitlab(shop):
    with MockForge("gitlab", "group/sub/shop") as forge:
        shop.git("remote", "set-url", "origin", "git@gitlab.com:group/sub/shop.git")
        shop.configure(source={"api_url": forge.api_url})
        yield forge


def create(shop, number=7, **options):
    return shop.ber("challenge", "create", number, **options)


def squashed(shop, forge, number=7, message="Commit text", **fields):
    start, landed = shop.head, shop.commit(f"{message} (#{number})", change(f"n{number}"))
    forge.add_pull(shop, number, start, landed, landed, **fields)


def land(shop, method):
    """The branch's start and head, then the true base and the commit that landed."""
    start, head = shop.head, shop.branch(*COMMITS)
    base = shop.commit("Other work", {"other.py": ""})
    if method == "merge":
        shop.merge("No number here", head)
    elif method == "squash":
        shop.git("merge", "-q", "--squash", head)
        shop.commit("No number here")
    else:
        shop.git("cherry-pick", f"{head}~2", head)
    landed = shop.head
    shop.commit("Later work", {"later.py": ""})
    return start, head, base, landed


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_the_true_base_on_github(shop, github, method):
    start, head, base, landed = land(shop, method)
    github.add_pull(shop, 7, start, head, landed)
    assert shop.scan("--no-api") == ({}, {}) and not github.requests
    found = shop.scan()[0]["7"]
    assert (found["base_commit"], found["fix_commit"]) == (base, landed)
    create(shop)
    assert shop.span(7) == (base, landed) and shop.patched(7, "gold.patch") == BOTH


@pytest.mark.parametrize("method", ["merge", "merge-squash", "squash", "fast-forward", "train"])
def test_the_true_base_on_gitlab(shop, gitlab, method):
    if method == "fast-forward":
        start = base = shop.head
        head = landed = [shop.commit(*each) for each in COMMITS][-1]
    elif method == "merge-squash":
        start, head = shop.head, shop.branch(*COMMITS)
        squash = shop.branch(("Squashed", change("one") | change("two")))
        base, landed = shop.commit("Other work", {"other.py": ""}), shop.merge("Merged", squash)
    else:
        start, head, base, landed = land(shop, method)
    merge = landed if method.startswith("merge") else None
    squash = squash if method == "merge-squash" else landed if method == "squash" else None
    gitlab.add_pull(shop, 7, start, head, merge, squash_commit_sha=squash)
    assert shop.scan()[0]["7"]["base_commit"] == base
    create(shop, "https://gitlab.com/group/sub/shop/-/merge_requests/7")
    assert shop.span(7) == (base, landed) and shop.patched(7, "gold.patch") == BOTH


def test_a_rebase_does_not_take_in_the_pull_request_that_it_was_stacked_on(shop, github):
    start, lower = shop.head, shop.branch(("Lower", change("one")))
    upper = shop.branch(("Upper", change("two")), start=lower)
    shop.git("cherry-pick", lower)
    base = shop.head
    shop.git("cherry-pick", upper)
    github.add_pull(shop, 7, start, upper, shop.head, base={"ref": "main", "sha": base})
    create(shop)
    assert shop.span(7) == (base, shop.head)


def test_what_cannot_be_placed_is_refused(shop, github):
    start, head, _, landed = land(shop, "squash")
    github.add_pull(shop, 1, start, head, landed, merged_at=None)
    github.add_pull(shop, 2, start, head, "f" * 40)
    github.add_pull(shop, 3, start, head, head, base={"ref": "feature", "sha": start})
    github.add_pull(shop, 4, start, head, None)
    github.add_pull(shop, 5, start, f"{head}~2", landed)
    inner = shop.branch(("Inner", change("inner")))
    outer = shop.branch(("Outer", change("outer")), start=inner)
    github.add_pull(shop, 6, shop.head, inner, shop.merge("Merge pull request #9 from a/b", outer))
    reasons = ["not merged", "git fetch", "'feature'", "no merge_commit_sha", "not its own", "push"]
    for number, reason in enumerate(reasons, 1):
        assert reason in create(shop, number, code=2).err
    candidates, left_out = shop.scan()
    assert (set(candidates), set(left_out)) == ({"9"}, set("23456"))


def test_other_sources_for_the_commit_that_landed(shop, github):
    start, head, base, landed = land(shop, "merge")
    for number in (1, 2):
        github.add_pull(shop, number, start, head, None)
    github.pulls[1]["mergeCommit"] = {"oid": landed}
    github.pulls[2]["events"] = [{"event": "merged", "commit_id": landed}]
    create(shop, 1, env=TOKEN)
    create(shop, 2)
    assert shop.span(1) == shop.span(2) == (base, landed)


def test_the_prompt_is_the_issue_as_it_read_before_the_fix(shop, github):
    body = "<!-- Say what happened. -->\r\nThe total is off.\r\nSee #5 and #7."
    github.add_issue(5, "Wrong total", body, "Round the total", "Solved by rounding.")
    github.add_issue(6, "No body", None)
    squashed(shop, github, closes=[5, 99, 6], body="I changed the rounding.")
    assert "warning" not in create(shop, env=TOKEN).err
    assert shop.prompt(7) == "# Wrong total\n\nThe total is off.\n\n# No body\n"
    file = shop.challenge(7)
    assert file["source"]["issues"] == [f"{github.web}/issues/{number}" for number in (5, 6)]
    assert file["harvest"]["prompt_source"] == "issue"
    assert "0 errors" in shop.ber("challenge", "lint").out


def test_without_a_token_keywords_find_the_issues(shop, github):
    for number in range(1, 6):
        github.add_issue(number, f"Issue {'ABCDE'[number - 1]}", "Text")
    github.add_issue(6, "Old title", "Old", "New title", "New")
    squashed(shop, github, 8)
    body = "FIXES: #1, #2 <!-- fixes #3 --> `closes #4` fixes #8, fixes #404, fixes a/b#2\r\n"
    squashed(shop, github, message="Closes #5", body=f"{body}Resolves {github.web}/issues/6")
    assert "may have been edited" in create(shop).err
    assert shop.prompt(7) == "# Issue A\n\nText\n\n# Old title\n\nNew\n\n# Issue E\n\nText\n"


def test_gitlab_issues(shop, gitlab):
    for number in (1, 2, 3):
        gitlab.add_issue(number, f"Issue {'ABC'[number - 1]}", None)
    gitlab.token = "s3cret"
    squashed(shop, gitlab, 7, closes=["JIRA-1", 1, 3])
    squashed(shop, gitlab, 8, description="Implementing issues #1, #2 and #3")
    shop.ber("challenge", "create", "!7", 8, env={"GITLAB_TOKEN": "s3cret", "GITHUB_TOKEN": "no"})
    assert shop.prompt(7) == "# Issue A\n\n# Issue C\n"
    assert shop.prompt(8) == "# Issue A\n\n# Issue B\n\n# Issue C\n"


def test_the_prompt_falls_back_in_order_or_is_chosen(shop, github):
    github.add_issue(1, "An issue", "Text")
    squashed(shop, github, 2, body="What I did.")
    squashed(shop, github, 3, body="<!-- Describe it. -->")
    squashed(shop, github, 4, body="Fixes #1\n\nWhat I did.")
    squashed(shop, github, 5, body="What I did.")
    shop.ber("challenge", "create", 2, 3)
    assert (shop.prompt(2), shop.prompt(3)) == (
        "# Title of change C\n\nWhat I did.\n",
        "Commit text\n",
    )
    source = {"api_url": github.api_url}
    shop.configure(source=source, harvest={"prompt_source": "pull_request"})
    create(shop, 4)
    assert shop.prompt(4) == "# Title of change E\n\nWhat I did.\n"
    shop.configure(source=source, harvest={"prompt_source": "issue"})
    assert "closes no issue" in create(shop, 5, code=2).err


def test_a_private_repository(shop, github, programs):
    github.token = "s3cret"
    for number in (1, 2, 3):
        squashed(shop, github, number, body="Private text")
    assert "no access; set GITHUB_TOKEN" in create(shop, 1).err
    refused = create(shop, 2, env={"GH_TOKEN": "wr0ng"})
    assert "refused the token from GH_TOKEN" in refused.err and "wr0ng" not in refused.text
    (programs / "gh").write_text(
        '#!/bin/sh\n[ "$*" = "auth token --hostname github.com" ] && echo s3cret'
    )
    create(shop, 3)
    assert ["Private text" in shop.prompt(number) for number in (1, 2, 3)] == [False, False, True]
    assert not any(b"s3cret" in path.read_bytes() for path in shop.bench.rglob("*.*"))


def test_short_limits_and_outages_are_waited_out(shop, github):
    squashed(shop, github, 1, body="From the API")
    squashed(shop, github, 2, body="From the API")
    reset = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time())}
    for number, answer in enumerate([(403, reset, {}), (502, {}, "Bad gateway")], 1):
        github.script = [(429, {"Retry-After": 0}, "Retry later"), answer]
        create(shop, number)
        assert "From the API" in shop.prompt(number)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 2**32}, {}), "rate limited"),
        ((429, {"Retry-After": 3600}, "Retry later"), "rate limited for 1h"),
        ((403, {}, {"message": "You have exceeded a secondary rate limit"}), "rate limited"),
        ((403, {}, {"message": "Resource protected by SAML"}), "SAML"),
        ((200, {}, "<html>Sign in</html>"), "check source.api_url"),
        ((200, {}, [None]), "check source.api_url"),
    ],
)
def test_an_api_that_will_not_answer_is_asked_once(shop, github, answer, said):
    squashed(shop, github, 1)
    squashed(shop, github, 2)
    github.script = [answer]
    result = shop.ber("challenge", "create", 1, 2)
    assert said in result.err and "weaker" in result.err
    assert len(github.requests) == 1 and shop.prompt(2) == "Commit text\n"


def test_an_api_that_is_down(shop):
    with MockForge() as gone:
        squashed(shop, gone)
    shop.configure(source={"api_url": gone.api_url})
    assert "cannot be reached" in create(shop).err
    assert shop.challenge(7)["harvest"]["prompt_source"] == "commit_messages"


def test_the_token_follows_no_redirect_or_link_to_another_host(shop, github):
    start, head, base, landed = land(shop, "rebase")
    with MockForge() as other:
        for forge in (github, other):
            forge.add_pull(shop, 7, start, head, landed)
        pull = "/repos/example/shop/pulls/7"
        github.script = [
            (301, {"Location": f"/api/v3{pull}?renamed=1"}, {}),
            (307, {"Location": other.api_url + pull}, {}),
            (200, {"Link": f'<{other.api_url}{pull}/commits>; rel="next"'}, []),
        ]
        create(shop, env=TOKEN)
    assert shop.span(7) == (base, landed)
    assert {request.headers["authorization"] for request in github.requests} == {"Bearer s3cret"}
    assert len(other.requests) == 3 and "s3cret" not in str(other.requests)


def test_scan_pages_and_keeps_requests_for_the_prompts(shop, github):
    for number in range(1, 6):
        start, landed = shop.head, shop.commit(f"Work {number}", change(f"n{number}"))
        github.add_pull(shop, number, start, landed, landed)
    github.pulls[2]["item"]["title"] = 'Revert "Work"'
    github.pulls[4]["item"]["merged_at"] = None
    candidates, left_out = shop.scan()
    assert (list(candidates), left_out) == (["5", "3", "1"], {"2": "is a revert"})
    github.requests.clear()
    github.script = [(200, {"x-ratelimit-remaining": 3}, [github.pulls[5]["item"]])]
    assert "hourly limit" in shop.ber("challenge", "scan").err and len(github.requests) == 1


def site_of(tmp_path, monkeypatch, remote, source, env):
    repo = Shop(tmp_path / "site", remote=remote)
    repo.configure(source=source)
    monkeypatch.delenv("CI_API_V4_URL", raising=False)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    project = Project.load(repo.path)
    return Site.of(project), project


ACTIONS = {"GITHUB_API_URL": "https://code.test/api/v3"}


@pytest.mark.parametrize(
    ("remote", "source", "env", "api"),
    [
        ("git@github.com:a/b.git", {}, {}, "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/a/b", {}, ACTIONS, "https://api.github.com"),
        ("git@corp.ghe.com:a/b", {}, {}, "https://api.corp.ghe.com"),
        ("https://github.corp.test:8443/a/b", {}, {}, "https://github.corp.test:8443/api/v3"),
        ("git@code.test:a/b", {}, {}, ""),
        ("git@code.test:a/b", {}, ACTIONS, "https://code.test/api/v3"),
        (None, {"owner": "a", "repo": "b"}, ACTIONS, "https://code.test/api/v3"),
        (
            "git@code.test:a/b",
            {},
            {"CI_API_V4_URL": "https://code.test/v4"},
            "https://code.test/v4",
        ),
        ("git@github.com:a/b", {"provider": "none"}, {}, ""),
        ("git@x:a/b", {"provider": "github", "host": "x.test:81"}, {}, "https://x.test:81/api/v3"),
        (
            "https://code.test/gitlab/a/b",
            {"provider": "gitlab", "host": "http://code.test/gitlab"},
            {},
            "http://code.test/gitlab/api/v4",
        ),
    ],
)
def test_where_the_api_is(tmp_path, monkeypatch, remote, source, env, api):
    site, _ = site_of(tmp_path, monkeypatch, remote, source, env)
    assert (site.api, site.path) == (api, "a/b")


@pytest.mark.parametrize(
    ("host", "source", "env", "token"),
    [
        ("github.com", {}, {}, "GITHUB_TOKEN"),
        ("github.com", {}, ACTIONS, None),
        ("github.com", {"api_url": "https://other.test/api/v3"}, {}, None),
        ("github.com", {"api_url": "http://api.github.com"}, {}, None),
        ("github.com", {"host": "github.other.test"}, {}, None),
        ("github.com", {"host": "other.ghe.com"}, {}, None),
        ("corp.ghe.com", {}, {"GH_HOST": "corp.ghe.com"}, "GITHUB_TOKEN"),
        ("github.corp.test", {}, {}, "GH_ENTERPRISE_TOKEN"),
        ("github.corp.test", {}, {"GH_HOST": "github.other.test"}, None),
        ("code.test", {}, ACTIONS | {"GH_ENTERPRISE_TOKEN": ""}, "GITHUB_TOKEN"),
        ("gitlab.com", {}, {}, "GITLAB_TOKEN"),
        ("gitlab.corp.test", {}, {}, None),
        ("gitlab.corp.test", {}, {"GITLAB_HOST": "gitlab.corp.test"}, "GITLAB_TOKEN"),
        ("gitlab.com", {}, {"GITLAB_HOST": "https://gitlab.corp.test"}, None),
    ],
)
def test_a_token_is_only_for_its_own_host(tmp_path, monkeypatch, host, source, env, token):
    tokens = {name: name for name in ("GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN")}
    site, project = site_of(tmp_path, monkeypatch, f"git@{host}:a/b", source, tokens | env)
    assert site.api and site.token(project) == (token or "", token or "")


def test_scan_create_exits_1_only_if_it_had_to_refuse_every_candidate(shop, github):
    squashed(shop, github, 1, merged_at=None)
    assert "refused 1" in shop.ber("challenge", "scan", "--create", code=1).err
    squashed(shop, github, 2)
    shop.ber("challenge", "scan", "--create")
    assert "1 existed already" in shop.ber("challenge", "scan", "--create").err


def test_scan_leaves_out_what_has_no_issue_if_prompts_must_be_issues(shop, github):
    shop.configure(source={"api_url": github.api_url}, harvest={"prompt_source": "issue"})
    github.add_issue(1, "An issue", "Text")
    squashed(shop, github, 2, message="Closes #1")
    squashed(shop, github, 3, body="What I did.")
    candidates, left_out = shop.scan()
    assert (list(candidates), left_out) == (["2"], {"3": "closes no issue that can be read"})
