"""Where each agent looks for instructions and skills, and a context translated to suit."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from berbench.agents.contexts import IMPORT, SKILL_PATH, Context, is_context_path
from berbench.agents.step import Step
from berbench.sandbox.protocol import File

_INSTRUCTIONS = re.compile(
    r"(?P<folder>(.*/)??)(?P<name>(\.claude/)?CLAUDE\.md|(AGENTS(\.override)?|GEMINI)\.md)", re.S
)
_PREFERRED = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md")


@dataclass(frozen=True)
class Convention:
    """The files that an agent reads by itself. A translation uses the first of each kind."""

    instructions: tuple[str, ...] = ("AGENTS.md",)
    skills: tuple[str, ...] = (".agents/skills",)
    otherwise: str = ""  # the instructions that it reads in a folder which lacks its own
    settings: str = ".*"  # a pattern for the other context files that it may read
    in_prompt: bool = False  # it reads no file, so a context's are put before its prompt
    has_mcp: bool = True


_CONVENTIONS = {
    "claude-code": Convention(
        ("CLAUDE.md", ".claude/CLAUDE.md"),
        (".claude/skills",),
        otherwise="AGENTS.md",
        settings=r"(.*/)?(\.claude/.*|CLAUDE\.local\.md)",
    ),
    "codex": Convention(
        ("AGENTS.md", "AGENTS.override.md"), (".agents/skills", ".codex/skills"), settings=""
    ),
    "gemini-cli": Convention(("GEMINI.md",), (".gemini/skills", ".agents/skills")),
    "mini-swe-agent": Convention(settings="", in_prompt=True, has_mcp=False),
}


def convention_of(step: Step) -> Convention | None:
    """Returns where the step's agent looks. None for a user's tool, which gets files unchanged."""
    if step.tool.kind != "builtin":
        return None
    return _CONVENTIONS.get(step.tool.name, Convention())


def files_to_lay(context: Context, steps: Sequence[Step], tree: Collection[str]) -> list[File]:
    """Returns a context's files, and copies of them wherever the steps' agents look.

    Beside context files, only documents replace what the tree has: the rest may be its source.
    """
    files = {
        file.path: file
        for file in context.files
        if file.path not in tree or is_context_path(file.path) or file.path.endswith(".md")
    }
    copies: dict[str, File] = {}
    for step in steps:
        if convention := convention_of(step):
            copies |= _skill_copies(files, convention)
            if step.recipe.options.get("agents_md") != "none":
                copies |= _instruction_copies(files, convention)
    return list((copies | files).values())


def _instruction_copies(files: Mapping[str, File], convention: Convention) -> dict[str, File]:
    copies = {}
    for folder in {match["folder"] for path in files if (match := _INSTRUCTIONS.fullmatch(path))}:
        own = (*convention.instructions, convention.otherwise)
        sources = [files[folder + name] for name in _PREFERRED if folder + name in files]
        if sources and not any(folder + name in files for name in own):
            path = folder + convention.instructions[0]
            copies[path] = File(path, _with_imports(sources[0], files).encode())
    return copies


def _with_imports(file: File, files: Mapping[str, File]) -> str:
    """Returns the text, followed by the documents that it imports: not every agent reads those."""
    found = [file]
    seen = {file.path}
    for each in found:
        for name in IMPORT.findall(each.content.decode()):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(each.path), name))
            if path.endswith(".md") and path in files and path not in seen:
                seen.add(path)
                found.append(files[path])
    return "\n".join(each.content.decode() for each in found)


def _skill_copies(files: Mapping[str, File], convention: Convention) -> dict[str, File]:
    """Copies each skill that the agent would not find. A plain `skills/` holds skills too."""
    skills: dict[tuple[str, str], dict[str, dict[str, File]]] = {}  # by folder and name, then home
    for path, file in files.items():
        match = SKILL_PATH.fullmatch(f".plain/{path}" if path.startswith("skills/") else path)
        if match:
            homes = skills.setdefault((match["folder"] or "", match["name"]), {})
            homes.setdefault(match["home"], {})[match["rest"]] = file
    copies = {}
    for (folder, name), homes in skills.items():
        if not homes.keys() & set(convention.skills):
            for rest, file in homes[min(homes)].items():
                path = f"{folder}{convention.skills[0]}/{name}/{rest}"
                copies[path] = replace(file, path=path)
    return copies


def skills_in(paths: Collection[str], step: Step) -> list[str]:
    """Returns the names of the skills that the step's agent finds among a tree's paths."""
    convention = convention_of(step)
    if convention and convention.in_prompt and not step.context:
        return []
    matches = (SKILL_PATH.fullmatch(path) for path in paths if path.endswith("/SKILL.md"))
    found = (each for each in matches if each and each["rest"] == "SKILL.md")
    return sorted(
        {each["name"] for each in found if not convention or each["home"] in convention.skills}
    )


def prompt_preface(step: Step) -> str:
    """Returns the context's instructions and its list of skills, for an agent that reads none."""
    convention = convention_of(step)
    if not (step.context and convention and convention.in_prompt):
        return ""
    files = {file.path: file for file in files_to_lay(step.context, [step], ())}
    parts = []
    if own := files.get(convention.instructions[0]):
        parts.append(f"This repository's instructions:\n\n{_with_imports(own, files).strip()}")
    skills = [
        f"{path}\n{_front_matter(file)}"
        for path, file in sorted(files.items())
        if re.fullmatch(rf"{re.escape(convention.skills[0])}/[^/]+/SKILL\.md", path)
    ]
    if skills:
        parts += ["When one of these skills fits, read its file and follow it:", *skills]
    return "".join(f"{part}\n\n" for part in parts)


def _front_matter(file: File) -> str:
    found = re.match(r"---[ \t]*\n(.*?)\n---", file.content.decode(), re.S)
    return found[1] if found else ""


def read_by(step: Step, tree: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields what the agent reads by itself, given the id of each context file's content.

    Each is a place and an id, and the same text under another agent's name has the same place.
    """
    convention = convention_of(step)
    if not convention:
        yield from tree.items()
        return
    options = step.recipe.options
    if options.get("user_settings") == "none" or (convention.in_prompt and not step.context):
        return
    for path, content in tree.items():
        if skill := SKILL_PATH.fullmatch(path):
            if skill["home"] in convention.skills and options.get("skills") != "none":
                yield f"{skill['folder'] or ''}skills/{skill['name']}/{skill['rest']}", content
        elif not _is_switched_off(path, options) and (place := _place(path, tree, convention)):
            yield place, content


def _is_switched_off(path: str, options: Mapping[str, str]) -> bool:
    if options.get("agents_md") == "none" and posixpath.basename(path).startswith("AGENTS."):
        return True
    is_document = _INSTRUCTIONS.fullmatch(path) or ".claude/rules/" in path
    return bool(is_document) and options.get("project_doc") == "none"


def _place(path: str, tree: Collection[str], convention: Convention) -> str | None:
    """Returns the name under which a file is compared. None if the agent does not read it."""
    match = _INSTRUCTIONS.fullmatch(path)
    if not match:
        is_read = re.fullmatch(convention.settings, path, re.S) or not is_context_path(path)
        return path if is_read else None
    folder, name = match.group("folder", "name")
    if name in convention.instructions:
        return f"{folder}instructions"
    if name != convention.otherwise:
        return None
    has_own = any(folder + each in tree for each in convention.instructions)
    return path if has_own else f"{folder}instructions"  # its own file may import this one
