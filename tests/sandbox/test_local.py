import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from berbench.errors import InfrastructureError, UserError
from berbench.sandbox import provider
from berbench.sandbox.local import view
from tests.egress.servers import echo
from tests.sandbox.rig import run, sh
from tests.support.sandboxes import require_bubblewrap

HOLD = """
import sys, threading
from pathlib import Path
from tests.sandbox.rig import Project, run
from berbench.sandbox import provider
local = provider("local")
with local.open(Project(Path(sys.argv[1])).build(local)) as sandbox:
    run(sandbox, "sh", "-c", "echo up; sleep 99", watch=lambda _: print("up", flush=True))
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("tmp")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_venv_in_a_hidden_repository_works(project, home):
    require_bubblewrap()
    repository, shims = home / "repository", home / ".local" / "bin"
    venv = repository / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    shims.mkdir(parents=True)
    (shims / "python3").symlink_to(Path(sys.executable).resolve())
    (venv / "bin" / "python").unlink()
    (venv / "bin" / "python").symlink_to(shims / "python3")
    for folder in (repository, home, shims):
        (folder / "secret").touch()
    local = provider("local", mounts=[venv], hidden=[repository])
    with local.open(project.build(local)) as sandbox:
        for _ in range(2):
            assert sh(sandbox, "python -c 'import ssl, sys; print(sys.prefix)'") == str(venv)
        assert sh(sandbox, f"find {home} -name secret") == ""
        if not Path(sys.base_prefix).is_relative_to("/usr"):
            assert sh(sandbox, f"ls {sys.base_prefix}/lib/python3*/site-packages") == ""
        assert run(sandbox, "touch", f"{venv}/new").exit.code == 1


def test_hidden_paths_are_hidden_inside_a_mount(project, tmp_path, monkeypatch):
    require_bubblewrap()
    top, alias = tmp_path / "top", tmp_path / "alias"
    for name in ("open", "store/x", "home/x", "config.yaml", "home/tools/open"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("seen" if name.endswith("open") else "secret")
    alias.symlink_to(top)
    monkeypatch.setenv("HOME", str(top / "home"))
    hidden = [alias / "store", top / "config.yaml", top / "absent"]
    local = provider("local", mounts=[alias, top / "home/tools"], hidden=hidden)
    with local.open(project.build(local)) as sandbox:
        found = run(sandbox, "grep", "-rhs", "", str(top), f"{alias}/").stdout
    assert found.split() == [b"seen"] * 3


def test_mounts_that_would_show_too_much_are_refused(home, tmp_path):
    for mount in (home, Path("/"), tmp_path / "absent"):
        with pytest.raises(UserError, match="sandbox_mounts"):
            provider("local", mounts=[mount]).check()


def test_services_work_without_a_system_python(project, monkeypatch):
    require_bubblewrap()
    for module in ("view", "bubblewrap"):
        monkeypatch.setattr(f"berbench.sandbox.local.{module}.launcher_python", view._own_python)
    local = provider("local")
    with local.open(project.build(local), services={3128: echo}) as sandbox:
        script = "exec 3<>/dev/tcp/127.0.0.1/3128; echo hi >&3; head -n 1 <&3"
        assert run(sandbox, "bash", "-c", script).stdout == b"hi\n"


def test_a_failure_of_bubblewrap_is_no_exit_code(project, tmp_path):
    require_bubblewrap()
    local = provider("local")
    with (
        local.open(project.build(local), mounts={"tool": tmp_path / "gone"}) as sandbox,
        pytest.raises(InfrastructureError, match="gone"),
    ):
        run(sandbox, "true")


def test_a_failure_keeps_a_message_that_comes_in_pieces(project, tmp_path, monkeypatch):
    require_bubblewrap()
    local, slow = provider("local"), tmp_path / "bwrap"
    slow.write_text(f'#!/bin/sh\n{shutil.which("bwrap")} "$@"\n/bin/sleep 0.2; echo >&2; exit 1\n')
    slow.chmod(0o755)
    with local.open(project.build(local), mounts={"tool": tmp_path / "gone"}) as sandbox:
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        with pytest.raises(InfrastructureError, match="gone"):
            run(sandbox, "true")


def test_the_digest_follows_what_is_installed(project, tmp_path):
    packages = tmp_path / "lib" / "python3.11" / "site-packages"
    packages.mkdir(parents=True)
    os.utime(packages, (0, 0))
    local = provider("local", mounts=[tmp_path])
    before = project.build(local).digest
    assert project.build(local).digest == before
    (packages / "new").mkdir()
    assert project.build(local).digest != before


def test_without_bubblewrap_it_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    local = provider("local")
    assert not local.isolated
    assert "not isolated" in local.check() and "bubblewrap" in local.check()


def test_closing_removes_everything(project, temporary):
    local = provider("local")
    with local.open(project.build(local)) as sandbox:
        deep = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"
        assert run(sandbox, "python3", "-c", deep).exit.code == 0
        sh(sandbox, "chmod 000 pkg/sub pkg $HOME")
    assert list(temporary.iterdir()) == []


def test_sweeping_removes_only_what_the_dead_left(tmp_path, temporary):
    require_bubblewrap()
    argv = [sys.executable, "-c", HOLD, tmp_path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as holder:
        try:
            assert holder.stdout.readline() == b"up\n"
            provider("local").sweep()
        finally:
            holder.kill()
    assert len(list(temporary.iterdir())) == 1
    provider("local").sweep()
    assert list(temporary.iterdir()) == []
