"""A challenge with its recipes: all that is needed to set it and to mark it, and no paths."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from berbench.config.challenge import Challenge
from berbench.config.files import read_text, shown
from berbench.config.project import Project
from berbench.config.settings import OWN_SANDBOXES, USUAL_PORTS, ServiceSettings
from berbench.errors import UserError
from berbench.plan.hosts import checked_hosts
from berbench.records.base import digest
from berbench.records.recipe import Environment, Grader, Problem, Resources, Server
from berbench.text import printable

GRADER_REVISION = 1  # raised only when verdicts would differ; it regrades, and starts no agent

_SECRET_NAME = (
    r"(?i)token(?!i)|secret|passw(?:or)?d|credential|(?:api|access|private)_?key"
    r"|(?:^|_)(?:pat|pass|auth)(?:_|$)"
)
_SECRET_VALUE = (
    r"://(?:[^/\s:]*:[^/\s]+|[^/\s]{16,})@|PRIVATE KEY-|\bAKIA[0-9A-Z]{16}"
    r"|\b(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|sk-|hf_)[\w-]{16}"
)
_warned_of: set[tuple[Path, str]] = set()  # by project and build argument

log = logging.getLogger(__name__)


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
    _warn_of_secrets(project, challenge)
    shared = project.settings.environment
    services = {service.name: service for service in (*shared.services, *own.services)}
    return Environment(
        base_commit=challenge.base_commit,
        sandbox="local" if sandbox == "local" else "docker",
        sandbox_plugin=plugin,
        resources=Resources(cpus=limits.cpus, memory_bytes=limits.memory, pids=limits.pids),
        dockerfile=read_text(dockerfile_path(project, challenge)) if uses_dockerfile else "",
        build_args=own.build_args if uses_dockerfile else {},
        setup=tuple(command.strip() for command in (*shared.setup, *own.setup)),
        services=tuple(_server(services[name]) for name in sorted(services)),
        skip_submodules=tuple(sorted(set(shared.skip_submodules))),
    )


def _server(service: ServiceSettings) -> Server:
    """Fills in what the settings leave out, as the server's official image would."""
    port = service.port or USUAL_PORTS[service.name]
    password = f":{quote(service.password, safe='')}" if service.password else ""
    user = database = ""
    if service.name == "postgres":
        user = service.user or "postgres"
        database = service.database or user
        env = {"PGHOST": "localhost", "PGPORT": str(port), "PGUSER": user, "PGDATABASE": database}
        env["DATABASE_URL"] = f"postgresql://{user}{password}@localhost:{port}/{database}"
        if service.password:
            env["PGPASSWORD"] = service.password
    else:
        login = f"{password}@" if password else ""
        env = {"REDIS_URL": f"redis://{login}localhost:{port}/0"}
    return Server(
        name=service.name,
        port=port,
        user=user,
        password=service.password,
        database=database,
        hosts=tuple(sorted(set(service.hosts))),
        env=service.env or env,
    )


def _warn_of_secrets(project: Project, challenge: Challenge) -> None:
    """Warns, once for each name, of a build argument that seems to be a token."""
    for name, value in challenge.file.environment.build_args.items():
        is_named_so = len(value) > 5 and re.search(_SECRET_NAME, name)
        is_secret = is_named_so or re.search(_SECRET_VALUE, value)
        if is_secret and (project.root, name) not in _warned_of:
            _warned_of.add((project.root, name))
            log.warning(
                "%s: %s in build_args looks like a secret. Build arguments are stored with results "
                "and in the image's history. Name it under environment.secrets in config.yaml.",
                challenge.file.where("environment", "build_args", name),
                printable(name),
            )


def _in_order(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Sorts the patterns, unless one is negated, which gives their order a meaning."""
    if any(pattern.startswith("!") for pattern in patterns):
        return patterns
    return tuple(sorted(set(patterns)))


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
            "Derive environments with `berbench setup`, write a starting Dockerfile with "
            "`berbench init`, or set `sandbox: local` in config.yaml.",
        )
    return path
