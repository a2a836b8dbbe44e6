"""`berbench setup` with a real engine, and the package index that this machine's pip uses."""

import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import certifi
import pytest

from tests.environments.test_setup import files
from tests.harvest.shop import Shop
from tests.support.sandboxes import require_docker
from tests.support.services import BASE_IMAGE, require

IMAGE = "berbench-test-python:3.11"
TOOLCHAIN = f"""
FROM {BASE_IMAGE}
COPY pip /usr/lib/python3/dist-packages/pip
COPY ca.pem /etc/ssl/host.pem
ENV PIP_CERT=/etc/ssl/host.pem SSL_CERT_FILE=/etc/ssl/host.pem
"""
# pip vendors this package, and anyio depends on a release of it.
PROJECT = """
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
[project]
name = "idna"
version = "3.0"
description = "Names"
dependencies = [%s]
[project.optional-dependencies]
test = ["anyio"]
"""


def docker(*args, **options):
    done = subprocess.run(["docker", *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def land(repo, number, day, source, test, **more):
    changes = {f"idna/part{number}.py": source, f"tests/test_{number}.py": test, **more}
    repo.write(changes)
    repo.git("add", "-A")
    when = {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"}
    repo.git("commit", "-qm", f"Give part {number} a value (#{number})", env=when)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A repository after `setup`, and what that printed."""
    require_docker()
    pip = find_spec("pip")
    require(pip, "pip in this environment")
    context = tmp_path_factory.mktemp("toolchain")
    shutil.copytree(Path(pip.origin).parent, context / "pip", ignore=lambda *_: ["__pycache__"])
    shutil.copy(os.environ.get("SSL_CERT_FILE", certifi.where()), context / "ca.pem")
    docker("build", "-qt", IMAGE, "-f", "-", context, input=TOOLCHAIN)

    repo = Shop(tmp_path_factory.mktemp("derived") / "idna")
    repo.commit("Start", {"pyproject.toml": PROJECT % "", "idna/__init__.py": ""})
    test = "def test(%s):\n    from idna.part%d import VALUE\n"
    adds_six = {"pyproject.toml": PROJECT % '"six"'}
    land(repo, 1, "2023-06-01", "import six\nVALUE = 1\n", test % ("", 1), **adds_six)
    land(repo, 3, "2023-06-30", "VALUE = 3\n", "def test():\n    import idna\n")  # cannot fail
    land(repo, 2, "2023-07-01", "VALUE = 2\n", test % ("mocker", 2))  # declared nowhere
    repo.write({".ber/bench/config.yaml": {"environment": {"images": {"python": IMAGE}}}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        result = repo.ber("setup", "--no-api", "--json", "--concurrency", 1)
    return repo, result


def dockerfile(repo, id):
    return repo.path / repo.challenge(id)["environment"]["dockerfile"]


def test_neighbours_share_one_environment_and_no_other_is_kept(made):
    repo, result = made
    assert (result.json["valid"], result.json["environments"]) == (["2", "1"], 1)
    assert list(repo.bench.glob("environments/*/Dockerfile")) == [dockerfile(repo, 1)]
    assert not (repo.path / "Dockerfile.berbench").exists()


def test_a_refused_challenge_is_not_built_again_with_the_same_versions(made):
    repo, result = made
    assert [each["cause"] for each in result.json["refused"]] == ["base_passes"]
    assert dockerfile(repo, 3) == dockerfile(repo, 2)


def test_the_dockerfile_has_the_versions_of_the_day(made):
    assert {"pytest==7.4.0", "anyio==3.7.0"} <= set(dockerfile(made[0], 2).read_text().split())


def test_the_ladder_adds_the_plug_in_that_the_log_asks_for(made):
    assert "pytest-mock==3.11.1" in dockerfile(made[0], 2).read_text()


def test_no_other_copy_of_the_project_is_left(made):
    repo, result = made
    assert "idna==" not in dockerfile(repo, 1).read_text()
    assert "second copy" not in result.err


def test_the_prompt_names_the_dependency_that_the_pull_request_adds(made):
    repo, _ = made
    assert "- `six`" in repo.prompt(1)
    assert "six" not in repo.prompt(2)


def test_a_valid_challenge_is_left_alone_when_the_settings_change(made, tmp_path):
    repo = Shop(shutil.copytree(made[0].path, tmp_path / "copy"))
    repo.write({".ber/bench/config.yaml": {"environment": {"images": {"python": BASE_IMAGE}}}})
    before = files(repo)
    assert sorted(repo.ber("setup", 1, 2, "--no-api", "--json").json["valid"]) == ["1", "2"]
    assert files(repo) == before


def test_a_mirror_without_the_images_is_named_as_the_cause(tmp_path):
    require_docker()
    asked = []

    class EmptyRegistry(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path == "/v2/" else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

    repo = Shop(tmp_path / "idna")
    manifest = '[project]\nname = "idna"\nrequires-python = ">=3.13"\n'
    repo.commit("Start", {"pyproject.toml": manifest, "idna/__init__.py": ""})
    land(repo, 1, "2025-06-01", "VALUE = 1\n", "import idna.part1\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyRegistry) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        images = {"python": f"127.0.0.1:{registry.server_port}/python:{{version}}"}
        repo.write({".ber/bench/config.yaml": {"environment": {"images": images}}})
        result = repo.ber("setup", "--no-api", code=1)
        registry.shutdown()
    assert "missing_image: 1" in result.out and "environment.images" in result.out
    assert {path.rpartition("/")[2] for path in asked if "manifests" in path} == {"3.13", "3.14"}
