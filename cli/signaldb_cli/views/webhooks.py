"""Webhooks and their deliveries."""

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, GOOD
from signaldb_cli.tables import Field, number, table
from signaldb_core.models.base import Answer
from signaldb_core.models.webhooks import Delivery, DeliveryList, Webhook, WebhookList, WebhookWithSecret
from signaldb_core.present import formatting

_STYLES = {"delivered": GOOD, "pending": CAUTION, "failed": BAD}


def show(answer: Answer) -> None:
    match answer:
        case WebhookList():
            _show_webhooks(answer.webhooks)
            if not answer.sending:
                output.warn("this server sends no webhooks: its operator has turned that off")
        case WebhookWithSecret():
            output.line(answer.secret)
            unused = " Slack does not need it." if answer.format == "slack" else ""
            output.note(f"This secret signs the messages to {answer.origin}, and is not shown again.{unused}")
            if until := answer.old_secret_expires_at:
                output.note(f"The old one also signs them until {formatting.moment(until)} UTC.")
            output.note(f"Try it: signaldb-cli webhooks test {answer.name}")
        case Webhook():
            _show_webhooks([answer])
        case DeliveryList():
            _show_deliveries(answer.deliveries)
            if answer.next_offset:
                output.note(f"{answer.total - answer.next_offset:,} more: add --offset {answer.next_offset}.")
        case Delivery():
            _show_deliveries([answer])


def _show_webhooks(webhooks: list[Webhook]) -> None:
    if not webhooks:
        output.line("No webhooks.")
    table(
        [
            Field("Webhook", each.name),
            Field("To", each.origin),
            Field("Format", each.format, spare=2),
            Field("Events", ", ".join(event.removeprefix("alert.") for event in each.events), spare=3),
            Field("Agents", ", ".join(each.agents) or "all", spare=1),
            number("Pending", each.pending),
            number("Failed", each.failed),
            Field("State", _state(each)),
        ]
        for each in webhooks
    )


def _state(webhook: Webhook) -> output.Part:
    if not webhook.enabled:
        return "off", CAUTION
    if webhook.last_error:
        return f"failing: {webhook.last_error}", BAD
    return ("working", GOOD) if webhook.last_attempt_at else "untried"


def _show_deliveries(deliveries: list[Delivery]) -> None:
    if not deliveries:
        output.line("No deliveries.")
    table(
        [
            Field("Delivery", each.id),
            Field("Time (UTC)", formatting.moment(each.created_at)),
            Field("Event", each.event),
            Field("State", (each.state, _STYLES[each.state])),
            number("Attempts", each.attempts),
            Field("Error", each.error or ""),
            Field("Alert", each.summary or "", spare=1),
        ]
        for each in deliveries
    )
