"""Contexts: the instruction files, skills and MCP servers that a tree gives an agent."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from berbench.agents.mcp import McpServer, parse_servers
from berbench.config.files import read_bytes, read_text, shown
from berbench.config.project import Project
from berbench.errors import UserError, suggest
from berbench.records.base import digest
from berbench.sandbox.protocol import File
from berbench.units import format_size

BASE = "base"
NONE = "none"
CURRENT = "current"
MAX_FILES = 2_000
MAX_BYTES = 32 * 1024**2

_AGENT_FOLDERS = r"\.(claude|codex|agents?|gemini|qwen|cursor|opencode|vibe|openhands|windsurf)"
_CONTEXT_PATH = re.compile(
    r"(.*/)?((AGENTS(\.override)?|CLAUDE(\.local)?|GEMINI|QWEN)\.md"
    rf"|{_AGENT_FOLDERS}(/.*)?)"
    r"|\.mcp\.json|opencode\.jsonc?|\.(cursor|windsurf|cline)rules(/.*)?"
    r"|\.github/(copilot-instructions\.md|(instructions|skills|agents)/.*)",
    re.S,
)
SKILL_PATH = re.compile(
    r"(?P<folder>.*/)?(?P<home>\.[\w-]+/skills)/(?P<name>[^/]+)/(?P<rest>.+)", re.S
)
IMPORT = re.compile(r"(?<!\S)@([\w./-]*\w)")

# One person's own, or no instruction at all.
_NOT_SHARED = re.compile(r".*\.local\.(md|json)|(.*/)?\.claude/(worktrees/.*|\.credentials\.json)")
_LITTER = (".git", "__pycache__", ".DS_Store", "Thumbs.db", ".gitkeep")
# Teams often keep these out of git, and still mean them when they say "our instructions".
_EVEN_IF_IGNORED = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".claude/skills", ".agents/skills")
_TEXT_SUFFIXES = (".md", ".mdc", ".json", ".toml")


@dataclass(frozen=True)
class Context:
    """What takes the place of the base commit's own instruction files, skills and settings."""

    name: str
    files: tuple[File, ...] = ()  # by their paths in the tree
    servers: tuple[McpServer, ...] = ()

    @cached_property
    def digests(self) -> dict[str, str]:
        return {file.path: digest(file.content) for file in self.files}


def is_context_path(path: str) -> bool:
    """Whether agents take this file of a repository for instructions, a skill or settings."""
    return bool(_CONTEXT_PATH.fullmatch(path)) and not path.startswith(".ber/")


def context_names(project: Project) -> list[str]:
    """Returns the names of the folders in `contexts/`."""
    folder = project.folder / "contexts"
    return sorted(path.name for path in folder.glob("[!.]*") if path.is_dir())


def context_folder(project: Project, name: str) -> Path:
    """Returns where a context's files are on this machine."""
    return project.root if name == CURRENT else project.folder / "contexts" / name


def load_context(project: Project, name: str, where: str) -> Context | None:
    """Reads the context that an experiment names at `where`. None for `base`."""
    own = context_names(project)
    if name in (BASE, NONE, CURRENT) and name in own:
        raise UserError(
            f"{shown(project.folder / 'contexts' / name)}: '{name}' is a built-in context.",
            "Give the folder another name.",
        )
    if name == BASE:
        return None
    if name == NONE:
        return Context(name)
    folder = context_folder(project, name)
    if name == CURRENT:
        files = _of_checkout(project)
    elif name in own:
        files = _read_all(project, folder, ["."])
    else:
        raise UserError(
            f"{where}: no context called '{name}'.",
            f"{suggest(name, [BASE, NONE, CURRENT, *own])} "
            f"For one of your own, make the folder {shown(folder)}/.",
        )
    ordered = tuple(files[path] for path in sorted(files))
    return Context(name, ordered, parse_servers(files, folder))


def _of_checkout(project: Project) -> dict[str, File]:
    """Reads today's context files, with the files that they import or start as servers."""
    root = project.root
    listing = project.git.run("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    paths = {path for path in os.fsdecode(listing).split("\0") if not path.startswith(".ber/")}
    wanted = {*filter(is_context_path, paths), *_EVEN_IF_IGNORED}
    shared = [path for path in sorted(wanted) if not _NOT_SHARED.fullmatch(path.rstrip("/"))]
    files = _read_all(project, root, shared)
    while more := paths.intersection(_mentioned(files, root)).difference(files, shared):
        shared += sorted(more)
        files = _read_all(project, root, shared)
    return files


def _mentioned(files: dict[str, File], folder: Path) -> Iterator[str]:
    """Yields what may be the paths of imported documents, and of servers' programs."""
    for file in files.values():
        if file.path.endswith(".md") and not SKILL_PATH.fullmatch(file.path):
            for name in IMPORT.findall(file.content.decode()):
                if name.endswith(".md"):
                    yield posixpath.normpath(posixpath.join(posixpath.dirname(file.path), name))
    for server in parse_servers(files, folder):
        for word in (server.command, *server.args):
            yield posixpath.normpath(re.sub(r"^\$\{[^}]*\}/", "", word))


def _read_all(project: Project, folder: Path, names: list[str]) -> dict[str, File]:
    """Reads these files of a folder, and all that is in these folders of it."""
    files: dict[str, File] = {}
    size = 0
    for name in names:
        for path in _walk(folder / name, project.root.resolve()):
            file = _read(path, path.relative_to(folder).as_posix())
            files[file.path] = file
            size += len(file.content)
            if len(files) > MAX_FILES or size > MAX_BYTES:
                raise UserError(
                    f"{shown(path)}: the context is over the limit of {MAX_FILES:,} files "
                    f"or {format_size(MAX_BYTES)}.",
                    "Install a server's packages in the Dockerfile, not in the context.",
                )
    return files


def _walk(path: Path, root: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields the files at or below a path. A link stands for what it points to."""
    if path.name in _LITTER or not path.exists():
        return
    real = path.resolve()
    if not real.is_relative_to(root):
        raise UserError(
            f"{shown(path)} is a link to {real}, outside the repository.",
            "A context is given to agents, so copy in what they should have.",
        )
    if path.is_file():
        yield path
    elif path.is_dir() and real not in above:
        for child in sorted(path.iterdir()):
            yield from _walk(child, root, (*above, real))


def _read(path: Path, name: str) -> File:
    """Reads a file so that neither its line ends nor its mode, which clones vary, is in a key."""
    if path.name.endswith(_TEXT_SUFFIXES):
        return File(name, read_text(path).encode())
    content = read_bytes(path, MAX_BYTES)
    with suppress(UserError):
        if b"\0" not in (text := read_text(path).encode()):
            content = text
    if content.startswith((b"#!", b"\x7fELF")):
        return File(name, content, "executable")
    return File(name, content)
