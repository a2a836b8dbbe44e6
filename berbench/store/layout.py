"""Where everything lies in the results directory. specs/store.md publishes this."""

import json
import os
import shlex
from pathlib import Path

from berbench.errors import UserError

FORMAT = 1

RECIPE = "cell.json"
TAKE_RECORD = "take.json"
PATCH = "agent.patch"
PRE_PATCH = "pre.patch"
EGRESS_LOG = "egress.jsonl"
GRADE_RECORD = "grade.json"
TEST_LOG = "tests.log"
FIRST_TRY_LOG = "first-try.log"
CONTROL_LOG = "control.log"
BASE_LOG = "base.log"
SUITE_LOG = "suite.log"
SUITE_CONTROL_LOG = "suite-control.log"
SUITE_RECORD = "suite.json"
PROOF_RECORD = "proof.json"
GRADER_RECORD = "grader.json"
RUN_RECORD = "run.json"
PROMPT_RECORD = "prompt.json"
REQUEST = "request.md"
REPLY = "reply.md"

# In a step's folder.
STDOUT = "stdout.log"
STDERR = "stderr.log"
REQUESTS = "requests.jsonl"
STEP_PATCH = "step.patch"
HANDOVER = "handover"
ARTIFACTS = "artifacts"


def step_folder(take_folder: Path, index: int, name: str) -> Path:
    return take_folder / "steps" / f"{index}-{name}"


class Layout:
    """The paths of one results directory."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._cells = str(self.cells)

    @property
    def marker(self) -> Path:
        return self.root / "store.json"

    @property
    def cells(self) -> Path:
        return self.root / "cells"

    @property
    def validations(self) -> Path:
        return self.root / "validations"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def damaged(self) -> Path:
        return self.root / "damaged"

    @property
    def staging(self) -> Path:
        return self.root / "tmp"

    @property
    def engine_items(self) -> Path:
        return self.root / "docker"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger"

    def account(self, key: str, id: str) -> Path:
        return self.ledger / f"{key}-{id}.jsonl"

    def lock(self, key: str) -> Path:
        return self.root / "locks" / key

    def unfinished_fresh(self, selection: str) -> Path:
        return self.root / "fresh" / selection

    def recipe(self, key: str) -> Path:
        return self.cells / key / RECIPE

    def take(self, key: str, take: str) -> Path:
        return Path(self.takes(key), take)

    def grades(self, key: str) -> Path:
        return self.cells / key / "grades"

    def grade(self, key: str, take: str, grader: str, id: str = "") -> Path:
        if id:
            return Path(self.regrades(key), f"{take}-{grader}-{id}")
        return self.grades(key) / f"{take}-{grader}"

    def proof(self, grader: str, proof: str) -> Path:
        return self.validations / grader / proof

    # These are strings: a plan asks for them once a cell, and pathlib would triple its time.
    def takes(self, key: str) -> str:
        return f"{self._cells}/{key}/takes"

    def regrades(self, key: str) -> str:
        return f"{self._cells}/{key}/regrades"

    def verdict(self, key: str, grader: str) -> str:
        return f"{self._cells}/{key}/verdict-{grader}.json"

    def check_format(self) -> None:
        """Raises UserError unless the directory is absent, empty, or a store of this format."""
        try:
            names = {name for name in os.listdir(self.root) if name[0] != "."} - {"lost+found"}
        except FileNotFoundError:
            return
        except OSError as error:
            raise UserError(
                f"The results directory {self.root} cannot be opened: {error.strerror}.",
                "Choose another with `results:` in config.yaml, or with BERBENCH_RESULTS.",
            ) from None
        if not names:
            return
        if self.marker.name not in names:
            raise UserError(
                f"{self.root} has no store.json: it holds results in an older layout, "
                "whose keys cannot be matched, or something else. Nothing was deleted.",
                f"If they are old results, remove them: rm -rf {shlex.quote(str(self.root))}\n"
                "Or choose another directory with `results:` in config.yaml.",
            )
        try:
            found = int(json.loads(self.marker.read_bytes())["format"])
        except (ValueError, TypeError, KeyError):
            raise UserError(
                f"{self.marker} is damaged, so the store's format is unknown.",
                f'If this release wrote the store, put back the line {{"format": {FORMAT}}}.',
            ) from None
        if found != FORMAT:
            raise UserError(
                f"{self.root} has store format {found}, and this release reads format {FORMAT}.",
                "To open it, upgrade berbench.",
            )
