"""What changed between two versions of a Rust file: its tests, its source, or both."""

import re
from collections.abc import Sequence
from functools import lru_cache

from berbench.challenges.tree import FileChange, read_blobs
from berbench.git import Git
from berbench.grading import inline, rust

_FIRST_TEST = re.compile(r"#\s*!?\s*\[[^\]]*(?:test|bench|quickcheck)")
# Where rustfmt ends an item of the file, and one of a module or an impl.
_ITEM_ENDS = ("\n}\n", "\n    }\n")


def versions(git: Git, changes: Sequence[FileChange]) -> list[tuple[str, str]]:
    """Each file's text before the change and after it."""
    ids = [id for change in changes for id in change.blobs]
    texts = [inline.decode(content) for content in read_blobs(git, ids)]
    return list(zip(texts[::2], texts[1::2], strict=True))


def shortened(old: str, new: str) -> tuple[str, str]:
    """Both versions less the items that they share, which spares a scan most of its parsing.

    It goes by layout, which a string can imitate, so patches are made from the whole files.
    """
    texts = (old, new)
    for depth in (1, 2):
        before, after = (_pieces(text, _ITEM_ENDS[:depth]) for text in texts)
        same = {each for each in set(before) & set(after) if _is_whole_item(each)}
        texts = (
            "".join(each for each in before if each not in same),
            "".join(each for each in after if each not in same),
        )
    try:
        if _may_differ_in_tests(*texts):
            for text in texts:
                _test_words(text)
    except ValueError:
        return old, new
    return texts


def _pieces(text: str, ends: Sequence[str]) -> list[str]:
    pieces = [text]
    for end in ends:
        pieces = [each for piece in pieces for each in piece.replace(end, f"{end}\0").split("\0")]
    return pieces


def _is_whole_item(text: str) -> bool:
    return text.count("{") == text.count("}") and "#![cfg(" not in text


def tests_differ(old: str, new: str) -> bool:
    """Whether a file's test items changed. No, if a version cannot be parsed."""
    try:
        return _may_differ_in_tests(old, new) and _test_words(old) != _test_words(new)
    except ValueError:
        return False


def _may_differ_in_tests(old: str, new: str) -> bool:
    def from_first_test(text: str) -> str:
        found = _FIRST_TEST.search(text)
        return text[found.start() :] if found else ""

    return from_first_test(old) != from_first_test(new)


@lru_cache(maxsize=256)
def _test_words(text: str) -> list[str]:
    return rust.words_of_tests(rust.parse(text))


def apart(old: str, new: str, has_fix: bool) -> tuple[str, str] | None:
    """Gives the file with only the fix, and with only the tests. None if they do not add up."""
    source = inline.with_tests_of(new, old, add_containers=False) if has_fix else old
    tests = inline.with_tests_of(old, new)
    if not inline.same_items(inline.with_tests_of(source, tests), new):
        return None
    return source, tests
