"""What berbench adds around a Dockerfile: shared layers, secrets and credential helpers."""

import hashlib
import json
import os
import threading

import pytest

from berbench.config.settings import EnvironmentSettings
from berbench.errors import InfrastructureError, UserError
from berbench.git import Git
from berbench.sandbox import provider
from berbench.sandbox.docker import image as images
from berbench.sandbox.docker.engine import Engine
from berbench.sandbox.source import Source
from tests.sandbox.rig import docker, sh
from tests.support.sandboxes import require_buildx, require_docker
from tests.support.services import BASE_IMAGE

MEGABYTES = 8
UNCACHED = f"ENV RUN_ID={os.urandom(8).hex()}\n"  # or an earlier run's layers would be reused
SHARED = f"""\
{UNCACHED}\
COPY pkg/*.txt /manifests/
RUN mkdir -p /workspace/node_modules/a /home/agent && echo installing-$((1 + 1)) \\
 && head -c {MEGABYTES}M /dev/urandom | tee /workspace/node_modules/a/big >/home/agent/big
COPY . /workspace
WORKDIR /workspace/pkg
ENV PATH="/opt/my tools:$PATH" WORD=plum
RUN echo "$WORD $(cat ../app.py)" >built; rm sub/b.txt; sleep 99 &
"""
TOKEN = f"tok-{os.urandom(12).hex()}"
# A registry on the step's own loopback, which knows only the token's hash.
REGISTRY = f"""\
import hashlib, http.server, os, threading, urllib.request

class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        given = hashlib.sha256(self.headers["Authorization"].encode()).hexdigest()
        self.send_response(200 if given == "{hashlib.sha256(TOKEN.encode()).hexdigest()}" else 401)
        self.end_headers()
        self.wfile.write(b"private package")

server = http.server.HTTPServer(("127.0.0.1", 0), Registry)
threading.Thread(target=server.serve_forever, daemon=True).start()
token = os.environ.get("REGISTRY_TOKEN", "none")
print("logging in with", token)
url = f"http://127.0.0.1:{{server.server_port}}/"
request = urllib.request.Request(url, headers={{"Authorization": token}})
open("/package", "wb").write(urllib.request.urlopen(request).read())
"""


@pytest.fixture(scope="module")
def pair(project):
    """Two commits' images of one Dockerfile, and the log of both builds."""
    require_docker()
    engine = provider("docker")
    log = bytearray()
    first = project.build(engine, SHARED, log.extend)
    environment = first.environment.model_copy(update={"base_commit": project.fix})
    source = Source.of(Git(project.repo.path), project.fix)
    return first, engine.build(environment, source, log.extend, threading.Event()), log


def inspect(image):
    return json.loads(docker("image", "inspect", image))[0]


def test_commits_share_the_dependencies_and_add_one_layer_each(pair):
    first, second = (inspect(image.digest)["RootFS"]["Layers"] for image in pair[:2])
    assert first[:-1] == second[:-1] and first != second
    assert pair[2].count(b"installing-2") == 1


def test_the_dependencies_are_stored_once(pair):
    added = inspect(pair[0].digest)["Size"] - inspect(BASE_IMAGE)["Size"]
    assert 2 * MEGABYTES <= added / 2**20 < 2.5 * MEGABYTES


def test_the_last_steps_do_what_a_builder_would_and_the_agent_owns_it_all(pair):
    with provider("docker").open(pair[1]) as sandbox:
        found = sh(sandbox, "cat pkg/built pkg/sub/b.txt; echo $WORD ${PATH%%:*}")
        assert found.splitlines() == ["plum fixed", "b", "plum /opt/my tools"]
        assert sh(sandbox, "find /workspace ~ ! -user agent") == ""


LOOK = "{ find /t -printf '%y %m %U:%G %l %p\\n'; grep -r . /t; } | sort | cat -v"
CHANGES = f"""\
RUN mkdir -p /t/gone/a /t/anew /t/to-file /t/moved /t/deep/er && cd /t && chown -R 7:8 deep \\
 && chmod 2750 deep && for f in gone/a/f anew/old anew/kept to-file/f moved/f deep/er/f \\
    deep/er/g same-size mode owner to-folder to-link linked; do echo old >$f; done
COPY . /workspace
RUN cd /t && rm -r gone anew to-file to-folder deep/er/g && mv moved there \\
 && mkdir anew to-folder && cp -p same-size /tmp/time && chmod 4711 mode && chown 5:6 owner \\
 && ln -sf mode to-link && ln linked twin && mkfifo pipe \\
 && for f in same-size anew/kept to-file to-folder/f deep/er/f -C $(seq -s x 70) \\
    "$(printf 'a \\\\t\\n\\377')"; do echo new >"./$f"; done \\
 && touch -r /tmp/time same-size && {LOOK} >/seen
"""


def test_a_later_commits_image_has_the_files_as_its_last_step_left_them(project):
    require_docker()
    engine = provider("docker")
    first = project.build(engine, CHANGES)
    environment = first.environment.model_copy(update={"base_commit": project.fix})
    source = Source.of(Git(project.repo.path), project.fix)
    second = engine.build(environment, source, lambda _: None, threading.Event())
    with engine.open(second) as sandbox:
        found = sh(sandbox, LOOK, as_root=True).splitlines()
        assert found == sh(sandbox, "cat /seen").splitlines()
    assert "/t/same-size:new" in found
    if Engine().commits_slowly:  # only a commit gives an image a parent
        assert inspect(first.digest)["Parent"] and not inspect(second.digest)["Parent"]


def test_a_last_step_that_fails_shows_its_log(project):
    require_docker()
    with pytest.raises(InfrastructureError, match=r"(?s)did not build.*cause-42.*exit code: 3"):
        project.build(provider("docker"), "COPY . /workspace\nRUN echo cause-$((6 * 7)); exit 3\n")


@pytest.fixture
def with_secret(monkeypatch):
    require_docker()
    require_buildx()
    monkeypatch.setenv("REGISTRY_TOKEN", TOKEN)
    settings = EnvironmentSettings(secrets={"registry": {"env": "REGISTRY_TOKEN"}})
    return provider("docker", builds=settings)


def test_a_secret_opens_a_registry_and_stays_out_of_log_and_image(with_secret, project):
    dockerfile = f"RUN echo {REGISTRY.encode().hex()} | python3 -c 'exec(bytes.fromhex(input()))'\n"
    with pytest.raises(InfrastructureError, match="401"):
        project.build(provider("docker"), dockerfile)
    log = bytearray()
    image = project.build(with_secret, dockerfile, log.extend)
    assert b"logging in with [secret]" in log and TOKEN.encode() not in log
    described = docker("history", "--no-trunc", image.digest) + docker("inspect", image.digest)
    assert TOKEN not in described + image.environment.canonical
    with with_secret.open(image) as sandbox:
        found = sh(sandbox, "cat /package; env; cat /run/secrets/* || :", as_root=True)
    assert "private package" in found and TOKEN not in found


def test_a_secret_that_a_step_leaves_behind_refuses_the_image(with_secret, project):
    with pytest.raises(UserError, match=r"wrote a secret into /root/\.npmrc"):
        project.build(with_secret, UNCACHED + "RUN echo _authToken=$REGISTRY_TOKEN >/root/.npmrc\n")


def test_a_secret_that_is_not_set_is_named(with_secret, project, monkeypatch):
    monkeypatch.delenv("REGISTRY_TOKEN")
    with pytest.raises(UserError, match=r"secrets\.registry.*REGISTRY_TOKEN is not set"):
        project.build(with_secret, "RUN true\n")


def test_a_credential_helper_that_is_not_installed_is_done_without(project, tmp_path, monkeypatch):
    require_docker()
    settings = {"credsStore": "absent", "credHelpers": {"registry.example": "gone"}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    monkeypatch.setenv("DOCKER_HOST", Engine().endpoint)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(images, "has_buildx", lambda _: False)
    with pytest.raises(InfrastructureError, match=r"(?i)unknown instruction"):  # so it got there
        project.build(provider("docker"), "RNU true\n")
    assert "`credsStore`" in Engine().missing_helpers
