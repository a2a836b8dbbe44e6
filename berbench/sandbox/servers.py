"""The servers of `environment.services`, as shell scripts that any kind of sandbox can run."""

from collections.abc import Sequence
from importlib.resources import files
from shlex import join

from berbench.errors import InfrastructureError
from berbench.records.recipe import Server
from berbench.sandbox.dockerfile import with_first_step


def install_script(servers: Sequence[Server]) -> str:
    """Installs what the image lacks, and makes the database. It needs root and the network."""
    calls = [join(["install_servers", *(server.name for server in servers)])]
    return _script(calls + [_call("prepare", server) for server in servers])


def with_servers(dockerfile: str, servers: Sequence[Server]) -> str:
    """Tries `install_script` in a layer that challenges share. It has to run at the end too,
    since that early the Dockerfile may not have set up its mirror, or may not be root."""
    if not servers:
        return dockerfile
    return with_first_step(dockerfile, f"(\n{install_script(servers)}\n)\nexit 0")


def start_script(servers: Sequence[Server]) -> str:
    """Leaves the servers running and ready, or fails with the end of a log."""
    calls = [_call("start", server) for server in servers]
    if names := hosts(servers):
        calls.append(join(["name_loopback", *names]))
    return _script(calls)


def socket_name(server: Server) -> str:
    """The name of the server's socket in its /tmp."""
    return f".s.PGSQL.{server.port}" if server.name == "postgres" else ".s.redis"


def variables(servers: Sequence[Server]) -> dict[str, str]:
    return {name: value for server in servers for name, value in server.env.items()}


def hosts(servers: Sequence[Server]) -> list[str]:
    return [host for server in servers for host in server.hosts]


def did_not_start(servers: Sequence[Server], words: str) -> InfrastructureError:
    names = " and ".join(server.name for server in servers)
    return InfrastructureError(
        f"The sandbox could not start {names}:\n{words}",
        "Correct environment.services, or raise defaults.resources.",
        cause="service_failed",
    )


def _call(verb: str, server: Server) -> str:
    arguments = (str(server.port), server.password, server.user, server.database)
    return join([f"{verb}_{server.name}", *arguments])


def _script(calls: Sequence[str]) -> str:
    functions = files(__package__).joinpath("servers.sh").read_text()
    return "\n".join(["set -e", functions, *calls])
