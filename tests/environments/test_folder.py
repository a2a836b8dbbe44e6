"""Derived Dockerfiles on disk, and the challenges that name them."""

import pytest

from berbench.challenges.environments import folder
from berbench.challenges.environments.commit import Choices
from berbench.config.challenge import load_challenges
from berbench.config.project import Project

CHOICES = Choices({"python": "3.12"}, date=None, pins={"python": ("six==1.16.0",)})
TEXT = "FROM python:3.12\n"


@pytest.fixture
def challenge(repo):
    repo.commit("Start", {"a.txt": "a\n"})
    repo.add_challenge("1", {"a.txt": "b\n"}, {"test.sh": "true\n"}, ["sh test.sh"])
    [made] = load_challenges(Project.load(repo.path))
    entry = {"dockerfile": folder.save(repo.path, TEXT, CHOICES), "setup": ["make"]}
    return made.record_environment(entry)


def path_of(challenge):
    return challenge.root / challenge.file.environment.dockerfile


def test_the_choices_come_back_after_a_checkout_with_crlf(challenge):
    path_of(challenge).write_bytes(TEXT.replace("\n", "\r\n").encode())
    assert folder.choices_of(challenge) == CHOICES


def test_an_edited_dockerfile_is_the_users_and_is_not_written_over(challenge):
    path_of(challenge).write_text("FROM mine\n")
    assert not folder.is_as_derived(challenge)
    assert (challenge.root / folder.save(challenge.root, TEXT, CHOICES)).read_text() == TEXT
    assert path_of(challenge).read_text() == "FROM mine\n"


def test_damaged_choices_are_passed_over(challenge):
    path_of(challenge).with_name("choices.json").write_text('{"versions": 3')
    assert folder.choices_of(challenge) is None


def test_naming_another_environment_keeps_the_rest_of_the_file(challenge):
    challenge.path.write_text(challenge.path.read_text() + "# Mine.\ntimeout: 5m\n")
    after = challenge.record_environment({"dockerfile": "Other"})
    assert after.path.read_text().endswith("  dockerfile: Other\n# Mine.\ntimeout: 5m\n")
