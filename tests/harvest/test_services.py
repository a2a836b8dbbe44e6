import random

import pytest

from berbench.challenges.services import detect
from berbench.challenges.tree import Tree
from berbench.git import Git

WORKFLOW = ".github/workflows/ci.yml"
GITHUB = """
env: {PROD_DATABASE_URL: "postgres://db.example.com/live", PATH: /nowhere}
jobs:
  docs:
    services: {db: {image: postgres, env: {POSTGRES_PASSWORD: other}}}
  test:
    strategy: {matrix: {pg: [13, 16], db: [sqlite, postgresql]}}
    services:
      db:
        image: postgres:${{ matrix.pg }}
        env: {POSTGRES_USER: shop, POSTGRES_PASSWORD: 0123, POSTGRES_DB: "${{ env.DB_NAME }}"}
        ports: ["5433:5432"]
      cache: {image: "redis:7-alpine", ports: [6379/tcp]}
      metrics: {image: prometheuscommunity/postgres-exporter}
    env: {DB_NAME: orders, DB_ENGINE: "${{ matrix.db }}", DB_RUN: "${{ github.run_id }}"}
    steps:
      - run: pytest
        env:
          DATABASE_URL: postgres://shop:0123@localhost:5433/orders
          BROKER: redis://localhost:${{ job.services.cache.ports[6379] }}/1
      - {name: Test on MySQL, run: pytest, env: {DB_PORT: 3306}}
"""
GITLAB = """
variables: {POSTGRES_USER: runner, POSTGRES_PASSWORD: {value: pw, description: any}}
.base: &base
  services: [{name: "$CI_DEPENDENCY_PROXY/postgis/postgis:15-3.4", alias: db}]
.database:
  <<: *base
  variables: {DATABASE_URL: "postgresql://$POSTGRES_USER:${POSTGRES_PASSWORD}@db/app_test"}
test:
  extends: .database
  script: !reference [.base, script]
"""


def detected(repo, files):
    tree = Tree(Git(repo.path), repo.commit("CI", files))
    return [service.model_dump(mode="json", exclude_defaults=True) for service in detect(tree)]


def test_github_actions_give_the_test_jobs_servers_and_variables(repo):
    assert detected(repo, {WORKFLOW: GITHUB}) == [
        {
            "name": "postgres",
            "port": 5433,
            "user": "shop",
            "password": "0123",
            "database": "orders",
            "env": {
                "DB_NAME": "orders",
                "DB_ENGINE": "postgresql",
                "DATABASE_URL": "postgres://shop:0123@localhost:5433/orders",
            },
        },
        {"name": "redis", "env": {"BROKER": "redis://localhost:6379/1"}},
    ]


def test_gitlab_ci_gives_host_names_through_extends_and_merges(repo):
    assert detected(repo, {".gitlab-ci.yml": "\ufeff" + GITLAB.replace("\n", "\r\n")}) == [
        {
            "name": "postgres",
            "user": "runner",
            "password": "pw",
            "database": "app_test",
            "hosts": ["db", "postgis-postgis", "postgis__postgis"],
            "env": {
                "POSTGRES_USER": "runner",
                "POSTGRES_PASSWORD": "pw",
                "DATABASE_URL": "postgresql://runner:pw@db/app_test",
            },
        }
    ]


def test_a_job_in_a_container_reaches_the_server_by_its_name(repo):
    job = "{container: node, services: {db: {image: postgres, ports: ['6000:5432']}}}"
    found = detected(repo, {WORKFLOW: f"jobs: {{test: {job}}}"})
    assert found == [{"name": "postgres", "hosts": ["db"]}]


@pytest.mark.parametrize("text", ["services: [", "- services", "jobs: {a: {services: [redis]}}"])
def test_a_file_that_cannot_be_read_names_no_server(repo, text):
    assert detected(repo, {WORKFLOW: text}) == []


def test_damaged_files_never_raise(repo):
    chance = random.Random(13)
    files = {}
    for number in range(40):
        for folder, text in ((".github/workflows", GITHUB), (".gitlab", GITLAB)):
            words = text.split(" ")
            words[chance.randrange(len(words))] = chance.choice(["[]", "{}", "", "x://[", "[[a]]"])
            files[f"{folder}/{number}.yml"] = " ".join(words)
    assert [service["name"] for service in detected(repo, files)] == ["postgres", "redis"]
