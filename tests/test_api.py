"""The Python API, used as a notebook or a user's script would use it."""

import importlib
import os
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import berbench
from berbench import api
from tests.harvest.shop import change
from tests.support.repo import BERBENCH

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Every test works from a folder that is in no repository."""
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")


@pytest.fixture
def bench(repo):
    """One usable pull request and one without tests, on no forge."""
    repo.commit("Start", {"shop/__init__.py": "", "pyproject.toml": "[project]\nname = 'shop'\n"})
    repo.commit("Add a cart (#12)", change("cart"))
    repo.commit("Tidy up (#13)", {"shop/__init__.py": "TIDY = True\n"})
    repo.configure(source={"provider": "none"})
    return berbench.open(repo.path)


@pytest.fixture
def measured(shop):
    shop.start("11", "12").add_experiment("smoke", "gold", "noop")
    shop.run("smoke")
    return berbench.open(shop.path)


def python(script, *args):
    """Runs a script in a new Python, where no test has imported or configured anything."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def create(bench, number):
    with api.challenges.PullRequests(bench, use_api=False) as pulls:
        return pulls.create(number)


def test_the_import_loads_nothing_else_of_ours():
    script = "import sys, berbench; print([m for m in sys.modules if 'berbench' in m])"
    assert python(script).stdout == "['berbench']\n"


@pytest.mark.parametrize("command", ["challenge", "cache", "doctor", "export", "init", "report"])
def test_the_help_of_a_command_loads_no_heavy_library(command):
    script = """
        import sys
        from berbench.cli import berbench
        berbench([sys.argv[1], "--help"], standalone_mode=False)
        print([name for name in ("pydantic", "yaml", "doit") if name in sys.modules])
    """
    assert python(script, command).stdout.endswith("\n[]\n")


@pytest.mark.parametrize("name", ["berbench", *(f"berbench.api.{each}" for each in api.__all__)])
def test_every_public_name_exists(name):
    module = importlib.import_module(name)
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_a_misspelt_name_is_an_attribute_error():
    assert not hasattr(berbench, "opne") and not hasattr(api, "caches")


def test_any_path_in_the_repository_opens_it(bench):
    assert berbench.open(bench.root / "shop") == bench
    assert berbench.open(str(bench.root / "shop" / "cart.py")) == bench


def test_a_folder_outside_any_repository_is_refused():
    with pytest.raises(berbench.UserError, match="is not in a git repository"):
        berbench.open()


def test_a_misspelt_path_does_not_open_the_repository_around_it(bench):
    with pytest.raises(berbench.UserError, match="no such file or folder"):
        berbench.open(bench.root / "absent")


def test_a_kept_bench_sees_edited_settings(bench, repo):
    repo.add_experiment("smoke", "gold", "noop")
    assert api.experiments.load(bench, "smoke").cells_per_challenge == 2
    repo.configure(defaults={"attempts": 3})
    assert api.experiments.load(bench, "smoke").cells_per_challenge == 6


def test_lint_sees_a_patch_that_was_edited_after_loading(bench):
    challenge = create(bench, 12)
    assert challenge.reference_patch
    api.challenges.path(bench, "#12", "gold").write_text("")
    messages = [finding.message for finding in api.challenges.lint(bench, challenge)]
    assert "the reference patch is empty" in messages


def test_a_scan_says_why_a_pull_request_is_left_out(bench):
    with api.challenges.PullRequests(bench, use_api=False) as pulls:
        reasons = {each.id: each.left_out for each in pulls.scan()}
    assert reasons == {"13": "changes no test file", "12": None}


def test_a_refusal_has_a_message_and_a_hint(bench):
    with pytest.raises(berbench.UserError) as refusal:
        create(bench, 13)
    assert "changes no test file" in refusal.value.message
    assert "harvest.test_patterns" in refusal.value.hint


def test_one_string_is_one_name(bench):
    create(bench, 12)
    assert [each.id for each in api.challenges.load(bench, "12")] == ["12"]


@pytest.mark.parametrize(
    "call",
    [
        lambda bench: api.repository.init(bench, sandbox="podman"),
        lambda bench: api.experiments.create(bench, "smoke", ["gold"], attempts=0),
        lambda bench: api.challenges.path(bench, "12", "readme"),
        lambda bench: api.cache.find_garbage(bench, unused_takes=["everywhere"]),
        lambda bench: api.reports.path(bench, "smoke", "pdf"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(bench, repo, call):
    with pytest.raises(berbench.UserError, match="cannot be"):
        call(bench)
    assert os.listdir(repo.bench) == ["config.yaml"]


def test_init_gives_only_the_files_that_it_wrote(bench):
    assert [path.name for path in api.repository.init(bench)] == [".gitattributes", "tools.lock"]
    assert api.repository.init(bench) == []


def test_a_warning_is_logged(bench, caplog):
    create(bench, 12)
    [record] = caplog.records
    assert record.levelname == "WARNING" and record.name.startswith("berbench.")
    assert "weaker than an issue" in record.getMessage()


def test_a_warning_is_not_printed(bench):
    script = """
        import sys, berbench
        with berbench.api.challenges.PullRequests(berbench.open(sys.argv[1])) as pulls:
            pulls.create(12)
    """
    done = python(script, bench.root)
    assert (done.stdout, done.stderr) == ("", "")
    assert api.challenges.names(bench) == ["12"]


def test_a_warning_into_a_closed_pipe_does_not_stop_a_command(bench):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*BERBENCH, "challenge", "create", "12", "--no-api"]
    subprocess.run(command, cwd=bench.root, stdout=subprocess.DEVNULL, stderr=writer)
    os.close(writer)
    assert api.challenges.names(bench) == ["12"]


def test_a_report_is_built_off_the_main_thread(measured):
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(measured.report, "smoke", challenges=["12"]).result()
    verdicts = {(cell.challenge, cell.config): cell.verdict for cell in report.cells}
    assert verdicts.keys() == {("12", "gold"), ("12", "noop")}
    assert verdicts["12", "gold"] == "passed" != verdicts["12", "noop"]


def test_results_travel_through_a_cache(measured, tmp_path, monkeypatch):
    monkeypatch.setenv("BERBENCH_CACHE", str(tmp_path / "cache"))
    sent = api.cache.push(measured)
    monkeypatch.setenv("BERBENCH_RESULTS", str(tmp_path / "teammate"))
    fetched = api.cache.pull(measured, ["smoke"])
    assert sent.error is None and fetched.error is None
    assert fetched.folders == sent.folders
    assert api.cache.counted(sent.folders).startswith("4 takes")


def manual():
    """The manual's examples as one script."""
    page = (ROOT / "docs" / "python.md").read_text()
    return "\n".join(re.findall(r"(?s)```python\n(.*?)```", page))


def test_the_examples_of_the_manual_run(measured):
    done = python(manual().replace("path/in/a/repository", str(measured.root)))
    assert "gold (control)" in done.stdout and "report.html False" in done.stdout


def test_a_script_passes_strict_mypy_but_for_its_mistakes(tmp_path):
    script = manual() + "\nberbench.opne()\nbench.report(1)\napi.cache.push(bench).folder\n"
    Path("script.py").write_text(script)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "script.py"]
    env = os.environ | {"MYPYPATH": str(ROOT)}
    out = subprocess.run(command, env=env, capture_output=True, text=True).stdout
    lines = script.splitlines()
    refused = [lines[int(number) - 1] for number in re.findall(r"script.py:(\d+): error", out)]
    assert refused == lines[-3:], out
