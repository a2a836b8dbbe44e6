"""One container, and the commands that run in it."""

import itertools
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from shlex import join, quote

from berbench.errors import InfrastructureError
from berbench.records.recipe import Resources, Server
from berbench.sandbox import common, servers
from berbench.sandbox.common import OURS, WORKDIR
from berbench.sandbox.docker import files as container_files
from berbench.sandbox.docker import gauges, volumes
from berbench.sandbox.docker.engine import STDOUT, frames, open_stream
from berbench.sandbox.docker.image import ImageFacts
from berbench.sandbox.docker.shell import Shell
from berbench.sandbox.monitor import Monitor
from berbench.sandbox.protocol import Command, Exit, File, Stat
from berbench.text import last_lines

_RUN = f"{OURS}/run"
_ROOT = "0:0"
_NOGROUP = 65534

# The command and its variables arrive as one line of input, so the engine records neither.
_LAUNCH = f"""_newline='\n'; IFS= read -r _line; eval "$_line"{common.EXEC}"""

# Each command's processes carry a mark that they inherit and cannot shed: a hard limit on
# resident memory, which Linux ignores. It can only be lowered, and later commands get lower ones.
_FIRST_MARK_KIB = 2**40
_KILLERS = """
kill_all() {
    tries=0
    while kill -KILL -1 2>/dev/null; do [ $((tries += 1)) -lt 1000000 ] || return; done
}
kill_marked() {
    tries=0 found=yes
    while [ "$found" ] && [ $((tries += 1)) -lt 10000 ]; do
        found=
        kill -STOP -1
        for process in /proc/[0-9]*; do
            hard=
            while read -r _ what _ _ hard _; do
                [ "$what" != resident ] || break
            done <"$process/limits"
            [ "$hard" -le "$1" ] && kill -KILL "${process#/proc/}" && found=yes
        done
    done 2>/dev/null
    kill -CONT -1 2>/dev/null
    [ ! "$found" ]
}
"""


class DockerSandbox:
    """A running container, in which each command is an exec and the root shell does the rest."""

    workdir = WORKDIR
    scratch = f"{OURS}/scratch"
    fixed = f"{OURS}/fixed"

    def __init__(
        self,
        shell: Shell,
        facts: ImageFacts,
        resources: Resources,
        check_relay: Callable[[], None] | None,
    ) -> None:
        self.home = facts["home"]
        self._engine = shell.engine
        self._shell = shell
        self._facts = facts
        self._resources = resources
        self._check_relay = check_relay
        self._turn = threading.Lock()
        self._mark = _FIRST_MARK_KIB
        self._has_kept = False
        self._env: dict[str, str] = {}
        shell.run_in_place(_KILLERS + container_files.FUNCTIONS + gauges.FUNCTIONS)

    def start_servers(self, wanted: Sequence[Server]) -> None:
        """Starts the servers from the root shell, so that they outlive every command."""
        try:
            self._shell.run(servers.start_script(wanted))
        except InfrastructureError as error:
            raise servers.did_not_start(wanted, error.message) from None
        self._has_kept = True
        self._env = servers.variables(wanted)

    def mounted(self, name: str) -> str:
        return volumes.content(name)

    def scan(self, folder: str) -> dict[str, Stat]:
        with self._engine.errors(f"list {folder}"):
            return container_files.scan(
                self._shell, folder, base=self._base_of(folder), gnu_find=bool(self._facts["find"])
            )

    def read(self, folder: str, paths: Sequence[str]) -> Iterator[File]:
        with self._engine.errors(f"read from {folder}"):
            yield from container_files.read(
                self._shell, folder, paths, base=self._base_of(folder), tar=bool(self._facts["tar"])
            )

    def write(self, folder: str, files: Iterable[File], remove: Sequence[str] = ()) -> None:
        base = self._base_of(folder)
        owner = _ROOT if base == self.fixed else self._facts["owner"]
        with self._engine.errors(f"write to {folder}"):
            container_files.write(
                self._shell, folder, list(files), remove=remove, base=base, owner=owner
            )

    def _base_of(self, folder: str) -> str:
        """Finds which of the folders that the agent cannot replace holds this one."""
        base, _ = common.locate(folder, (self.workdir, self.scratch, self.fixed, self.home, "/tmp"))
        return base

    def run(self, command: Command) -> Exit:
        if refused := common.refuse_unstartable(command):
            return refused
        with self._turn, self._engine.errors("run a command"):
            self._mark -= 1
            ending = self._execute(command)
            if command.keep_children:
                self._shell.run(f"cat {_RUN}/stdout", command.stdout)
                self._shell.run(f"cat {_RUN}/stderr", command.stderr)
            if command.keep_children or command.stdin:
                self._shell.run(f"rm -f {_RUN}/*")
            if command.as_root:
                self._hand_over()
        if self._check_relay:
            self._check_relay()
        return ending

    def _execute(self, command: Command) -> Exit:
        api = self._engine.api
        line = self._prepare(command)
        monitor = self._monitor(command)
        counters = gauges.counters(self._shell)
        argv = ["/bin/sh", "-c", _LAUNCH, "sh"]
        made = api.exec_create(self._shell.container, argv, stdin=True, user=self._user(command))
        with open_stream(api.exec_start(made, socket=True)) as stream:
            keep = False
            try:
                stream.sendall(line)
                pid, forwarded = _forward_output(stream, command)
                self._wait(monitor, pid, forwarded)
                keep = command.keep_children and not monitor.cut_short
            finally:
                self._has_kept |= keep
                if not keep:
                    kill = f"kill_marked {self._mark * 1024}" if self._has_kept else "kill_all"
                    self._shell.run_in_place(f"{kill} || ! echo 'processes would not end' >&2")
            forwarded.result()
        return gauges.with_limits(
            monitor.exit(self._engine.exit_code(made)),
            before=counters,
            after=gauges.counters(self._shell),
            memory_bytes=self._resources.memory_bytes,
        )

    def _monitor(self, command: Command) -> Monitor:
        return Monitor(
            command,
            cpus=self._resources.cpus,
            paused=self._paused,
            threads=partial(gauges.threads, self._shell),
            disk=partial(gauges.disk, self._shell),
            used=partial(gauges.used, self._shell),
        )

    def _paused(self) -> bool:
        """Asks the engine, but only while the shell owes an answer, as it soon does in a pause."""
        if not self._shell.busy:
            return False
        return bool(self._engine.api.inspect_container(self._shell.container)["State"]["Paused"])

    def _wait(self, monitor: Monitor, pid: int, forwarded: Future[None]) -> None:
        polls = itertools.count(1)

        def ended(seconds: float) -> bool:
            if wait([forwarded], seconds).done:
                forwarded.result()  # raises what a sink did
                return True
            # What the main process left behind may be holding its output open.
            gone = f"[ -d /proc/{pid} ] || echo gone"
            return next(polls) % 5 == 0 and bool(self._shell.run_in_place(gone))

        def interrupt() -> None:
            self._shell.run_in_place(f"kill -INT -{pid} 2>/dev/null || :")

        monitor.wait(ended, interrupt)

    def _user(self, command: Command) -> str:
        if command.as_root:
            return _ROOT
        # A process can read the variables of another that has the same user and group.
        if command.keep_children and command.env:
            return f"agent:{_NOGROUP}"
        return "agent"

    def _prepare(self, command: Command) -> bytes:
        """Writes the command's files, and returns the line for `_LAUNCH`."""
        files = []
        redirections = "</dev/null"
        if command.stdin:  # in a file, since not every way to an engine can signal its end
            files.append(File("stdin", command.stdin))
            redirections = f"<{_RUN}/stdin"
        if command.keep_children:  # its pipes close with it, which would kill a child that logs
            files += [File("stdout", b""), File("stderr", b"")]
            redirections += f" >>{_RUN}/stdout 2>>{_RUN}/stderr"
        if files:
            container_files.write(self._shell, _RUN, files, base=_RUN, owner=self._facts["owner"])
        identity = {"HOME": self.home, "USER": "agent", "LOGNAME": "agent"}
        if command.as_root:
            identity = {"HOME": "/root", "USER": "root", "LOGNAME": "root"}
        env = {**self._env, **identity, **command.env}
        steps = (
            f"ulimit -m {self._mark} || exit",
            "echo $$",
            f"exec {redirections}",
            f"cd {WORKDIR} || exit {common.CANNOT_START}",
            f"export {join(f'{name}={value}' for name, value in env.items())}",
            f"set -- {join(command.argv)}",
        )
        return os.fsencode("; ".join(steps).replace("\n", "'\"$_newline\"'") + "\n")

    def _hand_over(self) -> None:
        """Gives the agent what root has left in its folders."""
        owner = self._facts["owner"]
        folders = f"{WORKDIR} {self.scratch} {quote(self.home)}"
        script = f"chown -hR {owner} {folders}"
        if self._facts["find"]:  # leaves the other files, and so their Stats, as they are
            others = f"-ignore_readdir_race ! -uid {owner.partition(':')[0]}"
            script = f"find {folders} {others} -exec chown -h {owner} {{}} +"
        self._shell.run(f"{script} || {script}")  # a kept process may remove a file meanwhile


def _forward_output(stream: socket.socket, command: Command) -> tuple[int, Future[None]]:
    """Reads the command's process id, which is its first line, and passes the rest on.

    Returns the id, and a future that is done when the output has ended.
    """
    incoming = frames(stream)
    early = []
    first = b""
    for number, data in incoming:
        if number != STDOUT:
            early.append((number, data))
        elif b"\n" in (first := first + data):
            break
    pid, _, rest = first.partition(b"\n")
    if not pid.isdigit():
        cause = last_lines(first + b"".join(data for _, data in early), 5)
        raise InfrastructureError(f"The container could not start a command: {cause}")
    forwarded: Future[None] = Future()

    def forward() -> None:
        try:
            for number, data in itertools.chain(early, [(STDOUT, rest)], incoming):
                if data and number == STDOUT:
                    command.stdout(data)
                elif data:
                    command.stderr(data)
        except Exception as error:
            forwarded.set_exception(error)
        else:
            forwarded.set_result(None)

    threading.Thread(target=forward, daemon=True).start()
    return int(pid), forwarded
