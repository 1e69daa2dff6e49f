"""Webhooks, for a key with `tenant:manage`."""

from collections.abc import Sequence

from signaldb_client.connection import Connection
from signaldb_core.models.webhooks import Delivery, DeliveryList, Webhook, WebhookList, WebhookWithSecret


class WebhookCalls(Connection):
    """The methods of `Client` for webhooks and their deliveries."""

    def webhooks(self) -> WebhookList:
        return self._call(WebhookList, "GET", "/webhooks")

    def webhook(self, name: str) -> Webhook:
        return self._call(Webhook, "GET", "/webhook", {"name": name})

    def create_webhook(
        self,
        name: str,
        url: str,
        *,
        format: str | None = None,
        events: Sequence[str] | None = None,
        agents: Sequence[str] | None = None,
    ) -> WebhookWithSecret:
        """`format` is `standard` or `slack`. By default it gets every event of every agent."""
        body = _given(name=name, url=url, format=format, events=events, agents=agents)
        return self._call(WebhookWithSecret, "POST", "/webhooks", body=body)

    def change_webhook(
        self,
        name: str,
        *,
        url: str | None = None,
        format: str | None = None,
        events: Sequence[str] | None = None,
        agents: Sequence[str] | None = None,
        enabled: bool | None = None,
    ) -> Webhook:
        """What is not given stays. An empty `agents` stands for all."""
        body = _given(url=url, format=format, events=events, agents=agents, enabled=enabled)
        return self._call(Webhook, "PATCH", "/webhook", {"name": name}, body, repeatable=True)

    def delete_webhook(self, name: str) -> None:
        self._delete("/webhook", {"name": name})

    def rotate_webhook_secret(self, name: str, *, grace_seconds: int | None = None) -> WebhookWithSecret:
        """The old secret also signs for `grace_seconds`, by default a day."""
        body = _given(grace_seconds=grace_seconds)
        return self._call(WebhookWithSecret, "POST", "/webhook/rotate", {"name": name}, body)

    def test_webhook(self, name: str) -> Delivery:
        """Send one message, and wait to learn how that went."""
        return self._call(Delivery, "POST", "/webhook/test", {"name": name})

    def webhook_deliveries(
        self, name: str, *, state: str | None = None, limit: int | None = None, offset: int | None = None
    ) -> DeliveryList:
        """Newest first. `state` is `pending`, `delivered` or `failed`."""
        params = {"name": name, "state": state, "limit": limit, "offset": offset}
        return self._call(DeliveryList, "GET", "/webhook/deliveries", params)

    def retry_delivery(self, name: str, delivery_id: str) -> Delivery:
        """Send a failed delivery anew, or end the wait of a pending one."""
        return self._call(Delivery, "POST", "/webhook/deliveries/retry", {"name": name, "id": delivery_id})


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
