"""GitHub's REST API: single requests, pages, and bounded retries."""

import os
import re
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
import urllib3

from mlia_gate.errors import GateError
from mlia_gate.github.event import variable
from mlia_gate.report.plain import plain
from mlia_gate.version import VERSION

T = TypeVar("T")

ATTEMPTS = 5
PATIENCE = 150  # seconds of waiting, in all
MAX_PAGES = 200


class Refused(GateError):
    """GitHub gave an answer that a retry would not change."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Transient(GateError):
    """A later try may work. The request may have taken effect all the same."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


def retrying(operation: Callable[[], T]) -> T:
    """Repeat a whole operation, which can thus look before it writes again."""
    attempt, waited = 0, 0.0
    while True:
        try:
            return operation()
        except Transient as error:
            wait = max(error.wait, 2**attempt)
            attempt, waited = attempt + 1, waited + wait
            if attempt == ATTEMPTS or waited > PATIENCE:
                raise GateError(f"{error} Run the job again later.") from None
            time.sleep(wait)


class Api:
    def __init__(self) -> None:
        self._token = variable("GITHUB_TOKEN")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise GateError("`GITHUB_TOKEN` has characters that no token has. Set it again.")
        self._url = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
        try:
            self._pool = _pool(self._url)
        except ValueError:
            raise GateError("`GITHUB_API_URL` or the proxy is no valid HTTP address.") from None

    def request(self, method: str, path: str, reply: type[T], body: object = None) -> T:
        return _decode(self._send(method, self._url + path, body), reply)

    def pages(self, path: str, reply: type[list[T]]) -> Iterator[T]:
        url = self._url + path
        for _ in range(MAX_PAGES):
            response = self._send("GET", url)
            yield from _decode(response, reply)
            link = re.search(r'<([^>]*)>\s*;\s*rel="next"', response.headers.get("Link", ""))
            if not link:
                return
            url = link[1]
            if not url.startswith("{}://{}/".format(*urlsplit(self._url))):
                raise GateError("GitHub's next page is on another host, which gets no token.")
        raise GateError(f"GitHub's list did not end within {MAX_PAGES} pages.")

    def _send(self, method: str, url: str, body: object = None) -> urllib3.BaseHTTPResponse:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self._token}",
            "User-Agent": f"mlia-gate/{VERSION}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        try:
            response = self._pool.request(
                method, url, json=body, headers=headers, timeout=20, retries=False, redirect=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise Transient(f"GitHub could not be reached: {self._quote(str(error))}.") from None
        if response.status < 300:
            return response
        reason = self._quote(_reason(response))
        message = f"GitHub answered {response.status} ({reason})."
        if wait := _throttled(response, reason):
            raise Transient(message, wait)
        if response.status >= 500:
            raise Transient(message)
        raise Refused(response.status, message)

    def _quote(self, text: str) -> str:
        return plain(" ".join(text.replace(self._token, "***").split()))[:300]


def _pool(url: str) -> urllib3.PoolManager:
    """Self-hosted runners often reach GitHub through the proxy that `https_proxy` names."""
    address = urlsplit(url)
    if address.scheme not in ("http", "https") or not address.hostname:
        raise ValueError
    proxy = urllib.request.getproxies().get(address.scheme)
    if not proxy or urllib.request.proxy_bypass(address.netloc):
        return urllib3.PoolManager()
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login) if login else None)
    return urllib3.ProxyManager(proxy, proxy_headers=headers)


def _decode(response: urllib3.BaseHTTPResponse, reply: type[T]) -> T:
    try:
        return msgspec.json.decode(response.data, type=reply)
    except (ValueError, msgspec.DecodeError) as error:
        raise Transient(f"GitHub's answer could not be read: {error}.") from None


def _reason(response: urllib3.BaseHTTPResponse) -> str:
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return response.reason or "no reason given"


def _throttled(response: urllib3.BaseHTTPResponse, reason: str) -> float:
    """The seconds that GitHub asks us to wait, or 0. A 403 can be a rate limit or a refusal."""
    if (after := response.headers.get("Retry-After", "")).isdecimal():
        return max(float(after), 1)
    if response.status not in (403, 429):
        return 0
    reset = response.headers.get("X-RateLimit-Reset", "")
    if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 0) + 1
    return 60 if response.status == 429 or "rate limit" in reason.lower() else 0
