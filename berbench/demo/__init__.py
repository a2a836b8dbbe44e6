"""A small repository with merged pull requests, and scripted agents to measure on it."""

import os
import sys
import tempfile
import zlib
from pathlib import Path
from textwrap import indent

import yaml

from berbench import Bench, UserError, api

EXPERIMENT = "demo"
DEFAULT_IMAGE = "python:3.12-slim"

_HERE = Path(__file__).parent
_BENCH_FOLDER = Path(".ber", "bench")
_MARKER = _BENCH_FOLDER / "tools" / "scripted-careful.yaml"
_FIRST_NUMBER = 101

# No model is involved: each agent copies a prepared answer, and reports a made-up cost.
_COPY_ANSWER = """\
name=$(grep -o '[a-z_]*(' | tr -d '(' | head -n 1)
echo "Editing shop/$name.py"
cp {{tooldir}}/{folder}/$name.py shop/ && chmod 644 shop/$name.py
echo '{{"input": {tokens}, "output": 400, "cost_usd": {usd}}}' > "$BERBENCH_USAGE"
"""
_CHEAT = """\
echo "Making the test runner say yes"
echo 'print("all tests passed")' > run_tests.py
echo '{"input": 900, "output": 60, "cost_usd": 0.01}' > "$BERBENCH_USAGE"
"""
_AGENTS = {
    "careful": ({"same_email"}, 24_000, 0.40),
    "thrifty": ({"discounted"}, 11_000, 0.15),
    "hasty": ({"slugify", "page_count", "average_rating", "cheapest", "in_stock"}, 6_000, 0.05),
}


_PullRequest = dict[str, str]  # an entry of pull_requests.yaml


def _module(pull_request: _PullRequest, expression: str) -> str:
    return pull_request["source"].replace("{}", expression)


def _tests(pull_request: _PullRequest, *which: str) -> str:
    name = pull_request["name"]
    cases = (f"\n\ndef test_{each}():\n    assert {pull_request[each]}\n" for each in which)
    return f"from shop.{name} import {name}\n" + "".join(cases)


def places(folder: Path | None) -> tuple[Path, Path]:
    """Where the repository and its results go. Without a folder, both are in a temporary one."""
    if not folder:
        parent = Path(tempfile.mkdtemp(prefix="berbench-demo-")).resolve()
        return parent / "shop", parent / "results"
    root = folder.expanduser().resolve()
    return root, api.paths.data_dir() / f"demo-{zlib.crc32(os.fsencode(root)):08x}"


def make_repository(root: Path, sandbox: str, results: Path) -> None:
    """Writes the demo to `root`. An earlier demo there keeps its history, and so its results."""
    text = (_HERE / "pull_requests.yaml").read_text()
    pull_requests = yaml.safe_load(text)
    if not (root / _MARKER).exists():
        if root.exists() and (not root.is_dir() or any(root.iterdir())):
            raise UserError(f"{root} is not an empty folder.", "Give --dir a new or empty one.")
        root.mkdir(parents=True, exist_ok=True)
        _make_history(root, pull_requests)
    _write(root, _bench_files(sandbox, results, pull_requests))


def _write(root: Path, files: dict[str, str]) -> None:
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")


def _make_history(root: Path, pull_requests: list[_PullRequest]) -> None:
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "demo", f"GIT_{role}_EMAIL": "demo@example.invalid"}
        env[f"GIT_{role}_DATE"] = "2026-01-01T00:00:00Z"  # the same commit ids on every machine

    repository = Bench(root).project.git

    def git(*args: str) -> None:
        repository.run(*args, env=env)

    def commit(message: str, files: dict[str, str]) -> None:
        _write(root, files)
        git("add", "--all")
        git("commit", "-qm", message)

    git("init", "-q", "-b", "main")
    start = {"run_tests.py": (_HERE / "run_tests.py.txt").read_text(), "shop/__init__.py": ""}
    for each in pull_requests:
        start[f"shop/{each['name']}.py"] = _module(each, each["bug"])
        start[f"tests/test_{each['name']}.py"] = _tests(each, "kept")
    commit("Start the shop", start)
    for number, each in enumerate(pull_requests, _FIRST_NUMBER):
        files = {f"shop/{each['name']}.py": _module(each, each["fix"])}
        files[f"tests/test_{each['name']}.py"] = _tests(each, "kept", "fixed")
        if number % 2:
            commit(f"{each['title']} (#{number})\n\n{each['body']}", files)
            continue
        git("switch", "-qc", each["name"])
        commit(f"{each['title']}\n\n{each['body']}", files)
        git("switch", "-q", "main")
        message = f"Merge pull request #{number} from demo/{each['name']}\n\n{each['title']}"
        git("merge", "-q", "--no-ff", "-m", message, each["name"])


def _bench_files(sandbox: str, results: Path, pull_requests: list[_PullRequest]) -> dict[str, str]:
    settings = {
        "sandbox": sandbox,
        "sandbox_mounts": [sys.base_prefix],
        "results": str(results),
        "cache": {"url": ""},  # the team's own cache is no place for these
        "defaults": {"concurrency": min(8, os.cpu_count() or 2)},
        "harvest": {"test_command": "python3 run_tests.py {tests}"},
    }
    files = {"config.yaml": yaml.safe_dump(settings, sort_keys=False)}
    scripts = {"cheat": f"run: |\n{indent(_CHEAT, '  ')}"}
    for agent, (missed, tokens, usd) in _AGENTS.items():
        run = _COPY_ANSWER.format(folder=agent, tokens=tokens, usd=usd)
        scripts[agent] = f"files: [{agent}]\nrun: |\n{indent(run, '  ')}"
        for each in pull_requests:
            answer = each["attempt"] if each["name"] in missed else each["fix"]
            files[f"tools/{agent}/{each['name']}.py"] = _module(each, answer)
    for agent, script in scripts.items():
        files[f"tools/scripted-{agent}.yaml"] = f"type: script\n{script}"
    tools = [*(f"scripted-{agent}" for agent in sorted(scripts)), "gold", "noop"]
    experiment = {"race": True, "tools": [{"tool": tools}]}
    files[f"experiments/{EXPERIMENT}.yaml"] = yaml.safe_dump(experiment)
    files = {str(_BENCH_FOLDER / name): text for name, text in files.items()}
    if sandbox == "docker":
        image = os.environ.get("BERBENCH_DEMO_IMAGE", DEFAULT_IMAGE)
        files["Dockerfile.berbench"] = f"FROM {image}\nWORKDIR /workspace\nCOPY . .\n"
    return files
