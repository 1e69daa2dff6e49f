"""How each refusal is told to an exporter, on either transport."""

from datetime import timedelta
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from signaldb_core.errors import BadData, SignalDBError


class UnsupportedType(BadData):
    """The export's content type or encoding is not one that we read."""

    status, error_type = 415, "unsupported_type"


_CODES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


def code_of(error: SignalDBError) -> grpc.StatusCode:
    return _CODES.get(
        error.status, grpc.StatusCode.INVALID_ARGUMENT if error.status < 500 else grpc.StatusCode.UNAVAILABLE
    )


def retry_info(seconds: float) -> Any:
    return RetryInfo(retry_delay=timedelta(seconds=seconds))


def status_of(error: SignalDBError) -> Any:
    """A `google.rpc.Status`. Only its RetryInfo tells "slow down" from "too large", which share a code."""
    status = Status(code=code_of(error).value[0], message=str(error))
    if error.retry_after is not None:
        status.details.add().Pack(retry_info(error.retry_after))
    return status
