"""HTTP to a forge: paging, rate limits, redirects, and a token that stays on its own host."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx

from berbench import __version__
from berbench.challenges.forge.protocol import ForgeError, NotFound
from berbench.challenges.forge.site import Site, Token
from berbench.units import format_duration

log = logging.getLogger(__name__)

_REQUESTS_KEPT_FOR_PROMPTS = 20
_LONGEST_WAIT_SECONDS = 60
_TRIES = 3
_REDIRECTS = 5


class Client:
    def __init__(self, site: Site, token: Token | None) -> None:
        self.site = site
        self.token = token
        self.headers = {"User-Agent": f"berbench/{__version__}", "Accept": "application/json"}
        self._requests_left: int | None = None
        self._http: httpx.Client | None = None

    def close(self) -> None:
        if self._http:
            self._http.close()

    @property
    def nearly_spent(self) -> bool:
        """Without a token GitHub gives 60 requests an hour, and a scan must not use them all."""
        left = self._requests_left
        return not self.token and left is not None and left < _REQUESTS_KEPT_FOR_PROMPTS

    def get(self, path: str) -> Any:
        return self._request(self.site.api + path).json()

    def graphql(self, query: str, variables: Mapping[str, object]) -> Any:
        """Gives a query's data, which is partial where errors came beside it."""
        body = {"query": query, "variables": variables}
        return self._request(self.site.graphql, body).json().get("data") or {}

    def pages(self, path: str, **parameters: str) -> Iterator[Any]:
        """Yields the items of all pages. A page is asked for when its first item is."""
        url = httpx.URL(self.site.api + path, params={**parameters, "per_page": "100"})
        seen = set()
        while url not in seen:
            seen.add(url)
            response = self._request(url)
            yield from response.json()
            if link := response.links.get("next", {}).get("url"):
                url = response.url.join(link)
            elif page := response.headers.get("x-next-page"):
                url = response.url.copy_set_param("page", page)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns any bad answer into a ForgeError: a proxy or a sign-in page can say anything."""
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # A refused header is quoted in the error, and may be the token.
            reason = "" if isinstance(error, httpx.LocalProtocolError) else str(error)
            raise ForgeError(
                f"{self.site.api} cannot be reached ({reason or type(error).__name__})"
            ) from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ForgeError(
                f"{self.site.api} does not answer as a {self.site.kind} API does "
                f"({type(error).__name__}); check source.api_url"
            ) from error

    def _request(self, url: httpx.URL | str, body: object = None) -> httpx.Response:
        for attempt in range(1, _TRIES + 1):
            response = self._follow(httpx.URL(url), body)
            wait = _limited_for(response)
            if attempt == _TRIES or (wait is None and response.status_code < 500):
                break
            if wait is not None and wait > _LONGEST_WAIT_SECONDS:
                break
            if wait:
                log.warning(f"Rate limited by {self.site.api}: waiting {format_duration(wait)}.")
            time.sleep(0.25 * attempt if wait is None else wait)
        left = response.headers.get("x-ratelimit-remaining", "")
        self._requests_left = int(left) if left.isdecimal() else None
        if not response.is_success:
            raise self._error(response, wait)
        return response

    def _follow(self, url: httpx.URL, body: object) -> httpx.Response:
        self._http = self._http or httpx.Client(timeout=httpx.Timeout(20, connect=4))
        for _ in range(_REDIRECTS + 1):
            headers = dict(self.headers)
            if self.token and _origin(url) == _origin(httpx.URL(self.site.api)):
                headers["Authorization"] = f"Bearer {self.token.secret}"
            method = "GET" if body is None else "POST"
            response = self._http.request(method, url, json=body, headers=headers)
            if not response.has_redirect_location:
                return response
            url = url.join(response.headers["location"])
        raise ForgeError(f"{self.site.api} redirects without end")

    def _error(self, response: httpx.Response, wait: float | None) -> ForgeError:
        api = self.site.api
        status = response.status_code
        sign_in = "" if self.token else f"; {self.site.how_to_sign_in}"
        if wait is not None:
            return ForgeError(f"{api} is rate limited for {format_duration(wait)}{sign_in}")
        if status in (404, 410):
            return NotFound(f"{response.url.path} is not found, or there is no access{sign_in}")
        if status == 401 and self.token:
            return ForgeError(f"{api} refused the token from {self.token.origin} (401)")
        try:
            said = f": {str(response.json()['message'])[:200]}"
        except (json.JSONDecodeError, UnicodeError, LookupError, TypeError):
            said = ""
        if self.token:
            said = said.replace(self.token.secret, "***")
        return ForgeError(f"{api} answered {status}{said}{sign_in if status < 500 else ''}")


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _limited_for(response: httpx.Response) -> float | None:
    """Gives the seconds to wait, or None if it is no rate limit: a 403 can be a refusal too."""
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    for prefix in ("x-ratelimit", "ratelimit"):
        reset = headers.get(f"{prefix}-reset", "")
        if headers.get(f"{prefix}-remaining") == "0" and reset.isdecimal():
            return max(0, int(reset) - time.time()) + 0.5
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return 2 * _LONGEST_WAIT_SECONDS  # both forges ask for a minute or more
    return None
