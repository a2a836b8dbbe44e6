"""The instructions for a user's coding agent: where they go, and that all they name exists."""

import re
import shlex

import click
import pytest
import yaml

from berbench import api
from berbench.cli import berbench
from berbench.config.challenge_file import ChallengeEnvironment
from berbench.config.settings import Settings
from berbench.grading.causes import CAUSES
from tests.harvest.shop import Shop

SKILL = ".claude/skills/berbench/SKILL.md"
TEXT = api.skill.text()
BLOCKS = "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL))
LINES = re.findall(r"(?m)^berbench .*", BLOCKS)


@pytest.fixture
def repo(tmp_path):
    return Shop(tmp_path / "shop")


@pytest.mark.parametrize("line", LINES + re.findall(r"`(berbench [^`]*)`", TEXT))
def test_each_command_takes_its_arguments(line):
    words = shlex.split(line)[1:]
    command = berbench
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words[0])
        assert command, f"{words[0]} is no command"
        words = words[1:]
    assert command.make_context(command.name, words).args == []


def test_the_free_commands_work_in_their_order(repo):
    repo.commit("Start", {"total.py": "VALUE = 0\n", "pyproject.toml": ""})
    for number in (123, 124):
        test = f"import total\ndef test_it():\n    assert total.VALUE == {number}\n"
        files = {"total.py": f"VALUE = {number}\n", "tests/test_total.py": test}
        repo.commit(f"Correct the total (#{number})", files)
    repo.configure(source={"provider": "none"})
    for line in LINES:
        if "--yes" not in line:
            repo.ber(*shlex.split(line)[1:])
    plan = repo.ber("run", "trial", "--dry-run", "--json").json
    assert {cell["challenge"] for cell in plan["cells"]} == {"124"}
    assert {"estimate", "detectable_gap"} <= plan.keys()


def test_each_command_that_spends_has_a_budget_and_waits_for_the_user():
    spending = [line for line in LINES if re.match("berbench (run|challenge write) ", line)]
    paid = [line for line in spending if "--dry-run" not in line]
    assert paid == [line for line in LINES if "--yes" in line] != []
    for line in paid:
        assert "--budget" in line and f"agrees to the price:\n{line}" in TEXT


def test_each_cause_and_setting_that_it_names_exists():
    causes = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (`.*?) \|", TEXT)))
    assert causes and set(causes) <= CAUSES.keys()
    known = {*ChallengeEnvironment.model_fields, *type(Settings().environment).model_fields}
    assert set(re.findall(r"`environment\.(\w+)`", TEXT)) <= known


def test_both_files_get_the_same_text_once(repo):
    repo.ber("skill", "install")
    assert repo.ber("skill", "install").out.count("up to date") == 2
    _, front, body = (repo.path / SKILL).read_text().split("---\n", 2)
    assert yaml.safe_load(front).keys() == {"name", "description"}
    assert body.strip() == (repo.path / "AGENTS.md").read_text().strip() and TEXT in body


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_rest_of_agents_md_stays_as_it_was_saved(repo, encoding):
    file = repo.path / "AGENTS.md"
    file.write_bytes("# Café\r\n".encode(encoding))
    repo.ber("skill", "install", "--for", "agents-md")
    text = file.read_bytes().decode(encoding) + "Below\r\n"
    file.write_bytes(text.replace("Never spend", "An older text").encode(encoding))
    repo.ber("skill", "install", "--for", "agents-md")
    assert file.read_bytes() == text.encode(encoding)
    assert text.startswith("# Café\r\n\r\n<!--") and not (repo.path / SKILL).exists()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({SKILL: "Mine\n"}, "not berbench's own"),
        ({"AGENTS.md": "<!-- berbench: -->\nMine\n"}, "pair"),
    ],
)
def test_nothing_is_written_if_a_users_text_could_be_lost(repo, files, said):
    repo.write(files)
    assert said in repo.ber("skill", "install", code=2).err
    found = (repo.path / name for name in (SKILL, "AGENTS.md"))
    assert [path.read_text() for path in found if path.exists()] == list(files.values())


def test_a_link_out_of_the_repository_is_not_followed(repo, tmp_path):
    (repo.path / "AGENTS.md").symlink_to(tmp_path / "other.md")
    assert "--print" in repo.ber("skill", "install", code=2).err
    assert not (tmp_path / "other.md").exists()


def test_print_writes_nothing(repo):
    assert repo.ber("skill", "install", "--print").out == TEXT
    assert not (repo.path / "AGENTS.md").exists()
