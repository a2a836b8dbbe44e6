"""Text and patch files, however an editor or operating system saved them."""

import codecs
import os
import tempfile
from pathlib import Path

from berbench.errors import UserError
from berbench.units import format_size

MAX_TEXT_BYTES = 1024**2
MAX_PATCH_BYTES = 32 * 1024**2
YAML_SUFFIXES = (".yaml", ".yml")

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def shown(path: Path) -> str:
    """The path as the user would type it from here."""
    return str(path).removeprefix(os.getcwd() + os.sep)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(min(limit, os.fstat(file.fileno()).st_size) + 1)
    except FileNotFoundError:
        raise UserError(
            f"{shown(path)}: no such file.", "Create it, or correct its name."
        ) from None
    except OSError as error:
        raise UserError(f"{shown(path)}: cannot be read: {error.strerror}.") from None
    if len(data) > limit:
        raise UserError(
            f"{shown(path)}: larger than the limit of {format_size(limit)}.", "Shorten the file."
        )
    return data


def _as_utf8(path: Path, data: bytes) -> bytes:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if not encoding and len(data) >= 2 and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if not encoding:
        return data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode(encoding).encode()
    except UnicodeError:
        raise UserError(f"{shown(path)}: not valid {encoding}.", "Save it as UTF-8.") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Reads a text, with LF line ends. An 8-bit encoding is refused: no byte says which."""
    data = _as_utf8(path, read_bytes(path, limit))
    try:
        return data.decode().replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{shown(path)}:{line}: byte 0x{data[error.start]:02x} is not UTF-8.",
            "Save the file as UTF-8.",
        ) from None


def read_patch(path: Path) -> bytes:
    """Reads a patch. CRLF in its hunks is content, unless its header ends in CRLF too."""
    data = _as_utf8(path, read_bytes(path, MAX_PATCH_BYTES))
    if data.partition(b"\n")[0].endswith(b"\r"):
        data = data.replace(b"\r\n", b"\n")
    if not data.strip():
        return b""
    return data if data.endswith(b"\n") else data + b"\n"


def write_atomically(path: Path, data: bytes | str) -> None:
    """Writes a file so that readers see the old or the new, and a full disk loses nothing."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as folder:
        new = Path(folder, path.name)
        new.write_bytes(data if isinstance(data, bytes) else data.encode(errors="replace"))
        new.replace(path)


def yaml_files(*folders: Path) -> dict[str, Path]:
    """The YAML files in `folders`, by name. One name in two files is refused."""
    found: dict[str, Path] = {}
    for folder in folders:
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            if path.suffix.lower() in YAML_SUFFIXES and not path.name.startswith("."):
                add_once(found, path.stem, path)
    return found


def add_once(found: dict[str, Path], name: str, path: Path) -> None:
    if found.setdefault(name, path) != path:
        raise UserError(
            f"{shown(found[name])} and {shown(path)} both define '{name}'.",
            "Remove or rename one of them.",
        )
