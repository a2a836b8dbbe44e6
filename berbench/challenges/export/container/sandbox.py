"""The container that this process is root in, as a sandbox."""

import os
import pwd
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from berbench.sandbox.common import OURS, WORKDIR, locate, path_parts, signal_group
from berbench.sandbox.local.folder import Folder
from berbench.sandbox.local.process import Pipes, exit_code
from berbench.sandbox.monitor import Monitor
from berbench.sandbox.protocol import Command, Exit, File, Stat


class ContainerSandbox:
    workdir = WORKDIR
    scratch = f"{OURS}/scratch"
    fixed = f"{OURS}/fixed"

    def __init__(self) -> None:
        self._agent = agent = pwd.getpwnam("agent")
        self.home = agent.pw_dir
        groups = os.getgrouplist("agent", agent.pw_gid)
        self._as_agent: dict[str, Any] = {"user": agent.pw_uid, "group": agent.pw_gid}
        self._as_agent["extra_groups"] = groups
        # As the image has them: Python adds a locale to its own.
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        self._env = dict(os.fsdecode(entry).split("=", 1) for entry in entries if b"=" in entry)

    def mounted(self, name: str) -> str:
        raise KeyError(name)

    def run(self, command: Command) -> Exit:
        if not command.as_root:
            self.hand_over()
        if command.keep_children:  # a closed pipe would kill a child that logs
            with tempfile.TemporaryFile() as output:
                process = self._start(command, output)
                try:
                    return Exit(exit_code(process.wait(command.timeout_seconds)))
                except subprocess.TimeoutExpired:
                    signal_group(process.pid, signal.SIGKILL)
                    return Exit(exit_code(process.wait()), timed_out=True)
                finally:
                    command.stdout(os.pread(output.fileno(), 2**24, 0))
        process = self._start(command, subprocess.PIPE)
        pipes = Pipes(process, command)
        monitor = Monitor(command)
        try:
            monitor.wait(pipes.ended, lambda: None)
        finally:
            subprocess.run(["/bin/sh", "-c", "kill -KILL -1 2>/dev/null"], **self._as_agent)
        pipes.drain()
        pipes.close()
        return monitor.exit(exit_code(process.wait()))

    def _start(self, command: Command, output: int | IO[bytes]) -> "subprocess.Popen[bytes]":
        user = "root" if command.as_root else "agent"
        home = "/root" if command.as_root else self.home
        return subprocess.Popen(
            command.argv,
            stdin=subprocess.DEVNULL if command.keep_children else subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=WORKDIR,
            env={**self._env, "HOME": home, "USER": user, "LOGNAME": user, **command.env},
            start_new_session=True,
            **({} if command.as_root else self._as_agent),
        )

    def hand_over(self) -> None:
        """Gives the agent what root has left in its folders."""
        for top in (WORKDIR, self.scratch, self.home):
            for parent, folders, files in os.walk(top):
                for path in (os.path.join(parent, name) for name in (*folders, *files)):
                    with suppress(FileNotFoundError):  # a process of setup's may remove it
                        if os.lstat(path).st_uid != self._agent.pw_uid:
                            os.lchown(path, self._agent.pw_uid, self._agent.pw_gid)

    def scan(self, folder: str) -> dict[str, Stat]:
        place, parts = self._locate(folder)
        return {
            # Of a file's marks, only the time of its last change outlasts an image's build.
            path: Stat(stat.kind, stat.size, str(int(os.lstat(f"{folder}/{path}").st_mtime)))
            for path, stat in place.scan(parts).items()
        }

    def read(self, folder: str, paths: Sequence[str]) -> Iterator[File]:
        place, parts = self._locate(folder)
        for path in paths:
            if found := place.read([*parts, *path_parts(path)]):
                yield File(path, *found)

    def write(self, folder: str, files: Iterable[File], remove: Sequence[str] = ()) -> None:
        place, parts = self._locate(folder)
        for path in remove:
            place.remove([*parts, *path_parts(path)])
        for file in files:
            place.write([*parts, *path_parts(file.path)], file)

    def _locate(self, folder: str) -> tuple[Folder, list[str]]:
        place, parts = locate(folder, (WORKDIR, self.scratch, self.fixed))
        return Folder(Path(place)), parts
