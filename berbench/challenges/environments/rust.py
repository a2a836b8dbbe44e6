"""Rust: a stand-in crate fetches and compiles the dependencies, so the layer needs no source."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterator
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from berbench.challenges.environments import toolchains
from berbench.challenges.environments.commit import (
    Choices,
    FixCommit,
    named,
    read,
    stamp,
    table,
    texts,
    toml,
    upwards,
)
from berbench.challenges.environments.steps import (
    CARGO_TARGET,
    copy,
    inside,
    quote,
    run,
    wrapped,
    write,
)
from berbench.challenges.tree import Tree

_KINDS = ("dependencies", "dev-dependencies", "build-dependencies")
_PIN = re.compile(r"[\w-]+@\d[\w.+-]*")
_LOCKED = r'(?m)^name = "([\w-]+)"\nversion = "([\w.+-]+)"\nsource = "(?:registry|sparse)\+'
_STAND_IN = PurePosixPath("/opt/dependencies")
_PACKAGE = ["[package]", 'name = "dependencies"', 'version = "0.0.0"', 'edition = "2021"']
_DAYS_LATER = (0, 90, 365, 730)
_DATED_SINCE = "1.95"  # an older Cargo cannot resolve as of a date


def _crates(commit: FixCommit) -> list[PurePosixPath]:
    return commit.folders((".rs",), "Cargo.toml")


def _workspace(tree: Tree, crate: PurePosixPath) -> PurePosixPath:
    roots = (up for up in upwards([crate]) if "workspace" in toml(tree, up / "Cargo.toml"))
    return next(roots, crate)


def _root(commit: FixCommit) -> PurePosixPath:
    return _workspace(commit.fix, next(iter(_crates(commit)), PurePosixPath()))


def _is_locked(commit: FixCommit) -> bool:
    return _root(commit) / "Cargo.lock" in commit.base


def _channel(commit: FixCommit) -> str:
    for folder in upwards(_crates(commit)):
        for name in ("rust-toolchain.toml", "rust-toolchain"):
            if text := read(commit.fix, folder / name):
                return str(table(toml(commit.fix, folder / name), "toolchain").get("channel", text))
    return ""


def versions(commit: FixCommit) -> list[str]:
    """Starts with the pinned release, or else the newest, which compiles nearly all old code."""
    known = toolchains.KNOWN["rust"]
    manifests = "".join(read(commit.fix, up / "Cargo.toml") for up in upwards(_crates(commit)))
    floors = [known[0], *re.findall(r'(?m)^rust-version *= *"(1\.\d{1,3})', manifests)]
    if re.search(r'(?m)^edition *= *"2024"', manifests):
        floors.append("1.85")
    floor = max(floors, key=toolchains.number)
    allowed = [each for each in known if toolchains.number(each) > toolchains.number(floor)]
    allowed.insert(0, floor)
    pinned = re.findall(r"^1\.\d{1,3}", _channel(commit))
    pinned += re.findall(r"^1\.\d+", toolchains.pinned(commit, _crates(commit), "rust"))
    first = [each for each in pinned if toolchains.number(each) >= toolchains.number(known[0])]
    of_the_day = toolchains.of_the_day("rust", allowed, commit.time)
    return list(dict.fromkeys([*first, allowed[-1], of_the_day, *reversed(allowed)]))


def _members(tree: Tree, root: PurePosixPath, crates: list[PurePosixPath]) -> list[PurePosixPath]:
    """Lists the crates that Cargo resolves together with these."""
    patterns = texts(table(toml(tree, root / "Cargo.toml"), "workspace").get("members"))
    patterns = [posixpath.normpath(root / pattern) for pattern in patterns]
    folders = [path.parent for path in named(tree, "Cargo.toml")]
    members = [it for it in folders if any(fnmatchcase(str(it), each) for each in patterns)]
    found = list(dict.fromkeys([*crates, root, *members]))
    for crate in found:  # it grows meanwhile
        for _, _, details in _dependencies(tree, root, crate):
            folder = PurePosixPath(posixpath.normpath(crate / str(details.get("path", "."))))
            if folder in folders and folder not in found:
                found.append(folder)
    return found


def _dependencies(
    tree: Tree, root: PurePosixPath, crate: PurePosixPath
) -> Iterator[tuple[str, bool, dict[str, Any]]]:
    """Yields each dependency's name, whether every build has it, and its details."""
    manifest = toml(tree, crate / "Cargo.toml")
    shared = table(toml(tree, root / "Cargo.toml"), "workspace", "dependencies")
    enabled = [each for value in table(manifest, "features").values() for each in texts(value)]
    for scope in (manifest, *table(manifest, "target").values()):
        for kind in _KINDS:
            for name, value in table(scope, kind).items():
                details = table(value) or {"version": value}
                features = texts(details.get("features"))
                if details.get("workspace"):
                    inherited = table(shared.get(name)) or {"version": shared.get(name)}
                    features += texts(inherited.get("features"))
                    details = details | inherited
                pattern = re.compile(rf"{re.escape(name)}\??/(.+)")
                possible = [found[1] for found in map(pattern.fullmatch, enabled) if found]
                details = details | {"features": features, "possible": possible}
                always = scope is manifest and not details.get("optional")
                yield str(details.get("package", name)), always, details


def _series(version: str) -> str:
    """Gives the part of a version that compatible releases have in common."""
    return "".join(re.findall(r"0\.\d+|\d+", version)[:1])


def _stand_in(commit: FixCommit) -> list[str]:
    """Gives the lines of a manifest with all that the workspace takes from crates.io."""
    root = _root(commit)
    crates = _crates(commit)
    found: dict[tuple[str, str], dict[str, Any]] = {}
    possible: dict[tuple[str, str], set[str]] = {}
    # The base's lock is the one that is copied, so what the fix adds to it comes by `_pins`.
    trees = [commit.base] if _is_locked(commit) else [commit.fix, commit.base]
    for tree in trees:
        for crate in _members(tree, root, crates):
            for name, always, details in _dependencies(tree, root, crate):
                version = details.get("version")
                if {"path", "git", "registry"} & details.keys() or not isinstance(version, str):
                    continue
                key = (name, _series(version))
                start = {"version": version, "optional": True, "default-features": False}
                entry = found.setdefault(key, start | {"features": []})
                features = {*details["features"], *details["possible"]}
                possible.setdefault(key, set()).update(features)
                if details.get("default-features", details.get("default_features", True)):
                    entry["default-features"] = True
                if always and crate in crates:
                    entry["optional"] = False
                    entry["features"] = sorted({*entry["features"], *details["features"]})
    lines = [*_PACKAGE, "[dependencies]"]
    others = []
    for key, entry in sorted(found.items()):
        alias = key[0]
        if sum(name == alias for name, _ in found) > 1:
            entry["package"] = alias
            alias += f"-{key[1].replace('.', '-')}"
        others += [f"{alias}/{name}" for name in sorted(possible[key] - {*entry["features"]})]
        usual = {"optional": False, "default-features": True, "features": []}
        fields = [f"{k} = {json.dumps(v)}" for k, v in entry.items() if v != usual.get(k)]
        lines.append(f"{alias} = {{ {', '.join(fields)} }}")
    if others:
        lines += ["[features]", f"others = {json.dumps(others)}"]
    return lines


def _locked(tree: Tree, root: PurePosixPath) -> set[str]:
    return {"@".join(each) for each in re.findall(_LOCKED, read(tree, root / "Cargo.lock"))}


def _own_names(commit: FixCommit) -> set[str]:
    packages = (
        table(toml(commit.fix, path), "package") for path in named(commit.fix, "Cargo.toml")
    )
    return {str(package.get("name")) for package in packages}


def _registry_names(commit: FixCommit, tree: Tree) -> set[str]:
    root = _root(commit)
    members = _members(tree, root, _crates(commit))
    found = [each for crate in members for each in _dependencies(tree, root, crate)]
    return {name for name, _, details in found if "path" not in details}


def added(commit: FixCommit) -> list[str]:
    return sorted(_registry_names(commit, commit.fix) - _registry_names(commit, commit.base))


def fits(commit: FixCommit, choices: Choices) -> bool:
    if _is_locked(commit):
        return "rust" not in choices.pins
    names = {pin.partition("@")[0] for pin in choices.pins.get("rust", ())}
    is_later = not choices.date or choices.date > commit.time
    if "rust" not in choices.pins or (is_later and names & _own_names(commit)):
        return False  # a dependency uses a release of the project, which may have the fix
    pins = [pin.split("@") for pin in choices.pins["rust"]]
    for alias, entry in tomllib.loads("\n".join(_stand_in(commit)))["dependencies"].items():
        offered = [version for name, version in pins if name == entry.get("package", alias)]
        if not any(_meets(version, entry["version"]) for version in offered):
            return False
    return True


def _meets(version: str, wanted: str) -> bool:
    have, floor = ([int(n) for n in re.findall(r"\d{1,20}", it)[:3]] for it in (version, wanted))
    if wanted.startswith(("=", "~")):
        return have[: len(floor)] == floor
    return not floor or (_series(version) == _series(wanted) and have >= floor)


def tool_steps(commit: FixCommit, choices: Choices) -> list[str]:
    nightly = " RUSTC_BOOTSTRAP=1" if "nightly" in _channel(commit) else ""
    return [
        f"ENV CARGO_HOME=/home/agent/.cargo CARGO_TARGET_DIR={CARGO_TARGET} \\\n"
        "    RUSTC_WORKSPACE_WRAPPER=/usr/local/bin/cap-lints \\\n"
        f"    RUSTUP_TOOLCHAIN=$RUST_VERSION{nightly}",
        "# A newer compiler has new warnings, which `#![deny(warnings)]` would make errors of.",
        run(
            """printf '#!/bin/sh\\nexec "$@" --cap-lints warn\\n' >/usr/local/bin/cap-lints""",
            "chmod +x /usr/local/bin/cap-lints",
        ),
    ]


def _new_crate(folder: object, lines: list[str]) -> list[str]:
    start = [f"mkdir -p {folder}/src", f"cd {folder}", "touch src/lib.rs"]
    return [" && ".join(start), write(lines, "Cargo.toml")]


def probe(commit: FixCommit, choices: Choices) -> list[str]:
    """Gives the step that resolves the dependencies, unless a lock has. It prints the result."""
    if _is_locked(commit):
        return []
    resolve = "cargo generate-lockfile"
    is_able = toolchains.number(choices.versions["rust"]) >= toolchains.number(_DATED_SINCE)
    if choices.date and is_able:
        # All that a day had of some crate may have been yanked since, so the date moves on.
        dates = (stamp(choices.date + timedelta(days=days)) for days in _DAYS_LATER)
        tries = [f"{resolve} -Zunstable-options --publish-time {date}" for date in dates]
        resolve = "{ " + " \\\n        || ".join([*tries, resolve]) + "; }"
    commands = [
        "export RUSTC_BOOTSTRAP=1 CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback",
        resolve,
    ]
    for crate in _crates(commit):  # a dependency may use it, and a later release has the fix
        package = table(toml(commit.base, crate / "Cargo.toml"), "package")
        if len(own := texts([package.get("name"), package.get("version")])) == 2:
            update = f"cargo update --package={quote(own[0])} --precise={quote(own[1])}"
            commands.append(f"{{ {update} 2>/dev/null || true; }}")
    pins = """awk -F'"' '/^name/ {name = $2} /^version = "/ {print name "@" $2}' Cargo.lock"""
    return [run(*_new_crate(_STAND_IN, _stand_in(commit)), *commands, pins)]


def pins_among(commit: FixCommit, lines: list[str]) -> list[str]:
    return [pin for pin in filter(_PIN.fullmatch, lines) if pin != "dependencies@0.0.0"]


def _fetch(pins: list[str]) -> str:
    """Gives the step that downloads exactly these releases, to be chosen from when offline."""
    entry = 'c%s = { package = "%s", version = "=%s", default-features = false }\\n'
    loop = (
        f"for pin in{wrapped(pins)}; do \\\n        n=$((n + 1)); "
        f"printf {quote(entry)} \\\n            $n ${{pin%@*}} ${{pin#*@}}; done >>Cargo.toml"
    )
    return run(*_new_crate("/opt/pins", [*_PACKAGE, "[dependencies]"]), loop, "cargo fetch")


def shared_steps(commit: FixCommit, choices: Choices) -> list[str]:
    root = _root(commit)
    steps = ["# The dependencies, compiled through a crate that has nothing else."]
    pins = choices.pins.get("rust", ())
    commands = _new_crate(_STAND_IN, _stand_in(commit))
    if _is_locked(commit):
        steps += copy([root / "Cargo.lock"], PurePosixPath("/opt/lock"))
        commands.append(f"cp {quote('/opt/lock' / root / 'Cargo.lock')} .")
    elif pins:
        steps.append(_fetch(list(pins)))
    if choices.install == "usual":
        commands.append(f"{{ cargo build{' --offline' if pins else ''} || true; }}")
        steps.append(run(*commands))
    if _is_locked(commit) and (new := _locked(commit.fix, root) - _locked(commit.base, root)):
        steps += ["# What the pull request adds.", _fetch(sorted(new))]
    return steps


def project_steps(commit: FixCommit, choices: Choices) -> list[str]:
    commands = []
    for crate in _crates(commit):
        if crate / "Cargo.toml" in commit.base:
            fetch = "cargo fetch"
            if "rust" in choices.pins and choices.install == "usual":
                fetch = "{ cargo fetch --offline || cargo fetch; }"  # as a git dependency needs
            commands += [inside(crate), fetch]
            # Where Python's build drives Cargo, other settings would make its output stale.
            if "python" not in choices.versions or "cargo" in commit.commands:
                commands.append("{ cargo test --no-run --offline || true; }")
    offline = "ENV CARGO_NET_OFFLINE=true"
    if not commands:
        return [offline]
    return [run(*commands), offline]
