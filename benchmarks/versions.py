"""The versions of berbench that take part: this checkout, and perhaps an earlier commit.

Each is copied into an environment of its own, and compiled. So both start the same way, and neither
can import the other, or whichever berbench is installed beside this interpreter.
"""

import os
import shutil
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import Done, Trial, require, run, timed

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGES = ("berbench", "cache_backends", "benchmarks", "tests")

_PROGRAM = "from berbench.cli import main\nmain()\n"


@dataclass(frozen=True)
class Version:
    name: str
    prefix: Path

    @property
    def python(self) -> Path:
        return self.prefix / "bin/python"

    @property
    def program(self) -> Path:
        return self.prefix / "bin/berbench"

    @property
    def packages(self) -> Path:
        return Path(sysconfig.get_path("purelib", "venv", {"base": str(self.prefix)}))

    @property
    def home(self) -> Path:
        """Its folder within that of the rows being measured, so that it shares no cache."""
        return Path.home() / self.name

    @property
    def env(self) -> dict[str, str]:
        return os.environ | {"HOME": str(self.home)}

    def run(self, *args: str, cwd: Path) -> Done:
        return run([self.program, *args], cwd, self.env)

    def timed(self, args: list[str], *printing: str, cwd: Path) -> Trial:
        return timed([self.program, *args], *printing, cwd=cwd, env=self.env)


def of_checkout(folder: Path) -> Version:
    """Installs the files beside this one as they are now, committed or not."""
    version = _empty("checkout", folder)
    for package in PACKAGES:
        without_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / package, version.packages / package, ignore=without_bytecode)
    _compile_and_check(version)
    return version


def of_commit(revision: str, folder: Path) -> Version:
    """Installs a commit of this repository."""
    find = ["git", "rev-parse", "--short", "--verify", "--end-of-options", f"{revision}^{{commit}}"]
    version = _empty(run(find, CHECKOUT).out.strip(), folder)
    archive = version.prefix / "source.tar"
    run(["git", "archive", "--output", archive, version.name, *PACKAGES], CHECKOUT)
    run(["tar", "-xf", archive], version.packages)
    _compile_and_check(version)
    return version


def _empty(name: str, folder: Path) -> Version:
    """Makes an environment with this interpreter and its libraries."""
    version = Version(name, folder / name)
    venv.create(version.prefix, symlinks=True)
    # They come after its own packages. Python reads no .pth file in them, so no editable install.
    libraries = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    (version.packages / "libraries.pth").write_text("\n".join(sorted(libraries)))
    version.program.write_text(f"#!{version.python}\n{_PROGRAM}")
    version.program.chmod(0o755)
    return version


def _compile_and_check(version: Version) -> None:
    run([sys.executable, "-m", "compileall", "-q", version.packages])
    where = [version.python, "-P", "-c", "import berbench; print(berbench.__file__)"]
    found = Path(run(where).out.strip())
    require(found.is_relative_to(version.packages), f"{version.name} would run the code in {found}")
