"""Alerts, and the monitors that raise them."""

from pydantic import ValidationError
from starlette.responses import Response

from signaldb_core.errors import BadData
from signaldb_core.models.monitors import MonitorChange
from signaldb_query.operations import monitors
from signaldb_query.operations.context import Permission
from signaldb_web.page_request import PAGE_SIZE, PageRequest

_MUTES = {"1h": "For an hour", "8h": "For 8 hours", "1d": "For a day", "7d": "For a week"}


def show_alerts(page: PageRequest) -> Response:
    offset, agent = page.number("offset"), page.text("agent")
    found = monitors.list_alerts(page.context, agent=agent, limit=PAGE_SIZE, offset=offset)
    return page.render(
        "alerts.html", found=found, watched=monitors.list_monitors(page.context), offset=offset
    )


def show_monitors(page: PageRequest) -> Response:
    watched, offset = monitors.list_monitors(page.context), page.number("offset")
    chosen = [each for each in watched.monitors if page.text("agent") in (None, each.agent)]
    shown = chosen[offset : offset + PAGE_SIZE]
    return page.render(
        "monitors.html", watched=watched, shown=shown, total=len(chosen), offset=offset, mutes=_MUTES
    )


def accept(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    monitors.accept_alert(page.context, page.required("id"))
    return page.go("/evals/alerts", agent=page.text("agent"))


def change(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    mute = page.choice("mute", ("keep", "no", "always", *_MUTES))
    fields = {
        "enabled": page.text("enabled") is not None,
        "min_change": page.text("min_change"),
        "silence": page.text("silence"),
        "muted": None if mute == "keep" else mute != "no",
        "muted_until": f"now+{mute}" if mute in _MUTES else None,
        "relearn": page.text("relearn") is not None,
    }
    try:
        wanted = MonitorChange.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadData(f"`{first['loc'][0]}`: {first['msg'].removeprefix('Value error, ')}") from None
    monitors.change_monitors(page.context, wanted, id=page.required("id"))
    return page.go("/evals/monitors", agent=page.text("agent"), offset=page.number("offset"))
