"""Sandboxes whose files are in a temporary folder of the host."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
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


class LocalSandbox:
    """A sandbox whose files are in `root` on the host. `confined` and `unconfined` make one.

    `places` says where commands find each of its folders, and `mounted` each of the host's.
    `execute` runs a command that has all of its variables, of which `env` are the first.
    """

    def __init__(
        self,
        root: Path,
        tree: Folder,
        *,
        places: Mapping[str, str],
        mounted: Mapping[str, str],
        env: Mapping[str, str],
        execute: Callable[[Command], Exit],
    ) -> None:
        self.workdir = places["workspace"]
        self.scratch = places["scratch"]
        self.fixed = places["fixed"]
        self.home = places["home"]
        self._root = root
        self._tree = tree
        self._mounted = mounted
        self._execute = execute
        self._folders = {places[name]: Folder(root / name) for name in _FOLDERS}
        self._folders[self.workdir] = tree
        for folder in self._folders.values():
            folder.root.mkdir(exist_ok=True)
        self._env = {
            **env,
            "HOME": self.home,
            "USER": "agent",
            "LOGNAME": "agent",
            "LANG": "C.UTF-8",
        }
        # No command runs while the host is in its folders, so no link can appear under our feet.
        self._turn = threading.Lock()

    def mounted(self, name: str) -> str:
        return self._mounted[name]

    def run(self, command: Command) -> Exit:
        if refused := common.refuse_unstartable(command):
            return refused
        with self._turn, our_fault("run a command in the sandbox"):
            self._let_the_clock_tick()
            self._tree.make([])
            return self._execute(replace(command, env={**self._env, **command.env}))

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


def confined(
    root: Path,
    tree: Folder,
    *,
    programs: Sequence[Path],
    mounts: Mapping[str, Path],
    services: Mapping[int, Service],
    resources: Resources,
    view: HostView,
    servers: Sequence[Server] = (),
) -> LocalSandbox:
    """Makes a sandbox that runs each command under bubblewrap."""
    places = {name: f"{OURS}/{name}" for name in _FOLDERS} | {"tmp": "/tmp"}
    if not any(path.is_relative_to(WORKDIR) for path in view.shown):
        places["workspace"] = WORKDIR
    mounted = {name: f"{OURS}/mounts/{name}" for name in mounts}

    arguments = _bind_own_folders(root, tree, places)
    arguments += _bind_identity(root, places["home"], servers)
    arguments += view.arguments()
    for name, folder in mounts.items():
        arguments += ["--ro-bind", str(folder.resolve()), mounted[name]]
    arguments += ["--remount-ro", "/", "--chdir", places["workspace"]]

    def execute(command: Command) -> Exit:
        _clear_ways_to_mounts(root, view)
        return bubblewrap.run(command, arguments, root=root, services=services, resources=resources)

    env = variables(servers) | {"PATH": _search_path(programs, SYSTEM_PATH)}
    return LocalSandbox(root, tree, places=places, mounted=mounted, env=env, execute=execute)


def unconfined(
    root: Path,
    tree: Folder,
    *,
    programs: Sequence[Path],
    mounts: Mapping[str, Path],
    services: Mapping[int, Service],
) -> LocalSandbox:
    """Makes a sandbox for trusted commands: a folder, a clean environment and a process group."""
    places = {name: str(root / name) for name in _FOLDERS}
    path = _search_path(programs, f"/opt/homebrew/bin:{SYSTEM_PATH}")
    return LocalSandbox(
        root,
        tree,
        places=places,
        mounted={name: os.path.abspath(folder) for name, folder in mounts.items()},
        env={"PATH": path, "TMPDIR": places["tmp"]},
        execute=partial(_run_on_host, root=root, services=services),
    )


def _search_path(programs: Sequence[Path], rest: str) -> str:
    """Returns a PATH with the bin/ of each of `programs` ahead of `rest`."""
    return ":".join([*(str(folder / "bin") for folder in programs), rest])


def _bind_own_folders(root: Path, tree: Folder, places: Mapping[str, str]) -> list[str]:
    """Returns the arguments by which bubblewrap puts the sandbox's folders in their places."""
    if tree.lower:
        work = root / OVERLAY_WORK
        work.mkdir()
        arguments = ["--overlay-src", str(tree.lower)]
        arguments += ["--overlay", str(tree.root), str(work), places["workspace"]]
    else:
        arguments = ["--bind", str(tree.root), places["workspace"]]
    arguments += ["--ro-bind", str(root / "fixed"), places["fixed"]]
    for name in ("scratch", "home", "tmp"):
        arguments += ["--bind", str(root / name), places[name]]
    return arguments


def _bind_identity(root: Path, home: str, servers: Sequence[Server]) -> list[str]:
    """Writes the files that name the sandbox's user and hosts, and returns their arguments."""
    number = bubblewrap.AGENT_ID
    names = " ".join(["localhost", "sandbox", *hosts(servers)])
    texts = {
        "passwd": f"agent:x:{number}:{number}::{home}:/bin/sh\n",
        "group": f"agent:x:{number}:\n",
        "hosts": f"127.0.0.1 {names}\n::1 localhost\n",
    }
    arguments = []
    for name, text in texts.items():
        (root / name).write_text(text)
        arguments += ["--ro-bind", str(root / name), f"/etc/{name}"]
    return arguments


def _clear_ways_to_mounts(root: Path, view: HostView) -> None:
    """Removes the agent's links on the way to a mount below /tmp, which bubblewrap would follow."""
    tmp = Folder(root / "tmp")
    for path in (*view.shown, *view.links):
        if path.is_relative_to("/tmp"):
            tmp.make(path.parts[2:-1])
            if path in view.links or Path(root, *path.parts[1:]).is_symlink():
                tmp.remove(path.parts[2:])


def _run_on_host(command: Command, root: Path, services: Mapping[int, Service]) -> Exit:
    with ExitStack() as stack:
        listeners = [
            (stack.enter_context(socket.create_server(("127.0.0.1", port))), service)
            for port, service in services.items()
        ]
        monitor = Monitor(command, disk=partial(disk_of, root), used=partial(space_in, root))
        argv = ["/bin/sh", "-c", common.EXEC, "sh", *command.argv]
        process = spawn(argv, command.env, cwd=str(root / "workspace"))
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
