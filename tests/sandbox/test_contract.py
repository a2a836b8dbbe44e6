"""What holds for every kind of sandbox, seen from inside."""

import os
import random
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from berbench.egress.hosts import HostRule
from berbench.egress.proxy import Proxy
from berbench.errors import InfrastructureError
from berbench.sandbox import provider
from berbench.sandbox.local import provider as local
from berbench.sandbox.protocol import Exit, File
from tests.egress.servers import echo, read_until, serving
from tests.sandbox.rig import TREE, docker, run, sh, stop_when_ready
from tests.support.sandboxes import require_bubblewrap, require_docker
from tests.support.services import require

DOCKERFILES = {
    "docker": "COPY . /workspace\n",
    "docker-bare": "RUN rm /usr/bin/find /usr/bin/tar /usr/bin/python3; ln -sf bash /bin/sh\n",
}
ISOLATED = ["docker", "local"]
RUNNERS = [*ISOLATED, "unconfined"]
FILE_SYSTEMS = [*ISOLATED, "docker-bare", "overlay"]
PORT = 23128


def on(kinds):
    return pytest.mark.parametrize("kind", kinds)


@pytest.fixture
def made(kind, project, monkeypatch):
    if kind in DOCKERFILES:
        require_docker()
        return provider("docker")
    made = provider("local", hidden=[project.repo.path])
    if kind == "unconfined":
        monkeypatch.setattr(made, "_fault", "bubblewrap is not installed")
    else:
        require_bubblewrap()
    if kind == "overlay":
        require(made._overlay_works, "bubblewrap 0.11 or later, for overlays")
        monkeypatch.setattr(local, "OVERLAY_FROM_FILES", 0)
    return made


@pytest.fixture
def image(kind, made, project):
    return project.build(made, DOCKERFILES.get(kind, ""))


@pytest.fixture
def sandbox(made, image):
    with made.open(image) as sandbox:
        yield sandbox


def contents(sandbox, folder):
    return {file.path: file for file in sandbox.read(folder, list(sandbox.scan(folder)))}


def changed(before, after):
    return {path for path in before | after if before.get(path) != after.get(path)}


@on([*RUNNERS, "overlay"])
def test_the_tree_is_the_base_as_one_commit(sandbox, project):
    assert contents(sandbox, sandbox.workdir) == {p: File(p, data) for p, data in TREE.items()}
    facts = "pwd; git rev-list --all --reflog --count; git remote; git tag; git status --porcelain"
    assert sh(sandbox, facts).split() == [sandbox.workdir, "1"]
    stored = sh(sandbox, "git cat-file --batch-all-objects --batch-check='%(objectname)'").split()
    assert set(stored) == set(sh(sandbox, "git rev-list --objects --no-object-names HEAD").split())
    secret = (project.fix, f"{project.fix}:app.py", f"{project.base}:.ber/bench/gold.patch")
    assert not set(stored) & set(project.repo.git("rev-parse", *secret).split())


@on(ISOLATED)
def test_the_agent_is_not_root_and_sees_nothing_of_the_host(sandbox, project, home):
    assert sh(sandbox, "id -un") == "agent" and sh(sandbox, "id -u") != "0"
    status = sh(sandbox, "cat /proc/self/status")
    assert "CapEff:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    host = [project.repo.path, project.source.git.path, home, __file__, "/var/run/docker.sock"]
    script = f"for p in {' '.join(map(str, host))} /etc/shadow; do [ ! -r $p ] || echo $p; done"
    assert sh(sandbox, script) == ""
    for folder in (sandbox.workdir, sandbox.scratch, sandbox.fixed):
        assert run(sandbox, "mv", folder, f"{folder}-old").exit.code == 1
    system = "/ /usr/bin /etc /proc/sys/vm/swappiness"
    assert sh(sandbox, f"for p in {system}; do [ ! -w $p ] || echo $p; done") == ""


@on([*RUNNERS, "docker-bare"])
def test_arguments_input_and_output_are_exact(sandbox):
    words = ["", "it's $HOME `x` \\n", "two\nlines\n", "é\udcff\x01", "-n"]
    printed = run(sandbox, "printf", "%s|", *words).stdout
    assert printed == os.fsencode("".join(f"{word}|" for word in words))
    for size in (0, 300, 300_000, 3_000_000):
        data = random.Random(size).randbytes(size)
        ran = run(sandbox, "sh", "-c", "cat; printf oops >&2; exit 3", stdin=data)
        assert (ran.exit, ran.stderr) == (Exit(3), b"oops") and ran.stdout == data
    assert run(sandbox, "true", stdin=data).exit == Exit(0)
    assert run(sandbox, "sh", "-c", "kill -TERM $$").exit == Exit(143)


@on(RUNNERS)
def test_a_command_that_cannot_start_exits_127(sandbox):
    for argv in (["no-such"], ["./app.py"], ["./pkg"], [], ["echo", "\0"], ["echo", "x" * 2**18]):
        ran = run(sandbox, *argv)
        assert ran.exit == Exit(127) and ran.stderr


@on(RUNNERS)
def test_a_command_gets_its_own_variables_only(made, image, monkeypatch):
    monkeypatch.setenv("OF_THE_HOST", "1")
    secret = f"it's\n{secrets.token_hex(8)}"
    with made.open(image) as sandbox:
        assert sh(sandbox, 'printf %s "$KEY$OF_THE_HOST"', env={"KEY": secret}) == secret
        assert sh(sandbox, 'printf %s "$KEY"') == ""


@on(ISOLATED)
def test_a_secret_is_on_no_command_line_and_out_of_later_reach(sandbox):
    secret, lines = secrets.token_hex(8), []

    def look(_):
        lines.append(subprocess.run(["ps", "axww"], capture_output=True, text=True).stdout)

    script = "sleep 99 & echo marker; sleep 0.3"
    sh(sandbox, script, env={"KEY": secret}, watch=look, keep_children=True)
    sh(sandbox, "echo marker; sleep 0.3", env={"KEY": secret}, watch=look)
    assert lines and secret not in "".join(lines)
    later = run(sandbox, "sh", "-c", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline").stdout
    assert b"HOME=" in later and secret.encode() not in later


@on(RUNNERS)
def test_home_tmp_and_scratch_last(sandbox):
    places = f'"$HOME" "${{TMPDIR:-/tmp}}" {sandbox.scratch}'
    assert sandbox.scan(sandbox.scratch) == sandbox.scan(sandbox.fixed) == {}
    sh(sandbox, f"for p in {places}; do echo kept >$p/note; done")
    assert sh(sandbox, f"for p in {places}; do cat $p/note; done").split() == ["kept"] * 3
    assert not Path(sh(sandbox, "echo $HOME")).is_relative_to(sandbox.workdir)


@on(RUNNERS)
def test_stopping_gives_grace_and_a_timeout_ends_the_stubborn(sandbox):
    polite = "trap 'sleep 0.2; echo usage; exit 7' INT; echo ready; while :; do sleep 0.1; done"
    ran = run(sandbox, "sh", "-c", polite, grace_seconds=30, **stop_when_ready())
    assert (ran.exit, ran.stdout) == (Exit(7, stopped=True), b"ready\nusage\n")
    stubborn = "trap '' INT; sleep 99"
    ran = run(sandbox, "sh", "-c", stubborn, grace_seconds=0.1, timeout_seconds=0.5)
    assert ran.exit == Exit(137, timed_out=True)
    assert sh(sandbox, "echo usable") == "usable"


@on(RUNNERS)
def test_it_waits_for_the_main_process_not_its_pipes(sandbox):
    assert sh(sandbox, "sleep 99 & echo done", timeout_seconds=30) == "done"


@on(ISOLATED)
@pytest.mark.parametrize("after_setup", [False, True])
def test_nothing_outlives_its_command(sandbox, after_setup):
    if after_setup:
        sh(sandbox, "sleep 99 &", keep_children=True)
    script = """
        hop='echo >>beat; [ $1 = 0 ] || setsid sh -c "$0" "$0" $(($1 - 1)) &'
        for i in 1 2 3 4; do sh -c "$hop" "$hop" 5000; done
        for i in $(seq 20); do nohup setsid sh -c 'sleep 98' >/dev/null 2>&1 & done
        echo ready; sleep 98
    """
    assert run(sandbox, "sh", "-c", script, **stop_when_ready()).exit.stopped
    before = sandbox.scan(sandbox.workdir)
    running = sh(sandbox, "sleep 0.2; cat /proc/[0-9]*/cmdline")
    assert "sleep\x0098" not in running and sandbox.scan(sandbox.workdir) == before


@on(ISOLATED)
def test_memory_and_processes_are_limited(sandbox):
    hog = "import time; data = b'x' * 400 * 2**20; time.sleep(30)"
    assert run(sandbox, "python3", "-c", hog).exit == Exit(137)
    forks = "import os, time; data = b'x' * 99 * 2**20; os.fork(); os.fork(); time.sleep(0.6)"
    assert run(sandbox, "python3", "-c", forks).exit == Exit(0)
    crowd = "for i in $(seq 100); do sleep 30 & done >/dev/null 2>&1; wait"
    assert run(sandbox, "sh", "-c", crowd).exit.code != 0
    assert sh(sandbox, "echo usable") == "usable"


@on(FILE_SYSTEMS)
def test_scan_sees_each_change_and_nothing_else(made, image, sandbox):
    before = sandbox.scan(sandbox.workdir)
    with made.open(image) as other:
        assert other.scan(other.workdir) == before
    sh(
        sandbox,
        """
        cp -p app.py /tmp/old; echo BASE >app.py; touch -r /tmp/old app.py
        chmod +x pkg/a.txt; rm -r pkg/sub; mkdir pkg/sub pkg/.git; echo >pkg/.git/x
        ln -s /etc link; ln app.py twin; mkfifo pipe; rm -rf .git
        mkdir shut; echo in >shut/in; chmod 000 shut/in shut
        """,
    )
    after = sandbox.scan(sandbox.workdir)
    expected = [
        File("app.py", b"BASE\n"),
        File("link", b"/etc", "symlink"),
        File("pkg/a.txt", b"a\r\n", "executable"),
        File("shut/in", b"in\n"),
        File("twin", b"BASE\n"),
    ]
    assert changed(before, after) == {"pkg/sub/b.txt", *(file.path for file in expected)}
    asked = [*changed(before, after), "link/passwd", "pipe", "pkg"]
    assert sorted(sandbox.read(sandbox.workdir, asked), key=lambda file: file.path) == expected
    assert [after[file.path].kind for file in expected] == [file.kind for file in expected]
    for folder in ("link", "absent", "app.py"):
        assert sandbox.scan(f"{sandbox.workdir}/{folder}") == {}


@on(FILE_SYSTEMS)
@pytest.mark.parametrize("count", [10, 250])
def test_what_is_written_is_read_back(sandbox, count):
    rng, files = random.Random(count), {}
    for number in range(count):
        odd = "".join(rng.choices(" '\"\n\\*$%-é\udc81[", k=4))
        kind = rng.choice(["file", "executable", "symlink"])
        data = os.fsencode(odd) if kind == "symlink" else rng.randbytes(rng.choice([0, 200]))
        path = rng.choice(["", f"d{odd}/", "a/b/"]) + f"{odd}{number}"
        files[path] = File(path, data, kind)
    folder = f"{sandbox.scratch}/new/place"
    sandbox.write(folder, files.values())
    assert contents(sandbox, folder) == files
    sh(sandbox, f"chmod -R u+w {folder}; rm -r {folder}")


@on(FILE_SYSTEMS)
def test_write_replaces_what_is_in_the_way_and_follows_no_link(sandbox, tmp_path):
    (tmp_path / "mine").write_text("mine")
    sh(sandbox, f"ln -s {tmp_path} host; ln -s /tmp t; echo >/tmp/x; rm -r pkg; ln -s /tmp pkg")
    sh(sandbox, "mkdir -p dir/deep; chmod 000 dir; ln -s /tmp/x one; chmod 500 .")
    files = [File(p, b"new") for p in ("host/mine", "pkg/x", "dir", "one", "app.py/x")]
    sandbox.write(sandbox.workdir, files, remove=["t/x", "host/mine", ".dockerignore", "no/such"])
    found = contents(sandbox, sandbox.workdir)
    assert set(found) == {"t", ".gitattributes", *(file.path for file in files)}
    assert [found[file.path] for file in files] == files
    script = "cat /tmp/x; ls pkg; echo >>pkg/x; echo >pkg/y; [ ! -e .dockerignore ]"
    assert sh(sandbox, script) == "x" and (tmp_path / "mine").read_text() == "mine"
    with pytest.raises(InfrastructureError):
        sandbox.write(sandbox.workdir, [File("../out", b"")])


@on(ISOLATED)
def test_fixed_and_mounted_folders_are_read_only(kind, made, image, tmp_path, request):
    name = f"tool-{secrets.token_hex(8)}"
    if kind == "docker":
        found = ("volume", "ls", "-q", "-f", f"label=run.ber.bench.name={name}")
        request.addfinalizer(lambda: docker("volume", "rm", docker(*found).strip()))
    (tmp_path / "tool").write_text("#!/bin/sh\necho tool\n")
    (tmp_path / "tool").chmod(0o700)
    with made.open(image, mounts={name: tmp_path}) as sandbox:
        sandbox.write(sandbox.fixed, [File("in/prompt", b"prompt")])
        paths = f"{sandbox.mounted(name)}/tool", f"{sandbox.fixed}/in/prompt"
        for path in paths:
            assert run(sandbox, "sh", "-c", f"echo >{path} || rm -f {path}").exit.code == 1
        assert sh(sandbox, "{}; cat {}".format(*paths)) == "tool\nprompt"


@on(ISOLATED)
def test_a_server_of_the_host_is_reached_only_when_allowed(made, image):
    def hello(peer):
        read_until(peer)
        peer.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")

    def fetch(port, **env):
        code = f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:{port}').read())"
        ran = run(sandbox, "python3", "-c", code, env=env)
        return (ran.stdout or ran.stderr).decode()

    events, via = [], f"http://127.0.0.1:{PORT}"
    with serving(hello) as allowed, serving(hello) as other:
        proxy = Proxy([HostRule.parse(f"127.0.0.1:{allowed}")], (), events.append)
        with made.open(image, services={PORT: proxy.serve}) as sandbox:
            assert "Connection refused" in fetch(allowed)
            assert "hello" in fetch(allowed, http_proxy=via)
            assert "403" in fetch(other, http_proxy=via)
            assert sh(sandbox, "tail -n +2 /proc/net/route") == ""
    assert [(event.port, event.allowed) for event in events] == [(allowed, True), (other, False)]


@on(RUNNERS)
def test_services_carry_many_connections_past_a_stalled_one(made, image):
    def flood(peer):
        while True:
            try:
                peer.sendall(bytes(65536))
            except OSError:
                return

    client = f"""if True:
        import os, socket, threading
        from concurrent.futures import ThreadPoolExecutor
        stalled = socket.create_connection(("localhost", {PORT + 2}))
        def trip(size):
            data, peer = os.urandom(size), socket.create_connection(("localhost", {PORT + 1}))
            send = lambda: (peer.sendall(data), peer.shutdown(socket.SHUT_WR))
            threading.Thread(target=send).start()
            with peer:
                return peer.makefile("rb").read() == data
        print(all(ThreadPoolExecutor(8).map(trip, [3_000_000] * 4 + [0, 10] * 150)))
    """
    with made.open(image, services={PORT + 1: echo, PORT + 2: flood}) as sandbox:
        ran = run(sandbox, "python3", "-c", client)
        assert ran.stdout == b"True\n", ran


def test_importing_the_package_does_not_import_docker():
    code = "import sys, berbench.sandbox as s; s.provider('local'); print('docker' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
