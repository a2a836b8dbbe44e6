"""`berbench init` and `berbench doctor`: setting a repository up, and checking the set-up."""

import logging
from collections.abc import Callable
from pathlib import Path

from berbench.agents.lock import write_lock
from berbench.api import challenges, experiments
from berbench.api.arguments import require_choice
from berbench.api.bench import Bench
from berbench.challenges.scaffold import remote_url, starting_files
from berbench.config.files import write_atomically
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.doctor.checks import Diagnosis, examine
from berbench.doctor.live import Probe, describe, in_words, plan_probes, send
from berbench.errors import BerbenchError
from berbench.git import Remote
from berbench.models.ledger import Total
from berbench.records.recipe import SandboxKind

__all__ = [
    "Diagnosis",
    "Probe",
    "SandboxKind",
    "check_live",
    "doctor",
    "in_words",
    "init",
]

log = logging.getLogger(__name__)


def init(
    bench: Bench,
    *,
    sandbox: SandboxKind | None = None,
    remote: str | None = None,
    on_file: Callable[[Path, bool], object] = lambda path, written: None,
    dockerfile: bool = True,
) -> list[Path]:
    """Writes the starting files that are missing, and gives their paths. It replaces none.

    `remote` names the git remote that has the pull requests. `on_file` is called with each
    starting file, and with whether it was written or kept. Without `dockerfile`, it leaves the
    environments to `setup`.
    """
    if sandbox is not None:
        require_choice("sandbox", sandbox, SandboxKind)
    project = bench.project
    written = []
    for path, text in starting_files(project, sandbox, remote).items():
        if not dockerfile and path == project.root / project.settings.dockerfile:
            continue
        if not (path.exists() or path.is_symlink()):
            write_atomically(path, text)
            written.append(path)
        on_file(path, path in written)
    if write_lock(project):
        written.append(project.lock_path)
    on_file(project.lock_path, project.lock_path in written)
    _advise(project, sandbox, remote)
    return written


def _advise(project: Project, sandbox: SandboxKind | None, remote: str | None) -> None:
    """Logs what the user should change in the settings. `project` is from before `init`."""
    url = remote_url(project, remote)
    config = project.where()
    if project.project_file:
        if sandbox and sandbox != project.settings.sandbox:
            log.warning(f"--sandbox was not applied: set `sandbox: {sandbox}` in {config}.")
        if url != project.remote_url:
            log.warning(f"--remote was not applied: set `source` in {config}.")
    elif not Remote.parse(url):
        log.info("No remote on a forge was found, so challenges will come from local history.")
    elif not remote and project.remotes.get("upstream", url) != url:
        log.info(f"If the pull requests are on 'upstream', set `source` to it in {config}.")


def doctor(
    bench: Bench, *, on_diagnosis: Callable[[Diagnosis], object] = lambda diagnosis: None
) -> list[Diagnosis]:
    """Checks everything that a run needs. It spends nothing and reaches no model.

    A check that fails is a result, not an exception. `on_diagnosis` gets each as it is made.
    """
    diagnoses = []
    for diagnosis in examine(bench.project):
        on_diagnosis(diagnosis)
        diagnoses.append(diagnosis)
    return diagnoses


def check_live(
    bench: Bench,
    experiment: str | None = None,
    *,
    confirm: Callable[[list[Probe], str], object] = lambda probes, summary: None,
    on_diagnosis: Callable[[Diagnosis], object] = lambda diagnosis: None,
) -> tuple[list[Diagnosis], Total]:
    """Tries the forge, and an experiment's keys and models or those of all. That costs money.

    `confirm` first gets the requests and their price in words, and cancels by raising. Gives what
    each showed, and the spend. A request that fails is a result, not an exception.
    """
    names = list(experiments.paths(bench)) if experiment is None else [experiment]
    configs = (config for name in names for config in experiments.load(bench, name).configs)
    steps = (step for config in configs for step in config.steps)
    probes, untried = plan_probes(bench.project, steps)
    rates = load_rates(bench.project)
    confirm(probes, "\n".join(describe(probes, rates)))
    diagnoses = []
    spent = Total()

    def note(diagnosis: Diagnosis) -> None:
        on_diagnosis(diagnosis)
        diagnoses.append(diagnosis)

    for probe in probes:
        diagnosis, cost = send(probe, rates)
        spent += cost
        note(diagnosis)
    for diagnosis in untried:
        note(diagnosis)
    try:
        note(Diagnosis("forge", "ok", challenges.check_forge(bench)))
    except BerbenchError as error:
        note(Diagnosis("forge", "failed", error.message, error.hint, "forge"))
    return diagnoses, spent
