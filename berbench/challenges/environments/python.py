"""Python: uv resolves and installs the dependencies, and the tree is the project's only copy."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from berbench.challenges.environments import ci, python_needs, toolchains
from berbench.challenges.environments.commit import (
    Choices,
    FixCommit,
    ini,
    read,
    stamp,
    table,
    texts,
    toml,
)
from berbench.challenges.environments.python_manifests import (
    lists_of,
    name_of,
    packages_in,
    version_range,
)
from berbench.challenges.environments.python_needs import added, projects
from berbench.challenges.environments.setup_py import setup_arguments
from berbench.challenges.environments.steps import CARGO_TARGET, WORKSPACE, run, wrapped, write
from berbench.challenges.runners.python import source_folder
from berbench.challenges.runners.shell import command

__all__ = ["added", "fits", "probe", "project_steps", "shared_steps", "tool_steps", "versions"]

PIN = re.compile(r"[a-z0-9][a-z0-9-]*(?:==[\w.!+]+| @ (?:\w+\+)?(?:https|ssh)://\S+)")
# By then, each build backend could make an editable install.
_EDITABLE_SINCE = datetime(2023, 1, 1, tzinfo=UTC)
_WHEELS_FOLLOW = timedelta(days=90)  # after a release of Python
_COMPILED = (".c", ".h", ".cc", ".cpp", ".hpp", ".pyx", ".pxd", ".rs")
# Unless the project has Python code too, the compiled module is only in the wheel. That is
# unpacked where the agent's user can write, since the rebuild after a patch is not root's.
_UNPACKED = f"{CARGO_TARGET}/python"
_MATURIN_REBUILD = (
    "out=$(mktemp -d)"
    " && maturin pep517 build-wheel --editable --profile dev --offline --out $out"
    f" && python -m zipfile -e $out/*.whl {_UNPACKED}"
)


def versions(commit: FixCommit) -> list[str]:
    folders = projects(commit)
    allowed = _allowed(commit, folders)
    declared = ci.versions(commit.fix, "python", "py")
    if not declared:
        names = ("pyproject.toml", "setup.cfg", "setup.py")
        text = "".join(read(commit.fix, folder / name) for folder in folders for name in names)
        declared = re.findall(r"Python :: (3\.\d+)", text)
    files = (".python-version", ".python-version-default")
    pinned = toolchains.pinned(commit, folders, "python", *files)
    if pinned in allowed:
        return toolchains.around(pinned, allowed)
    likely = [version for version in allowed if version in declared] or allowed
    return toolchains.around(toolchains.of_the_day("python", likely, commit.time), allowed)


def _allowed(commit: FixCommit, folders: list[PurePosixPath]) -> list[str]:
    """Lists the versions that the projects allow, both before the pull request and after."""
    ranges = []
    for tree in (commit.fix, commit.base):
        for folder in folders:
            document = toml(tree, folder / "pyproject.toml")
            ranges += [
                table(document, "project").get("requires-python"),
                version_range(table(document, "tool", "poetry", "dependencies").get("python")),
                table(ini(tree, folder / "setup.cfg"), "options").get("python_requires"),
                setup_arguments(read(tree, folder / "setup.py")).get("python_requires"),
            ]
    known = toolchains.KNOWN["python"]
    allowed = [*known, *(f"3.{minor}" for minor in range(15, 30))]
    for text in ranges:
        with suppress(ValueError):
            specifier = SpecifierSet(",".join(texts(text)))
            allowed = [version for version in allowed if f"{version}.99" in specifier] or allowed
    return [version for version in allowed if version in known] or allowed[:1]


def fits(commit: FixCommit, choices: Choices) -> bool:
    """Whether what was resolved for another commit meets this one's requirements."""
    version = choices.versions["python"]
    pins = dict(re.split("==| @ ", pin, maxsplit=1) for pin in choices.pins.get("python", ()))
    machine = {"python_version": version, "python_full_version": f"{version}.99", "extra": ""}
    machine |= {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}

    def is_met(requirement: Requirement) -> bool:
        try:
            if requirement.marker and not requirement.marker.evaluate(machine):
                return True
            pin = pins[requirement.name]
            return "://" in pin or requirement.specifier.contains(pin, prereleases=True)
        except (KeyError, ValueError):
            return False

    has_own = pins.keys() & python_needs.own_projects(commit.fix).keys()
    return bool(pins) and not has_own and all(map(is_met, _requirements(commit, choices)))


def _requirements(commit: FixCommit, choices: Choices) -> list[Requirement]:
    found = python_needs.requirements(commit, choices)
    if rebuild_commands(commit):  # which run without a network
        for folder in projects(commit):
            found += python_needs.parsed(
                lists_of(commit.fix, folder).get("build") or ["setuptools"]
            )
    return found


def rebuild_commands(commit: FixCommit) -> list[str]:
    """Gives the commands that compile an extension module anew, if the fix changes its source."""
    if not any(path.endswith(_COMPILED) for path in commit.sources):
        return []
    commands = []
    for folder in projects(commit):
        if re.search(r"ext_modules|rust_extensions", read(commit.base, folder / "setup.py")):
            commands.append(command("python setup.py -q build_ext --inplace", folder=folder))
        elif _backend(commit, folder) == "maturin":
            commands.append(command(_MATURIN_REBUILD, folder=folder))
    return commands


def builds_rust(commit: FixCommit) -> bool:
    lines = [it for folder in projects(commit) for it in lists_of(commit.base, folder)["build"]]
    return bool(re.search(r"maturin|setuptools[-_]rust", " ".join(lines)))


def _backend(commit: FixCommit, folder: PurePosixPath) -> str:
    document = toml(commit.base, folder / "pyproject.toml")
    return str(table(document, "build-system").get("build-backend", ""))


def tool_steps(commit: FixCommit, choices: Choices) -> list[str]:
    return [
        "ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH:/opt/uv/bin \\\n"
        "    UV_NO_CACHE=1 UV_SYSTEM_CERTS=1 UV_PYTHON_DOWNLOADS=never",
        "# uv gets its packages where pip does. A password in that address stays out of the layer.",
        run(
            "python3 -m pip install -q --no-cache-dir --target /opt/uv 'uv<0.14'",
            "mkdir -p /etc/uv",
            "python3 -m pip config list | sed -n 's/.*\\.index-url=/index-url=/p' \\\n"
            "        | sed 's#//[^/]*@#//#;q' >/etc/uv/uv.toml",
            "python3 -m venv --without-pip /opt/venv",
        ),
    ]


def _date_options(choices: Choices, *floors: datetime) -> str:
    """Gives uv's options for the date, which also binds the tools that build a package."""
    if not choices.date:
        return ""
    has_wheels = toolchains.released("python", choices.versions["python"]) + _WHEELS_FOLLOW
    options = f" --exclude-newer {stamp(max(choices.date, has_wheels, *floors))}"
    return options + "".join(f" --exclude-newer-package {name}=false" for name in choices.exempt)


def _resolving(commit: FixCommit, choices: Choices) -> list[str]:
    """Gives the commands that resolve the requirements into /tmp/pins."""
    wanted = [*python_needs.indexes(commit), *map(str, _requirements(commit, choices))]
    wanted += python_needs.computed(commit, choices)
    preferred = python_needs.preferred(commit) if choices.locked else []
    preferred = [pin for pin in preferred if pin.partition("==")[0] not in choices.exempt]
    options = f"--no-sources --no-header --no-annotate{_date_options(choices)}"
    return [
        "cp /etc/uv/uv.toml /tmp/uv.toml",  # named below, so that the project's own is not read
        write(wanted, "/tmp/wanted"),
        write(preferred, "/tmp/pins"),  # uv keeps the versions that its output has already
        f"uv pip compile --config-file /tmp/uv.toml {options} - -o /tmp/pins </tmp/wanted",
    ]


def probe(commit: FixCommit, choices: Choices) -> list[str]:
    """Gives the steps that resolve the requirements. The last command prints the result."""
    before = ["COPY . ."] if python_needs.computed(commit, choices) else []
    return [*before, run(*_resolving(commit, choices), "cat /tmp/pins")]


def pins_among(commit: FixCommit, lines: list[str]) -> list[str]:
    """Picks the pins from a probe's output. A dependency may ask for a release of the project."""
    own = {*python_needs.own_projects(commit.fix), *python_needs.own_projects(commit.base)}
    own |= {name_of(commit.fix, folder) for folder in projects(commit)}
    return [pin for pin in filter(PIN.fullmatch, lines) if re.split("==| @ ", pin)[0] not in own]


def shared_steps(commit: FixCommit, choices: Choices) -> list[str]:
    install = f"uv pip install --no-deps --compile-bytecode{_date_options(choices)}"
    if "python" in choices.pins:
        options = [word for line in python_needs.indexes(commit) for word in line.split()]
        commands = [install + wrapped([*options, *choices.pins["python"]])]
    else:  # they did not resolve: this is for a person to mend
        commands = [*_resolving(commit, choices), f"{install} -r /tmp/pins"]
    if modules := _own_modules(commit):
        commands.append(remove_copies("|".join(modules)))
    return [
        "# The dependencies, less any copy of the project that one of them has.",
        run(*commands),
    ]


def remove_copies(modules: str) -> str:
    """Gives the command that removes installed and vendored copies, and pip's spare wheels."""
    return (
        "find / -xdev -path /workspace -prune -o -regextype posix-extended -regex \\\n"
        f'        ".*(-packages|-packages/.*/_?vendor(ed)?)/({modules})([.]py)?" \\\n'
        "        -prune -exec rm -r {} + -o -name 'pip-*.whl' -exec rm {} +"
    )


def _own_modules(commit: FixCommit) -> list[str]:
    """Lists the names that the projects are imported by."""
    found = set()
    for folder in projects(commit):
        # Without a name it is an application, whose `redis/` is no copy of that package.
        if name := re.sub(r"\W", "_", name_of(commit.base, folder)):
            found.update(packages_in(commit.base, folder))
            if source_folder(commit.base, folder) / f"{name}.py" in commit.base:
                found.add(name)
    needed = {each.name for each in python_needs.runtime(commit.fix, projects(commit))}
    return sorted(module for module in found if module.replace("_", "-") not in needed)


def project_steps(commit: FixCommit, choices: Choices) -> list[str]:
    packages = []
    plain = []
    for folder in sorted(projects(commit)):
        if _is_package(commit, folder) and choices.install != "none":
            packages += ["-e", WORKSPACE / folder]
        else:
            plain.append(WORKSPACE / source_folder(commit.base, folder))
    commands = []
    if packages:
        options = "--no-deps --no-sources"
        if choices.install == "usual":
            options += _date_options(choices, _EDITABLE_SINCE)
        # From elsewhere, since the project's settings may ask for another release of uv.
        commands = ["cd /", f"uv pip install {options}{wrapped(packages)}"]
        if any(_backend(commit, folder) == "maturin" for folder in projects(commit)):
            commands.insert(0, "export MATURIN_PEP517_ARGS='--profile dev'")  # it compiles sooner
            commands.append(f"rm -rf {CARGO_TARGET}/wheels")  # a second copy of the project
    rebuilds = rebuild_commands(commit)
    search_path = list(map(str, plain))
    if any(_UNPACKED in rebuild for rebuild in rebuilds):
        search_path.append(f'import sys; sys.path.insert(0, "{_UNPACKED}")')
    if search_path:
        site = '"$(echo /opt/venv/lib/*/site-packages)/workspace.pth"'
        commands.append(write(search_path, site))
    steps = [run(*commands)]
    # Once here, so that each sandbox compiles only what its patch changes.
    steps += [run(f"{{ {rebuild} || true; }}") for rebuild in rebuilds]
    return steps


def _is_package(commit: FixCommit, folder: PurePosixPath) -> bool:
    tool = table(toml(commit.base, folder / "pyproject.toml"), "tool")
    if False in (table(tool, "poetry").get("package-mode"), table(tool, "uv").get("package")):
        return False
    return bool(name_of(commit.base, folder)) or folder / "setup.py" in commit.base
