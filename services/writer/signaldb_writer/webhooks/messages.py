"""A message's body in each format, and its signature: https://www.standardwebhooks.com."""

import base64
import hmac
import json
import re
from urllib.parse import quote, urlencode

from signaldb_core import __version__
from signaldb_core.present.formatting import shortened
from signaldb_core.times import SECOND, to_datetime
from signaldb_store.webhooks.outbox import ClaimedMessage

_TEST_TEXT = "This is a test. Alerts will arrive here."
_HEADINGS = {
    "alert.firing": "\N{LARGE RED CIRCLE} Firing",
    "alert.resolved": "\N{LARGE GREEN CIRCLE} Resolved",
    "alert.accepted": "\N{MEDIUM WHITE CIRCLE} Accepted",
}
# Slack takes 3,000 in a block, and an escape makes five of one.
_MAX_SLACK_CHARACTERS = 550
# Where a mention, a bare link or a Markdown link would start. Mattermost and its like read those too.
_ACTIVE = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=\])(?=\()|(?<=\bwww)(?=\.)", re.IGNORECASE)


def body_of(message: ClaimedMessage, public_url: str | None) -> bytes:
    links = _links(message, public_url)
    content = _for_slack(message, links) if message.format == "slack" else _standard(message, links)
    return json.dumps(content, separators=(",", ":")).encode()


def headers_of(message: ClaimedMessage, body: bytes, now_ns: int) -> dict[str, str]:
    timestamp = str(now_ns // SECOND)
    signed = f"{message.id}.{timestamp}.".encode() + body
    keys = (base64.b64decode(secret.removeprefix("whsec_")) for secret in message.secrets)
    signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return {
        "Content-Type": "application/json",
        "User-Agent": f"signaldb-evals/{__version__}",
        "Connection": "close",
        "webhook-id": message.id,
        "webhook-timestamp": timestamp,
        "webhook-signature": " ".join(f"v1,{each}" for each in signatures),
    }


def _links(message: ClaimedMessage, public_url: str | None) -> dict[str, str]:
    if not (public_url and (alert := message.alert)):
        return {}
    place = {"tenant": message.tenant_id, "dataset": message.dataset_id}
    links = {"alert": f"{public_url}/evals/alerts?{urlencode(place)}#{quote(alert.id)}"}
    if alert.traces:
        links["traces"] = f"{public_url}{alert.traces_page}&{urlencode(place)}"
    return links


def _standard(message: ClaimedMessage, links: dict[str, str]) -> dict[str, object]:
    return {
        "type": message.event,
        "timestamp": to_datetime(message.created_ns)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z"),
        "data": {
            "tenant": message.tenant_id,
            "dataset": message.dataset_id,
            "webhook": message.line.webhook,
            "alert": message.alert and message.alert.model_dump(mode="json"),
            "links": links,
        },
    }


def _for_slack(message: ClaimedMessage, links: dict[str, str]) -> dict[str, object]:
    """Users' text is only ever in plain text. Markup holds nothing but our own links."""
    told = _TEST_TEXT
    if alert := message.alert:
        by = f" by {alert.accepted_by}" if alert.accepted_by else ""
        told = f"{_HEADINGS[message.event]}{by}: {alert.summary}"
    text = _escaped(_ACTIVE.sub("\N{ZERO WIDTH SPACE}", shortened(told, _MAX_SLACK_CHARACTERS)))
    context: list[dict[str, object]] = [_plain(f"{message.tenant_id} / {message.dataset_id}")]
    context += [
        {"type": "mrkdwn", "text": f"<{_escaped(url)}|Open the {name}>", "verbatim": True}
        for name, url in links.items()
        if len(url) < 2_500
    ]
    return {
        "text": text,  # For notifications.
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [{"type": "section", "text": _plain(text)}, {"type": "context", "elements": context}],
    }


def _plain(text: str) -> dict[str, object]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
