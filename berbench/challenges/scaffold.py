"""The files that a repository starts with."""

import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from berbench.challenges.create import to_yaml
from berbench.challenges.environments.languages import toolchain_of
from berbench.challenges.environments.python import remove_copies
from berbench.challenges.environments.python_manifests import name_of, packages_in
from berbench.challenges.environments.toolchains import image, number
from berbench.challenges.forge.site import Site, shareable
from berbench.challenges.runners import language_of
from berbench.challenges.runners.shell import ROOT
from berbench.challenges.tree import Tree
from berbench.config.files import yaml_files
from berbench.config.model import API_VERSION
from berbench.config.project import Project
from berbench.config.schemas import editor_line
from berbench.config.settings import Language
from berbench.errors import UserError, suggest

_OPTIONAL_SETTINGS = """
# Every key is optional. These are the ones that projects change most:
# defaults: {attempts: 1, concurrency: 1, cell_timeout: 20m}
# environment:
#   images: {python: "mirror.example/python:{version}"}
# harvest:
#   test_patterns: ["tests/**"]
#   test_command: python -m pytest -q {tests}
"""
_MOUNTS = "# sandbox_mounts: [/path/to/venv]   # what the tests need beyond the system's folders\n"
_DOCKERFILE_HEAD = """\
# The environment of each challenge that names no other, built with its base commit's tree as the
# context. Agents and tests run later, in /workspace, with no network, as the user `agent`.
# berbench adds that user and gives it /workspace and /home/agent: keep caches there.
# Commits with the same manifests share all the steps before `COPY . .`.
"""
# By template: the manifest that names the oldest toolchain that will do, and how.
_OLDEST_ALLOWED = {
    "python": ("pyproject.toml", r"""requires-python *= *["'][>~=]= *(3\.\d\d)"""),
    "rust": ("Cargo.toml", r'^rust-version *= *"(1\.\d{1,3})'),
    "go": ("go.mod", r"^go +(1\.\d{1,3})"),
}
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
        found[project.root / project.settings.dockerfile] = _dockerfile(project)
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


def _dockerfile(project: Project) -> str:
    root = project.root
    language = language_of(lambda name: (root / name).is_file())
    name = language.name if language else "generic"
    if not language and any(any(root.glob(f"{at}*.py")) for at in ("", "*/", "src/*/")):
        name = "python"
    if name == "java" and not (root / "pom.xml").is_file():
        name = "gradle"
    text = files(__package__).joinpath("dockerfiles", f"{name}.txt").read_text()
    if name in _OLDEST_ALLOWED:
        text = _new_enough(text, root, name)
    text = _from_own_image(text, name, project.settings.environment.images)
    if not language:  # the older builder refuses a COPY that finds no file
        text = re.sub(r"(?s)# As much as can be installed.*?\n\n", "", text)
    if name == "python":
        text = _with_own_names(text, project)
    return _DOCKERFILE_HEAD + text


def _from_own_image(template: str, name: str, images: Mapping[Language, str]) -> str:
    """Starts the template from the image that `environment.images` names for its language."""
    language = toolchain_of(name)
    own = {str(each): mirror for each, mirror in images.items()}
    if not own.get(language):
        return template
    first, _, rest = template.partition("\n")
    version = re.findall(r"\d[\d.]*", first)[-1]
    return f"FROM {image(language, version, own)}\n{rest}"


def _new_enough(template: str, root: Path, language: str) -> str:
    """Raises the template's toolchain to the oldest one that the checkout allows."""
    manifest, pattern = _OLDEST_ALLOWED[language]
    usual = template.partition("\n")[0].partition(":")[2]
    if not (root / manifest).is_file():
        return template
    text = (root / manifest).read_text(errors="replace")
    newest = max([usual, *re.findall(pattern, text, re.MULTILINE)], key=number)
    return template.replace(f":{usual}\n", f":{newest}\n", 1)


def _with_own_names(template: str, project: Project) -> str:
    """Fills in the step that removes other copies of the project, or leaves it out."""
    if (project.root / ".git").exists() and (head := project.git.commit_id("HEAD")):
        tree = Tree(project.git, head)
        name = name_of(tree, ROOT)
        if re.fullmatch(r"[a-z0-9-]+", name):
            modules = "|".join(packages_in(tree, ROOT) or [name.replace("-", "_")])
            template = template.replace("{remove_copies}", remove_copies(modules))
            return template.replace("{name}", name)
    return re.sub(r"(?m)^.*\{(?:name|remove_copies)\}.*\n", "", template)
