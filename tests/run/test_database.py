"""A project whose tests need PostgreSQL and Redis, from its clone to a leaderboard, in Docker."""

import json
import subprocess

import pytest

from tests.export.conftest import build, docker  # noqa: F401
from tests.export.test_harbor import Trial
from tests.support.repo import Repo
from tests.support.sandboxes import require_docker
from tests.support.services import BASE_IMAGE

WORKFLOW = """\
jobs:
  test:
    container: python:3.11
    services:
      db:
        image: postgres:15
        env: {POSTGRES_USER: shop, POSTGRES_PASSWORD: s3cret, POSTGRES_DB: orders}
      cache: {image: redis}
    steps:
      - run: pytest
        env: {SHOP_DSN: "postgresql://shop:s3cret@db/orders", REDIS_HOST: cache}
"""
SHOP = """\
import os, subprocess

def query(sql):
    return subprocess.check_output(["psql", os.environ["SHOP_DSN"], "-qAtc", sql], text=True)

def total():
    return int(query("select count(cents) from orders"))
"""
TESTS = """\
import os, socket, subprocess
import shop

def test_total():
    shop.query("create table orders (cents int); insert into orders values (300), (400)")
    assert shop.total() == 700

def test_cache():
    argv = ["redis-cli", "-h", os.environ["REDIS_HOST"], "incr", "runs"]
    assert subprocess.check_output(argv) == b"1\\n"

def test_no_network():
    assert "eth0" not in dict(socket.if_nameindex()).values()
"""
# It needs the servers too, leaves a table behind, and may not end them.
AGENT = """\
set -e
psql "$SHOP_DSN" -c 'create table orders (left_by_the_agent int)'
kill -KILL -1 || :
redis-cli incr runs
sed -i s/count/sum/ shop.py
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    require_docker()
    root = tmp_path_factory.mktemp("database")
    origin = Repo(root / "origin", remote=None)
    origin.commit("Start", {"shop.py": SHOP, ".github/workflows/ci.yml": WORKFLOW})
    fix = {"shop.py": SHOP.replace("count", "sum"), "test_shop.py": TESTS}
    origin.commit("Add the orders up (#1)\n\nThe total is the number of orders.", fix)
    origin.git("clone", "-q", origin.path, root / "shop")
    repo = Repo(root / "shop")
    repo.env = {"HOME": str(root)}
    repo.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\nWORKDIR /workspace\nCOPY . .\n"})
    assert repo.ber("setup", "--no-api", "--json", env=repo.env).json["valid"] == ["1"]
    [repo.image] = {json.loads(path.read_text())["image"] for path in root.rglob("proof.json")}
    yield repo
    subprocess.run(["docker", "rmi", repo.image], capture_output=True)


def test_the_leaderboard_tells_a_fix_from_none(project):
    project.add_script("right", AGENT)
    project.add_experiment("x", "right", "noop", concurrency=2)
    project.ber("run", "x", env=project.env)
    cells = project.report("x", env=project.env)["cells"]
    assert {c["config"]: c["verdict"] for c in cells} == {"right": "passed", "noop": "no_changes"}


def test_the_servers_are_in_a_layer_that_challenges_share(project):
    sizes = docker("history", "--human=false", "--format={{.Size}}", project.image).split()
    assert int(sizes[0]) < 2**20


def test_a_harbor_task_starts_the_servers(project, build, tmp_path):  # noqa: F811
    project.ber("export", "harbor", "-o", tmp_path / "tasks", env=project.env)
    [folder] = tmp_path.glob("tasks/*-1")
    trial = Trial(folder, build(folder / "environment"))
    logs = trial.run('psql "$SHOP_DSN" -c "select 1"; /solution/solve.sh')
    assert logs["reward.txt"] == "1\n", logs["out"]


def test_swebench_refuses_the_servers_by_name(project, tmp_path):
    result = project.ber("export", "swebench", "-o", tmp_path / "out", env=project.env, code=1)
    assert "it needs postgres and redis" in result.err
