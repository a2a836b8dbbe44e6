"""A Dockerfile's instructions, and the changes that berbench makes to them before a build."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from berbench.config.settings import Language

Mirrors = Mapping[Language, str]

_INSTRUCTION = re.compile(r"\s*(\w+)\s+((?:--\S+\s+)*)(.*)", re.DOTALL)
_HEREDOC = re.compile(r"""(?:^|\s)\d*<<(-?)(["']?)([A-Za-z_][\w.-]*)\2""")
QUOTED = re.compile(r"""(?<!<<)(?<!<<-)(?<![\w\\])(?:"(?:[^"\\]|\\.)*+"|'[^']*+')""")
_ESCAPE_DIRECTIVE = re.compile(
    r"\ufeff?(?:[ \t]*#[ \t]*\w+[ \t]*=.*\n)*?[ \t]*#[ \t]*escape[ \t]*=[ \t]*`", re.IGNORECASE
)
_OFFICIAL = re.compile(
    r"(?:docker\.io/)?(?:library/)?(?P<name>[\w-]+):(?P<version>\d+(?:\.\d+)*)(?P<variant>-[\w.-]+)?"
)
_SYNTAX_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*syntax[ \t]*=", re.IGNORECASE | re.MULTILINE)
_BUILDKIT_FLAG = re.compile(r"--(?:mount|network|security|link|chmod|parents|exclude)\b")
# Each official image's language, and how many numbers make its `{version}`.
_LANGUAGES: dict[str, tuple[Language, int]] = {
    "python": ("python", 2),
    "node": ("node", 1),
    "rust": ("rust", 2),
    "golang": ("go", 2),
    "eclipse-temurin": ("java", 1),
    "openjdk": ("java", 1),
}

# Gives the agent's future user what a step has made, in the step's own layer: a later chown
# would store each file again. layer.sh picks the same user. Folders stay root's, since git and
# npm go by their owner, except the many inside dependencies.
_DEPENDENCIES = ("node_modules", "site-packages", "target", "registry", "pkg/mod", ".m2", "caches")
_HAND_OVER = (
    "(set +e; PATH=/usr/bin:/bin; u=1000; "
    'while grep -q "^[^:]*:[^:]*:$u:" /etc/passwd /etc/group; do u=$((u + 1)); done; '
    "g=$(id -g agent) && u=$(id -u agent); find /workspace/ /home/agent -xdev -name .git -prune -o "
    '-user 0 "(" ! -type d ' + "".join(f'-o -path "*/{name}/*" ' for name in _DEPENDENCIES) + '")" '
    "-exec chown -h $u:${g:-$u} {} +) >/dev/null 2>&1 || :"
)
_AT_THE_END = """trap 'eval "$BERBENCH_OWN"' EXIT; """


class Instruction(NamedTuple):
    word: str  # in upper case; empty for a comment or a blank line
    flags: str  # each with a space after it
    rest: str  # as one line
    written: str
    bodies: str = ""  # the here-documents that follow it

    @property
    def is_shell_command(self) -> bool:
        return self.word == "RUN" and not self.bodies and _json_words(self.rest) is None

    @property
    def words(self) -> list[str]:
        return _json_words(self.rest) or self.rest.split()

    def changed(self, flags: str, rest: str) -> "Instruction":
        """Keeps the number of lines, so that errors name the lines of the user's file."""
        lines = "\n" * self.written.count("\n")
        return self._replace(flags=flags, rest=rest, written=f"{self.word} {flags}{rest}{lines}")


def parse(text: str) -> list[Instruction]:
    """Splits a Dockerfile into its instructions, comments and blank lines."""
    escape = "`" if sets_escape(text) else "\\"
    found = []
    lines = iter(f"{line}\n" for line in text.rstrip("\n").split("\n"))
    for first in lines:
        written, line = _continued(first, lines, escape)
        word = line.strip()
        flags = ""
        rest = ""
        if match := _INSTRUCTION.fullmatch(line):
            word, flags, rest = match.groups()
        bodies = ""
        if word.upper() in ("RUN", "COPY", "ADD"):
            bodies = "".join(_here_documents(line, lines))
        found.append(Instruction(word.upper(), flags, rest, written=written, bodies=bodies))
    return found


def _continued(first: str, lines: Iterator[str], escape: str) -> tuple[str, str]:
    """Takes the lines that continue `first`. Returns them all as written, and as one line."""
    if first.lstrip().startswith("#"):
        return first, ""
    written = [first]
    parts = [first.rstrip()]
    while parts[-1].endswith(escape) and (more := next(lines, "")):
        written.append(more)
        if more.strip() and not more.lstrip().startswith("#"):
            parts.append(more.rstrip())
    return "".join(written), "".join(part.removesuffix(escape) for part in parts)


def text_of(instructions: Iterable[Instruction]) -> str:
    return "".join(each.written + each.bodies for each in instructions)


def sets_escape(text: str) -> bool:
    """Whether the directives, which end at the first other line, make the backtick the escape."""
    return _ESCAPE_DIRECTIVE.match(text) is not None


def _here_documents(line: str, lines: Iterator[str]) -> Iterator[str]:
    for dash, _, name in _HEREDOC.findall(QUOTED.sub("", line)):
        for more in lines:
            yield more
            if dash:
                more = more.lstrip("\t")
            if more.rstrip("\r\n") == name:
                break


def _json_words(text: str) -> list[str] | None:
    try:
        words = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return words if isinstance(words, list) and all(isinstance(w, str) for w in words) else None


def final_stages(instructions: Sequence[Instruction]) -> list[range]:
    """The places of the last stage, and before it of those that it is built `FROM`."""
    starts = [index for index, each in enumerate(instructions) if each.word == "FROM"]
    ends = [*starts[1:], len(instructions)]
    chain: list[range] = []
    wanted = ""
    for start, end in reversed(list(zip(starts, ends, strict=False))):
        words = instructions[start].rest.lower().split()
        if not chain or words[2:] == [wanted]:
            chain.insert(0, range(start, end))
            wanted = "".join(words[:1])
    return chain


def has_posix_shell(instructions: Sequence[Instruction]) -> bool:
    """Whether shell code may be put before the command of a RUN."""
    shells = (" ".join(each.words[:2]) for each in instructions if each.word == "SHELL")
    return all(re.search(r"(?:^|[/ ])(?:ba|da|a|z)?sh(?: |$)", shell) for shell in shells)


def needs_buildkit(text: str) -> bool:
    """Whether the Dockerfile uses anything that the engine's own builder does not know."""
    if _SYNTAX_DIRECTIVE.search(text):
        return True
    return any(each.bodies or _BUILDKIT_FLAG.search(each.flags) for each in parse(text))


def mirrored(image: str, mirrors: Mirrors) -> str:
    """The name of an official image in `environment.images`. Any other stays as it is."""
    official = _OFFICIAL.fullmatch(image)
    if not official or official["name"] not in _LANGUAGES:
        return image
    language, numbers = _LANGUAGES[official["name"]]
    if language not in mirrors:
        return image
    version = ".".join(official["version"].split(".")[:numbers])
    if alpine := re.search(r"-alpine.*", official["variant"] or ""):  # the rest are Debian's
        version += alpine[0]
    return mirrors[language].replace("{version}", version)


def with_mirrors(text: str, mirrors: Mirrors) -> str:
    if not mirrors:
        return text
    instructions = parse(text)
    for index, each in enumerate(instructions):
        image, space, alias = each.rest.partition(" ")
        if each.word == "FROM" and (name := mirrored(image, mirrors)) != image:
            instructions[index] = each.changed(each.flags, name + space + alias)
    if instructions == parse(text):
        return text  # to the byte, since it names the image
    return text_of(instructions)


def with_first_step(text: str, script: str) -> str:
    """Runs `script` right on the base image, so that all builds on that image share its layer."""
    instructions = parse(text)
    if not (stages := final_stages(instructions)):
        return text
    settings = ("FROM", "ENV", "ARG", "LABEL", "")  # they may name a proxy
    place = next((i for i in stages[0] if instructions[i].word not in settings), stages[0].stop)
    step = f"RUN {json.dumps(['/bin/sh', '-c', script])}\n"
    return text_of(instructions[:place]) + step + text_of(instructions[place:])


def with_hand_over(text: str) -> str:
    """Makes each RUN end by giving the agent what it made in the agent's folders."""
    instructions = parse(text)
    if not has_posix_shell(instructions):
        return text
    for stage in final_stages(instructions):
        setting = f"ARG BERBENCH_OWN='{_HAND_OVER}'\n"
        for index in stage:
            if (each := instructions[index]).is_shell_command:
                each = each.changed(each.flags, _AT_THE_END + each.rest)
                instructions[index] = each._replace(written=setting + each.written)
                setting = ""
    return text_of(instructions)


def without_hand_over(output: bytes) -> bytes:
    """Shows the commands in a build's log as their author wrote them."""
    for spelling in (_AT_THE_END, _AT_THE_END.replace('"', '\\"')):
        output = output.replace(spelling.encode(), b"")
    return output
