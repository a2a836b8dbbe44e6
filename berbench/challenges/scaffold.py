"""The files that a repository starts with."""

import re
from importlib.resources import files
from pathlib import Path

from berbench.challenges.create import to_yaml
from berbench.challenges.forge.site import Site, shareable
from berbench.challenges.runners import language_of
from berbench.config.files import yaml_files
from berbench.config.model import API_VERSION
from berbench.config.project import Project
from berbench.config.schemas import editor_line
from berbench.errors import UserError, suggest

_OPTIONAL_SETTINGS = """
# Every key is optional. These are the ones that projects change most:
# defaults: {attempts: 1, concurrency: 1, cell_timeout: 20m}
# harvest:
#   test_patterns: ["tests/**"]
#   test_command: python -m pytest -q {tests}
"""
_MOUNTS = "# sandbox_mounts: [/path/to/venv]   # what the tests need beyond the system's folders\n"
_DOCKERFILE_HEAD = """\
# The environment of every challenge, built once for each base commit with that commit's tree as
# the context. Agents and tests run later, in /workspace, with no network, as the user `agent`.
# berbench adds that user and gives it /workspace and /home/agent: keep caches there.
"""
_ATTRIBUTES = """\
# A patch is bytes: converting its line ends would break it.
*.patch -text
"""


def starting_files(project: Project, sandbox: str | None, remote: str | None) -> dict[Path, str]:
    """Gives the text of each file that `init` writes, whether or not it exists already."""
    url = remote_url(project, remote)
    if project.project_file or not sandbox:
        sandbox = project.settings.sandbox
    config = yaml_files(project.folder).get("config", project.folder / "config.yaml")
    text = editor_line(project, "config", config) + _config(project, sandbox, url)
    found = {config: text, project.folder / ".gitattributes": _ATTRIBUTES}
    if sandbox == "docker":
        found[project.root / project.settings.dockerfile] = _dockerfile(project.root)
    return found


def remote_url(project: Project, name: str | None) -> str:
    if name and name not in project.remotes:
        raise UserError(
            f"This repository has no remote called '{name}'.",
            suggest(name, project.remotes) or "Add one with: git remote add origin URL",
        )
    return project.remotes[name] if name else project.remote_url


def _config(project: Project, sandbox: str, url: str) -> str:
    header = {"apiVersion": API_VERSION, "kind": "Project"} if project.second_spelling else {}
    document: dict[str, object] = {**header, "sandbox": sandbox}
    site = Site.of(project, url)
    if site.url:
        owner, _, repo = site.path.rpartition("/")
        source = {
            "provider": site.kind.replace("none", ""),
            "host": site.web.removeprefix("https://"),
            "owner": owner,
            "repo": repo,
            "remote": shareable(url),
        }
        document["source"] = {name: value for name, value in source.items() if value}
    return to_yaml(document) + _OPTIONAL_SETTINGS + (_MOUNTS if sandbox == "local" else "")


def _dockerfile(root: Path) -> str:
    language = language_of(lambda name: (root / name).is_file())
    name = language.name if language else "generic"
    if not language and any(any(root.glob(f"{at}*.py")) for at in ("", "*/", "src/*/")):
        name = "python"
    if name == "java" and not (root / "pom.xml").is_file():
        name = "gradle"
    text = files(__package__).joinpath("dockerfiles", f"{name}.txt").read_text()
    if name == "python" and (root / "pyproject.toml").is_file():
        manifest = (root / "pyproject.toml").read_text(errors="replace")
        if newer := re.search(r"""requires-python *= *["'][>~=]= *(3\.(?:1[3-9]|2\d))""", manifest):
            text = text.replace("python:3.12", f"python:{newer[1]}")
    return _DOCKERFILE_HEAD + text
