"""tools.lock: the version of each agent CLI that a project measures."""

from berbench.agents.definition import builtin
from berbench.config.model import FileModel, Model, Text
from berbench.config.project import Project


class Pin(Model):
    version: Text


class LockFile(FileModel):
    tools: dict[str, Pin] = {}


def pinned_version(project: Project, tool: str) -> str:
    pins = LockFile.read(project.lock_path).tools if project.lock_path.exists() else {}
    return pins[tool].version if tool in pins else builtin(tool).version
