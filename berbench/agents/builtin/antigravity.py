"""Google's Antigravity harness, through its SDK."""

from berbench.agents.acp import driver, python_argv
from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.script import Script, require_effort
from berbench.agents.step import Step


class Antigravity(Script):
    def check(self, step: Step, sandbox: str) -> None:
        require_effort(step, ("minimal", "low", "medium", "high", "extra_high"))

    def command(self, step: Step, paths: SandboxPaths, prompt: str) -> Launch:
        script = driver("antigravity.py")
        return Launch(python_argv(paths, script), prompt.encode(errors="replace"), files=(script,))
