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
_LIBRARIES = ("pathspec", "tomlkit")  # pure Python


@cache
def grader_zip() -> bytes:
    """Packs the grader: the same bytes each time, so that an image's tag and layers stay."""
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
    """Adds the module, its packages and its imports. A name that is not ours adds nothing."""
    if module.partition(".")[0] != "berbench":
        return
    stem = module.replace(".", "/")
    for name in (f"{stem}.py", f"{stem}/__init__.py"):
        path = _ROOT / name
        # By the listing, since a Mac would take `store/Store.py` for `store/store.py`.
        if name not in files and path in path.parent.glob("*.py"):
            files[name] = path.read_bytes()
            for other in (module.rpartition(".")[0], *_imports(files[name])):
                _add(other, files)


def _imports(source: bytes) -> Iterator[str]:
    """What the module imports as it loads: not for type checking, and not inside a function."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
