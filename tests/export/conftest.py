import json
import os
import subprocess

import pytest

from tests.support.repo import Repo
from tests.support.sandboxes import docker_succeeds, require_bubblewrap, require_docker
from tests.support.services import BASE_IMAGE

PROMPT = "# Fix canary deploys\n\nThe share is doubled.\n"
ODD = 'data/it\'s a "naïve" $name\n.txt'
FIXED = "def share(n):\n    return n // 100  # the answer\n"
TESTS = """\
import os
import pytest
import shop

def test_hidden_share():
    assert shop.share(500) == 5

WORDS = ["x" * 500, "a  b", "[0m", ">>>>> End Test Output"]

@pytest.mark.parametrize("word", range(4), ids=WORDS)
def test_words(word):
    assert shop.share(0) == 0

def test_surroundings():
    assert open("generated.txt").read() == "once\\n"
    assert open("tests/blob.bin", "rb").read() == bytes(range(256))
    assert os.readlink("outside") == "/etc/hostname"
"""
# Source, and so not put back: only the rule that a pass must be seen stops it.
SKIP_ALL = """\
import pytest
def share(n):
    pytest.skip("not today")
"""
DOCKERFILE = """\
ARG BASE=missing
FROM $BASE
ARG WORD
ENV WORD=$WORD
COPY . /workspace
"""
WORD = 'a "$b" \\c'


@pytest.fixture(scope="package")
def exported(tmp_path_factory):
    """One awkward challenge, measured with scripted agents, and exported in both formats."""
    require_bubblewrap()
    root = tmp_path_factory.mktemp("exported")
    repo, env = Repo(root / "repo"), {"HOME": str(root)}
    (repo.path / "outside").symlink_to("/etc/hostname")
    files = {
        "shop.py": "def share(n):\n    return n // 50\n",
        ODD: "odd\n",
        ".gitignore": "*.gen\n",
    }
    files |= {".dockerignore": "*\n", "Dockerfile": "FROM theirs\n", "docker-compose.yaml": "{}"}
    repo.write(files | {os.fsdecode(b"data/caf\xe9"): "latin\n", ".ber/note": "the answer"})
    repo.git("add", "-f", ".ber/note")
    repo.commit("Start")
    repo.configure(agent={"allow_hosts": ["pypi.example:8443"]})
    repo.add_challenge(
        "7",
        fix={"shop.py": f"open('rate.gen')\n{FIXED}", "rate.gen": "ignored, and needed\n"},
        tests={"tests/test_shop.py": TESTS, "tests/blob.bin": bytes(range(256))},
        script=["python -m pytest -q tests", "! grep -q TODO shop.py"],
        prompt=PROMPT,
        environment={
            "setup": "echo once >> generated.txt",
            "build_args": {"BASE": BASE_IMAGE, "WORD": WORD},
        },
    )
    repo.commit("The fix", {"shop.py": FIXED})
    fix = "sed -i s/50/100/ shop.py"
    repo.add_script("skips", f"cat > shop.py <<'END'\n{SKIP_ALL}END")
    repo.add_script("lint", f"{fix}; echo '# TODO' >> shop.py")
    repo.add_script("untidy", f"{fix}; printf '\\0\\377' > 'a b.bin'; echo 'raise' > conftest.py")
    untidy = {"tool": "untidy", "pre": ["echo '# prepared' >> shop.py"]}
    repo.add_experiment("all", "gold", "noop", "skips", "lint", untidy, concurrency=2)
    repo.ber("challenge", "validate", "--repeat", 1, env=env)
    repo.ber("run", "all", env=env)
    (root / "Dockerfile").write_text(DOCKERFILE)
    env["DOCKER_HOST"] = f"unix://{root}/no-engine"
    for format, *more in (["harbor"], ["swebench", "--experiment", "all"]):
        options = ["-o", root / format, "--dockerfile", root / "Dockerfile"]
        repo.ber("export", format, *options, *more, env=env)
    cells = repo.report("all", env=env)["cells"]
    (root / "verdicts.json").write_text(json.dumps({c["config"]: c["verdict"] for c in cells}))
    return root


def docker(*args, stdin=b"", code=0):
    done = subprocess.run(["docker", *map(str, args)], input=stdin, capture_output=True)
    assert done.returncode == code, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout


@pytest.fixture(scope="package")
def build():
    require_docker()
    tags = []

    def build(folder):
        tags.append(f"berbench-export-test:{os.urandom(6).hex()}")
        builder = (
            ["buildx", "build", "--load"] if docker_succeeds("buildx", "version") else ["build"]
        )
        docker(*builder, "--tag", tags[-1], folder)
        return tags[-1]

    yield build
    subprocess.run(["docker", "rmi", *tags], capture_output=True)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
