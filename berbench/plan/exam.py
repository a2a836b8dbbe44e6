"""A challenge with its recipes: all that is needed to set it and to mark it, and no paths."""

from dataclasses import dataclass
from pathlib import Path

from berbench.config.challenge import Challenge
from berbench.config.files import read_text, shown
from berbench.config.project import Project
from berbench.config.settings import OWN_SANDBOXES
from berbench.errors import UserError
from berbench.plan.hosts import checked_hosts
from berbench.records.base import digest
from berbench.records.recipe import Environment, Grader, Problem, Resources

GRADER_REVISION = 1  # raised only when verdicts would differ; it regrades, and starts no agent


@dataclass(frozen=True, eq=False)
class Exam:
    id: str
    problem: Problem
    grader: Grader
    tests_patch: bytes
    reference_patch: bytes
    prompt: str  # as typed

    @property
    def environment(self) -> Environment:
        return self.problem.environment


def exam_of(project: Project, challenge: Challenge) -> Exam:
    """Reads a challenge's files into its recipes."""
    file = challenge.file
    settings = project.settings
    environment = _environment(project, challenge)
    problem = Problem(
        environment=environment,
        prompt=challenge.prompt.rstrip() + "\n",  # editors add and drop blank lines at the end
        timeout_seconds=file.timeout or settings.defaults.cell_timeout,
    )
    hosts = file.verify.allow_hosts
    grader = Grader(
        environment=environment,
        revision=GRADER_REVISION,
        tests_patch=digest(challenge.tests_patch),
        reference_patch=digest(challenge.reference_patch),
        commands=file.verify.commands,
        timeout_seconds=file.verify.timeout,
        protected=_in_order(file.verify.protected),
        allow_hosts=hosts and checked_hosts(project, hosts, file.where("verify", "allow_hosts")),
        suite=file.verify.suite.strip(),
    )
    return Exam(
        id=challenge.id,
        problem=problem,
        grader=grader,
        tests_patch=challenge.tests_patch,
        reference_patch=challenge.reference_patch,
        prompt=challenge.prompt,
    )


def _environment(project: Project, challenge: Challenge) -> Environment:
    own = challenge.file.environment
    limits = project.settings.defaults.resources
    sandbox = project.settings.sandbox
    plugin = "" if sandbox in OWN_SANDBOXES else sandbox
    uses_dockerfile = sandbox == "docker"
    if plugin:  # it is given the Dockerfile if there is one, and may need none
        has_usual = (project.root / project.settings.dockerfile).is_file()
        uses_dockerfile = has_usual or bool(own.dockerfile)
    return Environment(
        base_commit=challenge.base_commit,
        sandbox="local" if sandbox == "local" else "docker",
        sandbox_plugin=plugin,
        resources=Resources(cpus=limits.cpus, memory_bytes=limits.memory, pids=limits.pids),
        dockerfile=read_text(dockerfile_path(project, challenge)) if uses_dockerfile else "",
        build_args=own.build_args if uses_dockerfile else {},
        setup=tuple(command.strip() for command in own.setup),
    )


def _in_order(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """The order of patterns has meaning only when one of them is negated."""
    return patterns if any(p.startswith("!") for p in patterns) else tuple(sorted(set(patterns)))


def dockerfile_path(project: Project, challenge: Challenge | None = None) -> Path:
    if challenge and (own := challenge.file.environment.dockerfile):
        for path in (challenge.path.parent / own, project.root / own):
            if path.is_file():
                return path
        raise UserError(
            f"{challenge.file.where('environment', 'dockerfile')}: there is no Dockerfile '{own}'.",
            "Put it in the challenge's folder, or name it from the repository's root.",
        )
    path = project.root / project.settings.dockerfile
    if not path.is_file():
        raise UserError(
            f"There is no Dockerfile at {shown(path)}.",
            "Write a starting one with `berbench init`, or set `sandbox: local` in config.yaml.",
        )
    return path
