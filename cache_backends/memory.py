"""Objects in a dictionary, for one process alone: to try claims and mirrors without storage."""

import time

from cache_backends.protocol import Damaged, Entry


class MemoryBackend:
    def __init__(self) -> None:
        self._objects: dict[str, tuple[bytes, float]] = {}

    def list(self, folder: str) -> list[Entry]:
        return [
            Entry(name, len(data), modified)
            for name, (data, modified) in self._objects.copy().items()
            if name.startswith(f"{folder}/")
        ]

    def read(self, name: str, limit: int) -> bytes | None:
        found = self._objects.get(name)
        if found and len(found[0]) > limit:
            raise Damaged(f"{name} is over {limit} bytes")
        return found[0] if found else None

    def create(self, name: str, data: bytes) -> bool:
        ours = data, time.time()
        return self._objects.setdefault(name, ours) is ours

    def delete(self, name: str) -> None:
        self._objects.pop(name, None)
