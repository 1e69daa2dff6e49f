"""One server, one key, and the sending of a request. Each subject's calls build on this."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO, Self
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from signaldb_client.answers import Model, hide, not_the_api, read_error, read_model
from signaldb_client.retries import REPEATABLE_METHODS, Retries
from signaldb_core import __version__
from signaldb_core.errors import BadData, SignalDBError, TimedOut, Unavailable
from signaldb_core.models.accounts import ID_PATTERN

DEFAULT_URL = "http://localhost:3000"

Params = Mapping[str, str | int | float | bool | list[str] | None]
# Called with the bytes moved so far, and their total when it is known.
Progress = Callable[[int, int | None], None]

MCP_PATH = "/mcp"
_API = "/api/v1"
_CHUNK_BYTES = 256 * 1024
_CONNECT_SECONDS = 10.0
# No proxy can reach this machine's loopback, whatever HTTP_PROXY says.
_DIRECT = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))


@dataclass(frozen=True, slots=True)
class Body:
    """Bytes to send as they are."""

    content: bytes
    media_type: str | None = "application/json"
    progress: Progress | None = None

    @property
    def headers(self) -> dict[str, str]:
        typed = {"Content-Type": self.media_type} if self.media_type else {}
        return {"Content-Length": str(len(self.content)), **typed}

    def chunks(self) -> Iterator[bytes]:
        size = len(self.content)
        for start in range(0, size, _CHUNK_BYTES):
            yield self.content[start : start + _CHUNK_BYTES]
            if self.progress:
                self.progress(min(start + _CHUNK_BYTES, size), size)


class Connection:
    """A server's URL and a key. It sends requests, retries them, and raises what the server refuses."""

    _root = _API  # What every path is under.

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        tenant_id: str | None = None,
        dataset_id: str | None = None,
        retry: bool = True,
        timeout: float = 120.0,
    ) -> None:
        """`api_key` is a tenant's key, or the admin key. `timeout` is the longest silence, in seconds."""
        self._key = (api_key or "").strip() or None
        self.url = _checked_url(url, self._key)
        self._retry, self._timeout = retry, timeout
        self._dataset_id = (dataset_id or "").strip()
        self._http = httpx.Client(
            headers=_headers(self._key, tenant_id, dataset_id),
            timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            follow_redirects=False,
            # Certificates are slow to load, and without redirects a plain URL never leads to TLS.
            verify=httpx.URL(self.url).scheme == "https",
            mounts=_DIRECT,
        )

    def page_url(self, path: str) -> str:
        """The link to one of the server's pages, in this client's dataset."""
        dataset = f"{'&' if '?' in path else '?'}dataset={self._dataset_id}" if self._dataset_id else ""
        return self.url + path + dataset

    @classmethod
    def from_env(
        cls,
        *,
        url: str | None = None,
        api_key: str | None = None,
        tenant_id: str | None = None,
        dataset_id: str | None = None,
        retry: bool | None = None,
    ) -> Self:
        """Take whatever is not given from the `SIGNALDB_*` variables."""

        def setting(given: str | None, name: str) -> str | None:
            return given if given is not None else os.environ.get(f"SIGNALDB_{name}") or None

        if retry is None:
            retry = os.environ.get("SIGNALDB_NO_RETRY", "").lower() not in ("1", "true", "yes", "on")
        url = setting(url, "URL")
        return cls(
            DEFAULT_URL if url is None else url,
            setting(api_key, "API_KEY"),
            tenant_id=setting(tenant_id, "TENANT_ID"),
            dataset_id=setting(dataset_id, "DATASET_ID"),
            retry=retry,
        )

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(
        self,
        model: type[Model],
        method: str,
        path: str,
        params: Params | None = None,
        body: object = None,
        *,
        repeatable: bool = False,
    ) -> Model:
        return read_model(self._send(method, path, params, body, repeatable=repeatable), model, self.url)

    def _delete(self, path: str, params: Params | None = None) -> None:
        if self._send("DELETE", path, params).status_code != 204:
            raise not_the_api(self.url)

    def _download(self, path: str, params: Params, into: IO[bytes], progress: Progress | None) -> None:
        with closing(self._send("GET", path, params, stream=True)) as response:
            if response.headers.get("content-type", "").startswith("text/html"):
                raise not_the_api(self.url)
            length = response.headers.get("content-length")
            with self._network():
                for chunk in response.iter_bytes():
                    into.write(chunk)
                    if progress:
                        progress(response.num_bytes_downloaded, int(length) if length else None)

    def _send(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: object = None,
        *,
        repeatable: bool = False,
        stream: bool = False,
    ) -> httpx.Response:
        """Return a 2xx answer or raise. `repeatable` marks a POST that is safe to send twice.

        `body` is a `Body`, or else a model or plain data to send as JSON.
        """
        retries = Retries(repeatable=repeatable or method in REPEATABLE_METHODS)
        while True:
            request = self._request(method, path, params or {}, body)
            status, retry_after = None, None
            try:
                with self._network():
                    response = self._http.send(request, stream=stream)
                    if response.is_success:
                        return response
                    response.read()
            except Unavailable as lost:
                error: SignalDBError = lost
            else:
                error = read_error(response, self.url, self._key)
                status, retry_after = response.status_code, error.retry_after
            wait = retries.wait_after(status, retry_after)
            if wait is None or not self._retry:
                raise error
            time.sleep(wait)

    def _request(self, method: str, path: str, params: Params, body: object) -> httpx.Request:
        url = self.url + (path if path == MCP_PATH else self._root + path)
        given = {name: value for name, value in params.items() if value is not None}
        try:
            if isinstance(body, Body):
                return self._http.build_request(
                    method, url, params=given, content=body.chunks(), headers=body.headers
                )
            json = body.model_dump(mode="json") if isinstance(body, BaseModel) else body
            return self._http.build_request(method, url, params=given, json=json)
        except UnicodeEncodeError:
            raise BadData("a name or value is not valid UTF-8") from None
        except httpx.InvalidURL:
            raise BadData("a name or value is too long to send") from None

    @contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise TimedOut(f"{self.url} did not answer within {self._timeout:g} seconds") from None
        except httpx.RequestError as error:
            never_sent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            what = "cannot reach" if never_sent else "lost the connection to"
            cause = re.sub(r"^\[Errno -?[0-9]+\] ", "", str(error)).rstrip(".") or type(error).__name__
            raise Unavailable(f"{what} {self.url}: {hide(cause, self._key)}", retry_after=None) from None


def segment(name: str) -> str:
    """Put an id in a path, where `..` or `a/b` would name another route."""
    if name in ("", ".", "..") or "/" in name:
        raise BadData(f"{name[:80]!r} is not an id")
    return quote(name, safe="", errors="replace")


def _checked_url(url: str, key: str | None) -> str:
    url = url.strip()
    if "@" in url:
        raise BadData("the server's URL must not hold a user or password: give the API key apart")
    try:
        parts = httpx.URL(url)
        parts.raw_host.decode().encode("idna")  # The resolver does this, and raises on an empty label.
        usable = parts.scheme in ("http", "https") and parts.host and 0 < (parts.port or 80) < 65536
    except (httpx.InvalidURL, UnicodeError):
        usable = False
    if not usable or re.search(r"[\s?#]", url):
        shown = re.sub(r"(?s)(?<=[?#]).+", "...", hide(url, key))[:80]
        raise BadData(f"{shown!r} is not a server's URL: write one like {DEFAULT_URL}")
    return url.rstrip("/").removesuffix(_API)


def _headers(key: str | None, tenant_id: str | None, dataset_id: str | None) -> dict[str, str]:
    headers = {"User-Agent": f"signaldb-evals/{__version__}"}
    if key:
        if odd := re.search(r"[^!-~]", key):
            raise BadData(
                f"the key has a space, a line break or a non-ASCII character at position {odd.start() + 1}: "
                "copy it again"
            )
        headers["Authorization"] = f"Bearer {key}"
    for what, given in (("Tenant", tenant_id), ("Dataset", dataset_id)):
        if name := (given or "").strip():
            if not re.fullmatch(ID_PATTERN, name):
                raise BadData(f"the {what.lower()} id must be 1 to 64 letters, digits, `_` or `-`")
            headers[f"X-{what}-ID"] = name
    return headers
