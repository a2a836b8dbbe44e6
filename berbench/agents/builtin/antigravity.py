"""Google's Antigravity harness, through its SDK."""

from berbench.agents.acp import driver, python_argv
from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.step import Step

EFFORTS = ("minimal", "low", "medium", "high", "extra_high")


def command(step: Step, paths: SandboxPaths, prompt: str) -> Launch:
    script = driver("antigravity.py")
    return Launch(python_argv(paths, script), prompt.encode(errors="replace"), files=(script,))
