"""A real Dask scheduler and workers on loopback, over TLS."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.s3 import free_ports
from tests.support.shop import wait_for

LOOPBACK = ["--host", "127.0.0.1", "--protocol", "tls", "--no-dashboard"]
LOOPBACK += ["--dashboard-address", "127.0.0.1:0"]  # its health pages are served in any case


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.workers = folder, [], {}
        subprocess.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
            "-subj /CN=test -keyout key.pem -out cert.pem",
            shell=True,
            cwd=folder,
            check=True,
            capture_output=True,
        )
        prefix = "DASK_DISTRIBUTED__COMM__TLS__"
        self.tls = {f"{prefix}CA_FILE": f"{folder}/cert.pem"}
        for role in ("SCHEDULER", "WORKER", "CLIENT"):
            for part in ("CERT", "KEY"):
                self.tls[f"{prefix}{role}__{part}"] = f"{folder}/{part.lower()}.pem"
        (port,) = free_ports(1)
        self.address = f"tls://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", ["scheduler", "--port", str(port)], {})

    def _start(self, name, args, env):
        (home := self.folder / name).mkdir()
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *args, *LOOPBACK],
                cwd=home,
                env=os.environ | self.tls | {"HOME": str(home), "TMPDIR": str(home)} | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process.home, process.log = home, (home / "log").read_text
        self.processes.append(process)
        return process

    def join(self, *names, threads=1, **env):
        args = ["worker", self.address, "--nthreads", str(threads), "--no-nanny"]
        self.workers |= {name: self._start(name, args, env) for name in names}
        wait_for(lambda: all("Registered to" in self.workers[name].log() for name in names))

    def client(self, team, name, **env):
        """It has no key."""
        return team.machine(name, key="", **self.tls, **env)

    def end(self):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
