"""The real agent CLIs, downloaded once for all tests and all runs of them.

Import this at the top of a test module, and call `use_real_clis()` in each test that needs them.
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
def _install():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, ".ber", "bench").mkdir(parents=True)
        # Not the command, which would read the developer's own overlays.
        script = "from tests.support.agent_clis import _download; _download()"
        env = _ENVIRONMENT | {"XDG_CACHE_HOME": str(_CACHE_HOME)}
        env["PYTHONPATH"] = str(Path(__file__).parents[2])
        return subprocess.run(
            [sys.executable, "-c", script], cwd=folder, env=env, capture_output=True, text=True
        )


def _download():
    from berbench.agents.definition import builtin, builtin_names
    from berbench.agents.install import host_architecture, install_version
    from berbench.agents.registry import Tool
    from berbench.config.project import Project
    from berbench.config.settings import Settings

    project = Project(Path.cwd(), Settings(), None, None)
    for name in builtin_names():
        tool = Tool(name, "builtin")
        install_version(tool, builtin(name).version, project, host_architecture(), print)


def use_real_clis():
    """Puts the pinned CLIs in the cache of the current HOME, as `berbench tools install` would."""
    done = _install()
    require(done.returncode == 0, f"the agent CLIs' wheels, from pip: {done.stderr[-500:]}")
    tools = cache_dir() / "tools"
    tools.mkdir(parents=True, exist_ok=True)
    for build in (_CACHE_HOME / "berbench" / "tools").iterdir():
        if not (tools / build.name).exists():
            (tools / build.name).symlink_to(build)
