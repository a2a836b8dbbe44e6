"""A repository in which to validate challenges, and to grade scripted agents."""

import json
import textwrap
from pathlib import Path

from tests.support.repo import Repo


def put(path, text):
    """Shell that writes a file."""
    text = textwrap.dedent(text).strip("\n")
    return f"mkdir -p \"$(dirname '{path}')\"\ncat > '{path}' <<'END'\n{text}\nEND\n"


def stored(pattern):
    paths = sorted(Path.home().glob(f".local/share/berbench/*/{pattern}"))
    return [json.loads(path.read_text()) | {"path": path.parent} for path in paths]


class Bench(Repo):
    def validate(self, *ids, repeat=1, code=0):
        return self.ber("challenge", "validate", *ids, "--repeat", repeat, code=code)

    def proof(self):
        return stored("validations/*/*/proof.json")[0]

    def grades(self, agents, challenge="1"):
        """One run of these shell scripts, by name. Each grade has its `take` and its `log`."""
        for name, script in agents.items():
            if script is not None:
                self.add_script(name, f"set -e\n{script}")
        self.add_experiment("all", *agents, concurrency=2)
        self.ber("run", "all", "--challenge", challenge)
        takes = {take["id"]: take for take in stored("cells/*/takes/*/take.json")}
        grades = {}
        for grade in stored("cells/*/grades/*/grade.json"):
            take, log = takes[grade["take"]], grade["path"] / "tests.log"
            if take["challenge"] == challenge:
                errors = [path.read_text() for path in take["path"].glob("steps/*/stderr.log")]
                assert take["steps"][0]["exit_code"] != 2, errors  # the script itself is wrong
                text = log.read_text() if log.exists() else ""
                grades[take["config"]] = grade | {"take": take, "log": text}
        assert grades.keys() == agents.keys()
        return grades


def verdicts(grades):
    return {name: grade["verdict"] for name, grade in grades.items()}


def expect(grades, **names):
    """Names by verdict, which together are all of the grades."""
    wanted = {name: verdict for verdict, each in names.items() for name in each.split()}
    odd = [grade for name, grade in grades.items() if grade["verdict"] != wanted.get(name)]
    assert verdicts(grades) == wanted, "\n".join(grade["reason"] + grade["log"] for grade in odd)


def said(grade):
    return "".join(path.read_text() for path in grade["take"]["path"].glob("steps/*/stdout.log"))


def shell_tests(**checks):
    """A test script that takes milliseconds. Each check is a command; exit 77 skips it."""
    lines = ["cases= code=0"]
    for name, check in checks.items():
        lines += [
            f"({check})",
            "case $? in 0) r= ;; 77) r='<skipped/>' ;; *) r='<failure/>' code=1 ;; esac",
            f"cases=\"$cases<testcase name='{name}'>$r</testcase>\"",
        ]
    return "\n".join(
        [*lines, 'echo "<testsuite>$cases</testsuite>" >"$BERBENCH_JUNIT"; exit $code\n']
    )


IS_FIXED = "grep -q fixed app.txt"
FIX = "echo fixed > app.txt\n"


def quick(bench, id="1", tests=None, script="sh tests/run.sh", fix=None, **settings):
    """A challenge that wants app.txt to say "fixed"."""
    hidden = tests or {"tests/run.sh": shell_tests(fixed=IS_FIXED)}
    bench.add_challenge(id, fix or {"app.txt": "fixed\n"}, hidden, script, **settings)
