"""Checks every host that a file or a flag names."""

from collections.abc import Iterable

from berbench.config.project import Project
from berbench.egress.hosts import HostRule, forge_refusal
from berbench.errors import UserError


def checked_hosts(project: Project, hosts: Iterable[str], where: str) -> tuple[str, ...]:
    """Refuses a forge or a bad host. Returns the others in the spelling and order of keys."""
    rules = set()
    for text in hosts:
        try:
            rule = HostRule.parse(text)
        except ValueError as error:
            raise UserError(f"{where}: {error}") from None
        if reason := forge_refusal(rule, project.own_hosts):
            raise UserError(
                f"{where}: '{text}' is refused: {reason.rstrip('.')}.",
                "An agent that reaches a code forge can fetch the upstream fix. "
                "Install what it needs in the Dockerfile instead.",
            )
        rules.add(str(rule))
    return tuple(sorted(rules))


def configured_hosts(project: Project) -> tuple[str, ...]:
    return tuple(
        host
        for file in (project.user_file, project.project_file)
        if file
        for host in checked_hosts(
            project, file.agent.allow_hosts, file.where("agent", "allow_hosts")
        )
    )
