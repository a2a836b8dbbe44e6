import random
from collections import Counter

from berbench.config.project import Project
from berbench.plan.cells import load_matrix


def test_shards_are_disjoint_whole_and_even_for_every_config(shop):
    shop.start(*"12345")
    draw = random.Random(5)
    for _ in range(12):
        tools, count = ["gold", "noop"][: draw.randint(1, 2)], draw.randint(1, 24)
        shop.add_experiment("e", *tools, attempts=draw.randint(1, 4))
        matrix = load_matrix(Project.find(shop.path), "e")
        parts = [matrix.part(index + 1, count).cells for index in range(count)]
        assert Counter(cell for part in parts for cell in part) == Counter(matrix.cells)
        assert max(map(len, parts)) - min(map(len, parts)) <= 1
        for part in parts:
            shares = [sum(cell.config is config for cell in part) for config in matrix.configs]
            assert max(shares) - min(shares) <= 1


def test_shards_on_separate_machines_add_up_to_the_experiment(team):
    team.start("1", attempts=2)
    for index, own in ((1, 1), (2, 1), (3, 0)):
        said = team.machine(f"job-{index}").ber("run", "e", "--shard", f"{index}/3").out
        assert f"{own} of {own} cells have a result" in said
    last = team.machine("last", key="")
    assert last.run() == {"fetch": 2} and last.run("--shard", "2/3") == {"reused": 1}
    assert team.bell.starts == {"1-1": 1, "1-2": 1}
    assert "1/4 to 4/4" in last.ber("run", "e", "--shard", "0/3", code=2).err
