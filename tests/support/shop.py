"""A repository whose challenges take milliseconds: each wants one file to say "fixed"."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.repo import BERBENCH, Repo

FIX = 'echo fixed > "$(head -n 1 "$BERBENCH_PROMPT_FILE" | cut -d " " -f 2)"'


def hidden_test(name, wanted="fixed"):
    return f"""\
        grep -qx {wanted} {name} && result= || result='<failure/>'
        echo "<testsuite><testcase name='says'>$result</testcase></testsuite>" > "$BERBENCH_JUNIT"
        [ -z "$result" ]
        """


class Shop(Repo):
    def start(self, *ids, **settings):
        self.commit("Start", {f"{id}.txt": "broken\n" for id in ids})
        self.configure(**{"sandbox_mounts": [], **settings})
        for id in ids:
            self.add_challenge(
                id,
                fix={f"{id}.txt": "fixed\n"},
                tests={f"tests/{id}.sh": hidden_test(f"{id}.txt")},
                script=f"sh tests/{id}.sh",
                prompt=f"Repair {id}.txt quickly.\n",
                validated={"base_fail": True, "gold_pass": True},
            )
        return self

    def edit(self, name, old, new):
        path = self.bench / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def plan(self, name, *args, **options):
        return self.ber("run", name, "--dry-run", "--json", *args, **options).json

    def run(self, name, *args, **options):
        return self.ber("run", name, "--json", *args, **options).json

    @property
    def store(self):
        chosen = os.environ.get("BERBENCH_RESULTS")
        return Path(chosen) if chosen else next(Path.home().glob(".local/share/berbench/*"))

    def takes(self):
        paths = Path.home().glob(".local/share/berbench/*/cells/*/takes/*/take.json")
        takes = [json.loads(path.read_text()) | {"path": path.parent} for path in paths]
        return sorted(takes, key=lambda take: take["started_at"])

    @contextmanager
    def started(self, *args, command=BERBENCH, env=None):
        """The command in the background, in a process group of its own, as under a shell."""
        log = self.path.parent / f"output-{time.monotonic_ns()}"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*command, *args],
                cwd=self.path,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # even under `&`
            )
        process.output = log.read_text
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)


def statuses(plan):
    return {
        status: count for status, count in plan["counts"].items() if count and status != "total"
    }


def agents_at_work(home):
    """How many agents have printed something. A log exists before its agent has started."""
    logs = (
        Path(folder, "stdout.log") for folder, _, files in os.walk(home) if "stdout.log" in files
    )
    return sum(bool(log.read_text()) for log in logs)
