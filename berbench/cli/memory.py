"""Spares the commands that read much and keep it all from the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keeping_everything() -> Iterator[None]:
    """Looks for no reference cycle inside the block, nor later among what it made."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
