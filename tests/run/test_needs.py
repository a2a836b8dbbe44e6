"""What real projects need: servers, project-wide setup, submodules, and a base that hangs."""

import glob
import json
import shutil

import pytest

from berbench.config.challenge import load_challenges
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.plan.exam import exam_of
from tests.support.repo import BERBENCH
from tests.support.services import require
from tests.support.shop import FIX, hidden_test

POSTGRES = {"name": "postgres", "user": "shop", "password": "it's $x", "database": "orders"}
VALIDATE = ("challenge", "validate", "--repeat", 1, "--json")


@pytest.fixture
def servers():
    found = shutil.which("redis-server") and glob.glob("/usr/lib/postgresql/*/bin/initdb")
    require(found, "Debian's postgresql and redis-server")


def start(shop, script, **environment):
    """A challenge whose test runs `script` first."""
    shop.start(environment=environment)
    shop.commit("Start", {"a.txt": "broken\n"})
    test = f"set -e\n{script}\n{hidden_test('a.txt')}"
    shop.add_challenge("1", {"a.txt": "fixed\n"}, {"t.sh": test}, "sh t.sh", prompt="Repair a.txt")


def test_setup_the_agent_and_the_tests_each_get_fresh_servers(shop, servers):
    script = """
        [ "$(psql "$DATABASE_URL" -Atc 'select count(*), current_user from made')" = '0|shop' ]
        if PGPASSWORD=wrong psql -c ''; then exit 1; fi
        [ "$(redis-cli -h cache -p 7000 incr runs)" = 1 ]
        [ "$(tail -n +3 /proc/net/dev | grep -vc lo:)" = 0 ]"""
    redis = {"name": "redis", "port": 7000, "hosts": ["cache"]}
    setup = "psql -c 'create table if not exists made (n int)'"
    start(shop, script, services=[POSTGRES, redis], setup=[setup])
    uses = "set -e; psql -c 'insert into made values (1)'; redis-cli -u $REDIS_URL incr runs"
    shop.add_script("agent", f"{uses}; {FIX}")
    shop.add_experiment("x", "agent")
    shop.ber(*VALIDATE)
    shop.run("x")
    assert shop.verdicts("x") == {"agent": "passed"}


def test_a_server_that_does_not_start_gives_no_verdict(shop, servers, tmp_path):
    programs = tmp_path / "programs"
    (programs / "bin").mkdir(parents=True)
    (programs / "state").mkdir()
    real = shutil.which("redis-server")
    wrapper = (
        f'#!/bin/sh\n[ ! -e {programs}/state/broken ] || {{ echo boom; exit 1; }}\n{real} "$@"'
    )
    (programs / "bin/redis-server").write_text(wrapper)
    (programs / "bin/redis-server").chmod(0o755)
    start(shop, "redis-cli ping")
    shop.configure(sandbox_mounts=[str(programs)], environment={"services": "redis"})
    shop.add_experiment("x", "gold")
    shop.ber(*VALIDATE)
    (programs / "state/broken").touch()
    assert "boom" in shop.ber("run", "x", code=None).text
    assert not list(shop.store.rglob("grade.json"))
    assert shop.ber(*VALIDATE, code=1).json["refused"][0]["cause"] == "service_failed"
    (programs / "state/broken").unlink()
    shop.run("x")
    assert shop.verdicts("x") == {"gold": "passed"}


def environment_of(shop):
    project = Project.load(shop.path)
    return exam_of(project, load_challenges(project)[0]).environment


def test_mirrors_secrets_and_checks_move_no_key(shop):
    before = environment_of(shop.start("1")).key
    environment = {"images": {"python": "m.example/p:{version}"}, "secrets": {"a": {"env": "A"}}}
    shop.configure(environment=environment, checks={"lint": "true"})
    assert environment_of(shop).key == before


def test_a_challenge_adds_to_the_projects_setup_and_replaces_its_server(shop):
    shop.start(environment={"setup": "first", "services": ["redis", "postgres"]})
    own = {"setup": "second", "services": [POSTGRES]}
    shop.add_challenge("1", {"a": "a"}, {"t": "t"}, "true", environment=own)
    environment = environment_of(shop)
    assert environment.setup == ("first", "second")
    assert [server.user for server in environment.services] == ["shop", ""]


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"services": {"postgres": {"user": "a"}}}, "- {name: postgres,"),
        ({"services": ["redis", "redis"]}, "names 'redis' twice"),
        ({"services": {"name": "redis", "password": "a\nb"}}, "must be one line"),
        ({"images": {"python": "https://me:pw@a.example/b"}}, "is not the name of an image"),
        ({"skip_submodules": "../a"}, "is not a path in the repository"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_line(repo, environment, words):
    repo.configure(environment=environment)
    with pytest.raises(UserError, match=r"config\.yaml:\d+: environment") as error:
        Project.load(repo.path)
    assert words in str(error.value)


def test_a_token_in_build_args_is_warned_of_and_not_shown(shop, caplog):
    arguments = {"NPM_TOKEN": "hunter2", "INDEX": "https://me:hunter2@a.example", "PASSES": "3"}
    shop.start()
    shop.add_challenge("1", {"a": "a"}, {"t": "t"}, "true", environment={"build_args": arguments})
    environment_of(shop)
    assert [record.args[1] for record in caplog.records] == ["NPM_TOKEN", "INDEX"]
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(("script", "causes"), [("", []), ("cat lib/x", ["missing_submodule"])])
def test_a_missing_submodule_refuses_only_the_challenge_that_needs_it(shop, script, causes):
    (shop.path / "lib").mkdir()
    shop.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    start(shop, script)
    result = shop.ber(*VALIDATE, code=None)
    assert [each["cause"] for each in result.json["refused"]] == causes
    assert "The submodule lib is not in this clone" in result.err


def test_a_slow_base_is_cut_off_and_cannot_pass_in_a_grade(shop, monkeypatch):
    hasty = "import berbench.jobs.validate as v; v.SPARE_SECONDS = 0.5; import berbench.__main__"
    monkeypatch.setenv("COLD", "1")
    monkeypatch.setattr("tests.support.repo.BERBENCH", [BERBENCH[0], "-c", hasty])
    start(shop, "grep -q fixed a.txt || { sleep 120; echo fixed >a.txt; }")
    shop.add_script("idle", "echo >notes")
    shop.add_experiment("x", "gold", "idle")
    assert "A patch's tests get" in shop.ber(*VALIDATE).err
    [proof] = shop.store.rglob("proof.json")
    assert json.loads(proof.read_text())["limit_seconds"] < 60
    shop.run("x")
    assert shop.verdicts("x") == {"gold": "passed", "idle": "failed"}
