"""Can written prompts be solved more often than the thin ones that they replace?

Any model can take part, since questions and answers are files. Use throwaway clones with validated
challenges: this changes their prompts, and adds tools and an experiment.

    python -m benchmarks.prompts dump WORK REPOSITORY...   the writer's requests, in WORK/requests
    (a model answers each in WORK/answers, under the same name)
    python -m benchmarks.prompts serve WORK                gives them to `challenge write`
    python -m benchmarks.prompts lay WORK TRIES            a folder for each prompt, old and written
    (another model solves each PROMPT.md in the `repository` beside it, and sees nothing else)
    python -m benchmarks.prompts grade WORK TRIES          both pass rates, and the leaks

A draft that leaks makes `serve` dump a second request. Answer that, and run `serve` again.
"""

import argparse
import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import berbench
from berbench import api
from berbench.challenges.brief import AFTER_A_LEAK
from berbench.challenges.origin import notes_of, prompt_origin
from berbench.challenges.wording import thinness
from berbench.config.challenge import Challenge
from berbench.config.exclusion import is_excluded
from berbench.git import Git
from berbench.sandbox.source import Source

PORT = 47900  # fixed, since the endpoint is in the key of a reply
_IDENTITY = ("-c", "user.name=base", "-c", "user.email=base@example.invalid")


@dataclass
class Case:
    repository: str
    id: str
    old_prompt: str
    folders: dict[str, str] = field(default_factory=dict)  # by `old` and `written`

    @property
    def name(self) -> str:
        return f"{Path(self.repository).name}-{self.id}"

    @property
    def bench(self) -> berbench.Bench:
        return berbench.open(self.repository)

    @property
    def challenge(self) -> Challenge:
        return api.challenges.load(self.bench, [self.id])[0]


def _load(work: Path) -> list[Case]:
    return [Case(**each) for each in json.loads((work / "cases.json").read_text())]


def _save(work: Path, cases: list[Case]) -> None:
    _write(work / "cases.json", json.dumps(list(map(asdict, cases)), indent=2))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


# The writer


class _Handler(BaseHTTPRequestHandler):
    """Answers one case's requests from files, and dumps those that have no answer yet."""

    def __init__(self, work: Path, name: str, *arguments: object) -> None:
        self._work = work
        self._name = name
        super().__init__(*arguments)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = "\n".join(f"[{each['role']}]\n{each['content']}" for each in body["messages"])
        name = f"{self._name}-again.md" if AFTER_A_LEAK in text else f"{self._name}.md"
        request = self._work / "requests" / name
        answer = self._work / "answers" / name
        if not (answer.exists() and request.exists()):
            _write(request, text)
            self._send(400, {"error": {"message": f"waiting for {answer}"}})
        elif request.read_bytes() != text.encode():
            self._send(400, {"error": {"message": f"{request} is not today's request: delete it"}})
        else:
            message = {"role": "assistant", "content": answer.read_text(encoding="utf-8")}
            self._send(200, {"choices": [{"message": message, "finish_reason": "stop"}]})

    def _send(self, status: int, body: object) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def _serving(work: Path, name: str) -> Iterator[None]:
    with HTTPServer(("127.0.0.1", PORT), partial(_Handler, work, name)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def dump(work: Path, repositories: list[Path], most: int) -> None:
    """Picks each repository's valid challenges with thin prompts, the newest first."""
    if (work / "cases.json").exists():
        sys.exit(f"{work} has its cases already. `serve` dumps any request that is missing.")
    cases = []
    for repository in repositories:
        bench = berbench.open(repository)
        thin = [
            Case(str(bench.root), each.id, each.prompt)
            for each in reversed(api.challenges.load(bench))
            if each.file.opted_in
            and not is_excluded(each)
            and prompt_origin(each) not in ("edited", "written")
            and thinness(each.prompt, each.reference_patch)
        ]
        print(f"{bench.root.name}: {len(thin)} valid challenges have thin prompts")
        cases += thin[:most]
    _save(work, cases)
    (work / "answers").mkdir(exist_ok=True)
    serve(work)


def serve(work: Path) -> None:
    """Runs the real command on each case."""
    model = {"id": "from-files", "endpoint": f"http://127.0.0.1:{PORT}"}
    tool = json.dumps({"run": "false", "gateway": "openai", "models": {"files": model}})
    for case in _load(work):
        _write(case.bench.project.folder / "tools" / "answers.yaml", tool)
        command = [sys.executable, "-m", "berbench", "challenge", "write", case.id]
        command += ["--model", "answers/files", "--yes"]
        with _serving(work, case.name):
            done = subprocess.run(command, cwd=case.repository, capture_output=True, text=True)
        said = done.stdout or done.stderr.partition("Plan:")[0]
        print(f"{Path(case.repository).name} {said.strip()}", flush=True)


# The solver


def lay(work: Path, tries: Path) -> None:
    """Gives the folders random names, which tell neither the challenge nor the kind of prompt."""
    cases = _load(work)
    for case in cases:
        challenge = case.challenge
        prompts = {"old": case.old_prompt}
        if prompt_origin(challenge) == "written":
            prompts["written"] = challenge.prompt
        for kind in prompts.keys() - case.folders.keys():
            folder = tries / secrets.token_hex(4)
            _write(folder / "PROMPT.md", prompts[kind])
            _check_out(challenge, folder / "repository")
            case.folders[kind] = folder.name
            _save(work, cases)
        print(case.name, *(f"{kind}={name}" for kind, name in sorted(case.folders.items())))


def _check_out(challenge: Challenge, folder: Path) -> None:
    """Writes the base as a sandbox gets it, as the only commit of a new repository."""
    source = Source.of(Git(challenge.root), challenge.base_commit)
    folder.mkdir()
    index = {"GIT_INDEX_FILE": str(folder.parent / "index"), "GIT_WORK_TREE": str(folder)}
    source.git.run("read-tree", "--reset", "-u", source.tree, env=index)
    (folder.parent / "index").unlink()
    git = Git(folder)
    git.run("init", "-q")
    git.run("add", "--all", "--force")
    git.run(*_IDENTITY, "commit", "-q", "--no-gpg-sign", "-m", "Base")
    git.run("update-ref", "refs/base", "HEAD")


def _add_replay(tools: Path, name: str, folder: Path) -> None:
    """Adds a script tool that makes the changes which the folder has."""
    git = Git(folder)
    git.run("add", "--all")
    changed = git.run("diff", "--cached", "--name-only", "--no-renames", "-z", "refs/base")
    shutil.rmtree(tools / name, ignore_errors=True)
    (tools / name).mkdir(parents=True)
    commands = ["set -e"]
    for number, path in enumerate(os.fsdecode(changed).split("\0")[:-1]):
        target = shlex.quote(f"./{path}")
        if (folder / path).is_file():
            shutil.copyfile(folder / path, tools / name / str(number))
            commands.append(f'mkdir -p "$(dirname {target})"')
            commands.append(f"cat {{tooldir}}/{name}/{number} > {target}")
        else:
            commands.append(f"rm -f {target}")
    _write(tools / f"{name}.yaml", json.dumps({"run": "\n".join(commands), "files": [name]}))


def _verdicts(case: Case, tries: Path) -> dict[str, str]:
    """Runs each of the case's patches as a cell. By kind of prompt, it gives the verdict."""
    bench = case.bench
    folder = bench.project.folder
    tools = {f"tried-{kind}": kind for kind in case.folders}
    for name, kind in tools.items():
        _add_replay(folder / "tools", name, tries / case.folders[kind] / "repository")
    experiment = {"attempts": 1, "concurrency": 2, "tools": [{"tool": list(tools)}]}
    _write(folder / "experiments" / "tried.yaml", json.dumps(experiment))
    bench.run(bench.plan("tried", challenges=[case.id]))
    cells = bench.report("tried", [case.id]).cells
    measured = {tools[cell.config]: str(cell.verdict) for cell in cells}
    return {kind: measured.get(kind, "unmeasured") for kind in case.folders}


def grade(work: Path, tries: Path) -> None:
    cases = _load(work)
    pairs = []
    unfair = []
    leaks = []
    for case in cases:
        verdicts = _verdicts(case, tries)
        print(case.name, *(f"{kind}={verdicts[kind]}" for kind in sorted(verdicts)), flush=True)
        if "written" in verdicts:
            pairs.append(verdicts)
            findings = api.challenges.lint(case.bench, case.challenge)
            leaks += [
                f"{case.name}: {each.message}" for each in findings if "leaks" in each.message
            ]
        elif notes_of(case.challenge).unfair:
            unfair.append(f"{case.name} (old prompt: {verdicts['old']})")
    repositories = len({case.repository for case in cases})
    print(f"\n{len(cases)} challenges of {repositories} repositories")
    print(f"called unfair: {len(unfair)}", *unfair, sep="\n  ")
    print(f"with no written prompt for another reason: {len(cases) - len(pairs) - len(unfair)}")
    for kind in ("old", "written"):
        found = [pair[kind] for pair in pairs]
        passed = found.count("passed")
        print(
            f"{kind} prompts: {passed} of {len(found)} passed ({passed / max(1, len(found)):.0%}); "
            f"{found.count('no_changes')} unchanged, {found.count('unmeasured')} unmeasured"
        )
    print(f"first drafts that leaked: {len(list(work.glob('requests/*-again.md')))}")
    print(f"leaks in written prompts: {len(leaks)}", *leaks, sep="\n  ")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    steps = parser.add_subparsers(required=True)
    for function in (dump, serve, lay, grade):
        step = steps.add_parser(function.__name__)
        step.set_defaults(function=function)
        step.add_argument("work", type=lambda text: Path(text).resolve())
        if function is dump:
            step.add_argument("repositories", type=Path, nargs="+")
            step.add_argument("--most", type=int, default=10, help="challenges of one repository")
        elif function is not serve:
            step.add_argument("tries", type=lambda text: Path(text).resolve())
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
