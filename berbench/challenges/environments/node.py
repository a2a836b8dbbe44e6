"""Node: the project's own package manager installs the lock, or else the versions of the date."""

import re
from pathlib import PurePosixPath

from berbench.challenges.environments import ci, toolchains
from berbench.challenges.environments.commit import (
    Choices,
    FixCommit,
    named,
    read,
    stamp,
    upwards,
)
from berbench.challenges.environments.steps import copy, inside, run, wrapped
from berbench.challenges.runners.shell import command
from berbench.challenges.tree import Tree
from berbench.loose_json import Json

_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".vue", ".svelte")
_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_FOR_INSTALLING = re.compile(
    r"\.npmrc|\.yarnrc(?:\.yml)?|pnpm-workspace\.yaml|\.pnpmfile\.cjs"
    r"|(?:patches|\.yarn/(?:releases|plugins|patches))/.*"
)
_PNPM_BY_LOCK = {"5.3": "6", "5.4": "7", "6.0": "8", "6.1": "8", "9.0": "9"}
_KINDS = ("dependencies", "devDependencies", "optionalDependencies")
_LONGEST_RANGE = 200
_MAX_FOLDERS = 30  # each takes a layer, of which an image may have about 120


def _manifest(tree: Tree, folder: PurePosixPath) -> Json:
    return Json.parse(read(tree, folder / "package.json"))


def _packages(commit: FixCommit) -> list[PurePosixPath]:
    return commit.folders(_SUFFIXES, "package.json")


def _roots(commit: FixCommit) -> list[PurePosixPath]:
    """Gives the folders to install in: those of the locks, or else of the workspaces."""
    base = commit.base
    found = []
    for package in _packages(commit):
        above = [up for up in upwards([package]) if up / "package.json" in base]
        locked = [up for up in above if any(up / lock in base for lock in _LOCKS)]
        shared = [up for up in above if _is_workspace(base, up)]
        # A lock above the package is its own only if a workspace joins them.
        found += [*(up for up in locked if up == package or up in shared), *shared, *above][:1]
    return sorted(set(found))


def _is_workspace(tree: Tree, folder: PurePosixPath) -> bool:
    return bool(_manifest(tree, folder)["workspaces"]) or folder / "pnpm-workspace.yaml" in tree


def versions(commit: FixCommit) -> list[str]:
    packages = _packages(commit)
    allowed = toolchains.KNOWN["node"]
    for folder in upwards(packages):
        wanted = _manifest(commit.fix, folder)["engines"]["node"].text[:_LONGEST_RANGE]
        allowed = [major for major in allowed if _allows(wanted, int(major))] or allowed
    tested = {version.partition(".")[0] for version in ci.versions(commit.fix, "node")}
    likely = [major for major in allowed if major in tested] or allowed
    pinned = toolchains.pinned(commit, packages, "node|nodejs", ".nvmrc", ".node-version")
    first = pinned.partition(".")[0] or toolchains.of_the_day("node", likely, commit.time)
    return toolchains.around(first, allowed)


def _allows(wanted: str, major: int) -> bool:
    """Whether a range of npm's allows the last release of a major version."""
    for alternative in re.sub(r"(\S+) +- +(\S+)", r">=\1 <=\2", wanted).split("||"):
        holds = True
        for sign, number, rest in re.findall(r"([<>]=?|)[ v^~=]*(\d{1,4})([\w.*-]*)", alternative):
            if sign == ">" and not rest:
                holds &= major > int(number)
            elif sign.startswith(">"):
                holds &= major >= int(number)
            elif sign == "<=":
                holds &= major <= int(number)
            elif sign == "<":
                holds &= major < int(number)
            else:
                holds &= major == int(number)
        if holds:
            return True
    return False


def _manager(tree: Tree, root: PurePosixPath) -> str:
    """Gives `npm`, `pnpm`, `yarn`, or `berry` for Yarn 2 and later."""
    declared = _manifest(tree, root)["packageManager"].text
    locks = [manager for lock, manager in _LOCKS.items() if root / lock in tree]
    if root / "pnpm-workspace.yaml" in tree:
        locks.append("pnpm")
    manager = next(iter([*re.findall(r"^(p?npm|yarn)@", declared), *locks]), "npm")
    is_berry = root / ".yarnrc.yml" in tree or re.match(r"yarn@(?!1\.)", declared)
    return "berry" if manager == "yarn" and is_berry else manager


def _dependencies(commit: FixCommit, tree: Tree) -> dict[str, str]:
    manifests = [_manifest(tree, folder) for folder in (*_roots(commit), *_packages(commit))]
    own = {_manifest(tree, path.parent)["name"].text for path in named(tree, "package.json")}
    found = {
        name: v.text for each in manifests for kind in _KINDS for name, v in each[kind].items()
    }
    return {name: wanted for name, wanted in found.items() if name not in own and ":" not in wanted}


def added(commit: FixCommit) -> list[str]:
    return sorted(_dependencies(commit, commit.fix).keys() - _dependencies(commit, commit.base))


def fits(commit: FixCommit, choices: Choices) -> bool:
    return True


def tool_steps(commit: FixCommit, choices: Choices) -> list[str]:
    steps = [
        "ENV COREPACK_HOME=/home/agent/.cache/corepack COREPACK_ENABLE_DOWNLOAD_PROMPT=0 \\\n"
        "    npm_config_update_notifier=false npm_config_fund=false npm_config_audit=false \\\n"
        "    YARN_ENABLE_GLOBAL_CACHE=false YARN_ENABLE_TELEMETRY=false HUSKY=0"
    ]
    tools = set()
    for root in _roots(commit):
        manager = _manager(commit.base, root)
        declared = _manifest(commit.base, root)["packageManager"].text.partition("+")[0]
        if manager == "pnpm":
            lock = commit.base.read(root / "pnpm-lock.yaml")[:100]
            form = "".join(re.findall(r"lockfileVersion: '?([\d.]+)", lock))
            tools.add(declared or f"pnpm@{_PNPM_BY_LOCK.get(form, '10')}")
        elif manager == "berry" and "yarnPath" not in commit.base.read(root / ".yarnrc.yml"):
            tools.add(f"@yarnpkg/cli-dist@{declared.partition('@')[2] or 4}")
        elif manager != "npm":
            tools.add("yarn@1")
    if tools:
        steps.append(run(f"npm install --global --force{wrapped(sorted(tools))}"))
    return steps


def _before(commit: FixCommit, choices: Choices) -> str:
    """Gives npm's option for the date. It is never after the commit, whose release has the fix."""
    if not choices.date:
        return ""
    if choices.install != "usual" or added(commit):
        return f" --before={stamp(commit.time)}"
    # The commits of one quarter share a layer.
    return f" --before={commit.time.year}-{(commit.time.month - 1) // 3 * 3 + 1:02}-01T00:00:00Z"


def _install(commit: FixCommit, choices: Choices, root: PurePosixPath, scripts: bool) -> list[str]:
    """Gives the commands that install the base's dependencies, and then those of the fix."""
    manager = _manager(commit.base, root)
    locked = choices.locked and any(root / lock in commit.base for lock in _LOCKS)
    before = _before(commit, choices)
    frozen, loose, add = {
        "npm": ("npm ci", f"npm install --no-save{before}", f"npm install --no-save{before}"),
        "pnpm": ("pnpm install --frozen-lockfile", "pnpm install --no-frozen-lockfile", "pnpm add"),
        "yarn": ("yarn install --frozen-lockfile", "yarn install --pure-lockfile", "yarn add -W"),
        "berry": ("yarn install --immutable", "yarn install --no-immutable", "yarn add"),
    }[manager]
    options = ""
    if manager == "yarn":
        options = " --ignore-engines"
    elif manager == "npm" and not locked and choices.install != "usual":
        options = " --legacy-peer-deps"
    if manager == "pnpm" and _is_workspace(commit.base, root):
        add += " -w"
    if not scripts:
        options += " --mode=skip-build" if manager == "berry" else " --ignore-scripts"
    commands = [inside(root), (frozen if locked else loose) + options]
    before_the_fix = _dependencies(commit, commit.base)
    wanted = _dependencies(commit, commit.fix).items()
    if new := sorted(f"{name}@{it}" for name, it in wanted if before_the_fix.get(name) != it):
        commands.append(add + options + wrapped(new))
        if scripts:  # the tree is there already, and must stay the base's
            commands.append("git checkout -- .")
    if not scripts and manager != "yarn":
        # The dependencies' own scripts compile them. The project's fail without its source.
        commands.append(f"{{ {manager.replace('berry', 'yarn')} rebuild || true; }}")
    elif not scripts:
        commands.append("{ npm rebuild || true; }")
    if manager == "npm":
        commands.append("npm cache clean --force")
    return commands


def _install_step(commit: FixCommit, choices: Choices, scripts: bool) -> str:
    commands = []
    for root in _roots(commit):
        commands += _install(commit, choices, root, scripts=scripts)
    return run(*commands)


def _inputs(commit: FixCommit, choices: Choices) -> list[PurePosixPath]:
    """Lists the files that installing reads. With none, it is done in the whole tree."""
    base = commit.base
    found = []
    for root in _roots(commit):
        manifests = [it for it in named(base, "package.json") if it.is_relative_to(root)]
        found += manifests if _is_workspace(base, root) else [root / "package.json"]
        found += [root / lock for lock in _LOCKS if root / lock in base]
        prefix = f"{root}/".removeprefix("./")
        inner = (path for path in base.modes if path.startswith(prefix))
        found += [PurePosixPath(it) for it in inner if _FOR_INSTALLING.fullmatch(it[len(prefix) :])]
    if choices.install != "usual" or len({path.parent for path in found}) > _MAX_FOLDERS:
        return []
    return found


def shared_steps(commit: FixCommit, choices: Choices) -> list[str]:
    if not (inputs := _inputs(commit, choices)):
        return []
    install = _install_step(commit, choices, scripts=False)
    return ["# The dependencies, installed without the source.", *copy(inputs), install]


def project_steps(commit: FixCommit, choices: Choices) -> list[str]:
    steps = []
    if _roots(commit) and not _inputs(commit, choices):
        steps.append(_install_step(commit, choices, scripts=True))
    return [*steps, "ENV npm_config_offline=true"]


def build_commands(commit: FixCommit) -> list[str]:
    """Gives the commands that run the `build` script, for tests that import what it makes."""
    commands = []
    for root in _roots(commit):
        manager = _manager(commit.base, root).replace("berry", "yarn")
        own = [package for package in _packages(commit) if package.is_relative_to(root)]
        folders = [it for it in (root, *own) if _manifest(commit.base, it)["scripts"]["build"]]
        if root in folders:  # its script builds the packages
            folders = [root]
        commands += [command(f"{manager} run build", folder=folder) for folder in folders]
    return commands
