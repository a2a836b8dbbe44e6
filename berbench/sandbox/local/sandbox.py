"""Sandboxes whose files are in a temporary folder of the host."""

import os
import signal
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from berbench.records.recipe import Resources, Server
from berbench.sandbox import common
from berbench.sandbox.common import OURS, WORKDIR, our_fault, path_parts, signal_group
from berbench.sandbox.local import bubblewrap
from berbench.sandbox.local.folder import OVERLAY_WORK, Folder, space_in
from berbench.sandbox.local.process import Pipes, exit_code, spawn
from berbench.sandbox.local.view import SYSTEM_PATH, HostView
from berbench.sandbox.monitor import Monitor, disk_of
from berbench.sandbox.protocol import Command, Exit, File, Service, Stat
from berbench.sandbox.servers import hosts, variables

_FOLDERS = ("workspace", "scratch", "fixed", "home", "tmp")


class LocalSandbox(ABC):
    """What the two local sandboxes share: their files, which are in `root` on the host.

    `places` says where commands find each of the sandbox's folders. The bin/ of each of
    `programs` goes on PATH, ahead of `path`.
    """

    def __init__(
        self,
        root: Path,
        tree: Folder,
        *,
        places: Mapping[str, str],
        programs: Sequence[Path],
        path: str,
    ) -> None:
        self._root = root
        self._tree = tree
        self.workdir = places["workspace"]
        self.scratch = places["scratch"]
        self.fixed = places["fixed"]
        self.home = places["home"]
        self._folders = {places[name]: Folder(root / name) for name in _FOLDERS}
        self._folders[self.workdir] = tree
        for folder in self._folders.values():
            folder.root.mkdir(exist_ok=True)
        self._env = {
            "PATH": ":".join([*(str(folder / "bin") for folder in programs), path]),
            "HOME": places["home"],
            "USER": "agent",
            "LOGNAME": "agent",
            "LANG": "C.UTF-8",
        }
        # No command runs while the host is in its folders, so no link can appear under our feet.
        self._turn = threading.Lock()

    @abstractmethod
    def mounted(self, name: str) -> str: ...

    @abstractmethod
    def _run(self, command: Command, env: dict[str, str]) -> Exit: ...

    def run(self, command: Command) -> Exit:
        if refused := common.refuse_unstartable(command):
            return refused
        with self._turn, our_fault("run a command in the sandbox"):
            self._let_the_clock_tick()
            self._tree.make([])
            return self._run(command, self._env | dict(command.env))

    def scan(self, folder: str) -> dict[str, Stat]:
        host, parts = self._find(folder)
        with self._turn, our_fault(f"list {folder} in the sandbox"):
            return host.scan(parts)

    def read(self, folder: str, paths: Sequence[str]) -> Iterator[File]:
        host, parts = self._find(folder)
        for path in paths:
            with self._turn, our_fault(f"read {path} in the sandbox"):
                found = host.read(parts + path_parts(path))
            if found:
                yield File(path, *found)

    def write(self, folder: str, files: Iterable[File], remove: Sequence[str] = ()) -> None:
        host, parts = self._find(folder)
        files = list(files)  # they may come from this sandbox's own `read`
        with self._turn, our_fault(f"write to {folder} in the sandbox"):
            host.make(parts)
            for path in remove:
                host.remove(parts + path_parts(path))
            for file in files:
                host.write(parts + path_parts(file.path), file)

    def _find(self, folder: str) -> tuple[Folder, list[str]]:
        place, parts = common.locate(folder, self._folders)
        return self._folders[place], parts

    def _let_the_clock_tick(self) -> None:
        """Waits for the next file time: a change within the tick of the last would not show."""
        root = self._root
        root.touch()
        before = root.stat().st_ctime_ns
        root.touch()
        while root.stat().st_ctime_ns == before:
            time.sleep(0.001)
            root.touch()


class ConfinedSandbox(LocalSandbox):
    """Runs each command under bubblewrap."""

    def __init__(
        self,
        root: Path,
        tree: Folder,
        *,
        programs: Sequence[Path],
        mounts: Mapping[str, Path],
        services: Mapping[int, Service],
        resources: Resources,
        view: HostView,
        servers: Sequence[Server] = (),
    ) -> None:
        places = {name: f"{OURS}/{name}" for name in _FOLDERS} | {"tmp": "/tmp"}
        if not any(path.is_relative_to(WORKDIR) for path in view.shown):
            places["workspace"] = WORKDIR
        super().__init__(root, tree, places=places, programs=programs, path=SYSTEM_PATH)
        self._env = variables(servers) | self._env
        self._names = " ".join(["localhost", "sandbox", *hosts(servers)])
        self._services = services
        self._resources = resources
        self._view = view
        self._arguments = [*self._own_folders(), *self._identity(), *view.arguments()]
        for name, folder in mounts.items():
            self._arguments += ["--ro-bind", str(folder.resolve()), self.mounted(name)]
        self._arguments += ["--remount-ro", "/", "--chdir", self.workdir]

    def mounted(self, name: str) -> str:
        return f"{OURS}/mounts/{name}"

    def _run(self, command: Command, env: dict[str, str]) -> Exit:
        # The way to a mount below /tmp is the agent's to change, and bubblewrap would follow it.
        for path in (*self._view.shown, *self._view.links):
            if path.is_relative_to("/tmp"):
                self._folders["/tmp"].make(path.parts[2:-1])
                if path in self._view.links or Path(self._root, *path.parts[1:]).is_symlink():
                    self._folders["/tmp"].remove(path.parts[2:])
        return bubblewrap.run(
            command,
            self._arguments,
            env,
            root=self._root,
            services=self._services,
            resources=self._resources,
        )

    def _own_folders(self) -> Iterator[str]:
        for place, folder in self._folders.items():
            if folder.lower:
                (work := self._root / OVERLAY_WORK).mkdir()
                yield from ("--overlay-src", str(folder.lower))
                yield from ("--overlay", str(folder.root), str(work), place)
            else:
                yield from ("--ro-bind" if place == self.fixed else "--bind", str(folder.root))
                yield place

    def _identity(self) -> Iterator[str]:
        number = bubblewrap.AGENT_ID
        for name, text in {
            "passwd": f"agent:x:{number}:{number}::{self.home}:/bin/sh\n",
            "group": f"agent:x:{number}:\n",
            "hosts": f"127.0.0.1 {self._names}\n::1 localhost\n",
        }.items():
            (self._root / name).write_text(text)
            yield from ("--ro-bind", str(self._root / name), f"/etc/{name}")


class UnconfinedSandbox(LocalSandbox):
    """Only a folder, a clean environment and a process group: for trusted commands."""

    def __init__(
        self,
        root: Path,
        tree: Folder,
        *,
        programs: Sequence[Path],
        mounts: Mapping[str, Path],
        services: Mapping[int, Service],
    ) -> None:
        places = {name: str(root / name) for name in _FOLDERS}
        path = f"/opt/homebrew/bin:{SYSTEM_PATH}"
        super().__init__(root, tree, places=places, programs=programs, path=path)
        self._mounts = mounts
        self._services = services
        self._env["TMPDIR"] = places["tmp"]

    def mounted(self, name: str) -> str:
        return os.path.abspath(self._mounts[name])

    def _run(self, command: Command, env: dict[str, str]) -> Exit:
        with ExitStack() as stack:
            listeners = [
                (stack.enter_context(socket.create_server(("127.0.0.1", port))), service)
                for port, service in self._services.items()
            ]
            root = self._root
            monitor = Monitor(command, disk=partial(disk_of, root), used=partial(space_in, root))
            process = spawn(["/bin/sh", "-c", common.EXEC, "sh", *command.argv], env, self.workdir)
            pipes = Pipes(process, command)
            stack.callback(pipes.close)
            try:
                for listener, service in listeners:
                    pipes.listen(listener, service)
                monitor.wait(pipes.ended, lambda: signal_group(process.pid, signal.SIGINT))
            finally:
                signal_group(process.pid, signal.SIGKILL)
                process.wait()
            pipes.drain()
            return monitor.exit(exit_code(process.returncode))
