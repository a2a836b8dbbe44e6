"""S3, Google Cloud Storage and Azure. obstore finds the endpoint and keys in the environment."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any

import obstore
from obstore import exceptions
from obstore.store import from_url

from cache_backends.protocol import BadUrl, Damaged, Denied, Entry, Unavailable

_BYTES_PER_TIMEOUT = 1024**2  # a larger object is given more time
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AZURE_STORAGE_ENDPOINT")
# With these, S3's 409 means that a rival's request was under way, and that may yet fail.
_CONFLICTS = ("ConditionalRequestConflict", "OperationAborted")
_CONFLICT_PAUSES_SECONDS = (0, 0.05, 0.1, 0.2, 0.4, 0.8)
# obstore has no class for a listing that is refused, nor for S3's 400 about a token.
_DENIAL = re.compile(
    r"status code: 40[13]\b|<Code>(ExpiredToken|InvalidToken|TokenRefreshRequired)</Code>"
)


def _cause(error: Exception) -> str:
    """Shortens obstore's message, which holds whole answers, and URLs that may be signed."""
    text = str(error).partition("\n\nDebug source")[0]
    if code := re.search(r"<Code>(\w+)</Code>", text):
        return code[1]
    if known := re.search(r"(?i)connection refused|timed ?out|dns error|certificate", str(error)):
        return known[0].lower().replace("timedout", "timed out")
    return " ".join(re.sub(r"(://\S*?)\?\S*", r"\1", text).split())[:300]


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
        raise Denied(_cause(error)) from None
    except (exceptions.BaseError, OSError, ValueError) as error:
        if _DENIAL.search(str(error)):
            raise Denied(_cause(error)) from None
        raise Unavailable(_cause(error)) from None


class CloudBackend:
    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._url = url.rstrip("/")
        self._timeout = timedelta(seconds=timeout_seconds)
        self._client = cache(self._connect)
        if not re.match(r"\w+://[\w.-]+(/|$)", url):
            raise BadUrl("it names no bucket")
        try:
            self._for(0)
        except (exceptions.BaseError, ValueError) as error:
            raise BadUrl(_cause(error)) from None

    def _connect(self, patience: int) -> Any:
        # Left to its defaults, obstore waits three minutes for a server that does not answer.
        options: Any = {"timeout": self._timeout * patience, "connect_timeout": self._timeout}
        if any(os.environ.get(name, "").startswith("http://") for name in _ENDPOINTS):
            options["allow_http"] = True
        retries: Any = {"max_retries": 3, "retry_timeout": self._timeout / 2}
        return from_url(self._url, client_options=options, retry_config=retries)

    def _for(self, size: int) -> Any:
        """Gives a client that waits long enough. Patience doubles, so that few are made."""
        doublings = (size // _BYTES_PER_TIMEOUT).bit_length()
        return self._client(2**doublings)

    def list(self, folder: str) -> list[Entry]:
        with _translated():
            return [
                Entry(found["path"], found["size"], found["last_modified"].timestamp())
                for chunk in obstore.list(self._for(0), folder, chunk_size=1000)
                for found in chunk
            ]

    def read(self, name: str, limit: int) -> bytes | None:
        with _translated(), suppress(FileNotFoundError):
            answer = obstore.get(self._for(limit), name)
            if answer.meta["size"] > limit:
                raise Damaged(f"{name} is over {limit} bytes")
            return bytes(answer.bytes())
        return None

    def create(self, name: str, data: bytes) -> bool:
        # A server may take seconds to decide between rivals.
        client = self._for(len(data) + _BYTES_PER_TIMEOUT)
        for pause in _CONFLICT_PAUSES_SECONDS:
            time.sleep(pause)
            with _translated():
                try:
                    obstore.put(client, name, data, mode="create")
                    return True
                except exceptions.AlreadyExistsError as error:
                    if _cause(error) not in _CONFLICTS:
                        return False
        raise Unavailable("another request for the same object is always in the way")

    def delete(self, name: str) -> None:
        with _translated(), suppress(FileNotFoundError):
            obstore.delete(self._for(0), name)
