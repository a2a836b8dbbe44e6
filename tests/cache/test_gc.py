"""`cache gc` lists first, and keeps what was paid for."""

import os
import secrets
import subprocess

from berbench.sandbox.docker.volumes import volume_name
from berbench.store import Store, engine_items
from tests.support.sandboxes import require_docker


def test_takes_go_only_when_asked_for_and_confirmed(team):
    team.start("1")
    machine = team.machine("first")
    machine.run()
    team.shop.edit("challenges/1/issue.md", "quickly", "slowly")
    machine.run()
    left = {age: team.cache / f"files/cells/{'0' * 32}/takes/{age}/1/f" for age in ("old", "new")}
    for path in left.values():
        path.parent.mkdir(parents=True)
        path.write_text("an upload that died, or is under way")
    os.utime(left["old"], (0, 0))

    def takes():
        return len(machine.takes()), len(team.cached("manifests/cells/*/takes/*"))

    everything = ["--unused-takes", "store", "--unused-takes", "cache"]
    listed = machine.ber("cache", "gc", *everything, stdin="y\n")
    assert "unfinished upload" in listed.out and "Nothing was deleted" in listed.err
    assert left["old"].exists() and takes() == (2, 2)
    machine.ber("cache", "gc", "--yes")
    assert (left["old"].exists(), left["new"].exists(), takes()) == (False, True, (2, 2))
    machine.ber(
        "cache", "gc", "--yes", *everything, env={"BERBENCH_CACHE_MODE": "read-only"}, code=2
    )
    machine.ber("cache", "gc", "--yes", *everything)
    assert takes() == (1, 1) and machine.plan() == [("1", "reused")]


def test_only_this_stores_unused_images_and_volumes_go(team):
    require_docker()
    team.start("1", sandbox="docker").use_docker()
    builder, borrower = team.machine("builder"), team.machine("borrower")
    builder.ber("challenge", "validate", "--repeat", "1")
    borrower.ber("challenge", "validate")
    (image,) = team.docker("images", "-q")
    assert "nothing to delete" in builder.ber("cache", "gc", "--yes").out

    name = f"made-up-cli-{secrets.token_hex(8)}"
    labels = ["--label", team.label, "--label", "run.ber.bench=mount"]
    subprocess.run(["docker", "volume", "create", *labels, volume_name(name)], check=True)
    item = engine_items.EngineItem(kind="volume", name=name, purpose="codex 0.1.0")
    engine_items.note(Store(builder.store, print), item)
    team.use_docker("ENV NEWER=1\n")
    assert "nothing to delete" in borrower.ber("cache", "gc", "--yes").out
    said = builder.ber("cache", "gc", "--yes").out
    assert image in said and name in said
    assert not team.docker("images", "-q") and not team.docker("volume", "ls", "-q")
