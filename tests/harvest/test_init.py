import pytest
import yaml

from tests.harvest.shop import Shop


def config(repo):
    return yaml.safe_load((repo.bench / "config.yaml").read_text())


def contents(repo):
    return {path: path.read_bytes() for path in repo.path.rglob("*") if path.is_file()}


def test_sets_up_from_any_folder_and_replaces_nothing(repo):
    repo.commit("Start", {"pyproject.toml": 'requires-python = ">=3.13"\n', "src/a.py": ""})
    assert "Next: berbench doctor" in repo.ber("init", cwd=repo.path / "src").err
    assert config(repo)["sandbox"] == "docker"
    assert "*.patch -text" in (repo.bench / ".gitattributes").read_text()
    assert "claude-code" in (repo.bench / "tools.lock").read_text()
    assert "FROM python:3.13\n" in (repo.path / "Dockerfile.berbench").read_text()

    repo.write({"Dockerfile.berbench": "FROM mine\n"})
    before = contents(repo)
    assert "--sandbox was not applied" in repo.ber("init", "--sandbox", "local").err
    assert contents(repo) == before


@pytest.mark.parametrize(
    ("url", "source"),
    [
        ("https://me:s3cret@github.com/example/shop.git", "github github.com example shop"),
        ("https://github.com/example/shop?token=s3cret", "github github.com example shop"),
        ("git@github.com:example/shop.git", "github github.com example shop"),
        ("ssh://git:s3cret@gitlab.corp.test:2222/a/b/c.git", "gitlab gitlab.corp.test a/b c"),
        ("https://s3cret@gitlab.corp.test:8443/a/0123", "gitlab gitlab.corp.test:8443 a 0123"),
        ("https://code.corp.test/a/b", "None code.corp.test a b"),
    ],
)
def test_finds_the_remote_and_writes_no_credentials(tmp_path, url, source):
    repo = Shop(tmp_path, remote=url)
    result = repo.ber("init")
    written = config(repo)["source"]
    assert " ".join(str(written.get(k)) for k in ("provider", "host", "owner", "repo")) == source
    assert "s3cret" not in (repo.bench / "config.yaml").read_text() + result.text
    repo.ber("challenge", "list")


def test_the_dockerfile_starts_from_the_users_mirror(repo):
    repo.commit("Start", {"package.json": "{}"})
    images = {"node": "mirror.example/node:{version}-slim"}
    repo.write({".ber/bench/config.yaml": {"environment": {"images": images}}})
    repo.ber("init")
    assert "FROM mirror.example/node:22-slim\n" in (repo.path / "Dockerfile.berbench").read_text()


def test_the_advice_names_the_configured_dockerfile(repo):
    repo.commit("Start", {"package.json": "{}"})
    repo.write({".ber/bench/config.yaml": {"dockerfile": "ci/Dockerfile"}})
    assert "Make ci/Dockerfile install" in repo.ber("init").err


def test_chooses_a_remote_by_name(shop):
    shop.git("remote", "add", "upstream", "git@github.com:real/shop.git")
    assert "Did you mean 'upstream'" in shop.ber("init", "--remote", "upstraem", code=2).err
    assert not shop.bench.exists()
    shop.ber("init", "--remote", "upstream", "--sandbox", "local")
    assert (config(shop)["source"]["owner"], config(shop)["sandbox"]) == ("real", "local")
    assert not (shop.path / "Dockerfile.berbench").exists()


@pytest.mark.parametrize(
    ("files", "image"),
    [
        (["setup.py", "package.json"], "python"),
        (["tests/test_a.py"], "python"),
        (["package.json", "tools/make.py"], "node"),
        (["go.mod"], "golang"),
        (["Cargo.toml"], "rust"),
        (["pom.xml"], "maven"),
        (["build.gradle.kts"], "gradle"),
        (["Makefile"], "debian"),
    ],
)
def test_the_dockerfile_is_for_the_language(tmp_path, files, image):
    repo = Shop(tmp_path, remote=None)
    repo.write(dict.fromkeys(files, ""))
    repo.ber("init")
    assert f"\nFROM {image}:" in (repo.path / "Dockerfile.berbench").read_text()
    assert "source" not in config(repo)
