"""Go's steps, run on this machine against a module proxy that is a folder."""

import os
import shutil
import subprocess
import zipfile

from berbench.challenges.environments import go, languages
from tests.support.services import require

MODULE = "module shop\n\ngo 1.17\n\n"
TEST = 'package shop\n\nimport (\n\t"testing"\n%s)\n\nfunc TestCart(t *testing.T) {}\n'


def publish(proxy, name):
    path = f"modules.test/{name}"
    folder = proxy / path / "@v"
    folder.mkdir(parents=True)
    (folder / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (folder / "v1.0.0.mod").write_text(f"module {path}\n")
    with zipfile.ZipFile(folder / "v1.0.0.zip", "w") as archive:
        archive.writestr(f"{path}@v1.0.0/go.mod", f"module {path}\n")
        archive.writestr(f"{path}@v1.0.0/a.go", f"package {name}\n")


def test_the_fix_builds_offline_with_the_module_that_it_adds(pull_request, tmp_path):
    require(shutil.which("go"), "go")
    tree = tmp_path / "tree"
    tree.mkdir()
    env = os.environ | {"GOPROXY": f"file://{tmp_path}/proxy", "GOSUMDB": "off"}
    env |= {"GOFLAGS": "-modcacherw", "GOTOOLCHAIN": "local"}

    def sh(command, home):
        own = env | {"GOPATH": str(tmp_path / home)}
        done = subprocess.run(command, shell=True, cwd=tree, env=own, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    def using(*names):
        required = "".join(f"require modules.test/{name} v1.0.0\n" for name in names)
        (tree / "go.mod").write_text(MODULE + required)
        (tree / "cart_test.go").write_text(
            TEST % "".join(f'\t_ "modules.test/{n}"\n' for n in names)
        )
        sh("go mod tidy", home="author")
        return {path.name: path.read_text() for path in tree.iterdir()}

    def check_out(files):
        for name, text in files.items():
            (tree / name).write_text(text)

    publish(tmp_path / "proxy", "old")
    publish(tmp_path / "proxy", "added")
    base = using("old")
    fix = using("old", "added")
    commit = pull_request(base, fix)

    check_out(base)
    for step in go.shared_steps(commit, languages.first_choices(commit)):
        if step.startswith("RUN "):
            sh(step[4:].replace("/workspace", str(tree)), home="image")
    shutil.rmtree(tmp_path / "proxy")
    check_out(fix)
    sh(commit.commands, home="image")


def test_a_commit_from_before_modules_imports_itself(pull_request, tmp_path):
    require(shutil.which("go"), "go")
    base = {"cart.go": "package shop\n", "till/till.go": "package till\n"}
    own = '\t_ "forge.test/us/go-shop"\n'
    fix = {
        "cart.go": "package shop\n\nconst Size = 1\n",
        "till/till_test.go": (TEST % own).replace("package shop", "package till"),
        "tools/tools.go": 'package tools\n\nimport _ "forge.test/them/other"\n',
    }
    commit = pull_request(base, fix)
    tree = tmp_path / "tree"
    for name, text in (base | fix).items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)

    gopath = tmp_path / "gopath"
    script = [f"export GOPATH={gopath}"]
    for step in go.project_steps(commit, languages.first_choices(commit)):
        step = step.replace("/workspace", str(tree)).replace("/home/agent/go", str(gopath))
        script.append(step.replace("ENV ", "export ").removeprefix("RUN "))
    subprocess.run(["sh", "-ec", "\n".join([*script, commit.commands])], cwd=tree, check=True)
    assert [path.name for path in gopath.glob("src/*/*/*")] == ["go-shop"]
