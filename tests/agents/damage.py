"""Seeded damage to real samples. FUZZ_SCALE=20 makes every test that uses it 20 times as long."""

import os

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
JUNK = [True, -1, 1.5, 1e308, float("nan"), 10**30, "\ud800", "\0", "x" * 300, [[]], [{}], {"a": 1}]
EMPTY = [None, 0, "", [], {}]


def damaged(value, rng, chance=0.06, junk=(*JUNK, *EMPTY)):
    """Returns a JSON value with some of its parts replaced."""
    if rng.random() < chance:
        return rng.choice(junk)
    if isinstance(value, dict):
        return {key: damaged(each, rng, chance, junk) for key, each in value.items()}
    if isinstance(value, list):
        return [damaged(each, rng, chance, junk) for each in value]
    return value


def mangled(data, rng):
    """Returns bytes with a stretch dropped, repeated or replaced."""
    start = rng.randrange(len(data) + 1)
    end = min(len(data), start + rng.choice([0, 1, 8, 200, len(data)]))
    marks = [b'"', b"\n", b"\r", b"\0", b"\xff", b"\\", b"${", b"@", b"[" * 3000, b"9" * 5000]
    middle = rng.choice([b"", data[start:end] * 2, rng.randbytes(3), rng.choice(marks)])
    return data[:start] + middle + data[end:]
