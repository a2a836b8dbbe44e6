import shutil
import subprocess

import berbench
from berbench.challenges.tally import count_prompts, prompts_in_words
from tests.harvest.shop import change
from tests.prompts.test_origin import as_the_first_release_wrote_it


def counted(shop, prompts):
    counts = count_prompts(berbench.open(shop.path).project, prompts)
    return {name: count for name, count in counts.items() if count}


def test_it_counts_by_origin_and_the_thin_ones(shop):
    shop.harvest(change("cart"))
    shop.commit("Add euro prices (#8)", change("euro"))
    shop.create(8)
    prompts = {"7": shop.prompt(7), "8": shop.prompt(8)}
    assert counted(shop, prompts) == {"total": 2, "commit_messages": 2, "thin": 1}
    shop.file(7, "issue.md").write_text("Round totals when they are shown\n")
    prompts["7"] = shop.prompt(7)
    counts = count_prompts(berbench.open(shop.path).project, prompts)
    assert prompts_in_words(counts) == (
        "Prompts: 1 edited by a person, 1 from raw commit messages; none is thin."
    )
    shutil.rmtree(shop.file(8, ""))
    assert counted(shop, prompts) == {"total": 2, "edited": 1, "unknown": 1}


def test_the_second_count_runs_no_git(shop, monkeypatch):
    shop.harvest(change("cart"))
    as_the_first_release_wrote_it(shop)
    prompts = {"7": shop.prompt(7)}
    first = counted(shop, prompts)
    monkeypatch.delattr(subprocess, "Popen")
    assert counted(shop, prompts) == first == {"total": 1, "commit_messages": 1, "thin": 1}
