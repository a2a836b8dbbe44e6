"""An exported grader lays hidden tests into a source file, as a run here does."""

from tests.export.conftest import lines
from tests.export.test_swebench import evaluate
from tests.harvest.shop import Shop
from tests.support.sandboxes import require_bubblewrap
from tests.support.services import BASE_IMAGE

# In place of cargo, which the image lacks: it needs the fix and the hidden test in one file.
COMMAND = "grep -q 'fn fixed' src/lib.rs && grep -q 'fn hidden' src/lib.rs"


def test_tests_inside_a_source_file_are_carried(tmp_path, build):
    require_bubblewrap()
    shop = Shop(tmp_path / "shop")
    shop.commit("Start", {"Cargo.toml": "", "src/lib.rs": "fn old() {}\n"})
    right = shop.patch({"src/lib.rs": "fn fixed() {}\n"}).decode()
    cheat = shop.patch({"src/lib.rs": "#[test]\nfn fixed() {}\n"}).decode()
    shop.configure(harvest={"test_command": COMMAND})
    shop.harvest({"src/lib.rs": "fn fixed() {}\n#[test]\nfn hidden() {}\n"})
    shop.ber("challenge", "validate", "--repeat", 1)
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nCOPY . /workspace\n")

    shop.ber("export", "swebench", "-o", tmp_path / "out", "--dockerfile", tmp_path / "Dockerfile")

    (instance,) = lines(tmp_path / "out" / "instances.jsonl")
    image = build(tmp_path / "out" / "images" / instance["instance_id"])
    assert evaluate(image, instance, right) == []
    assert evaluate(image, instance, cheat) == ["berbench::verdict"]
