"""A real S3 server on loopback: one SeaweedFS for the whole test run, under pytest-xdist too."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

from filelock import FileLock

from tests.support.services import require

BUCKET = "cache"
WRITER, READER = ("made-up-writer", "made-up-secret-1"), ("made-up-reader", "made-up-secret-2")

_OPTIONS = """-dir=data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
-master.volumeSizeLimitMB=64 -volume.max=32 -filer.localSocket=filer.sock
-s3 -s3.port.iceberg=0 -s3.localSocket=s3.sock -s3.config=s3.json"""

# Ends the server once the test run has ended, however that came about. It ignores SIGTERM.
_KEEPER = """
import os, shutil, subprocess, sys, time
server = subprocess.Popen(sys.argv[2:])
try:
    while server.poll() is None:
        os.kill(int(sys.argv[1]), 0)
        time.sleep(0.3)
finally:
    server.kill()
    server.wait()
    shutil.rmtree("data", ignore_errors=True)
"""


def environment(endpoint, keys=WRITER):
    """With an endpoint and keys given, obstore asks no metadata service."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": keys[0],
        "AWS_SECRET_ACCESS_KEY": keys[1],
        "BERBENCH_CACHE_TIMEOUT": "60s",
    }


def shared_endpoint(tmp_path_factory):
    require(shutil.which("weed"), "SeaweedFS, which .ci/seaweedfs installs")
    folder, owner = tmp_path_factory.getbasetemp(), os.getpid()
    if os.environ.get("PYTEST_XDIST_WORKER"):
        folder, owner = folder.parent, os.getppid()
    with FileLock(folder / "s3.lock"):
        if not (note := folder / "s3-endpoint").exists():
            note.write_text(_start(folder / "s3", owner))
        return note.read_text()


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def _identity(keys, *actions):
    credentials = [{"accessKey": keys[0], "secretKey": keys[1]}]
    return {"name": keys[0], "credentials": credentials, "actions": actions}


def _start(folder, owner):
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "data").mkdir(parents=True)
    users = [_identity(WRITER, "Admin", "Read", "Write", "List"), _identity(READER, "Read", "List")]
    (folder / "s3.json").write_text(json.dumps({"identities": users}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = _OPTIONS.split()
    options += [f"-{name}={port}" for name, port in ports.items()]
    with (folder / "log").open("w") as log:
        keeper = subprocess.Popen(
            [sys.executable, "-c", _KEEPER, str(owner), shutil.which("weed"), "server", *options],
            cwd=folder,
            env={"HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    endpoint, deadline = f"http://127.0.0.1:{ports['s3.port']}", time.monotonic() + 180
    while not _takes_writes(endpoint):
        assert keeper.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
        time.sleep(0.2)
    return endpoint


def _takes_writes(endpoint):
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    store = S3Store(
        BUCKET,
        endpoint=endpoint,
        region="us-east-1",
        access_key_id=WRITER[0],
        secret_access_key=WRITER[1],
        client_options={"allow_http": True, "timeout": "5s"},
        retry_config={"max_retries": 0},
    )
    with suppress(BaseError, OSError):
        for number in range(3):  # the first makes the bucket, and succeeds before the others can
            store.put(f"ready/{number}", b"x" * 4096)
        return True
    return False
