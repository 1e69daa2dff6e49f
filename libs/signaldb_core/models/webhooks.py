"""Webhooks: the addresses that are told of a dataset's alerts, and what was sent to them."""

import ipaddress
import re
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from signaldb_core.models.accounts import GRACE_SECONDS, ID_PATTERN, MAX_GRACE_SECONDS
from signaldb_core.models.base import Answer, Moment, Request, Text

MAX_WEBHOOKS = 50  # For each tenant.

AlertEvent = Literal["alert.firing", "alert.resolved", "alert.accepted"]
ALERT_EVENTS: tuple[AlertEvent, ...] = get_args(AlertEvent)
TEST_EVENT = "webhook.test"
WebhookFormat = Literal["standard", "slack"]
DeliveryState = Literal["pending", "delivered", "failed"]

_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?!0x[0-9a-f]*\.?$)(?![0-9]+\.?$)[a-z0-9_-]{1,63}\.?")


def is_host(host: str) -> bool:
    """A name or an address in lower case. Not `0x7f.1` or `2130706433`, which programs read differently."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return len(host) <= 253 and bool(_HOST_NAME.fullmatch(host))
    return "%" not in host


def _checked_url(url: str) -> str:
    """No error quotes it, since it may be a secret."""
    url = url.strip()
    if not re.fullmatch(r"[!-\[\]-~]*", url):
        raise ValueError("write it in ASCII, without spaces or `\\`: use %-escapes, and a host's xn-- form")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.port != 0 and is_host(parts.hostname or "")
    except ValueError:
        usable = False
    if not usable or "#" in url:
        raise ValueError("write it like https://hooks.example.com/alerts")
    if "@" in parts.netloc:
        raise ValueError(
            "it must not hold a user or password: check the signature, or put a token in its path"
        )
    return url


def origin_of(url: str) -> str:
    """All of a webhook's URL that is ever shown."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.lower()}"


_Url = Annotated[str, Field(max_length=2048), AfterValidator(_checked_url)]
_Events = Annotated[list[AlertEvent], Field(min_length=1, max_length=len(ALERT_EVENTS))]
_Agents = Annotated[list[Annotated[Text, Field(min_length=1, max_length=256)]], Field(max_length=50)]


class NewWebhook(Request):
    """Where to send alerts, and which."""

    name: str = Field(pattern=ID_PATTERN)
    url: _Url
    format: WebhookFormat | None = Field(
        default=None, description="By default `slack` for hooks.slack.com, and else `standard`."
    )
    events: _Events = list(ALERT_EVENTS)
    agents: _Agents = Field(default=[], description="Only these agents' alerts. With none, all.")


class WebhookChange(Request):
    """What is left out stays as it is."""

    url: _Url | None = None
    format: WebhookFormat | None = None
    events: _Events | None = None
    agents: _Agents | None = None
    enabled: bool | None = Field(default=None, description="Turning it off fails its pending deliveries.")


class SecretRotation(Request):
    """How a webhook's secret is replaced."""

    grace_seconds: int = Field(
        default=GRACE_SECONDS, ge=0, le=MAX_GRACE_SECONDS, description="How long the old secret also signs."
    )


class Webhook(Answer):
    """A destination, without its secrets."""

    name: str
    origin: str = Field(description="The scheme and host of its URL. The rest is never shown.")
    format: WebhookFormat
    events: list[str]
    agents: list[str]
    enabled: bool
    created_at: Moment
    updated_at: Moment
    old_secret_expires_at: Moment | None = None
    pending: int = Field(default=0, description="Alerts' messages that have yet to arrive.")
    failed: int = Field(default=0, description="Those that were given up, and can be sent again.")
    last_attempt_at: Moment | None = None
    last_error: str | None = Field(default=None, description="Null if the last attempt succeeded.")


class WebhookWithSecret(Webhook):
    """A webhook that was just made or rotated."""

    secret: str = Field(repr=False, description="Verifies its messages. It is not shown again.")


class WebhookList(Answer):
    """A dataset's webhooks, by name."""

    webhooks: list[Webhook]
    sending: bool = Field(default=True, description="False if the server's operator has turned sending off.")


class Delivery(Answer):
    """One message to one webhook."""

    id: str = Field(description="Its `webhook-id`, which is the same in every attempt.")
    event: str
    alert_id: str | None
    summary: str | None
    state: DeliveryState
    attempts: int
    created_at: Moment
    last_attempt_at: Moment | None
    next_attempt_at: Moment | None = Field(description="At the earliest: it waits for those before it.")
    status: int | None = Field(description="The HTTP status of the last attempt, if it got one.")
    error: str | None


class DeliveryList(Answer):
    """A webhook's recent deliveries, newest first."""

    deliveries: list[Delivery]
    total: int
    next_offset: int | None = None
