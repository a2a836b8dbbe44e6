import subprocess
from functools import cache

from berbench.sandbox import provider
from tests.support.services import BASE_IMAGE, require


@cache
def docker_succeeds(*args):
    try:
        return subprocess.run(["docker", *args], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def require_docker():
    found = docker_succeeds("image", "inspect", BASE_IMAGE)
    require(found, f"a Docker engine with the image {BASE_IMAGE}, which .ci/base-image makes")


def require_buildx():
    require(docker_succeeds("buildx", "version"), "docker buildx, which .ci/buildx installs")


def require_bubblewrap():
    require(provider("local").isolated, "bubblewrap, with user namespaces allowed")
