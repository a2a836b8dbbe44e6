import pytest

from tests.export.conftest import lines
from tests.support.shop import FIX, hidden_test


@pytest.fixture
def export(shop, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM base\nCOPY . /workspace\n")

    def export(*args, output="deep/out", **options):
        flags = ["--dockerfile", tmp_path / "Dockerfile", "-o", tmp_path / output]
        return shop.ber("export", *args, *flags, **options)

    return export


def test_what_is_left_out_is_named_and_only_an_untouched_export_is_replaced(shop, export, tmp_path):
    out = tmp_path / "deep" / "out"
    shop.start("a", "b")
    shop.add_challenge("draft", {"a.txt": "fixed\n"}, {"t": "t"}, "false")
    assert "--dockerfile FILE" in shop.ber("export", "harbor", "-o", out, code=2).err
    assert "nothing was written" in export("harbor", code=1).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["Dockerfile", "shop"]

    shop.ber("challenge", "validate", "a", "--repeat", 1)
    said = export("harbor", code=1).err
    assert "left out: draft" in said and "challenge b: there is no proof" in said
    assert "Not proved on this Dockerfile: a" in said and "Next: harbor run" in said
    assert [path.name for path in out.glob("[!.]*")] == ["example__shop-a"]

    export("swebench", "a")
    assert not (out / "example__shop-a").exists()
    (out / "instances.jsonl").write_text("mine")
    assert "instances.jsonl has changed" in export("harbor", "a", code=2).err
    assert (out / "instances.jsonl").read_text() == "mine"
    assert (
        "out/.berbench-export.json was not written" in export("harbor", output="deep", code=2).err
    )
    assert "current folder" in export("harbor", output="shop", code=2).err


def test_predictions_are_the_takes_that_count_less_what_is_not_text(shop, export, tmp_path):
    shop.start("a")
    tests = {"tests/a.sh": hidden_test("a.txt")}
    fix = {"a.txt": "fixed\n", "é.txt": b"caf\xe9\n"}
    shop.add_challenge("latin", fix, tests, "sh tests/a.sh", validated={})
    shop.add_script("dated", f"{FIX}; date +%N > stamp")
    shop.add_script("latin", f"{FIX}; printf 'caf\\351\\n' > menu.txt")
    shop.add_experiment("two", "dated", "latin", attempts=2)
    shop.ber("challenge", "validate", "--repeat", 1)
    for fresh in ([], ["--fresh"]):
        shop.ber("run", "two", "--challenge", "a", *fresh)
    shop.add_experiment("two", "dated", "latin", "noop", attempts=2)

    said = export("swebench", "--experiment", "two", code=1).err
    assert "challenge latin: its reference patch is not UTF-8" in said
    assert "patch of a latin #2: it is not UTF-8 in menu.txt" in said
    assert "No patch is stored for 2 cells: a noop #1, a noop #2" in said
    out = tmp_path / "deep" / "out"
    assert [path.name for path in (out / "images").iterdir()] == ["example__shop-a"]
    files = {path.name: lines(path) for path in (out / "predictions").iterdir()}
    assert {name: [each["model_name_or_path"] for each in files[name]] for name in files} == {
        "dated.1.jsonl": ["dated.1"],
        "dated.2.jsonl": ["dated.2"],
    }
    latest = [take for take in shop.takes() if take["config"] == "dated" and take["generation"]]
    assert {each[0]["model_patch"] for each in files.values()} == {
        (take["path"] / "agent.patch").read_text() for take in latest
    }
    export("harbor", "latin")
    assert b"caf\xe9" in (out / "example__shop-latin/solution/reference.patch").read_bytes()
