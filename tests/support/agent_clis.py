"""The real agent CLIs, downloaded once for all tests and all runs of them.

Import this at the top of a test module, and call `use_real_clis()` in each test that needs them.
`use_packages` does the same for other agents, and for their interpreters.
"""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from berbench.paths import cache_dir
from tests.support.services import require

# Taken on import, before any fixture replaces HOME: pip's mirror and proxy are set there.
_ENVIRONMENT = dict(os.environ)
_CACHE_HOME = cache_dir().with_name("berbench-tests")


@cache
def _install(*names):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, ".ber", "bench").mkdir(parents=True)
        # In a process of its own, since the tests' HOME has no settings for pip.
        script = f"from tests.support.agent_clis import _download; _download({names})"
        env = _ENVIRONMENT | {"XDG_CACHE_HOME": str(_CACHE_HOME)}
        env["PYTHONPATH"] = str(Path(__file__).parents[2])
        return subprocess.run(
            [sys.executable, "-c", script], cwd=folder, env=env, capture_output=True, text=True
        )


def _download(names):
    from concurrent.futures import ThreadPoolExecutor

    from berbench.agents import packages
    from berbench.agents.install import host_architecture, install_version
    from berbench.agents.package_install import interpreter
    from berbench.agents.registry import Registry
    from berbench.config.project import Project
    from berbench.config.settings import Settings
    from berbench.config.tool import Install

    project = Project(Path.cwd(), Settings(), None, None)

    # To compile a whole agent takes longer than its few starts in the tests would save.
    compile_bytecode = packages.compile_bytecode
    packages.compile_bytecode = lambda tree, folder, version: (
        folder.name == "site-packages" or compile_bytecode(tree, folder, version)
    )

    def download(name):
        if name in ("python", "node"):
            return interpreter(name, Install.model_fields[name].default, host_architecture(), print)
        tool = Registry(project).get(name)
        return install_version(tool, tool.version, project, host_architecture(), print)

    with ThreadPoolExecutor() as pool:
        list(pool.map(download, names))


def use_packages(*names):
    """Puts these in the cache of the current HOME, as `berbench tools install` would.

    Each is a built-in agent, `python` or `node`.
    """
    done = _install(*names)
    require(done.returncode == 0, f"{', '.join(names)}, from a registry: {done.stderr[-500:]}")
    tools = cache_dir() / "tools"
    tools.mkdir(parents=True, exist_ok=True)
    for build in (_CACHE_HOME / "berbench" / "tools").iterdir():
        if not (tools / build.name).exists():
            (tools / build.name).symlink_to(build)


def use_real_clis():
    use_packages("claude-code", "codex")
