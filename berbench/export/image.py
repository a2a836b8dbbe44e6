"""The build context of an exported image. It holds no hidden test and no reference patch."""

import json
import tarfile
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from berbench.export.bundle import grader_zip
from berbench.export.container.places import OWN
from berbench.export.dockerfile import TREE_ARCHIVE, standalone
from berbench.export.folder import write
from berbench.export.tasks import Task
from berbench.records.base import canonical, digest
from berbench.sandbox.common import OURS, WORKDIR
from berbench.sandbox.source import Source

_FINISH = """
# From here on, berbench's: the user `agent`, the tree as one commit, and the grader.
USER root
WORKDIR /
ADD {archive} {ours}/tree/
COPY berbench/ {own}/
RUN {install}
{more}WORKDIR {workdir}
ENTRYPOINT []
CMD ["/bin/sh"]
"""


def write_context(task: Task, folder: Path, last_step: Sequence[str], alias: str = "") -> str:
    """Returns a digest of it. The grader's `last_step` ends the build; `alias` links the tree."""
    build_args = task.challenge.file.environment.build_args
    dockerfile = standalone(task.dockerfile, build_args) + _FINISH.format(
        archive=TREE_ARCHIVE,
        ours=OURS,
        own=OWN,
        install=json.dumps(["/bin/sh", f"{OWN}/install.sh", *last_step]),
        more=f"RUN {json.dumps(['ln', '-sfT', WORKDIR, alias])}\n" if alias else "",
        workdir=WORKDIR,
    )
    facts = {"tree": task.source.tree, "environment": {"setup": task.exam.environment.setup}}
    contents = {
        "Dockerfile": dockerfile.encode(),
        "berbench/environment.json": json.dumps(facts).encode(),
        "berbench/grader.pyz": grader_zip(),
        "berbench/install.sh": (files("berbench.export.container") / "install.sh").read_bytes(),
        "berbench/layer.sh": (files("berbench.sandbox.docker") / "layer.sh").read_bytes(),
    }
    for name, content in contents.items():
        write(folder / name, content)
    _pack(task.source, folder / TREE_ARCHIVE)
    return digest(canonical({name: digest(content) for name, content in contents.items()}))


def _pack(source: Source, path: Path) -> None:
    def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        entry.mode = 0o755 if entry.mode & 0o100 else 0o644
        return entry

    with (
        tempfile.TemporaryDirectory(prefix="berbench-export-") as tree,
        tarfile.open(path, "w:gz", compresslevel=3, format=tarfile.GNU_FORMAT) as archive,
    ):
        source.checkout(Path(tree))
        for child in sorted(Path(tree).iterdir()):
            archive.add(child, child.name, filter=as_root)
