"""HTTP to a forge: paging, rate limits, redirects, and a token that stays on its own host."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import sleep, time
from typing import Any

import httpx

from berbench import __version__
from berbench.challenges.forge.protocol import ForgeError, NotFound, Unusable
from berbench.challenges.forge.site import Site
from berbench.config.project import Project
from berbench.units import format_duration

log = logging.getLogger(__name__)

_REQUESTS_KEPT_FOR_PROMPTS = 20
_LONGEST_WAIT_SECONDS = 60
_TRIES = 3
_REDIRECTS = 5
_FAILURES_IN_A_ROW = 3  # of whole requests, after which the API counts as down
SMALL_PAGE = 20
_LARGE_PAGE = 100
_PROXY_VARIABLES = ("all_proxy", "https_proxy", "http_proxy")
# The connection was made, and broke off.
_BROKEN_OFF = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError, httpx.DecodingError)


class ForgeClient:
    """Asks a forge's API. An impatient one makes each request once, and waits for no limit."""

    def __init__(self, project: Project, site: Site, patient: bool = True) -> None:
        self.site = site
        self._token, self.token_origin = site.token(project)  # both empty without a token
        self.headers = {"User-Agent": f"berbench/{__version__}", "Accept": "application/json"}
        self.requests_left: int | None = None
        self._tries = _TRIES if patient else 1
        self._http: httpx.Client | None = None
        self._has_answered = False
        self._failures = 0  # in a row

    def close(self) -> None:
        if self._http:
            self._http.close()

    @property
    def nearly_spent(self) -> bool:
        """Without a token GitHub gives 60 requests an hour, and a scan must not use them all."""
        left = self.requests_left
        return not self._token and left is not None and left < _REQUESTS_KEPT_FOR_PROMPTS

    def get(self, path: str) -> Any:
        return self._request(self.site.api + path).json()

    def graphql(self, query: str, variables: Mapping[str, object]) -> tuple[Any, str]:
        """Gives a query's data, and the first error that came with it under the status 200."""
        answer = self._request(self.site.graphql, {"query": query, "variables": variables}).json()
        # What does not exist is null in the data, and its caller sees that.
        errors = [each for each in answer.get("errors") or () if each.get("type") != "NOT_FOUND"]
        said = ""
        if errors:
            said = self._quoted(errors[0].get("message") or errors[0].get("type"))
        return answer.get("data") or {}, said

    def pages(self, path: str, size: int = _LARGE_PAGE, **parameters: str) -> Iterator[Any]:
        """Yields the items of all pages. A page is asked for when its first item is."""
        url = httpx.URL(self.site.api + path, params={**parameters, "per_page": str(size)})
        try:
            response = self._request(url)
        except ForgeError as error:
            if size <= SMALL_PAGE or isinstance(error, NotFound | Unusable):
                raise
            # A server that cannot put a large page together answers 500, or times out.
            self._failures -= 1
            url = url.copy_set_param("per_page", SMALL_PAGE)
            response = self._request(url)
        seen = set()
        while True:
            seen.add(url)
            yield from response.json()
            if link := response.links.get("next", {}).get("url"):
                url = response.url.join(link)
            elif page := response.headers.get("x-next-page"):
                url = response.url.copy_set_param("page", page)
            if url in seen:
                return
            response = self._request(url)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns any bad answer into a ForgeError: a proxy or a sign-in page can say anything."""
        try:
            yield
        except httpx.InvalidURL as error:
            raise Unusable(f"{self.site.api} cannot be reached ({error})") from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            kind = ForgeError if self._has_answered else Unusable
            raise kind(
                f"{self.site.api} does not answer as a {self.site.kind} API does "
                f"({type(error).__name__}); check source.api_url"
            ) from error
        self._has_answered = True

    def _request(self, url: httpx.URL | str, body: object = None) -> httpx.Response:
        """Gives a good response. An API whose every request fails is given up."""
        try:
            response = self._with_retries(httpx.URL(url), body)
        except (NotFound, Unusable):
            raise
        except ForgeError as error:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                raise Unusable(
                    f"{error.message}, after {self._failures - 1} other failures"
                ) from None
            raise
        self._failures = 0
        return response

    def _with_retries(self, url: httpx.URL, body: object) -> httpx.Response:
        for attempt in range(1, self._tries + 1):
            is_last = attempt == self._tries
            try:
                response = self._follow(url, body)
            except httpx.HTTPError as error:
                if is_last or not isinstance(error, _BROKEN_OFF):
                    raise self._no_response(error) from None
                sleep(0.25 * attempt)
                continue
            wait = _limited_for(response)
            if is_last or (wait is None and response.status_code < 500):
                break
            if wait is not None and wait > _LONGEST_WAIT_SECONDS:
                break
            if wait:
                log.warning(f"Rate limited by {self.site.api}: waiting {format_duration(wait)}.")
            sleep(0.25 * attempt if wait is None else wait)
        if body is None:  # GraphQL has a limit of its own
            left = response.headers.get("x-ratelimit-remaining", "")
            self.requests_left = int(left) if left.isdecimal() else None
        if wait is not None or not response.is_success:
            raise self._error(response, wait)
        return response

    def _no_response(self, error: httpx.HTTPError) -> ForgeError:
        # A refused header is quoted in the error, and may be the token.
        reason = "" if isinstance(error, httpx.LocalProtocolError) else str(error)
        is_slow = self._has_answered and isinstance(error, httpx.ReadTimeout)
        kind = ForgeError if is_slow or isinstance(error, _BROKEN_OFF) else Unusable
        return kind(f"{self.site.api} cannot be reached ({reason or type(error).__name__})")

    def _connect(self) -> httpx.Client:
        try:
            return httpx.Client(timeout=httpx.Timeout(20, connect=4))
        except (ImportError, ValueError, httpx.InvalidURL):
            names = sorted(name for name in os.environ if name.lower() in _PROXY_VARIABLES)
            raise Unusable(
                f"{self.site.api} cannot be reached through the proxy in {' or '.join(names)}; "
                "give an http:// proxy, or for SOCKS: pip install 'httpx[socks]'"
            ) from None
        except OSError as error:
            raise Unusable(
                f"{self.site.api} cannot be reached, since the certificates cannot be read "
                f"({error.strerror}); check SSL_CERT_FILE and SSL_CERT_DIR"
            ) from None

    def _follow(self, url: httpx.URL, body: object) -> httpx.Response:
        self._http = self._http or self._connect()
        for _ in range(_REDIRECTS + 1):
            headers = dict(self.headers)
            if self._token and _origin(url) == _origin(httpx.URL(self.site.api)):
                headers["Authorization"] = f"Bearer {self._token}"
            method = "GET" if body is None else "POST"
            response = self._http.request(method, url, json=body, headers=headers)
            if not response.has_redirect_location:
                return response
            url = url.join(response.headers["location"])
        raise Unusable(f"{self.site.api} redirects without end")

    def _error(self, response: httpx.Response, wait: float | None) -> ForgeError:
        api = self.site.api
        status = response.status_code
        sign_in = "" if self._token else f"; {self.site.how_to_sign_in}"
        if wait is not None:
            return Unusable(f"{api} is rate limited for {format_duration(wait)}{sign_in}")
        if status in (404, 410):
            return NotFound(f"{response.url.path} is not found, or there is no access{sign_in}")
        if status == 401 and self._token:
            return Unusable(f"{api} refused the token from {self.token_origin} (401)")
        try:
            said = f": {self._quoted(response.json()['message'])}"
        except (json.JSONDecodeError, UnicodeError, LookupError, TypeError):
            said = ""
        if status >= 500:
            return ForgeError(f"{api} answered {status} for {response.url.path}{said}")
        # Once it has answered, a refusal is of this one thing, such as another owner's issue.
        kind = ForgeError if self._has_answered else Unusable
        return kind(f"{api} answered {status}{said}{sign_in}")

    def _quoted(self, message: object) -> str:
        text = str(message)
        if self._token:
            text = text.replace(self._token, "***")
        return text[:200].rstrip(".")


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _limited_for(response: httpx.Response) -> float | None:
    """Gives the seconds to wait, or None if it is no rate limit: a 403 can be a refusal too."""
    if response.status_code not in (403, 429) and not _is_graphql_limit(response):
        return None
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    for prefix in ("x-ratelimit", "ratelimit"):
        reset = headers.get(f"{prefix}-reset", "")
        if headers.get(f"{prefix}-remaining") == "0" and reset.isdecimal():
            return max(0, int(reset) - time()) + 0.5
    if response.status_code != 403 or "rate limit" in response.text.lower():
        return 2 * _LONGEST_WAIT_SECONDS  # both forges ask for a minute or more
    return None


def _is_graphql_limit(response: httpx.Response) -> bool:
    """GraphQL tells of its limit in `errors`, under the status 200."""
    if response.request.method != "POST" or not response.is_success:
        return False
    try:
        errors = response.json()["errors"]
        said = " ".join(f"{each.get('type')} {each.get('message')}" for each in errors)
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    return "rate limit" in said.lower().replace("_", " ")
