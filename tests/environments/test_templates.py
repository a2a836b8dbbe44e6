"""The Dockerfile that `init` writes for Python, with its commands run on this machine."""

import os
import subprocess
import sys
from pathlib import Path

from berbench.sandbox.dockerfile import parse
from tests.harvest.shop import Shop

FILES = {
    "pyproject.toml": '[project]\nname = "Shop"\ndependencies = ["six"]\n'
    '[dependency-groups]\ntests = ["mock", {include-group = "x"}]\ndocs = ["myst"]\n',
    "requirements.txt": "-e .\nidna\n",
    "src/shop/__init__.py": "",
}


def commands(repo):
    repo.commit("Start", FILES)
    repo.ber("init")
    steps = parse((repo.path / "Dockerfile.berbench").read_text())
    return [step.rest for step in steps if step.word in ("RUN", "COPY")]


def test_the_shared_step_installs_the_manifests_packages_and_drops_the_project(tmp_path):
    repo = Shop(tmp_path / "shop")
    steps = commands(repo)
    pip = 'pip() { if [ "$2" = -r ]; then cat "$3"; else echo "$@"; fi; }; '
    env = {"REQUIREMENTS": "requirements.txt"}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = pip + steps[steps.index(". .") - 1]
    done = subprocess.run(["sh", "-c", script], cwd=repo.path, env=env, capture_output=True)
    printed = done.stdout.decode().splitlines()
    assert printed == ["install pytest", "six", "mock", "idna", "uninstall -y shop"]


def test_the_last_step_removes_copies_and_nothing_else(tmp_path):
    root = tmp_path / "root"
    kept = {"site-packages/other/shop/a.py", "site-packages/shopping/a.py", "a/shop/a.py"}
    gone = {"site-packages/pip/_vendor/shop/a.py", "dist-packages/shop.py", "a/pip-25.whl"}
    for name in kept | gone:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    start, arguments = commands(Shop(tmp_path / "shop"))[-1].split(" / ", 1)
    subprocess.run(["sh", "-c", f"{start} . {arguments}"], cwd=root, check=True)
    assert {str(path.relative_to(root)) for path in root.rglob("*.*")} == kept
