"""Seeded input for the tests of parsers."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


def soups(frames: Sequence[str], scraps: Sequence[str], count: int) -> Iterator[str]:
    """Yields texts in which a few random scraps take the place of a frame's `@`."""
    rng = random.Random(0)
    for _ in range(count):
        yield rng.choice(frames).replace("@", "".join(rng.choices(scraps, k=rng.randint(1, 7))))


@contextmanager
def in_linear_time() -> Iterator[None]:
    """For input that takes a fraction of a second, or else, in quadratic time, many seconds."""
    started = time.thread_time()
    yield
    assert time.thread_time() - started < 3
