from berbench.records.usage import ModelUsage, Tokens, Usage
from berbench.report.estimate import Estimator
from tests.report.bench import Bench


def test_estimates_come_from_measured_takes_of_the_same_config(repo):
    bench = Bench(repo, "a", "unpriced", "cut-off", "never", "gold", challenges=3, attempts=2)
    bench.fill("a", "P", cost=1, step={"seconds": 10})
    bench.fill("a", "- F", cost=3, step={"seconds": 30})
    bench.fill("a", "-E - E", cost=50)
    bench.fill("unpriced", "P", cost=None)
    bench.fill("cut-off", "P", cost=1)
    partly = ModelUsage(model="m", tokens=Tokens(output=9), builtin_usd={"output": 7})
    bench.fill("cut-off", "- T", usage=Usage(models=(partly,), complete=False))
    repo.write({".ber/bench/challenges/1/issue.md": "A new prompt, and so new keys.\n"})
    bench.load()
    estimator = Estimator(bench.store, {})

    def expected(config, challenge):
        cell = bench.cells[config, challenge, 2]
        return estimator.cost_usd(cell), estimator.seconds(cell)

    assert expected("a", "1") == (1, 10)
    assert expected("a", "3") == (2, 20)
    assert expected("unpriced", "2") == (None, 60)
    assert expected("cut-off", "3") == (4, 60)
    assert expected("never", "1") == (None, None)
    assert expected("gold", "1") == (0, 0)
