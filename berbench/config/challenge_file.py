"""challenge.yaml, also spelled task.yaml. The properties give one value for both spellings."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from berbench.config.model import FileModel, Many, Model, Seconds, Text, fault, under
from berbench.config.settings import Services


def _commit_id(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{7,40}", text):
        raise fault(f"'{text}' is not a commit id", "Give the id that `git rev-parse` prints.")
    return text.lower()


def _pattern(text: str) -> str:
    if not text.lstrip("!").strip() or re.search(r"(?<!\\)(\\\\)*\\$", text):
        raise fault(f"'{text}' is not a pattern", "Write it as in a .gitignore, such as tests/.")
    return text


def _as_section(prompt: object) -> object:
    return {"file": prompt} if isinstance(prompt, str) else prompt


Pattern = Annotated[Text, AfterValidator(_pattern)]
PromptFile = Annotated[str | None, under("file", Text)]


class ChallengeSource(Model):
    base_commit: Annotated[Text, AfterValidator(_commit_id)]
    remote: Text = ""
    pull_request: Text = ""
    issues: Many[Text] = ()
    issue: Many[Text] = ()
    fix_commit: Text = ""


class ChallengeEnvironment(Model):
    image: Text = ""
    """A label for people."""
    dockerfile: Text = ""
    """For this challenge alone: in its folder, or else from the repository's root."""
    build_args: dict[str, Text] = {}
    setup: Many[Text] = ()
    """Run before the agent and before grading, without network; as root in Docker."""
    services: Services = ()
    """Beside the project's. One that has the same name replaces the project's."""


class GuardSettings(Model):
    protect: Many[Pattern] = ()
    apply_patch: Text = ""


class Verify(Model):
    reward: Literal["exit_code"] = "exit_code"
    network: bool = False
    allow_hosts: Many[Text] = ()
    timeout: Annotated[Seconds, Field(json_schema_extra={"default": "10m"})] = 600.0
    guard: GuardSettings = Field(default_factory=GuardSettings.blank)
    protected_paths: Many[Pattern] = ()
    tests_patch: Text = ""
    script: Many[Text] = ()
    setup: Many[Text] = ()
    command: Many[Text] = ()
    suite: Text = ""
    """The project's wider test suite. A patch that passes the hidden tests must not break it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.refuse_both("script", "command")
        if self.guard.protect and self.protected_paths:
            raise fault("set one of 'guard.protect' and 'protected_paths'", at="protected_paths")
        if self.guard.apply_patch and self.tests_patch:
            raise fault("set one of 'guard.apply_patch' and 'tests_patch'", at="tests_patch")
        if not any(command.strip() for command in self.script + self.command):
            raise fault("has no command", "Add the tests' command, as in `script: [pytest -q]`.")
        if self.network != bool(self.allow_hosts):
            raise fault(
                "'network: true' and 'allow_hosts' go together",
                "Name the hosts that the tests need, or remove both.",
                at="network" if self.network else "allow_hosts",
            )
        return self

    @property
    def commands(self) -> tuple[str, ...]:
        return tuple(command.strip() for command in self.setup + self.script + self.command)

    @property
    def protected(self) -> tuple[str, ...]:
        return self.guard.protect or self.protected_paths


class HarvestNotes(Model):
    """How the challenge was made. None of this is in a key."""

    at: Text = ""
    title: Text = ""
    prompt_source: Text = ""
    fix_commit: Text = ""
    raw: dict[str, Text] = {}
    refs: Many[Text] = ()


class Stamp(Model):
    """How the last validation ended, in the words of `validated` or of `validation`."""

    at: Text = ""
    base_fail: bool = True
    gold_pass: bool = True
    fingerprint: Text = ""
    base_failed: bool = True
    reference_passed: bool = True

    @property
    def fix_passed(self) -> bool:
        return self.gold_pass and self.reference_passed

    @property
    def is_valid(self) -> bool:
        return self.base_fail and self.base_failed and self.fix_passed


class ChallengeFile(FileModel):
    kind: Literal["Task"] | None = None
    id: Text = ""
    """A label. The folder's name is the challenge's id."""
    source: ChallengeSource
    environment: ChallengeEnvironment = Field(default_factory=ChallengeEnvironment.blank)
    prompt: Annotated[
        PromptFile, BeforeValidator(_as_section, json_schema_input_type=PromptFile | str)
    ] = None
    timeout: Seconds | None = None
    verify: Verify
    reference: Annotated[str | None, under("patch", Text)] = None
    reference_patch: Text = ""
    harvest: HarvestNotes = Field(default_factory=HarvestNotes.blank)
    validated: Stamp | None = None
    """The opt-in to runs, written by `berbench challenge validate`."""
    validation: Stamp | None = None

    @model_validator(mode="after")
    def _one_spelling_each(self) -> Self:
        self.refuse_both("reference", "reference_patch")
        self.refuse_both("validated", "validation")
        return self

    @property
    def fix_commit(self) -> str:
        return self.harvest.fix_commit or self.source.fix_commit

    @property
    def issues(self) -> tuple[str, ...]:
        return self.source.issues + self.source.issue

    @property
    def stamp(self) -> Stamp | None:
        return self.validation or self.validated

    @property
    def opted_in(self) -> bool:
        return bool(self.stamp and self.stamp.is_valid)
