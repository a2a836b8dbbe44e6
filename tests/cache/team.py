"""Machines that share a repository and a cache, and a count of agent starts from outside."""

import json
import secrets
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.services import BASE_IMAGE
from tests.support.shop import FIX, statuses

# Calls home through the sandbox's proxy, and goes on when it has its answer.
AGENT = """\
cell="$(head -n 1 "$BERBENCH_PROMPT_FILE" | cut -d " " -f 2 | cut -d . -f 1)-$BERBENCH_ATTEMPT"
bash -c 'proxy=${HTTPS_PROXY#http://}; exec 3<>"/dev/tcp/${proxy%%:*}/${proxy#*:}"
    printf "CONNECT %(host)s HTTP/1.1\\r\\nHost: %(host)s\\r\\n\\r\\n" >&3
    while read -r line <&3 && [ "${#line}" -gt 1 ]; do :; done
    printf "GET /$0 HTTP/1.0\\r\\n\\r\\n" >&3
    grep -q 200 <&3' "$cell" || exit 75
"""


class Bell(ThreadingHTTPServer):
    """Counts the agents that start, by `challenge-attempt`. Those in `held` wait for `let_go`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Ring)
        self.rings, self.held, self.let_go = [], set(), threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        self.script = AGENT % {"host": self.host}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    @property
    def starts(self):
        return dict(Counter(self.rings))

    def handle_error(self, request, client_address):
        """Agents are killed in mid-call."""

    def __exit__(self, *exception):
        self.let_go.set()
        self.shutdown()
        self.server_close()


class _Ring(BaseHTTPRequestHandler):
    def do_GET(self):
        held = self.path[1:] in self.server.held
        self.server.rings.append(self.path[1:])
        if held:
            self.server.let_go.wait()
        with suppress(OSError):
            self.send_response(200)
            self.end_headers()

    def log_message(self, *args):
        pass


class Team:
    """Experiment `e` has one agent, which needs MY_KEY, and fails when that is "gloomy-key"."""

    def __init__(self, shop, folder):
        self.shop, self.folder = shop, folder
        self.cache = folder / "cache"
        self.url = str(self.cache)
        self.bell = Bell()
        self.label = ""  # of the images and containers that are this test's own

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.bell.__exit__()
        for image in self.docker("images", "-aq") if self.label else ():
            subprocess.run(["docker", "rmi", image], capture_output=True)

    def use_docker(self, more=""):
        self.label = self.label or f"test={secrets.token_hex(8)}"
        self.shop.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\nLABEL {self.label}\n{more}"})

    def docker(self, *args):
        command = ["docker", *args, "--filter", f"label={self.label}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    def start(self, *ids, attempts=1, others=(), **settings):
        self.shop.start(*ids, **settings)
        work = f"""echo '{{"cost_usd": 0.25}}' > "$BERBENCH_USAGE"
            [ "$MY_KEY" = gloomy-key ] || {FIX}"""
        access = {"auth": {"env": ["MY_KEY"]}, "network": {"allow": [self.bell.host]}}
        self.shop.add_script("agent", self.bell.script + work, **access)
        self.shop.add_experiment("e", "agent", *others, attempts=attempts)
        return self

    def machine(self, name, key="made-up-key", **env):
        return Machine(
            self.shop, self.folder / name, {"BERBENCH_CACHE": self.url, "MY_KEY": key} | env
        )

    def cached(self, pattern):
        return sorted(self.cache.glob(pattern))


class Machine:
    def __init__(self, shop, home, env):
        home.mkdir(exist_ok=True)
        self.shop, self.store = shop, home / "results"
        self.env = {"HOME": str(home), "BERBENCH_RESULTS": str(self.store)} | env

    def ber(self, *args, env=None, **options):
        return self.shop.ber(*args, env=self.env | (env or {}), **options)

    def run(self, *args, **options):
        return statuses(self.ber("run", "e", "--json", *args, **options).json)

    def plan(self, *args, **options):
        cells = self.ber("run", "e", "--json", "--dry-run", *args, **options).json["cells"]
        return [(cell["challenge"], cell["status"], *cell["why"]) for cell in cells]

    def report(self):
        return self.shop.report("e", env=self.env)

    def started(self, *args):
        return self.shop.started(*args, env=self.env)

    def takes(self):
        paths = sorted(self.store.glob("cells/*/takes/*/take.json"), key=lambda p: p.parent.name)
        return [json.loads(path.read_text()) for path in paths]
