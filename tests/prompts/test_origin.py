import json
import os
import re
import shutil
import subprocess
import unicodedata

import pytest

import berbench
from berbench import api
from berbench.challenges.origin import prompt_origin
from tests.harvest.shop import change

MESSAGE = "Round totals (#7)\n\nThey had three decimals.\nSee #7 for more.\n\nRefunds too, señor."
APPENDIX = (
    '\n## Interface\n\nUse these new names:\n\n- `VALUE`\n\nUse these exact texts:\n\n- "a b"\n'
)


def origin(shop):
    [challenge] = api.challenges.load(berbench.open(shop.path))
    return prompt_origin(challenge)


def as_the_first_release_wrote_it(shop):
    file = shop.file(7, "challenge.yaml")
    file.write_text(re.sub(r"  raw:\n.*\n", "", file.read_text()))


@pytest.fixture(params=["today", "first release"])
def made(shop, request):
    shop.harvest(change("cart"), MESSAGE)
    if request.param == "first release":
        as_the_first_release_wrote_it(shop)
    return shop


@pytest.fixture
def old_issue(shop):
    shop.harvest(change("cart"))
    as_the_first_release_wrote_it(shop)
    file = shop.file(7, "challenge.yaml")
    file.write_text(file.read_text().replace("commit_messages", "issue"))
    save(shop, "# Totals\n\nThey are wrong.\n")
    return shop


def save(shop, text, seconds_later=0):
    path = shop.file(7, "issue.md")
    path.write_bytes(text.encode())
    moment = shop.file(7, "gold.patch").stat().st_mtime + seconds_later
    os.utime(path, (moment, moment))


def test_each_kind_of_edit_is_seen_and_so_is_undoing_it(made):
    text = made.prompt(7)
    for edited in (
        text + "Use two.\n",
        text.replace("three", "many"),
        text.partition("Refunds")[0],
    ):
        save(made, edited)
        assert origin(made) == "edited"
    save(made, text, seconds_later=60)
    assert origin(made) == "commit_messages"


def test_how_the_file_is_saved_is_no_edit(made):
    for text in (made.prompt(7), made.prompt(7) + APPENDIX):
        save(made, "\ufeff" + unicodedata.normalize("NFD", text).replace("\n", " \r\n") + "\r\n")
        assert origin(made) == "commit_messages"


def test_what_lint_appends_is_no_edit_until_someone_changes_it(made):
    made.ber("challenge", "lint", "--fix")
    assert "`VALUE`" in made.prompt(7) and origin(made) == "commit_messages"
    save(made, made.prompt(7).replace("VALUE", "AMOUNT"))
    assert origin(made) == "edited"
    path = made.file(7, "prompt.json")  # a formatter puts its keys in another order
    notes = json.loads(path.read_text())
    path.write_text(json.dumps(notes | {"origins": dict(reversed(notes["origins"].items()))}))
    assert origin(made) == "edited"


def test_git_is_asked_once_about_a_prompt_without_notes(shop, monkeypatch):
    shop.harvest(change("cart"), MESSAGE)
    as_the_first_release_wrote_it(shop)
    save(shop, "Use two decimals.\n")
    [challenge] = api.challenges.load(berbench.open(shop.path))
    hidden = (shop.path / ".git/objects").rename(shop.path / "objects")
    assert prompt_origin(challenge) == "commit_messages"  # git fails, which is not remembered
    hidden.rename(shop.path / ".git/objects")
    assert prompt_origin(challenge) == "edited"
    monkeypatch.delattr(subprocess, "Popen")
    assert prompt_origin(challenge) == "edited"


def test_what_the_first_releases_lint_appends_is_no_edit(made):
    save(made, made.prompt(7) + APPENDIX, seconds_later=60)
    assert origin(made) == "commit_messages"


def test_an_edit_stays_one_after_lint_has_fixed_it(old_issue):
    save(old_issue, "# Totals\n\nRound them.\n", seconds_later=60)
    old_issue.ber("challenge", "lint", "--fix")
    assert origin(old_issue) == "edited"


def test_an_old_issue_shows_an_edit_by_its_time_or_its_form(old_issue):
    assert origin(old_issue) == "issue"
    save(old_issue, "# Totals\n\nRound them.\n", seconds_later=60)
    assert origin(old_issue) == "edited"
    save(old_issue, "Round them.\n")
    assert origin(old_issue) == "edited"


def test_an_old_issue_shows_an_edit_by_its_history(old_issue):
    old_issue.git("add", "-f", ".ber")
    old_issue.commit("Add a challenge")
    assert origin(old_issue) == "issue"
    save(old_issue, "# Totals\n\nRound them.\n")
    old_issue.commit("Mend its prompt")
    assert origin(old_issue) == "edited"


def test_without_history_the_source_stands(made):
    shutil.rmtree(made.path / ".git")
    assert origin(made) == "commit_messages"


def test_a_challenge_that_was_written_by_hand_is_a_persons(shop):
    shop.add_challenge("7", {"a.py": "1"}, {"test_a.py": "1"}, "true")
    assert origin(shop) == "edited"


@pytest.mark.parametrize("name", ["issue.md", "prompt.json"])
def test_a_file_over_the_limit_is_refused_by_name(shop, name):
    shop.harvest(change("cart"))
    shop.file(7, name).write_text(" " * 2**20 + "{}")
    refusal = shop.ber("challenge", "lint", code=2).err
    assert f"{name}: larger than the limit of 1" in refusal
