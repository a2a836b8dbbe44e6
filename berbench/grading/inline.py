"""Hidden tests inside Rust source files: parted from the fix, and laid into an agent's version.

The "model" of a file is the version that holds the tests which are wanted.
"""

import hashlib
import posixpath
import re
import tomllib
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise

from berbench.grading import rust
from berbench.grading.rust import Item

Texts = Mapping[str, str]
"""Files by path, as `decode` gives them."""

Folders = tuple[str, str]
"""Where a module's children lie: those with a `#[path]`, and those that go by their name."""

# The tests patch lists its source files as an edit of this file, which no tree has. So a release
# that would write them whole over the agent's fix cannot apply the patch, and gives no verdict.
LIST = ".ber/inline-tests-need-a-newer-berbench"
LIST_HEADING = "Only the test items of these files are hidden tests:\n"

_CHECKS = re.compile(r"(?:debug_)?assert(?:_eq|_ne)?|matches|panic|unreachable|unimplemented")
# They choose whether a module is compiled, from which file, or what runs its tests.
_STEERING = {"cfg", "path", "no_main", "test_runner", "reexport_test_harness_main"}
_FOR_TESTS = "#[cfg(test)] #[allow(unused_imports, unused_extern_crates)]"
_CRATE_ROOT = re.compile(r"(?:^|/)(?:lib|main|build|(?:bin|examples|benches)/[^/]*)\.rs$")
_NO_ITEMS = rust.parse("")


def decode(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def with_tests_of(text: str, model: str, add_containers: bool = True) -> str:
    """Gives `text` with the test items of `model` in place of its own, and nothing else changed.

    A module or impl that holds tests in `model`, and that `text` lacks, is added for them, unless
    `add_containers` is false. Raises ValueError if either cannot be parsed.
    """

    def merged(own: Sequence[Item], wanted: Sequence[Item]) -> str:
        partners = _partners(own, wanted)
        kept = [_without_tests([item]) for item in own]
        added = {}
        for index, item in enumerate(wanted):
            partner = partners.get(index)
            if item.is_test and partner is None:
                added[index] = item.text
            elif partner is not None:
                twin = own[partner]
                if item.is_test:
                    kept[partner] = item.text
                elif twin.children:
                    inside = merged(twin.children, item.children)
                    kept[partner] = twin.opening + inside + twin.closing
            elif add_containers and any(rust.outermost_tests(item.children)):
                added[index] = item.opening + merged(_NO_ITEMS, item.children) + item.closing
        return _arranged(kept, added, partners)

    return merged(rust.parse(text), rust.parse(model))


def words_of_tests(text: str) -> list[str]:
    """What the file's test items say, apart from layout. Nothing, if it cannot be parsed."""
    return rust.words_of_tests(_items(text))


def without_tests(text: str) -> str:
    """Takes the test items out of a file. Raises ValueError if it cannot be parsed."""
    return _without_tests(rust.parse(text))


def same_items(one: str, other: str) -> bool:
    """Whether two files have the same source, and the same test items in any order."""

    def content(text: str) -> object:
        items = rust.parse(text)
        tests = sorted(rust.words_of_tests([item]) for item in rust.outermost_tests(items))
        return list(rust.source_words(items)), tests

    return content(one) == content(other)


def listed_in(listing: bytes) -> list[str]:
    """The paths in the file `LIST`."""
    return decode(listing).removeprefix(LIST_HEADING).split("\n")[:-1]


def has_list(tests_patch: bytes) -> bool:
    return f"\n+++ b/{LIST}\n".encode() in tests_patch


def private_items_reached(before: Texts, after: Texts) -> list[str]:
    """Names the private items and fields that a fix introduces and that its inline tests use.

    `before` has the Rust files at the base, and `after` has them with the fix and its tests. A
    right fix need not have these items, so the challenge is unfair unless its prompt names them.
    """
    old = [item for text in before.values() for item in _items(text)]
    new = [item for text in after.values() for item in _items(text)]
    used = rust.words_of_tests(new)
    modules = [pair for path, text in after.items() for pair in module_files(path, text).items()]
    for path in {path for path, for_tests in modules if for_tests} & after.keys():
        used += rust.source_words(_items(after[path]))  # the helpers beside its tests
    known = {name for name, _, _ in _definitions(old)} | set(rust.words_of_tests(old))
    known |= {name for name, _, private in _definitions(new) if not private}
    known |= {name for keyword, name in pairwise(used) if keyword in ("fn", "struct", "mod")}
    qualified = {name for mark, name in pairwise(used) if mark in (".", "::")}
    fields = {name for name, mark in pairwise(used) if mark == ":"}
    locals = {name for keyword, name in pairwise(used) if keyword in ("let", "mut", "for")}
    reached = {"field": qualified | fields, "method": qualified, "item": set(used) - locals}
    return sorted({name for name, role, _ in _definitions(new) if name in reached[role]} - known)


def _definitions(items: Iterable[Item], role: str = "item") -> Iterator[tuple[str, str, bool]]:
    """Yields each name that the source defines, what it is, and whether it is private."""
    for item in items:
        if item.is_test or item.kind in ("inner", "end", "use", "crate", "extern"):
            continue
        if item.kind == "impl":
            if "for" not in item.name.split():  # a trait gives the names of its methods
                yield from _definitions(item.children, "method")
            continue
        if item.kind != "call" and item.name != "_":
            exported = any(words[0] == "macro_export" for words in item.attributes)
            yield item.name, role, not (exported or _is_public(item.words))
        if item.kind == "struct" and "{" in item.words:
            for field in rust.arguments(item.words[item.words.index("{") :]):
                if ":" in field[1:]:
                    colon = field.index(":", 1)
                    yield field[colon - 1], "field", field[max(0, colon - 2)] != "pub"
        elif item.kind != "trait":
            yield from _definitions(item.children)


def _is_public(words: rust.Words) -> bool:
    return words[0] == "pub" and words[1] != "("


def _items(text: str) -> tuple[Item, ...]:
    try:
        return rust.parse(text)
    except ValueError:
        return _NO_ITEMS


def _partners(own: Sequence[Item], model: Sequence[Item]) -> dict[int, int]:
    """Finds, by index, which of `own` each item of `model` has become."""
    partners: dict[int, int] = {}
    for exact in (True, False):
        free: dict[object, list[int]] = {}
        for index in sorted(set(range(len(own))) - set(partners.values())):
            free.setdefault(_identity(own[index], exact), []).append(index)
        for index, item in enumerate(model):
            if index not in partners and (alike := free.get(_identity(item, exact))):
                partners[index] = alike.pop(0)
    return partners


def _identity(item: Item, exact: bool) -> object:
    return item.kind, item.name, item.is_test, exact and tuple(item.conditions)


def _arranged(kept: Sequence[str], added: Mapping[int, str], partners: Mapping[int, int]) -> str:
    """Joins the kept texts. Each added one goes before the item that follows it in the model.

    Order matters in Rust, since a macro is known only below its definition.
    """
    paired = sorted(partners)
    before: dict[int, list[str]] = {}
    for index in sorted(added):
        following = bisect_right(paired, index)
        place = len(kept) - 1
        if following < len(paired):
            place = partners[paired[following]]
        before.setdefault(place, []).append(added[index])

    pieces = []
    in_comment = False  # the last line so far may end in one
    for place, own in enumerate(kept):
        inserted = "".join(before.get(place, ()))
        if place in before and in_comment:
            inserted = f"\n{inserted}"
        pieces.append(inserted + own)
        _, line_break, last_line = pieces[-1].rpartition("\n")
        in_comment = "//" in last_line or (in_comment and not line_break)
    return "".join(pieces)


def _without_tests(items: Iterable[Item]) -> str:
    texts = []
    for item in items:
        if item.is_test:
            continue
        if item.children:
            texts += [item.opening, _without_tests(item.children), item.closing]
        else:
            texts.append(item.text)
    return "".join(texts)


def _folders(path: str, owns_folder: bool) -> Folders:
    folder = posixpath.dirname(path)
    if owns_folder or posixpath.basename(path) == "mod.rs":
        return folder, folder
    return folder, path.removesuffix(".rs")


def _folders_inside(item: Item, folders: Folders) -> Folders:
    if item.kind != "mod":
        return folders
    folder = posixpath.join(folders[1], item.name)
    if path := _path_attribute(item):
        folder = posixpath.normpath(posixpath.join(folders[0], path))
    return folder, folder


def _path_attribute(item: Item) -> str | None:
    paths = (words[-1] for words in item.attributes if words[0] == "path")
    return next((path.lstrip("r#").rstrip("#").strip('"') for path in paths), None)


def _module_files(item: Item, folders: Folders) -> list[str]:
    """The paths at which rustc looks for the body of `mod name;`."""
    if item.kind != "mod" or item.children:
        return []
    if path := _path_attribute(item):
        return [posixpath.normpath(posixpath.join(folders[0], path))]
    stem = posixpath.join(folders[1], item.name)
    return [f"{stem}.rs", f"{stem}/mod.rs"]


def _looks_like_a_root(path: str) -> bool:
    return _CRATE_ROOT.search(path) is not None


def module_files(path: str, text: str) -> dict[str, bool]:
    """Where the modules that a file declares may lie, each with whether it is only for tests."""

    def declared(items: Iterable[Item], folders: Folders, in_test: bool) -> dict[str, bool]:
        found: dict[str, bool] = {}
        for item in items:
            is_test = in_test or item.is_test
            found |= dict.fromkeys(_module_files(item, folders), is_test)
            found |= declared(item.children, _folders_inside(item, folders), is_test)
        return found

    return declared(_items(text), _folders(path, _looks_like_a_root(path)), in_test=False)


def _crate_roots(manifest: str, text: str) -> dict[str, str]:
    """The first file of a package's library and of each of its programs, by target."""
    roots = {"lib": "src/lib.rs", "src/main.rs": "src/main.rs"}
    try:
        settings = tomllib.loads(text)
        roots["lib"] = settings.get("lib", {}).get("path", roots["lib"])
        for target in settings.get("bin", ()):
            is_main = target["name"] == settings["package"]["name"]
            if "path" in target:
                roots["src/main.rs" if is_main else f"bin {target['name']}"] = target["path"]
    except (ValueError, AttributeError, TypeError, KeyError, RecursionError):
        pass  # cargo will say what is wrong with it
    folder = posixpath.dirname(manifest)
    return {key: posixpath.normpath(posixpath.join(folder, str(p))) for key, p in roots.items()}


def lay_tests(model: Texts, own: Texts, changed: Collection[str]) -> dict[str, str | None]:
    """Gives the edits after which the agent's crates have the model's test items, and no others.

    `model` and `own` hold the crates' Rust files and manifests, as validated and as the agent left
    them. `changed` are the paths to mend even if no crate's modules lead to them.
    """
    crates = _Crates(model, own)
    for manifest in sorted(path for path in model if posixpath.basename(path) == "Cargo.toml"):
        own_roots = _crate_roots(manifest, own.get(manifest, ""))
        for target, root in _crate_roots(manifest, model[manifest]).items():
            if root not in model:
                continue
            own_root = own_roots.get(target, root)
            crates.lay_root(root, own_root, is_root=True)
    for path in sorted(changed, key=lambda path: (path.count("/"), path)):
        if path not in crates.edits:
            crates.lay_root(path, path, is_root=_looks_like_a_root(path))
    for path in changed:
        if path not in own or path in crates.edits:
            continue
        items = _items(own[path])
        if len(items) > 1:  # more than the end
            crates.edits[path] = "".join(_source_texts(items, taken=set()))
    return {path: text for path, text in crates.edits.items() if text != own.get(path)}


class _Crates:
    """Walks the model's modules and the agent's side by side, and lays each one's tests.

    So tests follow a module into whichever file holds it, and a decoy file gains nothing.
    """

    def __init__(self, model: Texts, own: Texts) -> None:
        self.edits: dict[str, str | None] = {}
        self._model = model
        self._own = own
        self._parsed = cache(lambda path: _items(model[path]))
        self._laid: set[str] = set()  # paths of the model
        self._has_tests: dict[str, bool] = {}
        self._own_words = set(re.findall(r"\w+", "\n".join(own.values())))
        everything = "\n".join(model[path] for path in sorted(model))
        # A name for `std` that the agent cannot know, and so cannot shadow.
        self._std = f"std_{hashlib.sha256(encode(everything)).hexdigest()[:8]}"
        self._project_macros = set(re.findall(r"macro_rules!\s*(\w+)", everything))

    def lay_root(self, path: str, own_path: str, is_root: bool) -> None:
        """Lays the tests of a file and of the modules below it, unless that is done."""
        folders = _folders(path, is_root)
        if path in self._laid or path not in self._model or not _is_in_tree(own_path):
            return
        if self._file_has_tests(path, folders):
            self._laid.add(path)
            own_folders = _folders(own_path, is_root)
            self._lay_file(self._parsed(path), folders, own_path, own_folders=own_folders)

    def _file_has_tests(self, path: str, folders: Folders) -> bool:
        if path not in self._has_tests:
            self._has_tests[path] = False  # ends a circle of `#[path]`
            items = self._parsed(path)
            self._has_tests[path] = any(self._holds_tests(item, folders) for item in items)
        return self._has_tests[path]

    def _holds_tests(self, item: Item, folders: Folders) -> bool:
        if item.is_test:
            return True
        if found := _find_file(item, folders, self._model):
            return self._file_has_tests(*found)
        inside = _folders_inside(item, folders)
        return any(self._holds_tests(child, inside) for child in item.children)

    def _lay_file(
        self, model: Sequence[Item], folders: Folders, own_path: str, own_folders: Folders
    ) -> None:
        try:
            own = rust.parse(self._own.get(own_path, ""))
        except ValueError as error:
            self.edits[own_path] = _failure(f"{own_path} cannot be parsed: {error}")
        else:
            self.edits[own_path] = self._module(own, model, own_folders, folders=folders)

    def _module(
        self, own: Sequence[Item], model: Sequence[Item], own_folders: Folders, folders: Folders
    ) -> str:
        """The agent's module with the model's tests, and what these need in order to compile."""
        text = self._body(own, model, own_folders=own_folders, folders=folders)
        lines = [self._extern_std, *_lost_imports(own, model, self._own_words)]
        allowed = {item.name for item in model}
        for item in own:
            if item.kind == "inner" and item.name not in allowed:
                lines += _failure_unless(item.conditions, when=[])
        return "\n".join([text, *lines, ""])

    @property
    def _extern_std(self) -> str:
        return f"{_FOR_TESTS} extern crate std as {self._std};"

    def _body(
        self, own: Sequence[Item], model: Sequence[Item], own_folders: Folders, folders: Folders
    ) -> str:
        tests = [item for item in model if item.is_test]
        kept = _source_texts(own, taken={name for item in tests for name in _bound_by(item)})
        source = [index for index, item in enumerate(own) if not item.is_test]
        found = _partners([own[index] for index in source], model)
        partners = {index: source[partner] for index, partner in found.items()}
        for index in set(source) - set(partners.values()):
            if own[index].kind == "inner" and any(map(_steers, own[index].attributes)):
                kept[index] = "\n"
        imported = {name for index in source for name, _ in rust.imports(own[index])} - {"*", "_"}
        exempt = _imported_checks([word for item in model for word in item.words])
        added = {}
        for index, item in enumerate(model):
            if item.is_test:
                self._restore_test_files(item, own_folders=own_folders, folders=folders)
                added[index] = self._hardened(_less_imports(item, imported), exempt)
            elif not self._holds_tests(item, folders):
                continue
            elif (partner := partners.get(index)) is None:
                added[index] = self._stand_in(item, own_folders=own_folders, folders=folders)
            else:
                twin = own[partner]
                kept[partner] = self._container(twin, item, own_folders, folders=folders)
        return _arranged(kept, added, partners)

    def _enter(self, item: Item, folders: Folders) -> tuple[Sequence[Item], Folders]:
        """The items in a container of the model, be they in its braces or in its file."""
        if found := _find_file(item, folders, self._model):
            self._laid.add(found[0])
            return self._parsed(found[0]), found[1]
        return item.children, _folders_inside(item, folders)

    def _container(self, own: Item, model: Item, own_folders: Folders, folders: Folders) -> str:
        """Lays the tests below a module, impl or macro call that the agent still has."""
        children, inside = self._enter(model, folders)
        text = own.text
        if own_file := _find_file(own, own_folders, self._own):
            self._lay_file(children, inside, own_file[0], own_folders=own_file[1])
        elif own.children:
            lay = self._module if own.kind == "mod" else self._body
            own_inside = _folders_inside(own, own_folders)
            text = own.opening + lay(own.children, children, own_inside, inside) + own.closing
        else:
            return _failure(f"the body of {own.name}, which holds hidden tests, is not in the tree")

        allowed = [
            words
            for words in own.attributes
            if words in model.attributes or not (words[0] == "cfg_attr" and _steers(words))
        ]
        if len(allowed) < len(own.attributes):
            attributes = "".join(f"#[{' '.join(words)}]\n" for words in allowed)
            text = attributes + text[own.code_at :]
        conditions = [each for each in own.conditions if each not in model.conditions]
        return text + "".join(_failure_unless(conditions, when=model.conditions))

    def _stand_in(self, model: Item, own_folders: Folders, folders: Folders) -> str:
        """Makes a container that the agent lacks. Its tests then see what its parent has."""
        conditions = "".join(f"#[cfg({each})] " for each in ("test", *model.conditions))
        own_inside = _folders_inside(Item(model.kind, "", name=model.name), own_folders)
        if model.kind != "mod":
            body = self._body(_NO_ITEMS, model.children, own_inside, folders=folders)
            return f"\n{conditions}{model.opening[model.code_at :]}{body}{model.closing}"
        children, inside = self._enter(model, folders)
        body = self._module(_NO_ITEMS, children, own_inside, folders=inside)
        return f"\n{conditions}mod r#{model.name} {{\n{body}{_FOR_TESTS} use super::*;\n}}\n"

    def _restore_test_files(self, item: Item, own_folders: Folders, folders: Folders) -> None:
        """Writes whole the files of the modules that a test item declares."""
        for child in item.children:
            own_inside = _folders_inside(item, own_folders)
            self._restore_test_files(child, own_inside, folders=_folders_inside(item, folders))
        found = _find_file(item, folders, self._model)
        if not found or found[0] in self._laid:
            return
        path, inside = found
        self._laid.add(path)
        own_paths = _module_files(item, own_folders)
        own_path = own_paths[_module_files(item, folders).index(path)]
        if not _is_in_tree(own_path):
            return
        self.edits |= dict.fromkeys(own_paths)  # rustc refuses a module that has two files
        self.edits[own_path] = self._model[path]
        items = self._parsed(path)
        if len(items) > 1:
            exempt = _imported_checks([word for each in items for word in each.words])
            texts = [self._hardened(each.text, exempt) for each in items]
            self.edits[own_path] = "".join(texts) + f"\n{self._extern_std}\n"
        for child in items:
            own_inside = _folders(own_path, owns_folder=bool(_path_attribute(item)))
            self._restore_test_files(child, own_inside, folders=inside)

    def _hardened(self, text: str, exempt: Collection[str]) -> str:
        """Makes a test item call the standard library's `assert!` and its kin by their paths."""
        found = list(rust.tokens(text))
        words = [word for word, _ in found]
        closers = rust.bracket_pairs(text, found)
        # A macro that other modules use would not find our name for `std` there.
        is_shared = bool({"macro_use", "macro_export"} & set(words))
        insertions = []
        skip_to = 0
        is_outermost = True  # no brace has opened yet
        for index, word in enumerate(words):
            ahead = words[index + 1 : index + 4]
            if word == "{":
                is_outermost = False
            elif word == "macro_rules" and (is_shared or is_outermost):
                skip_to = closers.get(index + 3, 0)
            if index < skip_to:
                continue
            if word == "mod" and ahead[1:2] == ["{"]:
                insertions.append((found[closers[index + 2]][1], f"{self._extern_std} "))
            is_call = ahead[:1] == ["!"] and index + 2 in closers
            is_ours = word not in exempt and word not in self._project_macros
            has_path = index > 0 and words[index - 1] in ("::", "$")
            if is_call and is_ours and not has_path and _CHECKS.fullmatch(word):
                insertions.append((found[index][1], f"{self._std}::"))
        pieces = []
        at = 0
        for place, insertion in sorted(insertions):
            pieces += [text[at:place], insertion]
            at = place
        return "".join(pieces) + text[at:]


def _is_in_tree(path: str) -> bool:
    parts = path.split("/")
    return path.isprintable() and {"", ".", "..", ".git"}.isdisjoint(parts)


def _find_file(item: Item, folders: Folders, files: Texts) -> tuple[str, Folders] | None:
    """The file of `mod name;`, and where its own modules lie."""
    for path in _module_files(item, folders):
        if path in files:
            return path, _folders(path, owns_folder=bool(_path_attribute(item)))
    return None


def _steers(attribute: rust.Words) -> bool:
    return any(words[0] in _STEERING for words in rust.applied_attributes(attribute))


def _failure(reason: str) -> str:
    plain = re.sub(r'[^ -~]|["\\]', "?", reason)
    return f'\ncompile_error!("berbench: {plain}");\n'


def _failure_unless(conditions: Sequence[str], when: Sequence[str]) -> list[str]:
    """Code that fails the build if `conditions` leave out tests that `when` would have run."""
    if not conditions:
        return []
    predicate = ", ".join(["test", *when, f"not(all({', '.join(conditions)}))"])
    return [f"\n#[cfg(all({predicate}))]" + _failure("a new cfg attribute cuts out hidden tests")]


def _bound_by(item: Item) -> set[str]:
    if item.kind == "use":
        return {name for name, _ in rust.imports(item)} - {"*", "_"}
    if item.kind == "crate":
        return {item.words[-2]}
    return {item.name}


def _source_texts(items: Sequence[Item], taken: set[str]) -> list[str]:
    """Each item's text without its tests. Lines keep their numbers, for the compiler's errors.

    A test-only item stays if the source needs it, as with a clock that is faked under test,
    unless its name is `taken` by a hidden one.
    """
    needed = set(rust.source_words(items)) if any(item.is_test for item in items) else set()
    texts = []
    for item in items:
        if not item.is_test and item.children:
            inside = "".join(_source_texts(item.children, taken=set()))
            texts.append(item.opening + inside + item.closing)
            continue
        names = _bound_by(item)
        only_cfg = item.conditions and not any(rust.outermost_tests(item.children))
        if not item.is_test or (only_cfg and names & needed and not names & taken):
            texts.append(item.text)
        else:
            texts.append("\n" * item.text.count("\n"))
    return texts


def _use(item: Item, leaf: str) -> str:
    conditions = "".join(f"#[cfg({each})] " for each in item.conditions)
    return f"{conditions}{_FOR_TESTS} use {leaf};"


def _less_imports(item: Item, imported: Collection[str]) -> str:
    """A test item's text, without the names of a `use` that the agent's source imports itself."""
    leaves = rust.imports(item)
    if not any(name in imported for name, _ in leaves):
        return item.text
    return "".join(f"{_use(item, leaf)}\n" for name, leaf in leaves if name not in imported)


def _lost_imports(own: Sequence[Item], model: Sequence[Item], known: set[str]) -> Iterator[str]:
    """Yields what the tests get from the model's source by `use super::*`, and the agent lacks.

    A name that is not among the `known` words of the agent's crate would not resolve.
    """
    used = rust.unqualified(rust.words_of_tests(model))
    if not used:
        return
    present = rust.unqualified(rust.source_words(own))
    present |= {name for item in own if not item.is_test for name in _bound_by(item)}
    present |= {name for item in model if item.is_test for name in _bound_by(item)}
    for item in model:
        if item.is_test or _is_exported(item):
            continue
        for name, leaf in rust.imports(item):
            is_standard = leaf.partition("::")[0] in ("std", "core")
            if name == "*" or (name != "_" and name in present):
                continue
            # Any from the standard library may be a trait, whose methods do not name it.
            if is_standard or (name in used and name in known and name != "_"):
                yield _use(item, leaf)


def _is_exported(item: Item) -> bool:
    return item.kind == "use" and _is_public(item.words)


def _imported_checks(words: rust.Words) -> set[str]:
    """The assertion macros that the code imports from another crate, such as pretty_assertions."""
    statements = re.findall(
        r"\buse (?!std |core )[^;]*", " ".join(w for w in words if '"' not in w)
    )
    return {word for each in statements for word in each.split() if _CHECKS.fullmatch(word)}
