"""Which of the host's folders a bubblewrap sandbox sees."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from berbench.errors import UserError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
# What programs need of /etc, by name: the rest may hold passwords, keys and registry tokens.
_ETC = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-* localtime os-release debian_version
    protocols services mime.types fonts terminfo python3* perl java* maven/m2.conf maven/logging
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates/extracted pki/ca-trust/extracted
    pki/tls/certs pki/tls/cert.pem crypto-policies
"""


@dataclass(frozen=True)
class HostView:
    """The host's paths that a sandbox sees, the links to make in it, and the paths to cover."""

    shown: tuple[Path, ...]
    links: dict[Path, Path]
    hidden: tuple[Path, ...]

    @classmethod
    def of(cls, mounts: Sequence[Path], hidden: Sequence[Path], python: bool = False) -> "HostView":
        """Shows the system, `mounts` and, with `python`, `launcher_python()`; never `hidden`."""
        private = [path.resolve() for path in (*hidden, Path.home())]
        links = {path: path.readlink() for path in _system() if _is_top_link(path)}
        shown = [path for path in _system() if path not in links]
        interpreters = [launcher_python()] if python else []
        for mount in mounts:
            _check(mount, private)
            shown += [mount, mount.resolve()]
            interpreters += _interpreters(mount)
        lenders = {
            interpreter.resolve()
            for mount in mounts
            if _venv_settings(mount).get("include-system-site-packages") == "true"
            for interpreter in _interpreters(mount)
        }
        packages: list[Path] = []
        for interpreter in interpreters:
            real = interpreter.resolve()
            if not _is_visible(real, shown, private):
                shown += _installation(real, private)
                if real not in lenders:  # they may include a later release of the project
                    packages += real.parent.parent.glob("lib/python3*/site-packages")
            for hop in _hops(interpreter):
                if not _is_visible(hop, [*shown, *links], private):
                    if hop.parent.parent.resolve() in shown:
                        shown.append(hop.parent.parent)
                    else:
                        links[hop] = real
        return cls(tuple(dict.fromkeys(shown)), links, (*private, *packages))

    def arguments(self) -> list[str]:
        """bubblewrap's arguments. Outer folders come first, so the innermost rule decides."""
        steps = {path: ["--ro-bind", str(path.resolve()), str(path)] for path in self.shown}
        steps |= {path: ["--symlink", str(to), str(path)] for path, to in self.links.items()}
        for path in self.shown:
            real = path.resolve()
            for secret in self.hidden:
                if secret != real and secret.is_relative_to(real) and secret.exists():
                    cover = ["--tmpfs"] if secret.is_dir() else ["--ro-bind", os.devnull]
                    place = path / secret.relative_to(real)
                    steps[place] = [*cover, str(place)]
        return [word for path in sorted(steps) for word in steps[path]]


@cache
def launcher_python() -> Path:
    """Finds the Python that opens a sandbox's ports: the system's, or else berbench's own."""
    system = Path("/usr/bin/python3").resolve()
    if system.is_relative_to("/usr") and system.exists():
        return system
    return _own_python()


def _own_python() -> Path:
    base = Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}")
    if base.exists():
        return base.resolve()
    return Path(sys.executable).resolve()


@cache
def _system() -> list[Path]:
    settings = (path for pattern in _ETC.split() for path in Path("/etc").glob(pattern))
    return [path for path in (*(Path("/", name) for name in _SYSTEM), *settings) if path.exists()]


def _is_top_link(path: Path) -> bool:
    return len(path.parts) == 2 and path.is_symlink()


def _check(mount: Path, private: list[Path]) -> None:
    hint = "Name a folder such as a virtual environment or a toolchain in sandbox_mounts."
    if not mount.exists():
        raise UserError(f"sandbox_mounts: {mount} does not exist.", hint)
    real = mount.resolve()
    if real in private:
        raise UserError(f"sandbox_mounts: agents must not see {mount}.", hint)
    for place in (tempfile.gettempdir(), "/tmp", "/etc", "/run", "/proc", "/dev"):
        if Path(place).resolve().is_relative_to(real):
            raise UserError(f"sandbox_mounts: {mount} would show the host's {place}.", hint)


def _venv_settings(mount: Path) -> dict[str, str]:
    file = mount / "pyvenv.cfg"
    lines = file.read_text(errors="replace").splitlines() if file.is_file() else []
    pairs = (line.partition("=") for line in lines)
    return {name.strip(): value.strip() for name, _, value in pairs}


def _interpreters(mount: Path) -> list[Path]:
    folders = (mount / "bin", Path(_venv_settings(mount).get("home", "")))
    found = (folder / name for folder in folders for name in ("python", "python3"))
    return [path for path in found if path.is_absolute() and path.exists()]


def _installation(interpreter: Path, private: list[Path]) -> list[Path]:
    """An interpreter's prefix; only its own files when much else shares that, as in ~/.local."""
    prefix = interpreter.parent.parent
    shared = prefix == Path.home().resolve() / ".local" or any(
        secret.is_relative_to(prefix) for secret in private
    )
    if shared or interpreter.parent.name != "bin":
        return [interpreter, *prefix.glob("lib/python3*"), *prefix.glob("lib/libpython3*")]
    return [prefix]


def _hops(path: Path) -> Iterator[Path]:
    yield path
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))
        yield path


def _is_visible(path: Path, shown: list[Path], private: list[Path]) -> bool:
    innermost = next((at for at in (path, *path.parents) if at in shown or at in private), None)
    return innermost in shown
