"""berbench as a stranger installs it: outside the checkout, and as a user who is not root."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.repo import Repo
from tests.support.sandboxes import require_bubblewrap, require_docker
from tests.support.services import BASE_IMAGE, require

ROOT = Path(__file__).parents[1]
PYTHONS = Path("/usr/local/share/berbench-test-pythons")
OLDEST = "3.11"
NEWEST = "3.15"
INSTALLERS = {
    "pipx": ["pipx", "install", "--backend", "pip", "--python"],
    "uv": ["uv", "tool", "install", "--python"],
}
_SETTINGS_TO_KEEP = ("PIP_", "UV_", "SSL_CERT_", "REQUESTS_CA_", "DOCKER_HOST")


class User:
    """Runs commands in a home of its own. If the tests run as root, it is `nobody`."""

    def __init__(self, home, python):
        self.home = home
        self.env = {
            name: value for name, value in os.environ.items() if name.startswith(_SETTINGS_TO_KEEP)
        }
        self.env |= {"HOME": str(home), "LANG": "C.UTF-8"}
        self.env["PATH"] = f"{home}/.local/bin:{python}/bin:/usr/local/bin:/usr/bin:/bin"
        self.identity = {}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            socket = Path("/var/run/docker.sock")
            groups = [socket.stat().st_gid] if socket.exists() else []
            self.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": groups}

    def take_over(self):
        if self.identity:
            owner = f"{self.identity['user']}:{self.identity['group']}"
            subprocess.run(["chown", "-R", owner, self.home], check=True)

    def run(self, *argv, cwd=""):
        options = {"env": self.env, "capture_output": True, "text": True, **self.identity}
        done = subprocess.run(argv, cwd=self.home / cwd, timeout=600, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def wheel(home):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    return next(home.glob("*.whl"))


def git_url(home):
    """Publishes the checkout's files as they are now."""
    listed = Repo(ROOT).git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    published = Repo(home / "published", remote=None)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (published.path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, published.path / name)
    published.commit("Release")
    return f"git+{published.path.as_uri()}"


def make_shop(path, sandbox, python):
    """Writes a repository with one merged pull request, and a right and a wrong agent for it."""
    shop = Repo(path)
    test = "from price import price\n\n\ndef test_price():\n    assert price() {}\n"
    files = {"pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n'}
    files |= {"price.py": "def price():\n    return 1\n", "tests/test_price.py": test.format("> 0")}
    shop.commit("Start", files)
    fix = {"price.py": "def price():\n    return 2\n", "tests/test_price.py": test.format("== 2")}
    shop.commit("Make price() give 2 (#1)", fix)
    if sandbox == "docker":
        shop.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\nWORKDIR /workspace\nCOPY . .\n"})
    else:
        shop.configure(sandbox_mounts=[str(python)])
    shop.add_script("right", "sed -i s/1/2/ price.py")
    shop.add_script("wrong", "sed -i s/1/3/ price.py")


@pytest.fixture
def reachable_home():
    """Only their owner can reach pytest's own folders."""
    with tempfile.TemporaryDirectory(prefix="berbench-user-") as folder:
        yield Path(folder)


@pytest.mark.parametrize(
    ("source", "installer", "version", "sandbox"),
    [
        (wheel, "uv", OLDEST, "docker"),
        (wheel, "uv", NEWEST, "local"),
        (wheel, "pipx", OLDEST, "local"),
        (wheel, "pipx", NEWEST, "docker"),
        (git_url, "uv", OLDEST, "local"),
        (git_url, "uv", NEWEST, "docker"),
        (git_url, "pipx", OLDEST, "docker"),
        (git_url, "pipx", NEWEST, "local"),
    ],
)
def test_an_installed_copy_sets_up_and_races(reachable_home, source, installer, version, sandbox):
    python = PYTHONS / version
    require(python.is_dir(), f"Python {version}, which .ci/pythons installs")
    (require_docker if sandbox == "docker" else require_bubblewrap)()
    user = User(reachable_home, python)
    package = source(user.home)
    make_shop(user.home / "shop", sandbox, python)
    user.take_over()
    assert user.run("id", "-u") != "0\n"

    user.run(*INSTALLERS[installer], python / "bin/python", package)
    assert list(user.home.glob(f".local/**/python{version}/site-packages/berbench"))

    def ber(*args):
        return user.run("berbench", *args, cwd="shop")

    assert json.loads(ber("setup", "--no-api", "--json"))["valid"] == ["1"]
    ber("experiment", "create", "pair", "right", "wrong")
    assert json.loads(ber("run", "pair", "--race", "--yes", "--json"))["race"]["pick"] == "right"
    page = Path(ber("report", "pair", "--html").strip())
    assert "Make price() give 2" in page.read_text()
