"""The build context of an exported image. It holds no hidden test and no reference patch."""

import json
import tarfile
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from berbench.challenges.export.bundle import grader_zip
from berbench.challenges.export.container import OWN
from berbench.challenges.export.dockerfile import TREE_ARCHIVE, setting, standalone
from berbench.challenges.export.folder import write
from berbench.challenges.export.tasks import Task
from berbench.records.base import canonical, digest
from berbench.records.recipe import Server
from berbench.sandbox import servers
from berbench.sandbox.common import WORKDIR
from berbench.sandbox.source import Source

_FINISH = """
# From here on, berbench's: the user `agent`, the tree with no history, and the grader.
USER root
COPY . {own}/
RUN {install}
WORKDIR {workdir}
ENTRYPOINT []
CMD ["/bin/sh"]
"""


def write_context(task: Task, folder: Path, last_step: Sequence[str]) -> str:
    """Writes the build context into `folder`, and returns a digest of it.

    `last_step` is the grader's command that ends the build, if any.
    """
    install = json.dumps(["/bin/sh", f"{OWN}/install.sh", *last_step])
    services = task.exam.environment.services
    dockerfile = standalone(task.dockerfile, task.challenge.file.environment.build_args)
    dockerfile = servers.with_servers(dockerfile, services)
    dockerfile += _FINISH.format(own=OWN, install=install, workdir=WORKDIR)
    if services:
        dockerfile += _serving(services)
    facts = {
        "tree": task.source.tree,
        "source": task.source.id,  # so that the digest follows the tags too
        "environment": {"setup": setup_of(task)},
    }
    contents = {
        "Dockerfile": dockerfile.encode(),
        "environment.json": json.dumps(facts).encode(),
        "grader.pyz": grader_zip(),
        "install.sh": (files("berbench.challenges.export.container") / "install.sh").read_bytes(),
        "layer.sh": (files("berbench.sandbox.docker") / "layer.sh").read_bytes(),
    }
    for name, content in contents.items():
        write(folder / name, content)
    _pack(task.source, folder / TREE_ARCHIVE)
    return digest(canonical({name: digest(content) for name, content in contents.items()}))


def setup_of(task: Task) -> tuple[str, ...]:
    """The commands that each container runs first, as root. Servers start as one of them."""
    environment = task.exam.environment
    if environment.services:
        return (servers.start_script(environment.services), *environment.setup)
    return environment.setup


def _serving(services: Sequence[Server]) -> str:
    """The instructions that install the servers, and set their variables."""
    lines = [f"RUN {json.dumps(['/bin/sh', '-c', servers.install_script(services)])}\n"]
    for name, value in servers.variables(services).items():
        lines.append(setting("ENV", name, value))
    return "".join(lines)


def _pack(source: Source, path: Path) -> None:
    def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        entry.mode = 0o755 if entry.mode & 0o100 else 0o644
        return entry

    with (
        tempfile.TemporaryDirectory(prefix="berbench-export-") as tree,
        tarfile.open(path, "w:gz", compresslevel=3, format=tarfile.GNU_FORMAT) as archive,
    ):
        source.checkout(Path(tree))
        for child in sorted(Path(tree).iterdir()):
            archive.add(child, child.name, filter=as_root)
