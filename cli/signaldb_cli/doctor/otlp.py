"""Checks OTLP endpoints with an empty export, which is authorized like any other and stores nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import unquote, urlsplit

from signaldb_cli.doctor.findings import Finding, Status
from signaldb_client.answers import hide
from signaldb_core.models.accounts import WhoAmI
from signaldb_core.present.formatting import shortened
from signaldb_core.remedies import not_installed

Transport = Literal["http", "grpc"]

USUAL_PORTS: dict[Transport, int] = {"http": 4318, "grpc": 4317}
_SECONDS = 5.0
_PREFIX = "OTEL_EXPORTER_OTLP_"
_METHODS = {
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Export:
    transport: Transport
    signal: str
    url: str  # Over HTTP, with the signal's path.
    headers: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class _Failure:
    cause: str
    wants_key: bool = False


def check_endpoints(
    api_url: str, who: WhoAmI, key: str, given: Mapping[Transport, str], environment: Mapping[str, str]
) -> Iterator[Finding]:
    """Those that were given, and those that an exporter here would use; else the usual ports."""
    # An export without its scope would itself be listed among the rejections.
    signals = [signal for signal in _METHODS if f"{signal}:write" in who.scopes]
    headers = {"authorization": f"Bearer {key}", "x-dataset-id": who.dataset}
    configured = [export for signal in _METHODS if (export := _configured(signal, environment))]
    for export in configured:
        yield _check_exporter(export, who)
    if not signals or (configured and not given):
        return
    for transport, url in (given or _usual_endpoints(api_url)).items():
        export = _Export(
            transport=transport,
            signal=signals[0],
            url=_signal_url(transport, url, signals[0]),
            headers=headers,
        )
        yield _finding(f"otlp {transport}", export, _send(export)) if given else _check_guess(export)


def _usual_endpoints(api_url: str) -> dict[Transport, str]:
    api = urlsplit(api_url)
    host = f"[{api.hostname}]" if ":" in (api.hostname or "") else api.hostname
    return {transport: f"{api.scheme}://{host}:{port}" for transport, port in USUAL_PORTS.items()}


def _check_guess(export: _Export) -> Finding:
    """Another program may have the port, so the key only goes to one that asks for a key."""
    failure = _send(replace(export, headers={})) or _Failure("it asks for no key, so it is another program")
    outcome = _send(export) if failure.wants_key else failure
    advice = f"; if the server listens elsewhere, give --otlp-{export.transport}"
    return _finding(f"otlp {export.transport}", export, outcome, "warning", advice)


def _check_exporter(export: _Export, who: WhoAmI) -> Finding:
    """Sends only the exporter's own headers: its endpoint may be anybody's collector."""
    check, failure = f"{export.signal} exporter", _send(export)
    if failure and failure.wants_key and "authorization" not in export.headers:
        advice = f'; unless your code adds one, set {_PREFIX}HEADERS="Authorization=Bearer%20KEY"'
        return _finding(check, export, failure, "warning", advice)
    dataset = export.headers.get("x-dataset-id", who.default_dataset)
    if not failure and "authorization" in export.headers and dataset != who.dataset:
        elsewhere = _Failure(f"it sends to the dataset {dataset}, and this command reads {who.dataset}")
        return _finding(check, export, elsewhere, "warning")
    return _finding(check, export, failure, advice=f"; see {_PREFIX}ENDPOINT, _PROTOCOL and _HEADERS")


def _configured(signal: str, environment: Mapping[str, str]) -> _Export | None:
    def setting(name: str) -> str:
        return (
            environment.get(f"{_PREFIX}{signal.upper()}_{name}") or environment.get(_PREFIX + name, "")
        ).strip()

    if not (url := setting("ENDPOINT")):
        return None
    # SDKs differ in their default protocol, so the port is the best guide.
    protocol = setting("PROTOCOL") or ("grpc" if url.rstrip("/").endswith(":4317") else "http")
    transport: Transport = "grpc" if protocol == "grpc" else "http"
    if not environment.get(f"{_PREFIX}{signal.upper()}_ENDPOINT"):
        url = _signal_url(transport, url, signal)
    if transport == "grpc" and "://" not in url and setting("INSECURE").lower() == "true":
        url = f"http://{url}"
    pairs = (pair.partition("=") for pair in setting("HEADERS").split(",") if "=" in pair)
    headers = {unquote(name).strip().lower(): unquote(value).strip() for name, _, value in pairs}
    return _Export(transport=transport, signal=signal, url=url, headers=headers)


def _signal_url(transport: Transport, url: str, signal: str) -> str:
    return f"{url.rstrip('/')}/v1/{signal}" if transport == "http" else url


def _finding(
    check: str, export: _Export, failure: _Failure | None, status: Status = "problem", advice: str = ""
) -> Finding:
    scheme, slashes, rest = export.url.rpartition("://")
    where = scheme + slashes + rest.rpartition("@")[2].partition("?")[0]
    if failure is None:
        return Finding(check=check, status="ok", message=f"{where} accepts exports")
    cause = failure.cause
    for value in export.headers.values():
        cause = hide(cause, value.removeprefix("Bearer "))
    return Finding(check=check, status=status, message=f"{where}: {shortened(cause, 200)}{advice}")


def _send(export: _Export) -> _Failure | None:
    if not all(
        f"{name}{value}".isascii() and f"{name}{value}".isprintable()
        for name, value in export.headers.items()
    ):
        return _Failure("a header holds a line break or a non-ASCII character")
    try:
        return _post(export) if export.transport == "http" else _call(export)
    except ValueError:
        return _Failure("the address or a header is malformed")
    except ModuleNotFoundError as error:
        return _Failure(f"not checked: {not_installed(error)}")


def _post(export: _Export) -> _Failure | None:
    import httpx

    headers = {**export.headers, "content-type": "application/json"}
    try:
        local = httpx.URL(export.url).host in ("localhost", "127.0.0.1", "::1")
        answer = httpx.post(export.url, content=b"{}", headers=headers, timeout=_SECONDS, trust_env=not local)
    except (httpx.RemoteProtocolError, httpx.ReadError):
        return _Failure("it does not speak HTTP/1.1: is this the gRPC port, or does it need https?")
    except (httpx.RequestError, httpx.InvalidURL) as error:
        return _Failure(f"cannot reach it: {error or type(error).__name__}")
    try:
        body = answer.json() if answer.content else {}
    except ValueError:
        body = None
    if answer.is_success:
        return None if isinstance(body, dict) else _Failure("it answers, but not in OTLP")
    said = body.get("message") if isinstance(body, dict) else None
    if answer.status_code in (404, 405):
        said = "is this the API's port, or is the path wrong?"
    status = f"{answer.status_code} {answer.reason_phrase}".rstrip()
    return _Failure(f"{status}: {said}" if said else status, wants_key=answer.status_code == 401)


def _call(export: _Export) -> _Failure | None:
    import grpc

    address = urlsplit(export.url if "://" in export.url else f"//{export.url}")
    target = address.netloc.rpartition("@")[2]
    options = [("grpc.enable_http_proxy", address.hostname not in ("localhost", "127.0.0.1", "::1"))]
    # As in the SDKs, only `http://` turns TLS off.
    with (
        grpc.insecure_channel(target, options)
        if address.scheme == "http"
        else grpc.secure_channel(target, grpc.ssl_channel_credentials(), options)
    ) as channel:
        try:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_METHODS[export.signal])
            call(b"", _SECONDS, tuple(export.headers.items()))
        except grpc.RpcError as error:
            code, cause = error.code(), (error.details() or "").rpartition("last error: ")[2]
            if not address.scheme and code == grpc.StatusCode.UNAVAILABLE:
                cause = f"without TLS, write http://{target} ({cause})"
            return _Failure(f"{code.name}: {cause}", wants_key=code == grpc.StatusCode.UNAUTHENTICATED)
    return None
