"""A Dockerfile's last steps, from `COPY . .` on, run in the container that finishes the image.

They differ for each commit, so no cache could serve them. As a builder's steps, each would also
make a layer, which takes seconds on some engines, and the agent's copy of it would be another.
"""

import posixpath
import re
import shlex
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from berbench.sandbox.docker.archive import packed
from berbench.sandbox.docker.builders import until
from berbench.sandbox.docker.shell import Shell
from berbench.sandbox.dockerfile import Instruction, final_stages, parse, sets_escape, text_of
from berbench.sandbox.protocol import File, Sink

_WITHOUT_EFFECT = ("", "CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK")  # on a sandbox
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}", re.ASCII)
_SETTINGS = re.compile(r'(?:\w+=(?:[^\s"\'\\]|"[^"\\]*")*(?:\s+|$))+', re.ASCII)
_PLAIN_PATH = re.compile(r"[\w./-]+")
_MAX_FILES_BYTES = 32 * 1024**2


def split(dockerfile: str) -> tuple[str, list[Instruction]]:
    """Returns the part for the builder, and the last steps. These are none unless all are plain."""
    instructions = parse(dockerfile)
    stages = final_stages(instructions)
    if not stages or sets_escape(dockerfile):
        return dockerfile, []
    earlier = {instructions[index].word for stage in stages for index in stage}
    if earlier & {"ARG", "USER", "VOLUME"}:
        return dockerfile, []
    for index in stages[-1]:
        if _copies_the_tree(instructions[index]) and all(map(_is_plain, instructions[index:])):
            return text_of(instructions[:index]), instructions[index:]
    return dockerfile, []


def _copies_the_tree(step: Instruction) -> bool:
    if step.word != "COPY" or step.flags or len(step.words) != 2:
        return False
    source, target = step.words
    return source in (".", "./") and bool(_PLAIN_PATH.fullmatch(target))


def _is_plain(step: Instruction) -> bool:
    if step.word == "RUN":
        return not step.flags and not step.bodies
    if step.word == "ENV":
        return bool(_SETTINGS.fullmatch(step.rest)) and "$" not in _VARIABLE.sub("", step.rest)
    if step.word == "WORKDIR":
        return bool(_PLAIN_PATH.fullmatch(step.rest))
    return step.word in _WITHOUT_EFFECT or _copies_the_tree(step)


def files_read(dockerfile: str, tree: Path) -> list[File] | None:
    """The files of the tree that a Dockerfile copies. None if it may need more than a few."""
    paths: set[Path] = set()
    for step in parse(dockerfile):
        mounts = re.findall(r"--mount=(\S+)", step.flags)
        if any(not re.search(r"from=|type=(?!bind)", mount) for mount in mounts):
            return None
        if step.word in ("COPY", "ADD") and "--from=" not in step.flags:
            for source in step.words[:-1]:
                source = posixpath.normpath(source).lstrip("/")
                if source.startswith("<<"):
                    continue
                if not re.fullmatch(r"[\w@+./*?\[\]-]+", source) or re.search(r"\.\.|\*\*", source):
                    return None
                paths.update(tree.glob(source) if source != "." else [tree])
    root = tree.resolve()
    if not all(p.is_file() and p.resolve() == root / p.relative_to(tree) for p in paths):
        return None
    if sum(path.stat().st_size for path in paths) > _MAX_FILES_BYTES:
        return None
    return [_file(tree, path) for path in sorted(paths)]


def _file(tree: Path, path: Path) -> File:
    name = path.relative_to(tree).as_posix()
    return File(name, path.read_bytes(), "executable" if path.stat().st_mode & 0o100 else "file")


def run(
    shell: Shell,
    config: Mapping[str, Any],
    steps: Sequence[Instruction],
    *,
    tree: Path,
    log: Sink,
    stop: threading.Event,
) -> list[str] | None:
    """Runs the steps on an image with `config`. Returns its variables, or None if a step failed."""
    engine = shell.engine
    env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
    folder = config.get("WorkingDir") or "/"
    for step in steps:
        if step.word:
            log(f"{step.word} {step.rest}\n".encode())
        if step.word == "ENV":
            settings = (word.partition("=") for word in shlex.split(step.rest))
            env |= {name: _expanded(value, env) for name, _, value in settings}
        elif step.word == "WORKDIR":
            folder = posixpath.normpath(posixpath.join(folder, step.rest))
            shell.run(f"mkdir -p {shlex.quote(folder)}")
        elif step.word == "COPY":
            target = posixpath.normpath(posixpath.join(folder, step.words[1]))
            shell.run(f"mkdir -p {shlex.quote(target)}")
            with packed(folder=tree) as archive:
                engine.api.put_archive(shell.container, target, archive)
        elif step.word == "RUN":
            argv = step.words
            if step.is_shell_command:
                argv = [*(config.get("Shell") or ["/bin/sh", "-c"]), step.rest]
            made = engine.api.exec_create(
                shell.container,
                argv,
                user=config.get("User") or "0:0",
                environment=engine.build_proxies | env,
                workdir=folder,
            )
            for output in until(stop, partial(engine.api.exec_start, made, stream=True)):
                log(output)
            if code := engine.exit_code(made):
                log(f"ERROR: `{step.rest}` did not complete: exit code: {code}\n".encode())
                return None
            shell.run_in_place("kill -KILL -1 2>/dev/null || :")  # as at the end of any RUN
    return [f"{name}={value}" for name, value in env.items()]


def _expanded(text: str, env: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: env.get(match[1] or match[2], ""), text)
