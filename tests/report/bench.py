"""A repository whose store is filled directly, with no agent and no sandbox."""

import json

import berbench
from berbench import api
from berbench.config.project import Project
from berbench.plan.cells import load_matrix
from berbench.quality.stored import assessment_id, terms_of
from berbench.records.base import digest, new_id, now
from berbench.records.grade import Grade
from berbench.records.quality import Assessment, Quality
from berbench.records.run import Run, RunCell
from berbench.records.take import Fault, StepResult, Take
from berbench.records.usage import ModelUsage, Tokens, Usage
from berbench.store import Store, layout
from berbench.store.kinds import QUALITY

OUTCOMES = {"P": "passed", "F": "failed", "N": "no_changes", "T": "failed"}
PATCH = "--- a/shop.py\n+++ b/shop.py\n@@ -1 +1 @@\n-total = 0\n+total = {}\n"
HOSTILE = (
    "=1+1;@SUM(1) <img src=x onerror=alert(1)></script><script>alert(1)</script> \x1b]0;title\x07"
    "\x1b[2J\u202e\r\n\n# ![x](https://x.invalid) | **bold** `code` @team #12"
)


class Bench:
    """The experiment `exp`, of these blocks. A name that is no built-in's becomes a script."""

    def __init__(self, repo, *blocks, challenges=2, attempts=1):
        self.repo = repo
        repo.configure()
        for block in blocks:
            if isinstance(block, str) and block not in ("gold", "noop"):
                repo.add_script(block, f"echo {digest(block)}")
        repo.add_experiment("exp", *blocks, attempts=attempts)
        for number in range(1, challenges + 1):
            self.add_challenge(number)
        self.touched = []

    def add_challenge(self, number, title="", reference=None):
        folder = f".ber/bench/challenges/{number}"
        self.repo.write(
            {
                f"{folder}/challenge.yaml": f"""\
                    source: {{base_commit: {"a" * 40}}}
                    verify: {{script: [pytest], guard: {{apply_patch: tests.patch}}}}
                    validated: {{at: 2026-08-01T10:48:30Z, base_fail: true, gold_pass: true}}
                    harvest: {{title: {json.dumps(title)}}}
                    """,
                f"{folder}/issue.md": f"Fix bug {number}.\n",
                f"{folder}/gold.patch": reference or PATCH.format(f"reference({number})"),
                f"{folder}/tests.patch": PATCH.format("tested"),
            }
        )

    @property
    def project(self):
        return Project.load(self.repo.path)

    def load(self):
        self.store = Store(self.project.results, print)
        self.terms = terms_of(self.project.settings)
        self.matrix = load_matrix(self.project, "exp")
        self.cells = {(c.config.name, c.exam.id, c.attempt): c for c in self.matrix.cells}

    def fill(self, config, results, **details):
        """`results` has a word for each challenge and a letter for each attempt: Passed, Failed,
        No changes, Timed out, Error, Ungraded, or - for never tried."""
        self.load()
        return [
            self.add(self.cells[config, str(challenge), attempt], letter, **details)
            for challenge, word in enumerate(results.split(), 1)
            for attempt, letter in enumerate(word, 1)
            if letter != "-"
        ]

    def add(self, cell, letter, cost=1.0, usage=None, files=None, step=(), grade=(), **fields):
        used = ModelUsage(model="m", tokens=Tokens(input=100, cache_read=900, output=234))
        steps = [
            {"name": each.name, "tool": each.tool.name, "seconds": 60}
            | {"ending": {"T": "timeout", "E": "fault"}.get(letter, "finished")}
            | {"usage": usage or Usage(models=(used,), tool_cost_usd=cost), **dict(step)}
            for each in cell.config.steps
        ]
        files = {layout.PATCH: PATCH.format("attempted"), **(files or {})}
        fault = Fault(kind="rate_limit", message="429 from the API") if letter == "E" else None
        take = Take(
            id=new_id(),
            key=cell.key,
            challenge=cell.exam.id,
            config=cell.config.name,
            started_at=now(),
            berbench="0",
            steps=tuple(StepResult(**each) for each in steps),
            **{"fault": fault, "lines_changed": 2, **fields},
        )
        # Written in place: the store's own way syncs every file, which thousands cannot wait for.
        self.store.create()
        paths, grader = self.store.paths, cell.exam.grader.key
        _write(paths.recipe(cell.key), cell.recipe_json)
        log = files.pop(layout.TEST_LOG, "1 test ran\n")
        for name, text in {**files, layout.TAKE_RECORD: take.model_dump_json()}.items():
            _write(paths.take(cell.key, take.id) / name, text)
        if letter in OUTCOMES:
            common = {"take": take.id, "grader": grader, "proof": "p", "created_at": now()}
            record = Grade(verdict=OUTCOMES[letter], **common, **dict(grade))
            folder = paths.grade(cell.key, take.id, grader)
            _write(folder / layout.GRADE_RECORD, record.model_dump_json())
            _write(folder / layout.TEST_LOG, log)
        self.touched.append((cell, take))
        return take

    def end_run(self, **fields):
        """Records a run of all that was added since the last one."""
        cells = [
            RunCell(
                key=cell.key,
                grader=cell.exam.grader.key,
                challenge=cell.exam.id,
                config=cell.config.name,
                attempt=cell.attempt,
                status="run",
                take="" if take.fault else take.id,
                made=(take.id,),
                error=take.fault.verdict if take.fault else "",
                message=take.fault.message if take.fault else "",
            )
            for cell, take in self.touched
        ]
        labels = tuple(config.label for config in self.matrix.configs)
        run = Run(
            id=new_id(),
            experiment="exp",
            started_at=now(),
            seconds=5,
            configs=labels,
            cells=cells,
            **fields,
        )
        self.store.add_run(run)
        self.touched = []
        return run.id

    def assess(self, take, notes=(), **facts):
        grader = self.cells[take.config, take.challenge, 1].exam.grader.key
        id = assessment_id(take.id, self.terms)
        record = Assessment(id=id, grader=grader, quality=Quality(**facts), notes=notes)
        folder = self.store.paths.root / QUALITY.name(grader, id)
        _write(folder / QUALITY.record_file, record.model_dump_json())

    def built(self):
        return berbench.open(self.repo.path).report("exp")

    def write(self, kind, report=None):
        return api.reports.write(berbench.open(self.repo.path), report or self.built(), kind)

    def view(self, kind):
        """The report in the terminal or as a file, on one line."""
        if kind == "terminal":
            return " ".join(api.reports.render(self.built()).split())
        return " ".join(self.write(kind).read_text().split())

    def text(self, *args):
        """The terminal report on one line, so that wrapping does not matter."""
        return " ".join(self.repo.ber("report", *(args or ["exp"])).out.split())


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def results(passed, of, failed_first=0):
    return " ".join("F" * failed_first + "P" * passed + "F" * (of - passed - failed_first))


def rows(report):
    return {row["config"]: row for row in report["leaderboard"]}
