"""A Rust file as a list of items, and which of them exist only for tests.

The items' texts add up to the file, so a file is edited by dropping some and adding others.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

from berbench.units import format_size

Words = Sequence[str]

MAX_LENGTH = 8 * 1024**2  # of a file, in characters

_MAX_DEPTH = 64  # of items, and of the brackets in an attribute or a `use`
_MAX_PATH_LENGTH = 1000  # of what the names in one pair of a `use`'s braces share
_TOKEN = re.compile(
    r"""(?P<skipped> \s+ | //(?!!)[^\n]* )
      | (?P<comment> /\* )
      | //![^\n]* | \A\ufeff | (?:\A|(?<=\A\ufeff))\#!(?!\s*(?:\[|/[/*]))[^\n]*
      | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
      | [bc]?"(?:[^"\\]++|\\.)*+"
      | (?P<unclosed> [bc]?(?:r\#*)?" )
      | b?'(?:[^'\\]|\\.[^']*)'
      | '?(?:r\#)?\w+ | :: | .""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_REST_OF_LINE = re.compile(r"[ \t\r]*(?://(?![/!])[^\n]*)?\n")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_KINDS = {"fn", "mod", "use", "impl", "trait", "struct", "enum", "union", "type", "static", "crate"}
_QUALIFIERS = {"const", "async", "unsafe", "safe", "default", "auto", "extern"}
_END_AT_SEMICOLON = {"use", "const", "static", "type", "crate"}
_HOLD_ITEMS = {"mod", "impl", "trait", "call"}
_TEST_ATTRIBUTE = re.compile(r"(?:\w+_)?test|bench|rstest|proptest|quickcheck|test_(?:case|matrix)")


@dataclass(frozen=True)
class Item:
    """One item, with the comments and attributes before it and the rest of its last line.

    `kind` is its keyword, or "call" for a macro's use, "inner" for `#![...]` and `//!`, or "end"
    for the space and comments that end every list of items.
    """

    kind: str
    text: str
    name: str = ""  # or, where it has none, the words that tell it from its neighbours
    words: Words = ()  # without comments and outer attributes
    attributes: tuple[Words, ...] = ()  # the words between each one's brackets
    code_at: int = 0  # where in `text` the outer attributes end
    children: "tuple[Item, ...]" = ()  # of a module, impl, trait or macro call with a body
    opening: str = ""  # the text before the children
    closing: str = ""
    in_test_file: bool = False

    @property
    def conditions(self) -> list[str]:
        """The predicates of its `cfg` attributes."""
        return [
            " ".join(words[2:-1]).rstrip(" ,") for words in self.attributes if words[0] == "cfg"
        ]

    @cached_property
    def is_test(self) -> bool:
        """Whether all of it is a test, or is there only for tests."""
        if self.in_test_file or any(map(_is_only_for_tests, self.attributes)):
            return True
        if self.kind == "fn":
            applied = (words for each in self.attributes for words in applied_attributes(each))
            return any(map(_marks_a_test, applied))
        inside = [child for child in self.children if child.kind not in ("end", "inner")]
        if self.kind == "call":  # as in proptest! { #[test] fn ... }
            return bool(inside) and all(child.is_test for child in inside)
        if self.kind == "mod":
            if any(child.kind == "inner" and child.is_test for child in self.children):
                return True
            return self.name in ("test", "tests") and any(child.is_test for child in inside)
        return False


def tokens(text: str) -> Iterator[tuple[str, int]]:
    """Yields each token with its place. Raises ValueError if a string or comment does not end."""
    at = 0
    while found := _TOKEN.match(text, at):
        start = at
        at = found.end()
        if found["unclosed"]:
            raise ValueError(f"the string on line {_line(text, start)} does not end")
        if found["comment"]:
            at = _comment_end(text, start)
            if text.startswith("/*!", start):
                yield text[start:at], start
        elif not found["skipped"]:
            yield found[0], start


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise ValueError(f"the comment on line {_line(text, start)} does not end")


def _line(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def bracket_pairs(text: str, found: Sequence[tuple[str, int]]) -> dict[int, int]:
    """Maps the index of each opening bracket among the tokens to that of its closing one."""
    pairs = {}
    opened: list[int] = []
    for index, (word, place) in enumerate(found):
        if word in _CLOSERS:
            opened.append(index)
        elif word in (")", "]", "}"):
            if not opened or _CLOSERS[found[opened[-1]][0]] != word:
                raise ValueError(f"the bracket on line {_line(text, place)} closes nothing")
            pairs[opened.pop()] = index
    if opened:
        raise ValueError(f"the bracket on line {_line(text, found[opened[-1]][1])} is not closed")
    return pairs


@lru_cache(maxsize=16)  # parting a file from its tests reads the same few texts again
def parse(text: str) -> tuple[Item, ...]:
    """Reads a file's items. Raises ValueError, with the line, if it is no list of items."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is over the limit of {format_size(MAX_LENGTH)}")
    found = list(tokens(text))
    closers = bracket_pairs(text, found)
    words = [word.removeprefix("r#") if word[-1] not in '"#' else word for word, _ in found]

    def end_of(index: int) -> int:
        return found[index][1] + len(found[index][0])

    def with_rest_of_line(place: int) -> int:
        rest = _REST_OF_LINE.match(text, place)
        return rest.end() if rest else place

    def require_shallow(first: int, last: int) -> None:
        if _depth(words[first:last]) > _MAX_DEPTH:
            line = _line(text, found[first][1])
            raise ValueError(f"the brackets on line {line} are nested too deeply")

    def items(first: int, stop: int, start: int, depth: int) -> tuple[Item, ...]:
        """Those from token `first` to before token `stop`. Their text begins at `start`."""
        if depth > _MAX_DEPTH:
            raise ValueError(f"the items on line {_line(text, start)} are nested too deeply")
        made = []
        while first < stop:
            item, first = inner_item(first, start) or outer_item(first, stop, start, depth=depth)
            made.append(item)
            start += len(item.text)
        end = found[stop][1] if stop < len(found) else len(text)
        return (*made, Item("end", text[start:end]))

    def inner_item(first: int, start: int) -> tuple[Item, int] | None:
        attributes: tuple[Words, ...] = ()
        last = first
        if words[first : first + 3] == ["#", "!", "["]:
            last = closers[first + 2]
            require_shallow(first, last)
            attributes = (words[first + 3 : last] or [""],)
        elif not words[first].startswith(("//!", "/*!", "#!", "\ufeff")):
            return None
        whole = text[start : with_rest_of_line(end_of(last))]
        name = " ".join(words[first : last + 1])
        return Item("inner", whole, name=name, attributes=attributes), last + 1

    def outer_item(first: int, stop: int, start: int, depth: int) -> tuple[Item, int]:
        attributes = []
        code = first
        while words[code : code + 2] == ["#", "["]:
            attributes.append(words[code + 2 : closers[code + 1]] or [""])
            code = closers[code + 1] + 1
        kind, keyword = _kind(words, code, closers)
        last = _last_token(words, range(code, stop), closers, kind=kind)
        if last is None:
            raise ValueError(f"the item on line {_line(text, found[first][1])} does not end")
        require_shallow(first, last if kind == "use" else code)
        body = None
        if words[last] == "}":
            body = next(index for index in range(keyword, last) if closers.get(index) == last)
        end = with_rest_of_line(end_of(last))
        item = Item(
            kind,
            text[start:end],
            name=_name(kind, words[keyword : body or last]),
            words=words[code : last + 1],
            attributes=tuple(attributes),
            code_at=found[code][1] - start,
        )
        if body and kind in _HOLD_ITEMS:
            inside = with_rest_of_line(end_of(body))
            try:
                children = items(body + 1, last, inside, depth=depth + 1)
            except ValueError:
                if kind != "call":  # a macro may take anything
                    raise
            else:
                closing = text[found[last][1] : end]
                item = replace(item, children=children, opening=text[start:inside], closing=closing)
        return item, last + 1

    whole = items(0, len(found), 0, depth=0)
    if any(item.kind == "inner" and item.is_test for item in whole):  # #![cfg(test)]
        return tuple(replace(item, in_test_file=item.kind != "end") for item in whole)
    return whole


def _depth(words: Words) -> int:
    """Measures how deeply the brackets are nested."""
    deepest = 0
    depth = 0
    for word in words:
        if word in _CLOSERS:
            depth += 1
            deepest = max(deepest, depth)
        elif word in (")", "]", "}"):
            depth -= 1
    return deepest


def _kind(words: Words, at: int, closers: dict[int, int]) -> tuple[str, int]:
    """Gives the kind of the item that starts at `at`, and the index of its keyword."""
    if words[at : at + 1] == ["pub"]:
        at += 1
        if words[at : at + 1] == ["("]:
            at = closers[at] + 1
    previous = ""
    while at < len(words) and (words[at] in _QUALIFIERS or words[at][0] == '"'):
        previous = words[at]
        at += 1
    ahead = [*words[at : at + 2], "", ""]
    if ahead[0] == "macro_rules":
        return "macro_rules", at
    if ahead[0] in _KINDS and (ahead[0] in ("use", "impl") or ahead[1] not in ("::", "!")):
        return ahead[0], at
    if previous:
        return "const" if previous == "const" else "extern", at - 1
    return "call", at


def _last_token(words: Words, span: range, closers: dict[int, int], kind: str) -> int | None:
    at = span.start
    while at < span.stop:
        is_body = words[at] == "{" and kind not in _END_AT_SEMICOLON
        at = closers.get(at, at)
        following = words[at + 1] if at + 1 < span.stop else ""
        # Braces before these are in a type, as in `Array<{ N + 1 }>`.
        if words[at] == ";" or (is_body and following not in (">", ",", "{", "where")):
            return at
        at += 1
    return None


def _name(kind: str, header: Words) -> str:
    if kind in ("use", "impl", "call", "crate", "extern"):
        return " ".join(header)
    return next((word for word in header[1:] if word not in ("!", "mut")), "")


def arguments(words: Words) -> list[Words]:
    """Splits what stands between the first bracket and the last at its own commas."""
    parts: list[list[str]] = [[]]
    depth = 0
    for word in words[:-1]:
        if word in (")", "]", "}"):
            depth -= 1
        if depth == 1 and word == ",":
            parts.append([])
        elif depth:
            parts[-1].append(word)
        if word in _CLOSERS:
            depth += 1
    return [part for part in parts if part]


def applied_attributes(attribute: Words) -> Iterator[Words]:
    """Yields the attribute, or for a `cfg_attr` those that it may apply."""
    pending = [attribute]
    while pending:
        words = pending.pop()
        if words[0] == "cfg_attr":
            pending += arguments(words)[1:]
        else:
            yield words


def _marks_a_test(attribute: Words) -> bool:
    path = attribute[: attribute.index("(")] if "(" in attribute else attribute
    return bool(path and _TEST_ATTRIBUTE.fullmatch(path[-1]))


def _is_only_for_tests(attribute: Words) -> bool:
    def needs_test(predicate: Words) -> bool:
        needs = [needs_test(part) for part in arguments(predicate)]
        if predicate[0] in ("cfg", "all"):
            return any(needs)
        if predicate[0] == "any":
            return bool(needs) and all(needs)
        return list(predicate) == ["test"]

    return attribute[0] == "cfg" and needs_test(attribute)


def imports(item: Item) -> list[tuple[str, str]]:
    """Lists each name that a `use` binds, or `*` or `_`, with its own part of the `use`."""
    if item.kind != "use":
        return []
    leaves = []
    pending: list[tuple[Words, Words]] = [((), item.words[item.words.index("use") + 1 : -1])]
    for prefix, tree in pending:  # which grows meanwhile
        if "{" in tree:
            path = [*prefix, *tree[: tree.index("{")]]
            if sum(map(len, path)) <= _MAX_PATH_LENGTH:  # or each name would repeat all of it
                pending += [(path, branch) for branch in arguments(tree)]
            continue
        path = [*prefix, *tree]
        if prefix and tree[0] == "self":
            path = [*prefix[:-1], *tree[1:]]
        if path:
            leaves.append((path[-1], " ".join(path).replace(" :: ", "::")))
    return leaves


def outermost_tests(items: Iterable[Item]) -> Iterator[Item]:
    """Yields the test items, from every depth."""
    for item in items:
        if item.is_test:
            yield item
        else:
            yield from outermost_tests(item.children)


def source_words(items: Iterable[Item]) -> Iterator[str]:
    """Yields the words that are outside the test items."""
    for item in items:
        if item.is_test:
            continue
        for attribute in item.attributes:
            yield from attribute
        if item.children:
            yield from item.words[: item.words.index("{")]
            yield from source_words(item.children)
        else:
            yield from item.words


def words_of_tests(items: Iterable[Item]) -> list[str]:
    """The test items' words, which comments and layout do not change."""
    parts = (part for item in outermost_tests(items) for part in (*item.attributes, item.words))
    return [word for part in parts for word in part]


def unqualified(words: Iterable[str]) -> set[str]:
    """The words that are looked up in the scope where they stand."""
    return {word for before, word in pairwise(["", *words]) if before not in ("::", ".")}
