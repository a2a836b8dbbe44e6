"""The grader that an export ships."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import berbench
from berbench.challenges.export.bundle import grader_zip

ROOT = Path(berbench.__file__).parent.parent
IMPORT_ALL = """
import importlib, sys
sys.path.insert(0, sys.argv[1])
for module in sys.argv[2:]:
    importlib.import_module(module)
"""


def shipped():
    with zipfile.ZipFile(io.BytesIO(grader_zip())) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_our_files_are_shipped_byte_for_byte_beside_two_libraries():
    files = shipped()
    ours = {name: content for name, content in files.items() if name.startswith("berbench/")}
    assert "berbench/grading/judge.py" in ours
    assert ours == {name: (ROOT / name).read_bytes() for name in ours}
    others = {name.partition("/")[0] for name in files.keys() - ours.keys()}
    assert others == {"__main__.py", "pathspec", "tomlkit"}


def test_the_grader_loads_on_a_python_without_packages(tmp_path):
    (tmp_path / "grader.pyz").write_bytes(grader_zip())
    names = (name.removesuffix(".py") for name in shipped() if name.startswith("berbench/"))
    modules = [name.removesuffix("/__init__").replace("/", ".") for name in names]
    bare = [sys.executable, "-I", "-S", "-c", IMPORT_ALL, tmp_path / "grader.pyz"]

    done = subprocess.run([*bare, *modules], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert b"No module named" in subprocess.run([*bare, "pydantic"], capture_output=True).stderr
