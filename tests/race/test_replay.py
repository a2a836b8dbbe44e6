"""benchmarks/replay.py, on small files of made-up results."""

import pytest

from benchmarks import replay
from berbench import UserError

HEAD = "task,config,solved,cost_usd\n"


def test_the_spend_is_a_share_of_the_full_matrix(tmp_path):
    lines = [f"{task},good,1,3\n{task},bad,0,{1 if task else ''}\n" for task in range(20)]
    (path := tmp_path / "results.csv").write_text(HEAD + "".join(lines))
    run = replay.one_run(replay.read(path), (2, 20, 5), seed=0)
    assert run == {"spend": 0.5, "same": True, "third's spend": 0.35, "third's same": True}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "no column 'task'"),
        (HEAD + "1,a,1,1\n", "two configs or more"),
        (HEAD + "1,a,yes,1\n", ":2: solved is 0 or 1"),
        (HEAD + "1,a,1,-1\n", ":2: cost_usd is an amount"),
        (HEAD + "1,a\n", ":2: a field is missing"),
        (HEAD + "1,a,1,1\n1,a,0,1\n", ":3: a has a line for 1 already"),
        (HEAD + "1,a,1,1\n2,b,0,1\n", "no task has a line for every config"),
        (HEAD + "1,a,1,\n1,b,0,\n", "fewer than two configs have a cost"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, words):
    (path := tmp_path / "results.csv").write_text(content)
    with pytest.raises(UserError, match=words):
        replay.read(path)
