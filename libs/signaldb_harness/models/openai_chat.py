"""Any endpoint that speaks OpenAI's chat completions."""

import json
import os
import re
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace

from signaldb_core import semconv
from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_core.models.live import PROVIDERS
from signaldb_core.redaction.environment import MODEL_KEY
from signaldb_core.remedies import not_installed
from signaldb_core.text import without_key
from signaldb_harness.evaluators.base import is_number, text
from signaldb_harness.models.base import TOKEN_ATTRIBUTES, no_answer
from signaldb_harness.models.chat_format import UNREADABLE, has_address, messages_of, read_reply
from signaldb_harness.models.pacing import DEFAULT_RETRIES, pacer_for
from signaldb_harness.tracing import TRACER_NAME
from signaldb_harness.values import Output

_CODE = re.compile(r"[a-z_]{1,40}")


class ModelError(Exception):
    """A call failed. The provider's own words are left out: they may quote the key, or part of it."""


def endpoint(provider: str | None, base_url: str | None) -> tuple[str, str]:
    """The URL, and the variable with its key. Only naming a provider sends its key to another URL."""
    if provider is not None and provider not in PROVIDERS:
        raise BadData(f"unknown provider {provider[:40]!r}: choose from {', '.join(PROVIDERS)}")
    if base_url is None:
        return PROVIDERS[provider or "openai"], f"{(provider or 'openai').upper()}_API_KEY"
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s@?#]", base_url):
        raise BadData("the base URL must be like http://localhost:8000/v1, with no user, password or query")
    return base_url, f"{provider.upper()}_API_KEY" if provider else MODEL_KEY


class OpenAIModel:
    """A judge's model, or the task itself: it then sends each case's input, after `system`.

    `settings`, such as `temperature=0`, go into every request. A call that meets a rate limit waits, and is
    tried again up to `retries` times.
    """

    def __init__(
        self,
        model: str,
        *,
        provider: str | None = None,
        base_url: str | None = None,
        system: str | None = None,
        timeout: float = 120,
        retries: int = DEFAULT_RETRIES,
        **settings: Any,
    ) -> None:
        self.model = self.__name__ = text(model, "the model's name")
        if not is_number(timeout) or timeout <= 0 or type(retries) is not int or retries < 0:
            raise BadData("a model's `timeout` must be above 0, and its `retries` a whole number from 0")
        if "api_key" in settings:
            raise BadData(f"a key comes from the environment: set the provider's variable, or {MODEL_KEY}")
        self._url, self._variable = endpoint(provider, base_url)
        self._system, self._settings = system, settings
        self.timeout, self._retries = timeout, retries
        self._connect()

    def _connect(self) -> None:
        try:
            import openai
        except ModuleNotFoundError as error:
            raise not_installed(error) from None
        key = os.environ.get(self._variable, "").strip()
        if not key and self._variable != MODEL_KEY:
            raise BadData(f"no key for the model {self.model}: set {self._variable}")
        if re.search(r"[^!-~]", key):
            raise BadData(f"{self._variable} has a space, a line break or a non-ASCII character in it")
        # Given no key, the package would send OPENAI_API_KEY, whoever the endpoint belongs to.
        self._client = openai.OpenAI(
            api_key=key or "none",
            base_url=self._url,
            timeout=self.timeout,
            max_retries=0,  # The pacer's waits are shared, and are not latency.
            default_headers=None if self._variable == "OPENAI_API_KEY" else _only_its_own(key or "none"),
        )
        self._create = self._client.chat.completions.with_raw_response.create

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_client", "_create")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def __call__(self, case: Case) -> Output:
        messages = messages_of(case.input, self._system)
        if case.source is not None and has_address(messages):
            raise BadData("a stored set may not make the model fetch an address: give it as a data: URL")
        return self._chat(messages)

    def complete(self, prompt: str, *, system: str | None = None) -> Output:
        return self._chat(messages_of(prompt, system or self._system))

    def _chat(self, messages: list[Any]) -> Output:
        """The span makes the call count for its trial, also when a task makes several."""
        attributes: dict[str, str | float] = {
            semconv.OPERATION_NAME: "chat",
            semconv.REQUEST_MODEL: self.model,
        }
        for name, key in semconv.SAMPLING.items():
            if isinstance(value := self._settings.get(name), int | float):
                attributes[key] = value
        with trace.get_tracer(TRACER_NAME).start_as_current_span(
            f"chat {self.model}", kind=trace.SpanKind.CLIENT, attributes=attributes
        ) as span:
            output = self._ask(messages)
            for name, attribute in TOKEN_ATTRIBUTES.items():
                if (tokens := getattr(output, name)) is not None:
                    span.set_attribute(attribute, tokens)
            if output.finish_reason:
                span.set_attribute(semconv.FINISH_REASONS, [output.finish_reason])
            if cut := no_answer(output):
                raise cut
        return output

    def _ask(self, messages: list[Any]) -> Output:
        import openai

        request = partial(self._create, model=self.model, messages=messages, **self._settings)
        try:
            body = pacer_for(self._url, self.model).call(request, self._retries).http_response.text
        except openai.APITimeoutError:
            failure = f"did not answer within {self.timeout:g} s"
        except openai.APIConnectionError:
            failure = "cannot be reached"
        except openai.APIStatusError as error:
            code = error.code if _CODE.fullmatch(str(error.code)) and error.code else None
            advice = {401: f": check {self._variable}", 404: ": check the model's name and the base URL"}
            failure = f"answered {error.status_code}" + (f" ({code})" if code else "")
            failure += advice.get(error.status_code, "")
        else:
            try:
                return read_reply(json.loads(self._hidden(body)), self.model)
            except UNREADABLE:
                failure = "sent a reply that is not a chat completion with text or tool calls"
        # Outside the handlers, so that no traceback shows the provider's error.
        raise ModelError(self._hidden(f"{self.model} at {self._url} {failure}"))

    def _hidden(self, words: str) -> str:
        return without_key(words, self._client.api_key)


def _only_its_own(key: str) -> dict[str, Any]:
    """The package adds headers from OPENAI_* variables, which may hold credentials, for any endpoint."""
    import openai

    custom = [
        line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    ]
    names = [name for name in custom if name.lower() not in ("", "authorization")]
    left_out = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *names], openai.Omit())
    return {**left_out, "Authorization": f"Bearer {key}"}
