"""Settings: where a dataset's alerts are sent, and what became of each message."""

from starlette.responses import Response

from signaldb_core.errors import Invalid
from signaldb_core.files.eval_sets import checked
from signaldb_core.models.webhooks import (
    ALERT_EVENTS,
    DeliveryState,
    NewWebhook,
    SecretRotation,
    WebhookChange,
)
from signaldb_query.operations.webhooks import WebhookManager
from signaldb_web.page_request import PAGE_SIZE, PageRequest

_LIST, _ONE = "/settings/webhooks", "/settings/webhook"
_STATES: dict[str, DeliveryState | None] = {"all": None, "pending": "pending", "failed": "failed"}


def show_list(page: PageRequest) -> Response:
    listed = WebhookManager(page.context).listed()
    return page.render("settings/webhooks.html", listed=listed, events=ALERT_EVENTS)


def show(page: PageRequest) -> Response:
    manager, name, offset = WebhookManager(page.context), page.required("name"), page.number("offset")
    state = page.choice("state", list(_STATES))
    return page.render(
        "settings/webhook.html",
        webhook=manager.get(name),
        sent=manager.deliveries(name, _STATES[state], PAGE_SIZE, offset),
        state=state,
        offset=offset,
        events=ALERT_EVENTS,
    )


def create(page: PageRequest) -> Response:
    manager = WebhookManager(page.context)
    made = manager.create(checked(NewWebhook, _fields(page) | {"name": page.text("name")}))
    return page.render("settings/new_secret.html", webhook=made)


def change(page: PageRequest) -> Response:
    manager, name = WebhookManager(page.context), page.required("name")
    manager.change(name, checked(WebhookChange, _fields(page) | {"enabled": bool(page.text("enabled"))}))
    return page.go(_ONE, name=name, done="changed")


def rotate(page: PageRequest) -> Response:
    manager = WebhookManager(page.context)
    rotation = checked(SecretRotation, {"grace_seconds": page.text("grace_seconds")})
    return page.render(
        "settings/new_secret.html", webhook=manager.rotate_secret(page.required("name"), rotation)
    )


def send_test(page: PageRequest) -> Response:
    manager, name = WebhookManager(page.context), page.required("name")
    return page.go(_ONE, name=name, done=manager.send_test(name).state)


def retry(page: PageRequest) -> Response:
    manager, name = WebhookManager(page.context), page.required("name")
    manager.retry(name, page.required("id"))
    return page.go(_ONE, name=name, done="retried")


def delete(page: PageRequest) -> Response:
    WebhookManager(page.context).delete(page.required("name"))
    return page.go(_LIST, done="deleted")


def _fields(page: PageRequest) -> dict[str, object]:
    if not (events := [each for each in ALERT_EVENTS if page.text(each)]):
        raise Invalid("choose at least one event")
    agents = [line.strip() for line in (page.text("agents") or "").splitlines() if line.strip()]
    return {"url": page.text("url"), "format": page.text("format"), "events": events, "agents": agents}
