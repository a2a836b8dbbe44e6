"""The results directory: its layout, atomic writes and locks."""

from berbench.store.store import Store

__all__ = ["Store"]
