"""What all records share: immutability, ids and canonical JSON."""

import json
import os
from datetime import UTC, datetime
from typing import TypeVar

import xxhash
from pydantic import BaseModel, ConfigDict, ValidationError

from berbench.errors import UserError


class Record(BaseModel):
    """Unknown fields are ignored, so a store shared with a later release still opens."""

    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())


R = TypeVar("R", bound=Record)


class NeedsUpgrade(UserError):
    """A record is whole, and has a value that only a later release knows."""

    data = b""  # the record's JSON


def parse(record_type: type[R], data: bytes, source: object) -> R:
    """Reads a record. Raises ValueError if it is damaged, or NeedsUpgrade. Both name `source`."""
    try:
        return record_type.model_validate_json(data)
    except ValidationError as error:
        problems = error.errors()
    if not all(p["type"] == "literal_error" and isinstance(p["input"], str) for p in problems):
        raise ValueError(f"{source} cannot be read")
    field = ".".join(map(str, problems[0]["loc"]))
    later = NeedsUpgrade(
        f"{source} was written by a later release: "
        f"this one does not know {problems[0]['input'][:80]!r} as its {field[:80]!r}.",
        "It is left as it is. To use it, upgrade berbench.",
    )
    later.data = data
    raise later


def canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(data: bytes | str) -> str:
    return xxhash.xxh3_128_hexdigest(data if isinstance(data, bytes) else os.fsencode(data))


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """Makes an id that sorts by time, and is unique across machines so that stores can merge."""
    return f"{now():%Y%m%d-%H%M%S-%f}-{os.urandom(3).hex()}"
