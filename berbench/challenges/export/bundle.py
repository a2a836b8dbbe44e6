"""The grader as one zip file that a bare Python runs: the modules it imports, as they are."""

import ast
import io
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import berbench

_MAIN = "berbench.challenges.export.container.main"
_ROOT = Path(berbench.__file__).parent.parent
_STAND_INS = {"pydantic": "pydantic", "xxhash": "xxhash", "berbench.plan.exam": "exam"}
_LIBRARIES = ("pathspec", "tomlkit")  # pure Python


@cache
def grader_zip() -> bytes:
    """The same bytes each time, so that an image's tag and layers stay as they are."""
    files = {"__main__.py": f"from {_MAIN} import main\n\nmain()\n".encode()}
    _add(_MAIN, files)
    for library in _LIBRARIES:
        spec = find_spec(library)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in folder.rglob("*.py"):
            files[path.relative_to(folder.parent).as_posix()] = path.read_bytes()
        for entry in distribution(library).files or ():
            if entry.name == "LICENSE":
                files[f"{library}/LICENSE"] = entry.read_binary()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _add(module: str, files: dict[str, bytes]) -> None:
    """With its packages and its imports. A name that is no module of ours adds nothing."""
    stem = module.replace(".", "/")
    if module in _STAND_INS:
        stand_in = Path(__file__).parent / "container" / "stand_ins" / f"{_STAND_INS[module]}.py"
        found = {f"{stem}.py": stand_in}
    elif stem.partition("/")[0] == "berbench":
        found = {name: _ROOT / name for name in (f"{stem}.py", f"{stem}/__init__.py")}
    else:
        return
    for name, path in found.items():
        # By the listing, since a Mac would take `store/Store.py` for `store/store.py`.
        if name not in files and path in path.parent.glob("*.py"):
            files[name] = path.read_bytes()
            for other in (module.rpartition(".")[0], *_imports(files[name])):
                _add(other, files)


def _imports(source: bytes) -> Iterator[str]:
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
