"""Every setting of `signaldb`. docs/configuration.md is the reference."""

import ipaddress
import re
import ssl
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    Field,
    FilePath,
    model_validator,
)
from pydantic_settings import NoDecode

from signaldb_core.access import ROLES, AccessRule
from signaldb_core.models.live import PROVIDERS
from signaldb_writer.settings import Duration, WriterSettings
from signaldb_writer.webhooks.addresses import AllowedHost

Role = Literal["acceptor", "writer", "query"]
Listener = Literal["api", "otlp_http", "otlp_grpc", "writer"]

_T = TypeVar("_T")


def _split(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _writer_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_bare = url.rstrip("/") in (f"grpc://{parts.netloc}", f"grpcs://{parts.netloc}")
        if is_bare and "@" not in url and parts.hostname and parts.port:
            parts.hostname.encode("idna")
            return url
    raise ValueError("write each like grpc://writer:4319, or grpcs://writer:4319 for TLS")


def _origin(origin: str) -> str:
    """As a browser sends it."""
    origin = origin.lower().removesuffix("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://(?:[a-z0-9._-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?", origin):
        raise ValueError("write each like https://agents.example.com, with no path or wildcard")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _key(key: str) -> str:
    key = key.strip()  # A secret made from a file ends in a newline.
    if not (key and key.isascii() and key.isprintable()):
        raise ValueError("use printable ASCII characters, as it travels in a header")
    return key


def _public_url(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("write it like https://evals.example.com")
    return _origin(url)


def _trace_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^/\s{}]+/\S*", url) or "{trace_id}" not in url:
        raise ValueError("write it like https://jaeger.example.com/trace/{trace_id}")
    return url


def _allowed_host(text: str) -> str:
    AllowedHost.parse(text)
    return text


def _authorities(path: Path) -> Path:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError:
        raise ValueError("give a readable file of PEM certificates") from None
    return path


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _endpoint(entry: str) -> str:
    found = re.fullmatch(r"[A-Za-z0-9][\w .-]{0,39}=(https?://[^\s@?#/][^\s@?#]*)", entry)
    with suppress(ValueError):
        if entry in PROVIDERS or (found and (parts := urlsplit(found[1])).hostname and parts.port != 0):
            return entry
    raise ValueError(f"write each like local=http://localhost:8080/v1, or as one of {', '.join(PROVIDERS)}")


def _issuer(url: str) -> str:
    """Over plain HTTP, anyone on the way could stand in for the provider."""
    parts = urlsplit(url)
    is_local = _is_loopback(parts.hostname)
    if parts.scheme not in ("https", *["http"] * is_local) or not parts.hostname or set(url) & set("?#@ "):
        raise ValueError(
            "write it as the provider does, like https://login.example.com; http is for loopback"
        )
    return url


def _split_rules(value: object) -> object:
    """A group's name may hold commas, so only one after a role separates two rules."""
    if not isinstance(value, str):
        return value
    return [
        rule for rule in re.sub(rf"(:(?:{'|'.join(ROLES)}))\s*,", "\\1\n", value).splitlines() if rule.strip()
    ]


def _rule(rule: object) -> object:
    if not isinstance(rule, str):
        return rule
    value = r"(?:(?!,\s*(?:group|domain|email):).)+"  # Else a misspelt rule would swallow the next.
    form = rf"(group|domain|email):({value})=([A-Za-z0-9_-]{{1,64}}):({'|'.join(ROLES)})"
    found = re.fullmatch(form, rule.strip())
    if not found or (
        found[1] != "group" and ("*" in found[2] or found[2].count("@") != (found[1] == "email"))
    ):
        raise ValueError(
            "write each like group:ml-team=TENANT:editor, domain:example.com=TENANT:viewer"
            f" or email:ana@example.com=TENANT:admin, with one of the roles {', '.join(ROLES)}"
        )
    value = found[2] if found[1] == "group" else found[2].encode().lower().decode()
    return {"kind": found[1], "value": value, "tenant": found[3], "role": found[4]}


_List = Annotated[tuple[_T, ...], NoDecode, BeforeValidator(_split)]
_Port = Annotated[int, Field(ge=0, le=65535)]


class AcceptorSettings(BaseModel, extra="forbid", frozen=True):
    """The `[acceptor]` section of the configuration."""

    max_request_body_bytes: ByteSize = Field(default=ByteSize(64 << 20), gt=0, le=1 << 30)


class TlsSettings(BaseModel, extra="forbid", frozen=True):
    """The `[tls]` section: our certificate, the listeners that use it, and whom to trust."""

    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    listeners: _List[Listener] = get_args(Listener)
    ca_file: FilePath | None = None

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("give both cert_file and key_file, or neither")
        return self

    def covers(self, listener: Listener) -> bool:
        return self.cert_file is not None and listener in self.listeners


class OidcSettings(BaseModel, extra="forbid", frozen=True):
    """The `[oidc]` section: single sign-on through an OpenID Connect provider."""

    issuer: Annotated[str, AfterValidator(_issuer)] | None = None
    client_id: str | None = None
    client_secret: Annotated[str, AfterValidator(_key)] | None = Field(default=None, repr=False)
    name: str = "single sign-on"
    scopes: _List[str] = ("email", "profile")
    groups_claim: str = "groups"
    rules: Annotated[
        tuple[Annotated[AccessRule, BeforeValidator(_rule)], ...], NoDecode, BeforeValidator(_split_rules)
    ] = ()
    recheck_after: Annotated[Duration, Field(ge=timedelta(minutes=1))] = timedelta(days=1)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.issuer or self.client_id or self.rules) and not (self.issuer and self.client_id):
            raise ValueError("give both issuer and client_id")
        return self


class WebhookSettings(BaseModel, extra="forbid", frozen=True):
    """The `[webhooks]` section: whether writers send them, and where besides public addresses."""

    enabled: bool = True
    allowed_hosts: _List[Annotated[str, AfterValidator(_allowed_host)]] = ()
    ca_file: Annotated[Path, AfterValidator(_authorities)] | None = None


class TraceLinkSettings(BaseModel, extra="forbid", frozen=True):
    """The `[trace_link]` section: where else people can open a trace, such as in Jaeger or Tempo."""

    url: Annotated[str, AfterValidator(_trace_url)] | None = None
    name: str = Field(default="the trace viewer", min_length=1, max_length=40)


class LiveSettings(BaseModel, extra="forbid", frozen=True):
    """The `[live]` section: whether visitors may run a live check, and where their keys then go."""

    enabled: bool | None = None
    endpoints: _List[Annotated[str, AfterValidator(_endpoint)]] = Field(
        default=tuple(PROVIDERS), min_length=1
    )


class Settings(BaseModel, extra="forbid", frozen=True):
    """Holds only what it is given. `load_settings` is what reads the environment and a file."""

    roles: _List[Role] = Field(default=get_args(Role), min_length=1)
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Path("signaldb-data")
    database_url: str | None = Field(default=None, repr=False)
    duckdb_memory_bytes: ByteSize = Field(default=ByteSize(512 << 20), ge=128 << 20, le=1 << 50)
    host: str = Field(default="127.0.0.1", min_length=1)
    port: _Port = 3000
    otlp_http_port: _Port = 4318
    otlp_grpc_port: _Port = 4317
    writer_port: _Port = 4319
    writer_urls: _List[Annotated[str, AfterValidator(_writer_url)]] = ()
    admin_key: Annotated[str, AfterValidator(_key)] | None = Field(default=None, repr=False)
    cluster_key: Annotated[str, Field(min_length=16), AfterValidator(_key)] | None = Field(
        default=None, repr=False
    )
    public_url: Annotated[str, AfterValidator(_public_url)] | None = None
    mcp_allowed_origins: _List[Annotated[str, AfterValidator(_origin)]] = ()
    drain_timeout: Duration = timedelta(seconds=20)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    acceptor: AcceptorSettings = AcceptorSettings()
    writer: WriterSettings = WriterSettings()
    tls: TlsSettings = TlsSettings()
    oidc: OidcSettings = OidcSettings()
    webhooks: WebhookSettings = WebhookSettings()
    trace_link: TraceLinkSettings = TraceLinkSettings()
    live: LiveSettings = LiveSettings()

    @model_validator(mode="after")
    def _roles_can_work(self) -> Self:
        split = set(self.roles) != set(get_args(Role))
        if self.database_url is None and (split or self.writer_urls):
            raise ValueError(
                "the embedded store serves one process with all roles: "
                "drop --role and --writer-url, or give --database-url for Postgres"
            )
        if "writer" not in self.roles and not self.writer_urls:
            raise ValueError("without the writer role, say where the writers are with --writer-url")
        if self.cluster_key is None and (self.writer_urls or set(self.roles) == {"writer"}):
            raise ValueError("separate processes need a shared secret: set SIGNALDB_CLUSTER_KEY on each")
        return self

    @property
    def live_endpoints(self) -> dict[str, str]:
        """By name, and empty if the live check is off. A public URL shows that a proxy lets others in."""
        is_local = _is_loopback(self.host) and _is_loopback(
            urlsplit(self.public_url or "//localhost").hostname
        )
        if not (is_local if self.live.enabled is None else self.live.enabled):
            return {}
        entries = (each.partition("=") for each in self.live.endpoints)
        return {name: url or PROVIDERS[name] for name, _, url in entries}

    @property
    def ports(self) -> dict[Listener, int]:
        """The listeners that these roles open."""
        ports: dict[Listener, int] = {}
        if "query" in self.roles or "writer" in self.roles:
            ports["api"] = self.port
        if "acceptor" in self.roles:
            ports |= {"otlp_http": self.otlp_http_port, "otlp_grpc": self.otlp_grpc_port}
        if "writer" in self.roles and self.cluster_key and self.database_url:
            ports["writer"] = self.writer_port
        return ports
