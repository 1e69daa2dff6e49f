"""Webhooks and their deliveries."""

from typing import Annotated

from fastapi import Depends, Query, Request

from signaldb_core.models import webhooks as models
from signaldb_query.auth.api_keys import context_of, verified
from signaldb_query.http.guard import Offset, api_router, needs
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.webhooks import WebhookManager

router = api_router("webhooks")


def _as_manager(
    request: Request, context: Annotated[Context, Depends(needs(Permission.MANAGE))]
) -> WebhookManager:
    """A webhook outlives its key, so one that was just revoked must not make any."""
    principal = verified(context.service, request.headers, context.principal)
    return WebhookManager(context_of(context.service, principal))


Manager = Annotated[WebhookManager, Depends(_as_manager)]


@router.get("/webhooks")
def list_webhooks(manager: Manager) -> models.WebhookList:
    return manager.listed()


@router.post("/webhooks", status_code=201)
def create_webhook(manager: Manager, new: models.NewWebhook) -> models.WebhookWithSecret:
    return manager.create(new)


@router.get("/webhook")
def get_webhook(manager: Manager, name: str) -> models.Webhook:
    return manager.get(name)


@router.patch("/webhook")
def change_webhook(manager: Manager, name: str, change: models.WebhookChange) -> models.Webhook:
    """Pending deliveries are tried again at once, with the new URL and format."""
    return manager.change(name, change)


@router.delete("/webhook", status_code=204)
def delete_webhook(manager: Manager, name: str) -> None:
    """Its deliveries go too, also the pending ones."""
    manager.delete(name)


@router.post("/webhook/rotate")
def rotate_webhook_secret(
    manager: Manager, name: str, rotation: models.SecretRotation | None = None
) -> models.WebhookWithSecret:
    return manager.rotate_secret(name, rotation or models.SecretRotation())


@router.post("/webhook/test")
def send_webhook_test(manager: Manager, name: str) -> models.Delivery:
    """Sends one message, once, and waits up to 15 seconds to say how that went."""
    return manager.send_test(name)


@router.get("/webhook/deliveries")
def list_webhook_deliveries(
    manager: Manager,
    name: str,
    state: models.DeliveryState | None = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 50,
    offset: Offset = 0,
) -> models.DeliveryList:
    return manager.deliveries(name, state, limit, offset)


@router.post("/webhook/deliveries/retry")
def retry_webhook_delivery(manager: Manager, name: str, id: str) -> models.Delivery:
    """Sends a failed delivery anew, or ends the wait of a pending one."""
    return manager.retry(name, id)
