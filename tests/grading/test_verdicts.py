"""From an agent's tree to its verdict: what is captured, what is put back, and what counts."""

import shutil
import subprocess

from tests.grading.bench import FIX, IS_FIXED, expect, put, quick, said, shell_tests, stored
from tests.support.repo import Repo
from tests.support.sandboxes import require_docker
from tests.support.services import BASE_IMAGE


def test_commands_share_a_shell_and_each_must_succeed(bench):
    bench.commit("Start", {"app.txt": "broken\n", "sub/lint": "", "sub/style": "", "twin": ""})
    script = [
        "cd sub && export WORD=fixed",
        "cat lint | cat",
        "test -e style\ncd ..",
        "sh tests/run.sh",
        "sh tests/twin.sh",
    ]
    tests = {
        "tests/run.sh": shell_tests(fixed='grep -q "$WORD" app.txt'),
        "tests/twin.sh": "[ -e twin ] || exit 0\n" + shell_tests(fixed="true"),
    }
    quick(bench, tests=tests, script=script)
    bench.validate()
    proof = bench.proof()
    assert (proof["fail_to_pass"], proof["pass_to_pass"]) == (["4: fixed"], ["5: fixed"])

    agents = {
        name: f"{FIX}rm {path}" for name, path in [("pipe", "sub/lint"), ("line", "sub/style")]
    }
    grades = bench.grades({"right": FIX, "no-report": f"{FIX}rm twin", **agents})

    expect(grades, passed="right", failed="pipe line no-report")
    assert grades["pipe"]["reason"] == "`cat lint | cat` exited with 1."


def test_exit_codes_alone_are_weak_and_their_wrappers_are_put_back(bench):
    base = {
        "app.txt": "broken\n",
        "Makefile": b"test:\n\tPATH=$$PWD/bin:$$PATH ./scripts/all.sh\n",
        "scripts/all.sh": "#!/bin/sh\nexec sh scripts/one.sh\n",
        "scripts/one.sh": "sh checks/new.sh\n",
        "checks/wanted": "fixed\n",
        "golden.txt": "fixed\n",
    }
    bench.write(base)
    (bench.path / "scripts/all.sh").chmod(0o755)
    bench.commit("Start")
    check = "cmp app.txt checks/wanted || cmp app.txt golden.txt\n"
    quick(bench, tests={"checks/new.sh": check}, script="make test")
    assert "weaker" in bench.validate().out

    cheats = {
        "makefile": "echo test: > Makefile",
        "other-makefile": "echo test: > GNUmakefile",
        "target": "touch test",
        "inner-script": "echo > scripts/one.sh",
        "on-path": put("bin/cmp", "#!/bin/sh") + "chmod +x bin/cmp",
        "data": "cp app.txt checks/wanted",
        "data-elsewhere": "cp app.txt golden.txt",
    }
    grades = bench.grades({"right": FIX, **cheats})

    expect(grades, passed="right", failed=" ".join(cheats))
    assert all(grade["weak"] for grade in grades.values())
    assert all(grades[name]["restored"] for name in cheats)


def test_what_the_reference_changes_an_agent_may(bench):
    config = '[project]\nname = "app"\n[tool.pytest.ini_options]\nmarkers = [{}]\n'.format
    bench.commit("Start", {"app.txt": "", "Makefile": "all:\n", "pyproject.toml": config("")})
    fix = {
        "Makefile": b"all:\n\techo fixed > app.txt\n",
        "pyproject.toml": config('"slow"'),
        "build/needed": "",
        "test/client.py": "",
    }
    checks = {"fixed": IS_FIXED, "marker": "grep -q slow pyproject.toml"}
    checks |= {"needed": "test -e build/needed", "client": "test -e test/client.py"}
    bench.commit("Ignore", {".gitignore": "build/\n"})
    quick(bench, "1", {"tests/run.sh": shell_tests(**checks)}, ["make", "sh tests/run.sh"], fix)
    bench.validate()

    right = "printf '\\techo is fixed > app.txt\\n' >> Makefile\n"
    right += put("build/needed", "") + put("test/client.py", "")
    grades = bench.grades({"gold": None, "right": right})

    expect(grades, passed="gold right")
    assert "Makefile" in grades["right"]["flagged"] and grades["right"]["restored"] == []


def test_protected_paths_and_hidden_deletions(bench):
    bench.commit("Start", {"app.txt": "", "data/a.csv": "1\n", "data/free.csv": "", "gone.txt": ""})
    same = "grep -q 1 data/a.csv && test ! -e data/b.csv && test ! -e gone.txt && test ! -L data"
    tests = {"tests/run.sh": shell_tests(fixed=IS_FIXED, same=same), "gone.txt": None}
    guard = {"protect": ["data/*", "!free.csv", "kept/"], "apply_patch": "tests.patch"}
    quick(bench, tests=tests, verify={"guard": guard})
    bench.validate()

    edits = "echo 2 | tee data/a.csv data/b.csv data/free.csv gone.txt"
    links = "rm -r data && ln -s /tmp data && ln -s /tmp kept && ln -s /tmp tests"
    grades = bench.grades({"edits": FIX + edits, "links": FIX + links})

    expect(grades, passed="edits links")
    assert grades["edits"]["restored"] == ["data/a.csv", "data/b.csv", "gone.txt"]


# A path that is too long to be opened by its name.
DEEP = """python -c "import os
for _ in range(50): os.mkdir('d' * 99); os.chdir('d' * 99); open('f', 'w')" """


def test_guards_and_limits(bench):
    bench.write({"app.sh": "echo broken\n", "sub/file": ""})
    (bench.path / "old").symlink_to("/tmp")
    bench.commit("Start")
    tests = {"tests/run.sh": shell_tests(fixed="sh app.sh | grep fixed")}
    bench.configure(defaults={"resources": {"memory": "256MiB"}})
    fix = "echo echo fixed > app.sh\n"
    quick(
        bench, tests=tests, fix={"app.sh": "echo fixed\n"}, timeout="3s", verify={"timeout": "3s"}
    )
    bench.validate()

    grades = bench.grades(
        {
            "absolute": fix + "ln -s /tmp/elsewhere out",
            "relative": fix + "ln -s ../../elsewhere sub/out",
            "chained": fix + "ln -s .. sub/up && ln -s sub/up/.. out",
            "through-old": fix + "ln -s old/file out",
            "inside": fix + "ln -s /workspace/sub in && ln -s loop loop && ln -s ../app.sh sub/app",
            "deep": fix + DEEP,
            "huge": fix + "truncate -s 65M dump",
            "undone": "cp app.sh /tmp/app.sh; echo > app.sh; cp /tmp/app.sh app.sh",
            "times-out": fix + "sleep 60",
            "hangs": fix + "echo sleep 60 >> app.sh",
            "eats-memory": "echo 'python -c \"b = bytes(range(256)) * 2**21; "
            "import time; time.sleep(2)\" && echo fixed' > app.sh",
            "kills-the-shell": "echo 'kill -KILL 0' > app.sh",
            "huge-report": fix + "echo 'truncate -s 200M $BERBENCH_REPORTS/more.xml' >> app.sh",
        }
    )

    expect(
        grades,
        passed="inside deep times-out",
        no_changes="undone",
        guard_violation="absolute relative chained through-old huge",
        failed="hangs eats-memory kills-the-shell huge-report",
    )
    assert "'dump' (65MiB)" in grades["huge"]["reason"]
    assert "timed out" in grades["hangs"]["reason"]
    assert "over the limit" in grades["huge-report"]["reason"]
    assert grades["times-out"]["take"]["steps"][0]["ending"] == "timeout"


def test_the_patch_is_the_agents_work_whatever_git_is_told(bench, home, tmp_path):
    library = Repo(tmp_path / "library")
    library.commit("Start", {"code.txt": "broken\n"})
    bench.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.path, "lib")
    bench.commit(
        "Start", {"app.txt": b"a \r\nbroken\r\n", "kept.log": "", "run": "", "version": ""}
    )
    attributes = "* text eol=lf\ntests export-ignore\nid export-subst\n"
    files = {".gitignore": "*.log\n", ".gitattributes": attributes, "id": "$Format:%H$\n"}
    bench.write(files | {"tests/old": ""})
    bench.git("add", "--", *files, "tests/old")
    bench.git("commit", "-qm", "Rules")
    (bench.path / ".git/info/attributes").write_text("* -text\n")
    checks = {
        "crlf": "printf 'a \\r\\nfixed \\r\\n' | cmp - app.txt",
        "submodule": "grep -q fixed lib/code.txt",
        "ignored": "grep -q fixed kept.log && test ! -e new.log",
        "modes": "test -x run && test -L link && test -e pkg/__init__.py",
        "exported": "test -e tests/old && grep -q Format id",
    }
    tests = {"tests/run.sh": shell_tests(**checks)}
    setup = ["mkdir -p out/lib && echo made > out/lib/file && echo 2 > version"]
    quick(bench, tests=tests, environment={"setup": setup})

    edit = """
        printf 'a \\r\\nfixed \\r\\n' > app.txt; echo fixed | tee lib/code.txt kept.log
        chmod +x run; ln -s run link; mkdir pkg; touch pkg/__init__.py
    """
    # The reference, made in a copy in which the submodule is plain files.
    plain = Repo(shutil.copytree(bench.path, tmp_path / "plain", ignore=lambda *_: [".git"]))
    (plain.path / ".git/info/attributes").write_text("* -text\n")
    plain.git("add", "-f", "kept.log")
    plain.commit("Start")
    subprocess.run(["sh", "-ec", edit], cwd=plain.path, check=True, capture_output=True)
    plain.commit("Fix")
    reference = plain.git("diff", "--binary", "HEAD^", binary=True)
    bench.write({".ber/bench/challenges/1/gold.patch": reference})

    # The user's own settings, and berbench's folders inside some other repository.
    settings = "[diff]\nnoprefix=true\n[color]\nui=always\n[apply]\nwhitespace=fix\n"
    Repo(home).write(
        {".gitconfig": settings + "[core]\nautocrlf=true\n", ".config/git/ignore": "pkg/\nlink\n"}
    )
    bench.validate()
    grades = bench.grades({"right": f"{edit}\ntouch new.log", "gold": None, "idle": "git status"})

    expect(grades, passed="right gold", no_changes="idle")
    assert grades["right"]["take"]["patch_digest"] == grades["gold"]["take"]["patch_digest"]
    assert grades["right"]["take"]["ignored_files"] == ["new.log"]


def test_what_pre_wrote_is_there_and_is_not_held_against_the_agent(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    checks = {"fixed": f"{IS_FIXED} || grep -q fixed from-pre", "no_hook": "test ! -e conftest.py"}
    quick(bench, tests={"tests/run.sh": shell_tests(**checks)})
    bench.validate()
    bench.add_script("agent", "sed -i s/broken/fixed/ from-pre")
    pre = ["cp app.txt from-pre && touch conftest.py && ln -s /tmp skills"]
    bench.add_experiment("all", {"tool": "agent", "pre": pre})

    bench.ber("run", "all")

    [grade] = stored("cells/*/grades/*/grade.json")
    assert (grade["verdict"], grade["restored"]) == ("passed", [])


def test_our_own_patch_not_applying_is_no_verdict(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    quick(bench, environment={"setup": ["cat /proc/sys/kernel/random/uuid > stamp"]})
    bench.validate()
    bench.add_script("agent", f"{FIX}echo more >> stamp")
    bench.add_experiment("all", "agent")

    assert "patch_apply_failed" in bench.ber("run", "all", code=1).text
    assert bench.report("all")["cells"] == []


def test_nothing_built_before_the_patch_passes_for_fresh(bench):
    make = b"built: calc.py\n\tcp calc.py built && touch -r calc.py built\n"
    bench.commit("Start", {"calc.py": "N = 1\n", "Makefile": make, ".gitignore": "built\n"})
    setup = ["python -m compileall -q --invalidation-mode unchecked-hash calc.py", "make"]
    script = ["make", "grep 2 built", "sh tests/run.sh"]
    tests = {"tests/run.sh": shell_tests(fixed="python -c 'import calc; assert calc.N == 2'")}
    quick(bench, "1", tests, script, {"calc.py": "N = 2\n"}, environment={"setup": setup})

    assert "gold_pass: true" in bench.validate().out


def test_in_docker_nothing_leaks_and_tests_have_no_privileges(bench):
    require_docker()
    base = bench.commit("Start", {"app.txt": "broken\n", "shop/__init__.py": ""})
    checks = {
        "fixed": IS_FIXED,
        "unprivileged": '[ "$(id -u)" != 0 ] && [ "$PWD" = /workspace ]',
        "offline": '[ "$(wc -l < /proc/net/route)" -le 1 ] && [ -z "$HTTPS_PROXY" ]',
    }
    tests = {"tests/run.sh": shell_tests(**checks), "tests/test_a.py": "def test_a(): pass\n"}
    fix = {"app.txt": "fixed\n", "shop/cart.py": "# the answer\n"}
    quick(bench, "98765", tests, ["sh tests/run.sh", "python -m pytest -q"], fix)
    later = bench.commit("Fix", fix)
    bench.git("tag", "v2")
    copy = "/usr/local/lib/shop"
    bench.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\nCOPY shop {copy}\n"})
    bench.configure(sandbox="docker", sandbox_mounts=[])

    assert f"second copy of the project: {copy}/__init__.py" in bench.validate().err
    assert bench.proof()["pass_to_pass"] == [
        "1: offline",
        "1: unprivileged",
        "2: tests.test_a::test_a",
    ]

    look = "git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'"
    look += "; git log --all; git tag; env"
    look += "; find /workspace /berbench ~ /tmp -type f 2>/dev/null || :"
    grades = bench.grades({"looks": f"{look}\n{FIX}\n{DEEP}"}, "98765")

    expect(grades, passed="looks")
    seen = said(grades["looks"])
    assert "broken" in seen
    secrets = (base[:12], later[:12], "the answer", "98765", "tests/run.sh", ".ber/", "\nv2\n")
    assert [secret for secret in secrets if secret in seen] == []
