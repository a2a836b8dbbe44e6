"""How a repository was cloned changes no key and no result."""

from tests.support.shop import FIX, Shop, statuses


def clone_of(shop, folder, *options):
    shop.git("add", "-f", ".ber")
    shop.commit("Add the benchmark")
    shop.git("clone", "-q", *options, f"file://{shop.path}", folder)
    return Shop(folder)


def with_script(shop, content):
    shop.start("1").add_script("agent", "sh {tooldir}/agent.sh", files=["agent.sh"])
    shop.write({".ber/bench/tools/agent.sh": content})
    shop.add_experiment("e", "agent", "gold")
    return shop


def test_autocrlf_changes_no_key_and_no_verdict(shop, tmp_path):
    with_script(shop, f"{FIX}\n")
    clone = clone_of(shop, tmp_path / "clone", "--config", "core.autocrlf=true")
    for name in ("tools/agent.sh", "challenges/1/gold.patch", "challenges/1/issue.md"):
        assert b"\r\n" in (clone.bench / name).read_bytes()
    clone.run("e")
    assert clone.verdicts("e") == {"agent": "passed", "gold": "passed"}
    assert statuses(shop.plan("e", env={"BERBENCH_RESULTS": str(clone.store)})) == {"reused": 2}


def test_crlf_that_is_committed_is_content(shop, tmp_path):
    with_lf = with_script(shop, b"true\n").plan("e")["cells"][0]["key"]
    shop.write({".ber/bench/tools/agent.sh": b"true\r\n"})
    assert clone_of(shop, tmp_path / "clone").plan("e")["cells"][0]["key"] != with_lf


def with_bases(shop, count):
    """A challenge at each of `count` commits."""
    for number in range(1, count + 1):
        shop.start(str(number))
    shop.add_experiment("e", "gold")
    return shop


def test_a_shallow_clone_fetches_several_bases_at_once(shop, tmp_path):
    clone = clone_of(with_bases(shop, 4), tmp_path / "clone", "--depth=1")
    clone.git("config", "remote.origin.uploadpack", "sleep 0.3; git upload-pack")
    assert statuses(clone.run("e", "--concurrency", "4")) == {"run": 4}
    assert [cell["verdict"] for cell in clone.report("e")["cells"]] == ["passed"] * 4


def test_a_fetch_that_fails_gives_gits_reason(shop, tmp_path):
    clone = clone_of(with_bases(shop, 1), tmp_path / "clone", "--depth=1")
    (clone.path / ".git" / "shallow.lock").touch()
    assert "shallow.lock" in clone.ber("run", "e", code=1).err
