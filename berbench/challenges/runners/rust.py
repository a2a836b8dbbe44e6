"""Commands for `cargo test`: the targets that hold the tests, and the features that they need."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from berbench.challenges.runners.shell import ROOT, by_folder, command, words
from berbench.challenges.tree import Tree
from berbench.loose_json import Json

_COMMENT = re.compile(r"^[ \t]*//.*\n", re.MULTILINE)
_ATTRIBUTE = r"#!?\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
# An item's attributes. If it is a module, its name too, and its body as far as rustfmt indents it.
_ITEM = re.compile(
    rf"^(?P<indent>[ \t]*)(?P<attributes>(?:{_ATTRIBUTE}\s*)*)(?:pub(?:\([^)]*\))? +)?"
    r"(?:mod +(?:r#)?(?P<module>\w+)\s*(?=;|(?P<body>\{(?s:.*?)(?:^(?P=indent)\}|\Z))))?",
    re.MULTILINE,
)
_ON_TESTS = re.compile(r'(?<!not\()(?<!["-])\b(?:rs)?test\b(?!["-])')
_CFG = re.compile(r"#!?\[\s*cfg\s*(\([^\]]*\))\s*\]")
_CFG_TOKEN = re.compile(r'feature\s*=\s*"([^"]*)"|"[^"]*"|(\w{0,20}) ?\(|\)')


def for_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    commands = []
    for crate, files in _crates(tree, paths).items():
        targets = list(dict.fromkeys(_target(tree, crate, file) for file in files))
        if "--tests" in targets:
            targets = ["--tests"]
        commands.append(_cargo(crate, targets, _features(tree, crate, files)))
    return commands


def for_suite(tree: Tree, paths: Sequence[str]) -> list[str]:
    """Leaves out the documentation tests, which have no named outcomes."""
    return [
        _cargo(crate, ["--tests"], _features(tree, crate, files))
        for crate, files in _crates(tree, paths).items()
    ]


def _crates(tree: Tree, paths: Sequence[str]) -> dict[PurePosixPath, list[PurePosixPath]]:
    return by_folder(paths, lambda path: tree.nearest(path, "Cargo.toml"))


def _cargo(crate: PurePosixPath, targets: Sequence[str], features: Sequence[str]) -> str:
    arguments = list(targets)
    if crate != ROOT:
        arguments.insert(0, f"--manifest-path {words([crate / 'Cargo.toml'])[0]}")
    if features:
        arguments.append(f"--features {shlex.quote(','.join(features))}")
    return command("cargo test", arguments)


def _manifest(tree: Tree, crate: PurePosixPath) -> Json:
    try:
        return Json(tomllib.loads(tree.read(crate / "Cargo.toml").removeprefix("\ufeff")))
    except (ValueError, RecursionError):
        return Json()


def _target(tree: Tree, crate: PurePosixPath, file: PurePosixPath) -> str:
    """Gives the option that selects the target which the file is part of."""
    manifest = _manifest(tree, crate)
    for target in manifest["test"]:
        if target["name"] and _belongs_to(file, target):
            return f"--test {shlex.quote(target['name'].text)}"
    if file.parts[0] == "src":
        return "--bins" if _is_in_a_program(tree, crate, file) else "--lib"
    name = file.parts[1].removesuffix(".rs") if len(file.parts) > 1 else ""
    found = any(crate / "tests" / root in tree for root in (f"{name}.rs", f"{name}/main.rs"))
    if found and manifest["package"]["autotests"].value is not False:
        return f"--test {shlex.quote(name)}"
    return "--tests"  # a module, which any of the targets may include


def _belongs_to(file: PurePosixPath, target: Json) -> bool:
    """Whether the file is the root of this `[[test]]`, or lies in its folder."""
    if not target["path"]:
        name = target["name"].text
        return file.parts[:2] in (("tests", f"{name}.rs"), ("tests", name))
    root = PurePosixPath(target["path"].text)
    has_own_folder = root.name in ("main.rs", "mod.rs") and len(root.parts) > 2
    return file == root or (has_own_folder and file.is_relative_to(root.parent))


def _is_in_a_program(tree: Tree, crate: PurePosixPath, file: PurePosixPath) -> bool:
    manifest = _manifest(tree, crate)
    library = manifest["lib"]["path"].text or "src/lib.rs"
    programs = ["src/main.rs", *(target["path"].text for target in manifest["bin"])]
    if crate / library not in tree or file.is_relative_to("src/bin") or str(file) in programs:
        return True
    module = file.parts[1].removesuffix(".rs")

    def declares(root: str) -> bool:
        return any(item["module"] == module for item in _items(tree.read(crate / root)))

    return not declares(library) and declares("src/main.rs")


def _features(tree: Tree, crate: PurePosixPath, files: Sequence[PurePosixPath]) -> list[str]:
    """Gives the features without which Cargo would refuse or leave out the tests in these files."""
    manifest = _manifest(tree, crate)
    required = set()
    gated = set()
    for file in files:
        option = _target(tree, crate, file)
        targets = list(manifest["bin"]) if option == "--bins" else []
        for target in manifest["test"]:
            if option in ("--tests", f"--test {shlex.quote(target['name'].text)}"):
                targets.append(target)
        required |= {name.text for target in targets for name in target["required-features"]}
        for attributes in _gates(tree, crate, file):
            gated |= {name for cfg in _CFG.findall(attributes) for name in _needed_by(cfg)}
    declared = {name for name, details in manifest["dependencies"].items() if details["optional"]}
    declared |= {name for name, _ in manifest["features"].items()}
    declared -= {name.text for name in manifest["features"]["default"]}
    return sorted(required | (gated & declared))


def _items(source: str) -> Iterator[re.Match[str]]:
    items = _ITEM.finditer(_COMMENT.sub("", source))
    return (item for item in items if item["attributes"] or item["module"])


def _gates(tree: Tree, crate: PurePosixPath, file: PurePosixPath) -> Iterator[str]:
    """Yields the text whose `cfg` attributes decide whether the file's tests are compiled."""
    source = tree.read(crate / file)
    holds_only_tests = "tests" in file.with_suffix("").parts
    for item in _items(source):
        # A module's tests may lie deep inside it, below gates of their own.
        attributes = item["attributes"] + "".join(re.findall(_ATTRIBUTE, item["body"] or ""))
        if holds_only_tests or _ON_TESTS.search(attributes):
            yield item["attributes"] + (item["body"] or "")
        elif item["attributes"].startswith("#!"):
            yield from re.findall(r"#!\[[^\]]*\]", item["attributes"])
    module = file.parent if file.name == "mod.rs" else file.with_suffix("")
    while len(module.parts) > 1:
        folder = crate / module.parent
        roots = (folder / name for name in ("mod.rs", "lib.rs", "main.rs"))
        for parent in (PurePosixPath(f"{folder}.rs"), *roots):
            declarations = (i for i in _items(tree.read(parent)) if i["module"] == module.name)
            if first := next(declarations, None):
                yield first["attributes"]
        module = module.parent


def _needed_by(condition: str) -> list[str]:
    """Gives features that meet a `cfg` condition: none under `not`, and one choice of an `any`."""
    calls: list[tuple[str, list[list[str]]]] = [("all", [])]  # each operator, and its operands
    for token in _CFG_TOKEN.finditer(condition):
        if token[1] is not None:
            calls[-1][1].append([token[1]])
        elif token[2] is not None:
            calls.append((token[2], []))
        elif token[0] == ")" and len(calls) > 1:
            operator, operands = calls.pop()
            if operator == "any":
                operands = operands[:1]
            names = [name for operand in operands for name in operand]
            if names and operator != "not":
                calls[-1][1].append(names)
    return [name for operand in calls[0][1] for name in operand]
