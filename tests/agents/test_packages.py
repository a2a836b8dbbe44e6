"""`install:`, with the real uv, npm and interpreters, and packages of the test's own."""

import json
import shutil

import pytest
import yaml

from berbench.agents.adapters import adapter_for
from berbench.agents.definition import SHIPPED
from berbench.agents.install import host_architecture, install
from berbench.agents.protocol import Credentials, SandboxPaths
from berbench.agents.registry import Registry
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.models.catalogue import listed_models
from berbench.paths import cache_dir
from berbench.records.recipe import Solver
from tests.agents.bench import step_of
from tests.support.agent_clis import use_packages

FIXER = """
import shutil, sys, words

def main():
    open("hello.txt", "w").write(words.WORD)
    print(sys.version.split()[0], shutil.which("python3"), shutil.which("shadow"))
"""
FIXER_JS = """#!/usr/bin/env node
require("fs").writeFileSync("hello.txt", require("words"))
console.error(process.execPath)
require("readline").createInterface({input: process.stdin}).on("line", line => {
  const result = {protocolVersion: 1, sessionId: "s", stopReason: "refusal"}
  console.log(JSON.stringify({id: JSON.parse(line).id, result}))
})
"""


@pytest.fixture
def fixer(bench, pypi):
    use_packages("python")
    pypi.publish_wheel("words", "1.0", {"words.py": "WORD = 'fixed'"}, command="shadow")
    pypi.publish_wheel("fixer", "1.2.3", {"fixer.py": FIXER}, requires=["words"], command="fix")
    bench.add_script("mine", "fix", install={"pypi": "fixer==1.2.3"})


def installed(bench, libc="glibc"):
    return install(
        step_of(bench, "mine"), Project.load(bench.path), host_architecture(), libc, print
    )


def pins(bench):
    tools = yaml.safe_load((bench.bench / "tools.lock").read_text())["tools"]
    return {name: pin["version"] for name, pin in tools.items()}


def test_a_pypi_agent_runs_in_docker_on_its_own_python(bench, fixer):
    # The repository has a module of the same name as the agent's dependency.
    bench.prepare("docker", files={"words.py": "raise SystemExit(9)\n"})
    bench.add_script("mine", "PYTHONPATH=. fix", install={"pypi": "fixer==1.2.3"})
    control, take = bench.run("noop", "mine", args=["--concurrency", "1"])

    assert bench.verdicts("e")["mine"] == "passed"
    version, on_path, dependencys_command = take.file("steps/*/stdout.log").split()
    assert (version[:5], on_path, dependencys_command) == ("3.12.", "/usr/bin/python3", "None")
    problems = [
        json.loads((each.folder.parents[1] / "cell.json").read_text())["problem"]
        for each in (control, take)
    ]
    assert problems[0] == problems[1]
    assert pins(bench) == {"claude-code": "2.1.358", "codex": "0.169.0", "mine": "1.2.3"}


def test_a_teammate_gets_the_same_dependencies(bench, fixer, pypi):
    first = installed(bench)
    lock = bench.bench / "locks/fixer-1.2.3.lock"
    assert lock.read_text() == "fixer==1.2.3\nwords==1.0\n"
    shutil.rmtree(first.parent)
    pypi.publish_wheel("words", "2.0", {"words.py": "WORD = 'newer'"})
    lock.write_bytes(b"\xef\xbb\xbf" + lock.read_bytes().replace(b"\n", b"\r\n"))

    second = installed(bench)
    assert second == first
    assert "fixed" in next(second.rglob("words.py")).read_text()


def test_a_package_is_compiled_since_its_folder_will_be_read_only(bench, fixer):
    assert list(installed(bench).rglob("words.cpython-312.pyc"))


def test_a_lock_cannot_name_another_index(bench, fixer, pypi):
    bench.write({".ber/bench/locks/fixer-1.2.3.lock": f"--index-url {pypi.url}/other\n"})
    with pytest.raises(UserError, match="is not a list of pinned packages"):
        installed(bench)


def test_a_version_that_is_not_published_leaves_nothing(bench, fixer):
    bench.add_script("mine", "fix", install={"pypi": "fixer==9.9.9"})
    with pytest.raises(UserError, match=r"could not fetch fixer==9\.9\.9"):
        installed(bench)
    assert not list(cache_dir().glob("tools/fixer-*/[!.]*"))
    assert not (bench.bench / "tools.lock").exists()


def test_a_name_alone_is_pinned_by_update(bench, fixer, pypi):
    bench.add_script("mine", "fix", install={"pypi": "fixer"})
    with pytest.raises(UserError, match="berbench tools update mine"):
        step_of(bench, "mine")
    assert bench.ber("tools", "update", "mine").out == "mine unpinned -> 1.2.3\n"
    pypi.publish_wheel("fixer", "2.0.0", {"fixer.py": FIXER})
    assert step_of(bench, "mine").recipe.version == "1.2.3"


def test_update_leaves_a_version_that_a_file_names(bench, fixer):
    assert "mine.yaml" in bench.ber("tools", "update", "mine", code=2).err


def test_an_npm_agent_speaks_acp_on_its_own_node_and_no_install_script_does(bench, npm, tmp_path):
    use_packages("node", "python")
    scripts = {"postinstall": f"touch {tmp_path}/ran"}
    npm.publish("words", "1.0.0", {"index.js": "module.exports = 'fixed'"}, scripts=scripts)
    manifest = {"bin": {"fix": "cli.js"}, "dependencies": {"words": "^1"}, "scripts": scripts}
    npm.publish("@acme/fixer", "1.2.3", {"cli.js": FIXER_JS}, **manifest)
    bench.prepare().add_script("mine", "fix", type="acp", install={"npm": "@acme/fixer@1.2.3"})
    [take] = bench.run("mine")

    assert bench.verdicts("e") == {"mine": "passed"}
    assert take.step["refused"]
    assert take.file("steps/*/stderr.log").endswith("/node/bin/node\n")
    assert not (tmp_path / "ran").exists()
    lock = (bench.bench / "locks/acme-fixer-1.2.3.lock").read_text()
    assert "sha512-" in lock and npm.url not in lock


def test_musl_is_refused(bench, fixer):
    with pytest.raises(UserError, match="needs glibc"):
        installed(bench, libc="musl")


@pytest.mark.parametrize(
    "package",
    [
        {"pypi": "fixer>=1"},
        {"pypi": "--index-url=x"},
        {"pypi": "fixer @ https://me:secret@example.com/f.whl"},
        {"pypi": "f" * 200},
        {"npm": "fixer@^1.2.3"},
        {"npm": "../fixer"},
        {"npm": "a@1.0.0", "pypi": "a==1"},
        {"pypi": "fixer==1", "python": "3"},
        {"python": "3.12"},
    ],
)
def test_install_names_one_exact_package(bench, package):
    bench.add_script("mine", "fix", install=package)
    with pytest.raises(UserError, match=r"mine\.yaml:\d+: install") as raised:
        step_of(bench, "mine")
    assert "secret" not in str(raised.value)


def test_the_recipes_of_packages(bench):
    """Changing a value here makes every user pay again."""
    bench.add_script("mine", "fix acp", type="acp", install={"npm": "fixer@1.2.3"})
    assert Solver(steps=(step_of(bench, "mine").recipe,)).canonical == (
        '{"steps":[{"install":"npm fixer, node 22","kind":"script","protocol":"acp",'
        '"run":"fix acp","tool":"mine","version":"1.2.3"}]}'
    )
    assert Solver(steps=(step_of(bench, "mini-swe-agent", model="opus-5").recipe,)).canonical == (
        '{"steps":[{"install":"pypi mini-swe-agent, python 3.12","kind":"builtin",'
        '"model":"claude-opus-5","tool":"mini-swe-agent","version":"2.4.6"}]}'
    )


def test_the_lock_chooses_the_version_of_an_agent_that_comes_with_berbench(bench):
    bench.write({".ber/bench/tools.lock": {"tools": {"openhands": {"version": "1.9.0"}}}})
    assert step_of(bench, "openhands", model="opus-5").recipe.version == "1.9.0"


@pytest.mark.parametrize("name", ["opencode", "mini-swe-agent"])
def test_a_users_tool_of_the_same_name_wins(bench, name):
    bench.add_script(name, "true")
    recipe = step_of(bench, name).recipe
    assert recipe.model_dump(exclude_defaults=True) == {
        "tool": name,
        "kind": "script",
        "run": "true",
    }


@pytest.mark.parametrize("name", SHIPPED)
def test_each_agent_is_told_its_model_and_the_gateway(bench, name):
    bench.write({".ber/bench/tools.lock": {"tools": {"copilot-cli": {"version": "1.0.0"}}}})
    paths = SandboxPaths("/w", "/h", "/n", "/p", "/u", "/t", "/i", "", "http://gateway")
    for provider in Registry(Project.load(bench.path)).get(name).providers:
        model = next(iter(listed_models((provider,)).values())).id
        step = step_of(bench, name, model=model)
        launch = adapter_for(name, "builtin").launch(step, paths, Credentials(), "Fix it.")
        told = repr((launch.argv, launch.files, launch.env))
        assert model in told or "BERBENCH_MODEL" in told
        assert step.tool.file.gateway == provider.replace("mistral", "openai")
        assert launch.env["BERBENCH_GATEWAY"] == paths.gateway


def test_an_effort_that_an_agent_would_drop_is_refused(bench):
    step = step_of(bench, "openhands", model="opus-5", effort="max")
    with pytest.raises(UserError, match="cannot ask its model for the effort 'max'"):
        install(step, Project.load(bench.path), "x86_64", "glibc", print)


def test_list_marks_what_has_not_been_run(bench):
    tools = bench.ber("tools", "list", "--json").json["tools"]
    untested = [tool["tool"] for tool in tools if tool["untested"]]
    assert untested == ["gemini-cli", "opencode", "copilot-cli"]
