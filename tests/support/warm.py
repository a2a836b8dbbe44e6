"""Runs the CLI in a process of its own that is forked from one which has done the importing.

Imports are most of a short command's time, and the tests give thousands of commands. Set COLD=1 to
start a new interpreter for each, as `Shop.started` and the tests of the manual always do.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "SSL_")
_NOT_IMPORTED = ("berbench.__main__", "berbench.dodo", "berbench.challenges.export.container")
_LIBRARIES = ("docker", "filelock", "genai_prices.data", "httpx", "jinja2", "obstore", "tomlkit")
_starting = threading.Lock()
_server = None


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def start():
    """Starts the process to fork from. It ends with this one."""
    global _server
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, cwd="/")
    _server = (ours, _read_at_start(os.environ))


def can_run(env):
    """Whether a forked process would be as a new one with this environment."""
    return bool(_server) and not env.get("COLD") and _read_at_start(env) == _server[1]


def run(args, cwd, env, stdin, timeout):
    """As `subprocess.run` of `python -m berbench`, with text that is captured."""
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("a+")) for _ in range(4)]
        given, out, err, request = files
        for file, text in ((given, stdin), (request, json.dumps([args, str(cwd), env]))):
            file.write(text)
            file.seek(0)
        ours, theirs = socket.socketpair()
        with theirs, _starting:
            socket.send_fds(_server[0], [b"run"], [each.fileno() for each in (*files, theirs)])
        ours.settimeout(timeout)
        replies = stack.enter_context(stack.enter_context(ours).makefile())
        pid = int(replies.readline())
        try:
            code = int(replies.readline())
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(args, code, out.read(), err.read())


def _import_everything():
    import berbench

    for module in pkgutil.walk_packages(berbench.__path__, "berbench."):
        if not module.name.startswith(_NOT_IMPORTED):
            importlib.import_module(module.name)
    for name in _LIBRARIES:
        importlib.import_module(name)
    models = [sys.modules["pydantic"].BaseModel]
    for model in models:  # each builds its validator on first use
        models += model.__subclasses__()
        if model.__module__.startswith("berbench."):
            model.model_rebuild(raise_errors=False)
    gc.freeze()


def _serve():
    """Returns only in a new process, with the descriptors of one request."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        message, received, _, _ = socket.recv_fds(requests, 16, 5)
        if not message:
            os._exit(0)
        *descriptors, reply = received
        if not os.fork():
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _fork_and_report(reply)
            return descriptors
        for descriptor in (*descriptors, reply):
            os.close(descriptor)


def _fork_and_report(reply):
    pid = os.fork()
    if not pid:
        os.close(reply)
        return
    try:
        os.write(reply, b"%d\n" % pid)
        os.write(reply, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _become_the_command(descriptors):
    *streams, request = descriptors
    with open(request) as file:
        args, cwd, env = json.load(file)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    time.tzset()
    tempfile.tempdir = None
    sys.argv = [str(Path(sys.modules["berbench"].__file__).with_name("__main__.py")), *args]
    try:
        runpy.run_module("berbench", run_name="__main__")
    except SystemExit as end:
        if not isinstance(end.code, int):
            raise
        _exit_quickly(end.code)


def _exit_quickly(code):
    """Ends as the interpreter does, except that it does not take every module apart."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _import_everything()
    _become_the_command(_serve())
