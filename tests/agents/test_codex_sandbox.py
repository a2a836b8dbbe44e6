"""Codex's own sandbox: it confines, or the step is refused, or it is a fault."""

import os
import subprocess

import pytest

from berbench.agents.adapters import adapter_for
from berbench.agents.install import host_architecture, install
from berbench.agents.protocol import Credentials, Output, SandboxPaths
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.paths import cache_dir
from berbench.sandbox.protocol import Exit
from tests.agents.bench import CODEX, step_of
from tests.support.sandboxes import require_bubblewrap

MODES = ["workspace-write", "read-only", "danger-full-access"]
OVERLAY = {"sandbox": {"default": "danger-full-access", "values": MODES, "args": ["-s", "{value}"]}}


def run_on_host(bench, folder, mode, cli, api=None):
    """Where namespaces can be made, whoever runs the tests. Only the mock's commands run."""
    for name in ("tree", "handover", "home/.codex"):
        (folder / name).mkdir(parents=True)
    tree, home, handover = (str(folder / name) for name in ("tree", "home", "handover"))
    paths = SandboxPaths(tree, home, handover, "", "", "", str(cli), str(api.ca) if api else "")
    step = step_of(bench, "codex", model=CODEX["model"], options={"sandbox": mode})
    adapter = adapter_for("codex", "builtin")
    launch = adapter.launch(step, paths, Credentials(), "Fix it.")
    env = {"PATH": os.defpath, "HOME": home, "CODEX_API_KEY": "made-up", **launch.env}
    env |= {"HTTPS_PROXY": api.url} if api else {}
    # The test's folders are below /tmp, which Codex would otherwise leave writable.
    argv = [*launch.argv[:-1], "-c", "sandbox_workspace_write.exclude_slash_tmp=true", "-"]
    done = subprocess.run(argv, input=launch.stdin, cwd=tree, env=env, capture_output=True)
    return adapter.read(step, Output(Exit(done.returncode), done.stdout, done.stderr, []))


@pytest.mark.parametrize(
    ("options", "mode", "written"),
    [
        ({}, "workspace-write", {"tree", "handover"}),
        ({}, "read-only", set()),
        (OVERLAY, "workspace-write", {"tree", "handover"}),
        (OVERLAY, "danger-full-access", {"tree", "handover", "home"}),
    ],
)
def test_what_each_mode_lets_the_agent_write(bench, api, tmp_path, options, mode, written):
    require_bubblewrap()
    bench.overlay("codex", options=options)
    api.websocket, api.command = False, "touch mark ../handover/mark ../home/mark"
    cli = next(cache_dir().glob("tools/codex-*/*/bin")).parent.resolve()

    assert run_on_host(bench, tmp_path / "run", mode, cli, api).ending == "finished"
    assert f"`sandbox_mode` is `{mode}`" in api.requests[0].text
    assert {path.parent.name for path in tmp_path.glob("run/*/mark")} == written


def test_a_sandbox_that_cannot_start_is_a_fault_before_any_request(bench, tmp_path):
    (tmp_path / "cli/bin").mkdir(parents=True)
    (tmp_path / "cli/bin/codex").write_text('#!/bin/sh\necho "$1" >> ../calls; exit 1\n')
    (tmp_path / "cli/bin/codex").chmod(0o755)
    fault = run_on_host(bench, tmp_path / "run", "workspace-write", tmp_path / "cli").fault
    assert fault.kind == "tool" and "sandbox cannot start" in fault.message
    assert (tmp_path / "run/calls").read_text() == "sandbox\n"


@pytest.mark.parametrize("options", [{}, OVERLAY])
def test_it_is_refused_in_docker(bench, options):
    bench.overlay("codex", options=options)
    step = step_of(bench, "codex", model=CODEX["model"], options={"sandbox": "workspace-write"})
    with pytest.raises(UserError, match=r"(?s)in Docker.*danger-full-access"):
        install(step, Project.load(bench.path), host_architecture(), "glibc", print)


def test_the_refusal_is_told_before_any_run(bench):
    bench.prepare("docker").add_experiment("e", CODEX | {"options": {"sandbox": "workspace-write"}})
    for command, code in (
        ("experiment validate e", 0),
        ("run e --dry-run --include-unvalidated", 0),
        ("doctor", 1),
    ):
        said = " ".join(bench.ber(*command.split(), code=code).text.split())
        assert "cannot use its workspace-write sandbox in Docker" in said


def test_in_the_local_sandbox_it_works_or_no_step_is_paid_for(bench, api):
    api.command = "echo fixed > hello.txt; echo x >> $BERBENCH_HANDOVER/note"
    build = {"name": "build", **CODEX, "options": {"sandbox": "workspace-write"}}
    bench.prepare().write(
        {".ber/bench/tools/flow.yaml": {"steps": [{"name": "plan", **CODEX}, build]}}
    )
    takes = bench.run("flow", code=None)
    if os.geteuid() == 0:
        assert takes == api.requests == []
        assert bench.result.code and "when root runs berbench" in bench.result.text
    else:
        assert bench.verdicts("e") == {"flow": "passed"}
        assert takes[0].file("steps/1-build/handover/note") == "x\nx\n"
