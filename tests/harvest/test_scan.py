import pytest

from tests.harvest.shop import Shop, change

MERGES = {
    "1": "Merge pull request #1 from someone/master\n\nA title",
    "2": "A title (#2)",
    "3": "Merge branch 'fix' into 'main'\n\nA title\n\nCloses #90\n\nSee merge request a/b/c!3",
    "4": "Merge branch 'main' into 'main'\n\nA title\n\n"
    "See merge request https://gitlab.com/a/b/-/merge_requests/4",
    "5": "Merged in fix (pull request #5)\n\nA title\n\nApproved-by: Someone",
    "6": "Pull request #6: A title\n\nMerge in A/b from fix to main",
    "7": "Merge pull request #7 in A/b from fix to main\n\nA title",
    "8": "Merged PR 8: A title",
    "9": "Merge pull request 9 from fix into main\n\nA title",
    "10": "Merge pull request 'A title' (#10) from fix into main",
    "11": "Merge #11\n\n11: A title r=one a=two",
    "12": "Auto merge of #12 - someone:fix, r=one\n\nA title",
    "13": "Rollup merge of #13 - someone:fix, r=one\n\nA title",
}
SQUASHES = {
    "21": "A title (#21)",
    "22": "A title (!22)",
    "23": "A title\n\nPR-URL: https://github.com/example/shop/pull/23",
    "24": "A title\n\nPull Request resolved: https://github.com/example/shop/pull/24",
    "25": "A title\n\nReviewed-on: https://code.test/example/shop/pulls/25",
}


def test_knows_every_merge_style(shop):
    spans = {}
    for id, message in (MERGES | SQUASHES).items():
        if id in MERGES:
            tip = shop.branch(("Do the work", change(f"n{id}")))
            spans[id] = (shop.commit("Other work", {"other.py": id}), shop.merge(message, tip))
        else:
            spans[id] = (shop.head, shop.commit(message, change(f"n{id}")))
    candidates, left_out = shop.scan("--no-api", "--create")
    assert not left_out
    assert list(candidates) == list(spans)[::-1]
    for id, (base, fix) in spans.items():
        assert candidates[id] == {
            "id": id,
            "title": "A title",
            "date": "2020-09-13",
            "doubt": None,
            "base_commit": base,
            "fix_commit": fix,
            "test_files": [f"tests/test_n{id}.py"],
            "gold_files": [f"shop/n{id}.py"],
        }
        assert shop.prompt(id) == ("A title\n\nDo the work\n" if id in MERGES else "A title\n")


def test_walks_maintenance_branches_and_drops_their_syncs(shop):
    syncs = {
        "50": "Merge stable into main (#50)",
        "51": "Merge pull request #51 from example/1.x",
        "52": "Catch up (#52)",
    }
    for number, (id, message) in enumerate(syncs.items(), 1):
        shop.git("checkout", "-q", "-B", "side")
        if id == "52":
            shop.merge(f"Fix (#{number})", shop.branch(("Work", change(f"n{number}"))))
        else:
            shop.commit(f"Fix (#{number})", change(f"n{number}"))
        shop.git("checkout", "-q", "main")
        shop.merge(message, "side")
    shop.git("update-ref", "refs/remotes/origin/2.x", shop.branch(("Fix (#4)", change("four"))))
    shop.git("branch", "unmerged-idea", shop.branch(("Idea (#5)", change("five"))))
    backport = shop.branch(("Fix (#6)", change("six")))
    shop.git("branch", "release/3.1", backport)
    original = shop.commit("Fix (#6)", change("six"))

    candidates, left_out = shop.scan("--no-api")
    assert set(candidates) == {"1", "2", "3", "4", "6"}
    assert candidates["6"]["fix_commit"] == original
    assert set(left_out) == set(syncs) and all("branch sync" in why for why in left_out.values())


def test_accounts_for_every_pull_request_that_it_leaves_out(shop):
    shop.commit("Good (#90) (#1)", change("good"))
    shop.commit('Revert "Good (#90) (#1)" (#2)', change("undo"))
    shop.commit('Revert "Good (#1)"', change("undo_again"))
    shop.commit("No tests (#3)", {"shop/latest.py": "1"})
    shop.commit("No source (#4)", {"tests/test_more.py": "1", "CHANGES.md": "1", "docs/a.md": "1"})
    shop.commit("Wide (#5)", change("wide") | {"a.py": "", "b.py": ""})
    shop.commit("Helper (#6)", {"tests/helper.py": "1", "shop/six.py": ""})
    shop.commit("Rust (#7)", {"src/lib.rs": "/// ```\n/// it()\n/// ```\nfn it() {}\n"})
    shop.merge("Merge #8 #9", shop.branch(("Both", change("both"))))
    twice = [shop.commit("Twice (#10)", change(name)) for name in ("once", "twice")]
    shop.merge("Merge pull request #12 from a/b", shop.branch(("Fix (#11)", change("inner"))))
    shop.merge("Merge pull request #13 from a/b", shop.branch(("Fix (#13)", change("own"))))
    shop.commit("Empty (#14)")

    candidates, left_out = shop.scan("--no-api", "--max-gold-files", 2)
    assert list(candidates) == ["13", "12", "1"]
    assert candidates["13"]["fix_commit"] == shop.git("rev-parse", "HEAD^")
    reasons = {"2": "revert", "3": "no test file", "4": "only tests", "5": "--max-gold-files"}
    reasons |= {"6": "runner", "7": "documentation tests", "8": "one commit", "9": "one commit"}
    reasons |= {"10": "several commits", "11": "inside another", "14": "no test file"}
    assert set(left_out) == set(reasons)
    assert all(reason in left_out[id] for id, reason in reasons.items())

    result = shop.ber("challenge", "scan", "--no-api", "--verbose")
    assert "left out 3 (No tests): changes no test file" in result.err
    assert "Next: berbench challenge create 13" in result.err
    refusal = shop.create(10, code=2).err
    assert all(commit[:12] in refusal for commit in twice) and "--commit" in refusal


def test_bounds(shop):
    for number in (1, 2, 3):
        shop.write(change(f"n{number}"))
        shop.git("add", "-A")
        date = {"GIT_COMMITTER_DATE": f"202{number}-06-01T00:00:00Z"}
        shop.git("commit", "-qm", f"Fix (#{number})", env=date)
    shop.commit("Docs (#4)", {"README.md": "1"})
    shop.git("commit", "-q", "--amend", "--no-edit", env=date)
    assert list(shop.scan("--no-api", "--since", "2022-01-01")[0]) == ["3", "2"]
    assert list(shop.scan("--no-api", "--since", "90 years ago")[0]) == ["3", "2", "1"]
    assert list(shop.scan("--no-api", "--limit", 2)[0]) == ["3"]
    assert shop.scan("--no-api", "--limit", 2**40) == shop.scan("--no-api")
    assert list(shop.scan("--no-api", "--max", 2)[0]) == ["3", "2"]
    assert "2026-01-31" in shop.ber("challenge", "scan", "--since", "soon", code=2).err


def test_create_twice_keeps_edits_and_titles_stay_text(shop):
    shop.commit("Fix \x1b[2J it (#1)", change("one"))
    result = shop.ber("challenge", "scan", "--no-api", "--create")
    assert "\\x1b[2J" in result.out and "\x1b" not in result.text
    shop.file(1, "issue.md").write_text("Mine\n")
    assert "1 existed already" in shop.ber("challenge", "scan", "--no-api", "--create").err
    assert shop.prompt(1) == "Mine\n"


def test_a_shallow_clone_is_told_how_to_deepen(shop, tmp_path):
    for number in (1, 2, 3):
        shop.commit(f"Fix (#{number})", change(f"n{number}"))
    shop.git("clone", "-q", "--depth=2", shop.path.as_uri(), tmp_path / "shallow")
    shallow = Shop(tmp_path / "shallow")
    assert "git fetch --unshallow" in shallow.ber("challenge", "scan").err
    assert [list(part) for part in shallow.scan()] == [["3"], ["2"]]
    for number in (1, 2):
        assert "git fetch --unshallow" in shallow.create(number, code=2).err
    shallow.create(3)


@pytest.mark.parametrize("command", [["scan"], ["create", "1"]])
def test_an_empty_repository_is_named(tmp_path, command):
    assert "no commits" in Shop(tmp_path).ber("challenge", *command, "--no-api", code=2).err


def land_on(shop, day, number):
    shop.write(change(f"n{number}"))
    shop.git("add", "-A")
    shop.git("commit", "-qm", f"Fix (#{number})", env={"GIT_COMMITTER_DATE": day})


def test_until_takes_in_its_whole_day_and_dates_are_shown(shop):
    land_on(shop, "2021-06-01T00:00:00Z", 1)
    land_on(shop, "2021-06-01T23:59:59Z", 2)
    land_on(shop, "2021-06-02T00:00:00Z", 3)
    day = ("--since", "2021-06-01", "--until", "2021-06-01")
    candidates, left_out = shop.scan("--no-api", *day)
    assert [(id, each["date"]) for id, each in candidates.items()] == [
        ("2", "2021-06-01"),
        ("1", "2021-06-01"),
    ]
    assert not left_out
    assert "3   2021-06-02" in shop.ber("challenge", "scan", "--no-api").out


def test_a_period_that_ends_before_it_starts_is_refused(shop):
    period = ("--since", "2022-01-01", "--until", "2021-01-01")
    assert "Swap" in shop.ber("challenge", "scan", *period, code=2).err


def test_a_period_does_not_hide_another_claim_to_the_same_number(shop):
    land_on(shop, "2021-06-01T00:00:00Z", 1)
    shop.write(change("again"))
    land_on(shop, "2022-06-01T00:00:00Z", 1)
    assert "several commits" in shop.scan("--no-api", "--since", "2022-01-01")[1]["1"]


def test_a_tree_that_is_missing_stops_the_scan(shop):
    for number in (1, 2, 3):
        shop.commit(f"Fix it (#{number})", change(f"part{number}"))
    tree = shop.git("rev-parse", "HEAD^{tree}")
    (shop.path / ".git/objects" / tree[:2] / tree[2:]).unlink()
    assert "git lacks a commit's tree" in shop.ber("challenge", "scan", "--no-api", code=1).err
