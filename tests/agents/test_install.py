"""`berbench tools`, with the real pip and npm against small packages of the test's own."""

import hashlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from berbench.agents.folders import name_of
from berbench.agents.install import host_architecture, install
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.paths import cache_dir
from tests.agents.bench import CODEX, step_of
from tests.support.registries import TRIPLES
from tests.support.repo import BERBENCH


@pytest.fixture
def wheel_checksum(home, tmp_path, monkeypatch):
    """The user's pip.conf names an index that has a stand-in for Claude Code's wheel."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    (tmp_path / "wheels").mkdir()
    name = "claude_agent_sdk-0.2.205"
    path = tmp_path / f"wheels/{name}-py3-none-manylinux_2_17_{host_architecture()}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("claude_agent_sdk/_bundled/claude", "stand-in")
        wheel.writestr("claude_agent_sdk/_bundled/../../../escaped", "")
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        metadata = "Metadata-Version: 2.1\nName: claude-agent-sdk\nVersion: 0.2.205\n"
        wheel.writestr(f"{name}.dist-info/METADATA", metadata)
    (home / ".pip").mkdir()
    (home / ".pip/pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {path.parent}\n")
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def pin(bench, tool, version, checksum):
    entry = {"version": version, "checksums": {host_architecture(): checksum}}
    bench.write({".ber/bench/tools.lock": {"tools": {tool: entry}}})


def listed(bench, tool):
    return next(t for t in bench.ber("tools", "list", "--json").json["tools"] if t["tool"] == tool)


def folder_of(output):
    return Path(output.strip().partition(": ")[2])


def test_a_wheel_with_another_checksum_is_refused(bench, wheel_checksum):
    assert wheel_checksum in bench.ber("tools", "install", "claude-code", code=2).err
    assert listed(bench, "claude-code")["installed"] is False


def test_processes_install_once_after_a_crash_and_without_pip(bench, wheel_checksum, tmp_path):
    pin(bench, "claude-code", "2.1.358", wheel_checksum)
    left = cache_dir() / f"tools/claude-code-2.1.358-{host_architecture()}/.staging/tree"
    left.mkdir(parents=True)
    (left / "half").touch()
    script = "import sys; sys.modules['pip'] = None; from berbench.cli import main; main()"
    command = [BERBENCH[0], "-c", script, "tools", "install", "claude-code"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "umask": 0o077}
    env = os.environ | {"PATH": str(tmp_path)}
    processes = [subprocess.Popen(command, cwd=bench.path, env=env, **options) for _ in range(3)]
    outs, errs = zip(*(process.communicate() for process in processes), strict=True)

    assert "".join(errs).count("Downloading") == 1, errs
    [folder] = set(map(folder_of, outs))
    assert [(p.name, p.stat().st_mode & 0o777) for p in folder.iterdir()] == [("claude", 0o755)]
    assert folder.stat().st_mode & 0o777 == 0o755 and not list(cache_dir().rglob("escaped"))
    assert listed(bench, "claude-code")["installed"] is True


def test_update_pins_npms_latest_for_both_architectures(bench, npm):
    npm.publish_codex("0.200.1")
    npm.publish("@anthropic-ai/claude-code", "2.1.9", {})
    assert (
        bench.ber("tools", "update").out == "claude-code 2.1.358 stays\ncodex 0.169.0 -> 0.200.1\n"
    )

    lock = yaml.safe_load((bench.bench / "tools.lock").read_text())["tools"]
    assert lock["codex"]["checksums"] == {
        architecture: "sha512:"
        + hashlib.sha512(npm.tarballs[f"/@openai/codex/-/0.200.1-linux-{cpu}.tgz"]).hexdigest()
        for cpu, architecture in TRIPLES.items()
    }
    assert step_of(bench, "codex", model="gpt-5.6-sol").recipe.version == "0.200.1"
    folder = folder_of(bench.ber("tools", "install", "codex", "--arch", "aarch64").out)
    assert (folder / "codex-path/rg").read_text() == "aarch64"

    pin(bench, "codex", "0.200.1", f"sha512:{'0' * 128}")
    assert "not the pinned" in bench.ber("tools", "install", "codex", code=2).err


def test_a_version_that_npm_lacks_changes_nothing(bench, npm):
    npm.publish_codex("0.200.1")
    assert "could not fetch" in bench.ber("tools", "install", "codex@0.1.0", code=2).err
    assert "0.1.0" in bench.ber("tools", "update", "codex@0.1.0", code=2).err
    assert not (bench.bench / "tools.lock").exists()


def test_without_npm(bench, tmp_path):
    env = {"PATH": str(tmp_path)}
    assert "binary:" in bench.ber("tools", "install", "claude-code@2.1.0", env=env, code=2).err
    result = bench.ber("tools", "update", env=env)
    assert result.out.count("stays") == 2 and "npm, which is not installed" in result.err


def test_an_overlays_version_runs_beside_the_pin(bench, api, npm):
    real = next(cache_dir().glob("tools/codex-*/*/bin/codex")).resolve()
    npm.publish_codex("0.146.0", f'#!/bin/sh\necho from npm >&2\nexec {real} "$@"\n')
    bench.prepare(settings={"sandbox_mounts": [str(real.parents[1]), sys.prefix]})
    sandbox = {"default": "danger-full-access", "args": ["-s", "{value}"]}
    models = {"my-model": {"id": "model-api-id", "effort": ["low", "high"]}}
    bench.overlay("codex", version="0.146.0", models=models, options={"sandbox": sandbox})
    takes = bench.run({"tool": "codex", "model": "my-model"}, CODEX | {"tool_version": "latest"})

    assert list(bench.verdicts("e").values()) == ["passed", "passed"]
    assert ["from npm" in take.file("steps/*/stderr.log") for take in takes] == [True, False]
    assert api.requests[0].body["model"] == "model-api-id"


def test_a_binary_of_the_users_own(bench, tmp_path):
    def installed(architecture=None):
        step = step_of(bench, "codex", model="gpt-5.6-sol")
        return install(
            step, Project.load(bench.path), architecture or host_architecture(), "musl", print
        )

    binary = tmp_path / "codex/bin/codex"
    bench.overlay("codex", binary=str(binary), version="0.150.0")
    with pytest.raises(UserError, match=r"codex.yaml:2: there is no"):
        installed()
    binary.parent.mkdir(parents=True)
    binary.write_bytes(b"\xcf\xfa\xed\xfe a build for macOS")
    with pytest.raises(UserError, match="not a Linux program"):
        installed()
    binary.write_text("#!/bin/sh\necho codex-cli 0.151.0\n")
    binary.chmod(0o755)
    with pytest.raises(UserError, match=r"says 'codex-cli 0.151.0', not 0.150.0"):
        installed()

    binary.write_text("#!/bin/sh\necho codex-cli 0.150.0\n")
    binary.with_name("codex-code-mode-host").write_text("one")
    binary.with_name("unrelated").touch()
    first = installed()
    assert sorted(os.listdir(first / "bin")) == ["codex", "codex-code-mode-host"]
    assert installed() == first
    binary.with_name("codex-code-mode-host").write_text("another")
    assert name_of(installed()) != name_of(first)


def test_an_effort_that_claude_code_would_ignore_is_refused(bench):
    bench.overlay("claude-code", models={"odd": {"effort": ["turbo"]}})
    step = step_of(bench, "claude-code", model="odd", effort="turbo")
    with pytest.raises(UserError, match="no effort called 'turbo'"):
        install(step, Project.load(bench.path), "x86_64", "glibc", print)


def test_claude_code_is_refused_on_musl(bench):
    step = step_of(bench, "claude-code", model="opus-5")
    with pytest.raises(UserError, match=r"(?s)needs glibc.*Debian"):
        install(step, Project.load(bench.path), "x86_64", "musl", print)


@pytest.mark.parametrize(
    ("args", "said"),
    [(["install", "codx"], "Did you mean 'codex'"), (["update", "codex@1.2"], "in full")],
)
def test_bad_arguments(bench, args, said):
    assert said in bench.ber("tools", *args, code=2).err


def test_list_shows_every_kind_of_tool(bench):
    bench.add_script("mine", "true", models={"small": {"effort": ["low"]}})
    bench.write({".ber/bench/tools/flow.yaml": {"steps": [{"name": "build", **CODEX}]}})
    lines = [" ".join(line.split()) for line in bench.ber("tools", "list").out.splitlines()]
    expected = {
        "codex builtin 0.169.0 not installed",
        "mine script",
        "flow workflow",
        "gold control",
    }
    assert {*expected, "model small low", "step build codex"} <= set(lines)
