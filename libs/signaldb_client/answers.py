"""Turning what came back into a model or an error, whoever sent it: the server, a proxy or a stranger."""

import re
from contextlib import suppress
from typing import TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from signaldb_core import errors
from signaldb_core.errors import Problem, SignalDBError
from signaldb_core.models.base import ErrorBody

Model = TypeVar("Model", bound=BaseModel)

PROTOBUF = "application/x-protobuf"

_KINDS = [kind for kind in SignalDBError.__subclasses__() if kind.status != SignalDBError.status]
_BY_TYPE = {kind.error_type: kind for kind in _KINDS}
_BY_STATUS = {kind.status: kind for kind in reversed(_KINDS)} | {502: errors.Unavailable}
_MAX_QUOTED = 200
# Hiding anything shorter would garble ordinary words.
_SHORTEST_SECRET = 8


def hide(text: str, key: str | None) -> str:
    return text.replace(key, "[key]") if key and len(key) >= _SHORTEST_SECRET else text


def read_model(response: httpx.Response, model: type[Model], url: str) -> Model:
    try:
        return model.model_validate_json(response.content)
    except ValidationError as error:
        first = error.errors()[0]
    if first["type"] == "json_invalid":
        raise not_the_api(url)
    place = ".".join(map(str, first["loc"])) or "the answer"
    raise SignalDBError(
        f"{url} sent an answer that this client cannot read ({place}: {first['msg']}); "
        "check the URL, and that client and server are of the same release"
    )


def not_the_api(url: str) -> SignalDBError:
    return SignalDBError(f"{url} did not answer in JSON; check that the URL is that of the SignalDB API")


def read_error(response: httpx.Response, url: str, key: str | None) -> SignalDBError:
    status = response.status_code
    header = response.headers.get("retry-after", "")
    retry_after = float(header) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", header) else None
    try:
        body = ErrorBody.model_validate_json(response.content)
    except ValidationError:
        message = f"{url} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        return _BY_STATUS.get(status, SignalDBError)(
            message + _foreign_cause(response, key), retry_after=retry_after
        )
    if retry_after is None and body.retry_after_ms is not None:
        retry_after = max(body.retry_after_ms, 0) / 1000
    kind = _BY_TYPE.get(body.error_type) or _BY_STATUS.get(status, SignalDBError)
    details = [Problem(reason=hide(d.reason, key), row=d.row, column=d.column) for d in body.details]
    return kind(hide(body.error, key), details=details, retry_after=retry_after)


def _foreign_cause(response: httpx.Response, key: str | None) -> str:
    if 300 <= response.status_code < 400:
        target = hide(response.headers.get("location", "elsewhere"), key)[:_MAX_QUOTED]
        return f", pointing to {target}; redirects are not followed, so give the server's final URL"
    if response.status_code in (404, 405):
        return "; check that the URL is that of the SignalDB API"
    if response.headers.get("content-type") == PROTOBUF:
        with suppress(Exception):  # It may not decode, and protobuf may not be installed.
            from google.rpc.status_pb2 import Status

            return ": " + hide(Status.FromString(response.content).message, key)[:_MAX_QUOTED]
    if response.headers.get("content-type", "").startswith("text/plain") and response.text.strip():
        return ": " + " ".join(hide(response.text, key).split())[:_MAX_QUOTED]
    return ""
