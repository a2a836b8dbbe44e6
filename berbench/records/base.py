"""What all records share: immutability, ids and canonical JSON."""

import json
import os
from datetime import UTC, datetime

import xxhash
from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Unknown fields are ignored, so a store shared with a later release still opens."""

    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())


def canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(data: bytes | str) -> str:
    return xxhash.xxh3_128_hexdigest(data if isinstance(data, bytes) else os.fsencode(data))


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """Sorts by time, and is unique across machines so that stores merge as a union."""
    return f"{now():%Y%m%d-%H%M%S-%f}-{os.urandom(3).hex()}"
