import hashlib
import json
import secrets
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from berbench.errors import InfrastructureError, Interrupted, UserError
from berbench.sandbox import provider
from berbench.sandbox.docker import image as images
from berbench.sandbox.docker import volumes
from berbench.sandbox.docker.engine import OWNER, Engine
from berbench.sandbox.docker.shell import open_shell
from tests.egress.servers import echo
from tests.sandbox.rig import TREE, docker, run, sh, stop_when_ready
from tests.sandbox.test_contract import DOCKERFILES
from tests.support.sandboxes import require_buildx, require_docker
from tests.support.services import BASE_IMAGE

AWKWARD = """
ARG WORD
COPY . /context
RUN useradd -u 1234 agent && mkdir /app && ln -s /app /workspace && cd /app && echo $WORD >app.py \\
 && mkdir pkg bin && echo built >pkg/built && git init -q && git remote add origin /nowhere
ENV PATH=/workspace/bin:$PATH HOME=/nowhere FLAVOUR=plum
USER nobody
ENTRYPOINT ["false"]
HEALTHCHECK --interval=1s CMD false
"""
# One container that is running, and one that was made but not yet started.
HOLD = f"""
import os, time
from berbench.sandbox.docker.engine import Engine
from berbench.sandbox.docker.shell import open_shell
engine = Engine()
with open_shell(engine, "{BASE_IMAGE}") as shell:
    shell.run("sleep 99 >/dev/null &")
    engine.api.attach_socket = lambda made, _: (print(shell.container, made), time.sleep(99))
    open_shell(engine, "{BASE_IMAGE}").__enter__()
"""


@pytest.fixture
def engine():
    require_docker()
    return provider("docker")


@pytest.fixture(params=["buildx", "sdk"])
def builder(request, engine, monkeypatch):
    if request.param == "buildx":
        require_buildx()
        assert images.has_buildx(Engine())
    else:
        monkeypatch.setattr(images, "has_buildx", lambda _: False)
    return request.param


@pytest.fixture
def image(engine, project):
    return project.build(engine, DOCKERFILES["docker"])


def exists(container):
    return bool(docker("ps", "-aq", "-f", f"id={container}"))


def test_any_dockerfile_gives_the_whole_tree_to_the_agent(engine, builder, project):
    logs = [[], []]

    def build(log):
        return project.build(engine, AWKWARD, log.append, build_args={"WORD": builder})

    first, second = ThreadPoolExecutor().map(build, logs)
    assert first == second and sorted(map(bool, logs)) == [False, True]
    assert first.libc == "glibc"
    with engine.open(first) as sandbox:
        assert set(sandbox.scan("/workspace")) == {*TREE, "pkg/built"}
        script = "id -u; cat app.py /context/pkg/sub/b.txt; git remote; git rev-list --count HEAD"
        assert sh(sandbox, script).split() == ["1234", builder, "b", "1"]
        script = "echo >>pkg/built; touch ~/x; echo $FLAVOUR ${PATH%%:*}"
        assert sh(sandbox, script) == "plum /workspace/bin"
        sh(sandbox, "for p in find tar rm; do ln -s /bin/true bin/$p; done")
        assert "bin/find" in sandbox.scan("/workspace")
        assert [file.content for file in sandbox.read("/workspace", ["pkg/a.txt"])] == [b"a\r\n"]


def test_a_failed_build_shows_the_end_of_its_log(engine, builder, project):
    with pytest.raises(InfrastructureError, match="cause-42"):
        project.build(engine, "RUN echo cause-$((6 * 7)); false\n")
    with pytest.raises(InfrastructureError, match=r"(?i)unknown instruction"):
        project.build(engine, "RNU true\n")


def test_a_build_can_be_stopped(engine, builder, project):
    stop = threading.Event()
    with pytest.raises(Interrupted):
        dockerfile = "RUN echo up-$((1 + 1)); sleep 1; echo; sleep 3; false\n"
        project.build(engine, dockerfile, lambda line: b"up-2" in line and stop.set(), stop)


def test_the_sdk_says_when_a_file_needs_buildkit(engine, project, monkeypatch):
    monkeypatch.setattr(images, "has_buildx", lambda _: False)
    with pytest.raises(InfrastructureError, match="buildx"):
        project.build(engine, "RUN --mount=type=tmpfs,target=/x true\n")


def test_setup_runs_as_root_and_its_servers_survive(engine, image):
    server = "while :; do echo log; echo >>/tmp/beat; sleep 0.05; done"
    with engine.open(image) as sandbox:
        before = sandbox.scan("/workspace")
        setup = f"git status -s; id -u; mkdir made; echo >made/file; setsid sh -c '{server}' &"
        assert sh(sandbox, setup, as_root=True, keep_children=True).split()[0] == "0"
        assert before.items() < sandbox.scan("/workspace").items()
        sh(sandbox, "echo >>made/file; rm -r made")
        run(sandbox, "sh", "-c", "echo ready; sleep 99", **stop_when_ready())
        run(sandbox, "sh", "-c", "setsid sleep 98", timeout_seconds=0.2, keep_children=True)
        grows = "n=$(wc -l </tmp/beat); until [ $(wc -l </tmp/beat) -gt $n ]; do sleep 0.05; done"
        sh(sandbox, grows, timeout_seconds=10)
        assert b"sleep\x0098" not in run(sandbox, "sh", "-c", "cat /proc/*/cmdline").stdout


def test_a_command_that_takes_every_process_id_is_still_ended(engine, image):
    storm = "import os\nwhile True:\n try: os.fork() or os.setsid()\n except OSError: pass"
    with engine.open(image) as sandbox:
        for kept in (0, 1):
            assert run(sandbox, "python3", "-c", storm, timeout_seconds=0.5).exit.timed_out
            running = sh(sandbox, "cat /proc/[0-9]*/comm").split()
            assert "python3" not in running and running.count("sleep") == kept
            sh(sandbox, "sleep 99 &", keep_children=True)


def test_the_container_holds_nothing_of_the_host(engine, image, tmp_path, monkeypatch):
    proxies = {"proxies": {"default": {"httpsProxy": "http://127.0.0.1:9"}}}
    (tmp_path / "config.json").write_text(json.dumps(proxies))
    monkeypatch.setenv("DOCKER_HOST", Engine().endpoint)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with provider("docker").open(image) as sandbox:
        container, seen = sandbox._shell.container, []

        def inspect(_):
            seen.append(docker("inspect", container))

        env = sh(sandbox, "env; sleep 0.3", env={"KEY": "hunter2"}, watch=inspect)
    [config] = json.loads(seen[0])
    host = config["HostConfig"]
    assert "proxy" not in env.lower() and "hunter2" not in seen[0]
    assert (config["Mounts"], host["CapAdd"], host["NetworkMode"]) == ([], None, "none")
    assert host["NanoCpus"] == Engine().cpus * 10**9 and config["Config"]["Labels"][OWNER]
    assert not exists(container)


def test_a_lost_container_is_no_exit_code(engine, image):
    with engine.open(image) as sandbox, pytest.raises(InfrastructureError):
        container = sandbox._shell.container
        run(sandbox, "sh", "-c", "echo; sleep 99", watch=lambda _: docker("kill", container))


def test_a_mount_is_sent_once_despite_a_crashed_upload(engine, image, tmp_path, request):
    name = f"tool/{secrets.token_hex(8)}"
    request.addfinalizer(lambda: docker("volume", "rm", volumes.volume_name(name)))
    with open_shell(Engine(), image.digest, Mounts=[volumes.mount(name, writable=True)]) as shell:
        shell.run(f"mkdir -p $(dirname {volumes.content(name)})/new-0/content")
    (tmp_path / "file").write_text("whole")

    def look(folder):
        with engine.open(image, mounts={name: folder}) as sandbox:
            return sh(sandbox, f"cd {sandbox.mounted(name)}; ls ..; cat file")

    assert list(ThreadPoolExecutor().map(look, [tmp_path] * 2)) == ["content\nwhole"] * 2
    assert look(tmp_path / "not-needed") == "content\nwhole"


def test_an_image_without_python_borrows_a_relay(engine, project, monkeypatch):
    monkeypatch.setenv("BERBENCH_RELAY_IMAGE", BASE_IMAGE)
    bare = project.build(engine, DOCKERFILES["docker-bare"])
    with engine.open(bare, services={3128: echo}) as sandbox:
        assert sh(sandbox, "exec 3<>/dev/tcp/127.0.0.1/3128; echo hi >&3; head -n 1 <&3") == "hi"


def test_nothing_is_left_after_a_kill_and_a_sweep(engine):
    with subprocess.Popen([sys.executable, "-uc", HOLD], stdout=subprocess.PIPE) as holder:
        try:
            running, unstarted = holder.stdout.readline().decode().split()
            engine.sweep()
            assert exists(running) and exists(unstarted)
        finally:
            holder.kill()
    deadline = time.monotonic() + 30
    while exists(running):  # ends by itself, so its agent spends no more
        assert time.monotonic() < deadline
    engine.sweep()
    assert not exists(unstarted)


def test_the_engine_is_found_as_the_cli_finds_it(tmp_path, monkeypatch):
    for name in ("current", "chosen"):
        meta = tmp_path / "contexts" / "meta" / hashlib.sha256(name.encode()).hexdigest()
        meta.mkdir(parents=True)
        endpoints = {"docker": {"Host": f"unix://{tmp_path}/{name}"}}
        described = {"Name": name, "Metadata": {}, "Endpoints": endpoints}
        (meta / "meta.json").write_text(json.dumps(described))
    (tmp_path / "config.json").write_text('{"currentContext": "current"}')
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    for variable, value, expected in [
        ("DOCKER_CONFIG", str(tmp_path), f"answers at unix://{tmp_path}/current"),
        ("DOCKER_CONTEXT", "chosen", f"answers at unix://{tmp_path}/chosen"),
        ("DOCKER_CONTEXT", "typo", "'typo' does not exist"),
        ("DOCKER_HOST", f"unix://{tmp_path}/host", f"answers at unix://{tmp_path}/host"),
    ]:
        monkeypatch.setenv(variable, value)
        with pytest.raises(UserError, match=expected):
            provider("docker").check()
