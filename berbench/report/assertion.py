"""Finds the lines of a test log that say why a test failed, whichever runner wrote it."""

import re
from collections.abc import Sequence

from berbench.report import evidence

LOG_BYTES = 256_000  # as much of a log as is worth searching
_MOST_LINES = 12
_COLOUR = re.compile(r"\x1b\[[\d;]*m")

# A word that the log must have, and then what to quote. The first that matches is taken.
_SIGNS = [
    (word, re.compile(pattern, re.MULTILINE))
    for word, pattern in (
        ("E  ", r"(?:^>.*\n(?:(?![>E]).*\n){0,3})?(?:^E(?:  .*)?\n)+"),  # pytest
        ("panicked at", r"^.*panicked at.*\n(?:(?!note:|stack backtrace).+\n)*"),  # Rust
        ("_test.go:", r"^ +\S+_test\.go:\d+:.*\n(?:\s{8}.*\n)*"),
        ("●", r"^ *● .*\n(?:(?! *(?:at |●|\d+ \|)).*\n)*"),  # Jest
        ("Failure/Error", r"^ *Failure/Error.*\n(?:(?! *# ).*\n)*"),  # RSpec
        ("Traceback", r"^  File .*\n(?:    .*\n)*\w.*\n(?:[-+?] .*\n)*"),  # unittest
        ("Assert", r"^.*Assert\w{0,20}(?:Error|Failure|Exception).*\n(?:(?!\s+at ).+\n)*"),
        ("rror", r"^(?:\S+ )?(?:error(?:\[\w+\]| TS\d+)?|\w+Error): .*\n(?:[ \d].*\n)*"),
        ("not ok", r"^ *not ok .*\n(?:[ #].*\n)*"),  # TAP
        ("FAIL", r"^.*FAIL.*\n"),
    )
]


def failing_assertion(log: str, failing: Sequence[str] = ()) -> str:
    """Quotes the first failure in a log, looking first from where a `failing` test is named.

    A log may also hold failures that were set aside, and so are no reason. Empty if none is found.
    """
    text = _COLOUR.sub("", log).replace("\r\n", "\n") + "\n"
    signs = [pattern for word, pattern in _SIGNS if word in text]
    if not signs:
        return ""
    starts = dict.fromkeys([_start_of(failing[0], text) if failing else 0, 0])
    matches = (pattern.search(text, start) for pattern in signs for start in starts)
    match = next(filter(None, matches), None)
    lines = match[0].rstrip().splitlines() if match else []
    return "\n".join(evidence.capped([line[:300] for line in lines], _MOST_LINES))


def _start_of(test: str, text: str) -> int:
    """Finds the line that opens a test's failure, or else gives 0."""
    name = re.split(r"::|[./ ]", test.partition("[")[0])[-1]
    for found in re.finditer(rf"{re.escape(name)}\b", text) if name else ():
        start = text.rfind("\n", 0, found.start()) + 1
        if text[start : found.start()].lstrip().startswith(("_", "---", "FAIL:", "ERROR:", "●")):
            return start
    return 0
