"""Mirrors of immutable folders, and claims, on any storage that can create a name only once.

Another kind of storage is a `Backend`, and an entry point in the group `berbench.cache_backends`
that is named after its URL scheme and called as `open(url, timeout_seconds)`.
"""

import re
from collections.abc import Callable
from pathlib import Path

from cache_backends.claims import Claim, Claims
from cache_backends.mirror import Mirror
from cache_backends.protocol import (
    Backend,
    BadUrl,
    CacheError,
    Damaged,
    Denied,
    Entry,
    Unavailable,
)

__all__ = [
    "Backend",
    "BadUrl",
    "CacheError",
    "Claim",
    "Claims",
    "Damaged",
    "Denied",
    "Entry",
    "Mirror",
    "Unavailable",
    "open_backend",
    "public_url",
    "without_secrets",
]

ENTRY_POINTS = "berbench.cache_backends"
_CLOUDS = ("s3", "gs", "az")


def open_backend(url: str, timeout_seconds: float) -> Backend:
    """Makes the URL's backend, and reaches nothing yet. A URL without a scheme is a folder."""
    scheme, is_url, rest = url.partition("://")
    if not is_url or scheme == "file":
        from cache_backends.folder import FolderBackend

        return FolderBackend(Path(rest if is_url else url))
    if scheme in _CLOUDS and public_url(url) != url:
        raise BadUrl("credentials and options belong in the environment, not in the URL")
    try:
        return _opener(scheme)(url, timeout_seconds)
    except Exception as error:  # another package's message may repeat the URL
        raise BadUrl(without_secrets(str(error), url)) from None


def _opener(scheme: str) -> Callable[[str, float], Backend]:
    if scheme in _CLOUDS:
        try:
            from cache_backends.cloud import CloudBackend
        except ImportError:
            raise BadUrl("it needs obstore: pip install obstore") from None
        return CloudBackend
    from importlib.metadata import entry_points

    others = entry_points(group=ENTRY_POINTS)
    if scheme not in others.names:
        known = ", ".join(f"{name}://" for name in (*_CLOUDS, *sorted(others.names)))
        raise BadUrl(f"no backend knows this kind of URL; there are folders, {known}")
    opener: Callable[[str, float], Backend] = others[scheme].load()
    return opener


def _parts(url: str) -> tuple[str, list[str]]:
    """What may be shown of a URL, and the rest. A password may hold any character."""
    scheme, is_url, rest = url.partition("://")
    if not is_url or scheme == "file":
        return url, []
    place, _, query = rest.partition("?")
    if "@" not in query or ":" not in place:
        user, _, place = place.rpartition("@")
    elif "=" in query.partition("@")[0]:  # either reading would show part of the other's secret
        return f"{scheme}://", [rest]
    else:
        user, _, place = rest.rpartition("@")
        place, _, query = place.partition("?")
    return f"{scheme}://{place}", [user, *user.split(":", 1), query, *re.split("[&=]", query)[1::2]]


def public_url(url: str) -> str:
    return _parts(url)[0]


def without_secrets(text: str, url: str) -> str:
    """`text`, less whatever it repeats of the URL's credentials."""
    public, secrets = _parts(url)
    text = text.replace(url, public)
    for secret in sorted((each for each in secrets if len(each) > 3), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
