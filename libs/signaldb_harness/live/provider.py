"""Calls to a provider with someone's key.

Unlike `OpenAIModel`, they read no key or header from the environment, make no span, share no pacing with
others' calls, follow no redirect, and never wait to try again. No word of a provider's error is passed on.
"""

import json
import re
from typing import Any, Self

import httpx

from signaldb_core import __version__
from signaldb_core.errors import BadData, Invalid
from signaldb_core.models.live import PROVIDERS, Credentials
from signaldb_core.text import clean, fits, without_key
from signaldb_harness.models.chat_format import UNREADABLE, read_reply
from signaldb_harness.values import Output

MAX_KEY_CHARACTERS = 4096
MAX_REPLY_BYTES, MAX_LIST_BYTES, MAX_MODELS = 256 << 10, 8 << 20, 2000
_CONNECT_SECONDS = 10.0
_JSON = "application/json"
_NO_CHAT = re.compile(r"embed|whisper|tts|dall-e|moderation|image|audio|realtime|transcribe|rerank")


class ProviderFailed(Invalid):
    """One call gave no answer. Its message holds only our own words."""


class SetupFailed(ProviderFailed):
    """No other call would fare better."""


class KeyRefused(SetupFailed):
    """The provider wants a key, or another one."""


class LiveProvider:
    """One endpoint and one key, for as long as the `async with` lasts."""

    def __init__(self, credentials: Credentials) -> None:
        self._url, self._key = credentials.url.rstrip("/"), credentials.key
        if len(self._key) > MAX_KEY_CHARACTERS or re.search(r"[^!-~]", self._key):
            raise BadData("the key is too long, or has a space or a non-ASCII character in it: copy it again")
        # Uncompressed, so that the limit on its size is one on memory too.
        self._headers = {"User-Agent": f"signaldb-evals/{__version__}", "Accept-Encoding": "identity"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        self._limit_name = "max_tokens"

    async def __aenter__(self) -> Self:
        is_secure = httpx.URL(self._url).scheme == "https"
        self._http = httpx.AsyncClient(
            headers=self._headers,
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            follow_redirects=False,
            # A proxy could read the key of a plain request, and such a one never leads to TLS.
            trust_env=is_secure,
            verify=is_secure,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    def hidden(self, words: str) -> str:
        return without_key(clean(words), self._key)

    async def models(self) -> list[str]:
        """By name, with those last that seem not to chat. Empty if the provider has no list."""
        own = {}
        if self._url == PROVIDERS["anthropic"].rstrip("/"):  # Its list is not part of its OpenAI layer.
            own = {"x-api-key": self._key, "anthropic-version": "2023-06-01"}
        status, body = await self._send("GET", "models", MAX_LIST_BYTES, headers=own)
        if status in (404, 405):
            return []
        _refuse(status, body)
        try:
            names = {each["id"] for each in (body if isinstance(body, list) else body["data"] or ())}
            usable = [name for name in names if name.strip() and self.hidden(name) == name and fits(name)]
        except UNREADABLE:
            raise SetupFailed("the provider's answer is not a list of models") from None
        return sorted(usable, key=lambda name: (bool(_NO_CHAT.search(name)), name.casefold()))[:MAX_MODELS]

    async def chat(self, model: str, messages: list[Any], max_tokens: int) -> Output:
        limit_name = self._limit_name
        asked = json.dumps({"model": model, "messages": messages, limit_name: max_tokens})
        status, body = await self._send(
            "POST", "chat/completions", MAX_REPLY_BYTES, content=asked, headers={"Content-Type": _JSON}
        )
        # OpenAI's reasoning models want the newer name, which other providers may silently ignore.
        if status == 400 and limit_name == _of_error(body, "param") == "max_tokens":
            self._limit_name = "max_completion_tokens"
            return await self.chat(model, messages, max_tokens)
        _refuse(status, body)
        try:
            return read_reply(self._all_hidden(body), model)
        except UNREADABLE:
            raise ProviderFailed("the provider's reply is not a chat completion") from None

    def _all_hidden(self, value: Any) -> Any:
        """After parsing, since JSON can spell a key in many ways."""
        if isinstance(value, dict):
            return {name: self._all_hidden(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self._all_hidden, value))
        return self.hidden(value) if isinstance(value, str) else value

    async def _send(self, method: str, path: str, most_bytes: int, **request: Any) -> tuple[int, Any]:
        """The status, and the body if it is JSON."""
        body = bytearray()
        try:
            async with self._http.stream(method, f"{self._url}/{path}", **request) as response:
                async for chunk in response.aiter_raw():
                    if len(body) + len(chunk) > most_bytes:
                        raise ProviderFailed(f"the provider's reply is over {most_bytes >> 10:,} KiB")
                    body += chunk
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError):
            raise SetupFailed("the provider cannot be reached, or its certificate is not trusted") from None
        except (httpx.HTTPError, httpx.InvalidURL):
            raise ProviderFailed("the connection to the provider broke off") from None
        try:
            return response.status_code, json.loads(body)
        except (ValueError, RecursionError):
            return response.status_code, None


def _of_error(body: Any, name: str) -> object:
    error = body.get("error") if isinstance(body, dict) else None
    return error.get(name) if isinstance(error, dict) else None


def _refuse(status: int, body: Any) -> None:
    if status in (401, 403):
        raise KeyRefused(f"the provider refused the key ({status}): check it, and that it is this provider's")
    if status == 402 or (status == 429 and _of_error(body, "code") == "insufficient_quota"):
        raise SetupFailed(f"the key's account has no credit or quota left ({status})")
    if status == 404:
        raise SetupFailed("the provider has no such model for this key (404)")
    if 300 <= status < 400:
        raise SetupFailed(f"the provider answered with a redirect ({status}), which is never followed")
    if status == 429:
        raise ProviderFailed("the provider's rate limit was reached (429): try again in a minute")
    if status == 400:  # Some say so of a bad key too.
        raise ProviderFailed("the provider refused the request (400): check the key, the model and the input")
    if status != 200:
        raise ProviderFailed(f"the provider failed ({status})")
