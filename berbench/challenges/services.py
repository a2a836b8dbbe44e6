"""The PostgreSQL and Redis servers that a commit's CI starts, and how its tests reach them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args
from urllib.parse import unquote, urlsplit

import yaml

from berbench.challenges.environments.commit import MAX_MANIFEST_CHARACTERS
from berbench.challenges.tree import Tree
from berbench.config.settings import USUAL_PORTS, ServiceSettings
from berbench.records.recipe import ServiceName

_WORKFLOW = re.compile(r"\.(?:github|gitea|forgejo)/workflows/[^/]+\.ya?ml")
_GITLAB = re.compile(r"\.gitlab-ci\.ya?ml|\.gitlab(?:-ci)?/.+\.ya?ml")
_IMAGES = {
    "postgres": r"(?:postgres(?:ql)?|postgis|pgvector|timescaledb(?:-ha)?)",
    "redis": r"(?:redis(?:-stack(?:-server)?)?|valkey)",
}
_SCHEMES = {"postgres": r"(?:jdbc:)?(?:postg|psql|pgsql)", "redis": r"redis|valkey"}
_VARIABLES = {
    "postgres": r"^PG|POSTGRES|(?:^|_)(?:PG|DB|DATABASE|SQL|DSN)(?:_|$)|^DB(?:HOST|NAME|USER|PASS)",
    "redis": r"REDIS|VALKEY",
}
_OTHER_DATABASE = re.compile(r"(?i)mysql|maria|sqlite|mssql|oracle|mongo")
_LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
_ANY_SECRET = "secret"  # the server and the tests only have to agree
_MAX_DEPTH = 4  # of merges and `extends`


def detect(tree: Tree) -> list[ServiceSettings]:
    """Reads the `services:` of a commit's GitHub Actions and GitLab CI, one server of each kind.

    Each has the user, password, database, port and variables of the likeliest test job. Write it
    under `environment.services` as `model_dump(mode="json", exclude_defaults=True)`.
    """
    found: list[tuple[str, ServiceSettings]] = []
    workflows = tree.read_many(filter(_WORKFLOW.fullmatch, tree.modes))
    for path, text in workflows.items():
        if "services" in text:
            found += _of_workflow(path, _parsed(text))
    pipeline: dict[str, Any] = {}
    for text in tree.read_many(filter(_GITLAB.fullmatch, tree.modes)).values():
        pipeline = _parsed(text) | pipeline
    found += _of_pipeline(pipeline)

    found.sort(key=lambda entry: _unlikeliness(entry[0]))
    chosen: dict[str, ServiceSettings] = {}
    for _, service in found:
        chosen.setdefault(service.name, service)
    return [chosen[name] for name in sorted(chosen)]


def _unlikeliness(job: str) -> tuple[bool, bool]:
    is_other = re.search(r"(?i)deploy|release|publish|bench|e2e|docs|lint|nightly", job)
    return bool(is_other), "test" not in job.lower()


# GitHub Actions


def _of_workflow(path: str, workflow: Mapping[str, Any]) -> Iterator[tuple[str, ServiceSettings]]:
    for job_name, job in _mapping(workflow.get("jobs")).items():
        job = _mapping(job)
        for host, service in _mapping(job.get("services")).items():
            service = _mapping(service, or_text_as="image")
            image = _text(service.get("image"))
            name = _kind_of(image)
            if not name and "${{" in image:
                name = _kind_of(host) or _kind_among(_matrix(job), image)
            if name:
                with suppress(ValueError):  # it has a value that the settings do not allow
                    made = _of_job(workflow, job, service, name=name, host=host)
                    yield f"{path.rpartition('/')[2]} {job_name}", made


def _of_job(
    workflow: Mapping[str, Any],
    job: Mapping[str, Any],
    service: Mapping[str, Any],
    name: ServiceName,
    host: str,
) -> ServiceSettings:
    known = {}
    for key, values in _matrix(job).items():
        ours = [value for value in values if re.search(_IMAGES[name], value, re.IGNORECASE)]
        known[f"matrix.{key}"] = (ours or values)[0]

    variables: dict[str, str] = {}
    steps = [step for step in _sequence(job.get("steps")) if not _is_for_another(step, name)]
    for scope in (workflow, job, job.get("container"), *steps):
        variables |= _texts(_mapping(scope).get("env"))
    known |= {f"env.{key}": _evaluated(value, known) for key, value in variables.items()}

    port = USUAL_PORTS[name]
    if not job.get("container"):  # from a container, the job reaches the server's own port
        for published in _sequence(service.get("ports")):
            if mapped := re.search(
                rf"(\d{{1,5}}):{USUAL_PORTS[name]}\b", _evaluated(published, known)
            ):
                port = int(mapped[1])
    known[f"job.services.{host}.ports.{USUAL_PORTS[name]}"] = str(port)
    return _service(
        name,
        port=port,
        hosts=[host] if job.get("container") else [],
        own={key: _evaluated(value, known) for key, value in _texts(service.get("env")).items()},
        variables={key: _evaluated(value, known) for key, value in variables.items()},
    )


def _matrix(job: Mapping[str, Any]) -> dict[str, list[str]]:
    """Lists each matrix key's values. Those of a mapping are under KEY.FIELD."""
    matrix = _mapping(_mapping(job.get("strategy")).get("matrix"))
    pairs = [(key, value) for key in matrix for value in _sequence(matrix[key])]
    found: dict[str, list[str]] = {}
    for key, value in pairs:
        if isinstance(value, str):
            found.setdefault(key, []).append(value)
        elif key != "exclude":
            for field, text in _texts(value).items():
                found.setdefault(f"{key}.{field}".removeprefix("include."), []).append(text)
    return found


def _kind_among(matrix: Mapping[str, list[str]], image: str) -> ServiceName | None:
    images = (value for key in matrix if f"matrix.{key}" in image for value in matrix[key])
    return next(filter(None, map(_kind_of, images)), None)


def _is_for_another(step: object, name: str) -> bool:
    words = " ".join(_text(_mapping(step).get(key)) for key in ("name", "if"))
    return bool(_OTHER_DATABASE.search(words)) and name not in words.lower()


def _evaluated(text: object, known: Mapping[str, str]) -> str:
    """Fills in the `${{ }}` expressions that only name a value, and leaves the others."""

    def value(expression: re.Match[str]) -> str:
        name = re.sub(r"\['?([\w-]+)'?\]", r".\1", expression[1].strip())
        if name.startswith("secrets."):
            return _ANY_SECRET
        return known.get(name, expression[0])

    return re.sub(r"\$\{\{([^{}]*)\}\}", value, _text(text))


# GitLab CI


def _of_pipeline(pipeline: Mapping[str, Any]) -> Iterator[tuple[str, ServiceSettings]]:
    usual = _mapping(pipeline.get("default")).get("services") or pipeline.get("services")
    for job_name in pipeline:
        job = _extended(pipeline, job_name)
        if not {"script", "services"} & job.keys() or job_name == "default":
            continue
        variables = _texts(pipeline.get("variables")) | _texts(job.get("variables"))
        variables = _expanded(variables)
        for service in _sequence(job.get("services", usual)):
            service = _mapping(service, or_text_as="name")
            image = _substituted(_text(service.get("name")), variables)
            if name := _kind_of(image):
                repository = re.sub(r"^\$[^/]*/|:[^/]*$", "", image)
                hosts = _text(service.get("alias")).replace(",", " ").split()
                hosts += [repository.replace("/", "-"), repository.replace("/", "__")]
                own = _expanded(variables | _texts(service.get("variables")))
                with suppress(ValueError):
                    port = USUAL_PORTS[name]
                    yield job_name, _service(name, port, hosts, own=own, variables=variables)


def _extended(pipeline: Mapping[str, Any], name: str, depth: int = 0) -> dict[str, Any]:
    """Returns the job with all that it `extends`."""
    own = _mapping(pipeline.get(name))
    parents = _sequence(own.get("extends"))[:10] if depth < _MAX_DEPTH else []
    job: dict[str, Any] = {}
    for layer in (*(_extended(pipeline, _text(parent), depth + 1) for parent in parents), own):
        variables = _texts(job.get("variables")) | _texts(layer.get("variables"))
        job |= layer | {"variables": variables}
    return job


def _expanded(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: _substituted(value, variables) for name, value in variables.items()}


def _substituted(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda m: variables.get(m[1] or m[2], m[0]), text)


# Both


def _kind_of(image: str) -> ServiceName | None:
    names: tuple[ServiceName, ...] = get_args(ServiceName)
    return next((n for n in names if re.search(rf"(?:^|[/']){_IMAGES[n]}(?:[:@']|$)", image)), None)


def _service(
    name: ServiceName,
    port: int,
    hosts: list[str],
    own: Mapping[str, str],
    variables: Mapping[str, str],
) -> ServiceSettings:
    """Makes the settings from the server's `own` variables and the job's."""
    hosts = [host for host in dict.fromkeys(hosts) if re.fullmatch(r"\w[\w.-]{0,62}", host, re.A)]
    env = {key: value for key, value in variables.items() if _leads_to(name, hosts, key, value)}
    url = urlsplit(next((value for value in env.values() if re.match(r"[\w+]+://", value)), ""))

    def first(*keys: str) -> str:
        return next((own[key] for key in keys if own.get(key) and "${" not in own[key]), "")

    settings: dict[str, Any] = {"name": name, "hosts": hosts, "env": env}
    if port != USUAL_PORTS[name]:
        settings["port"] = port
    if name == "redis":
        settings["password"] = first("REDIS_PASSWORD") or unquote(url.password or "")
    else:
        settings["user"] = first("POSTGRES_USER", "POSTGRESQL_USERNAME") or url.username
        settings["database"] = first("POSTGRES_DB", "POSTGRESQL_DATABASE") or url.path[1:] or None
        if own.get("POSTGRES_HOST_AUTH_METHOD") != "trust":
            settings["password"] = first("POSTGRES_PASSWORD", "POSTGRESQL_PASSWORD")
    return ServiceSettings.model_validate(settings)


def _leads_to(name: str, hosts: list[str], key: str, value: str) -> bool:
    """Whether a job's variable tells the tests something of this server."""
    if "${" in value or not re.fullmatch(r"[A-Za-z_]\w*", key, re.A):
        return False
    if "://" in value:
        host = urlsplit(value.removeprefix("jdbc:")).hostname
        return bool(re.match(_SCHEMES[name], value)) and host in (*_LOOPBACK, *hosts, None)
    is_anothers = _OTHER_DATABASE.search(key) or (name != "redis" and "REDIS" in key)
    return bool(re.search(_VARIABLES[name], key)) and not is_anothers


# YAML that nobody has checked


def _parsed(text: str) -> dict[str, Any]:
    """Reads a CI file with every scalar as text. One that cannot be read is empty."""
    if len(text) > MAX_MANIFEST_CHARACTERS:
        return {}
    try:
        documents = list(yaml.load_all(text, Loader=yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return {}
    return _mapping(documents[-1]) if documents else {}  # GitLab's `spec` may come first


def _mapping(value: object, or_text_as: str = "", depth: int = 0) -> dict[str, Any]:
    if or_text_as and isinstance(value, str):
        return {or_text_as: value}
    if not isinstance(value, dict) or depth > _MAX_DEPTH:
        return {}
    merged: dict[str, Any] = {}
    for other in _sequence(value.get("<<"))[:10]:
        merged = _mapping(other, depth=depth + 1) | merged
    return merged | {key: item for key, item in value.items() if key != "<<"}


def _sequence(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _texts(value: object) -> dict[str, str]:
    """Reads variables. GitLab's may be written as `{value: TEXT}`."""
    described = {key: _mapping(item, or_text_as="value") for key, item in _mapping(value).items()}
    return {key: _text(item["value"]) for key, item in described.items() if "value" in item}
