"""One signed-in request: what it asks for, and the links that lead on from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import punctuation
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import Response

from signaldb_core.errors import BadData
from signaldb_core.lazy import lazy
from signaldb_query.auth import sessions
from signaldb_query.auth.sign_ins import SignIn
from signaldb_query.operations import monitors
from signaldb_query.operations.context import Context, Permission
from signaldb_web.rendering import HEADERS, render

PAGE_SIZE = 50
RANGES = {
    "now-24h": "Last 24 hours",
    "now-7d": "Last 7 days",
    "now-30d": "Last 30 days",
    "now-90d": "Last 90 days",
    "now-365d": "Last 12 months",
}
# Sent by our own scripts, which want a part of a page where a form would get a whole one.
SCRIPT_HEADER = "x-csrf-token"

# These say how a page was reached, so its links do not keep them.
_PASSING = ("offset", "cursor", "done", "added", "skipped", "matches", "edit", "answered")

_Choice = TypeVar("_Choice", bound=str)
Value = str | int | list[str] | None


def address(path: str, params: Mapping[str, Value]) -> str:
    query = urlencode({name: each for name, each in params.items() if each not in (None, "", 0)}, doseq=True)
    return f"{path}?{query}" if query else path


def redirect(request: Request, url: str) -> Response:
    headers = HEADERS | {"Location": quote(url, safe=punctuation)}
    return Response(None, 204 if SCRIPT_HEADER in request.headers else 303, headers)


@dataclass(frozen=True, kw_only=True)
class PageRequest:
    """What a view is given. Templates have it as `page`."""

    request: Request
    context: Context
    sign_in: SignIn
    sign_ins: Sequence[SignIn]  # One for each tenant that the browser is signed in to.
    form: Mapping[str, str] = field(default_factory=dict)
    file: bytes = b""

    def text(self, name: str) -> str | None:
        """A field of the form, else of the URL. Empty is absent."""
        return self.form.get(name, self.request.query_params.get(name)) or None

    def required(self, name: str) -> str:
        if (text := self.text(name)) is None:
            raise BadData(f"`{name}` is missing")
        return text

    def choice(self, name: str, choices: Sequence[_Choice]) -> _Choice:
        """The first is the default."""
        text = self.text(name)
        for choice in choices:
            if text in (None, choice):
                return choice
        raise BadData(f"`{name}` must be one of {', '.join(choices)}")

    def number(self, name: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text := self.text(name) or "0"):
            raise BadData(f"`{name}` must be a whole number, from 0 to 999999999")
        return int(text)

    def window(self, start: str) -> tuple[str, str]:
        return self.text("from") or start, self.text("to") or "now"

    def can(self, permission: Permission) -> bool:
        """Only for choosing what to offer: the operation checks for itself."""
        return self.context.can(permission)

    def firing_alerts(self) -> int:
        """For the navigation."""
        return monitors.count_unmuted(self.context) if self.can(Permission.READ_RESULTS) else 0

    @property
    def form_token(self) -> str:
        return sessions.form_token(sessions.token_of(self.request))

    @property
    def otlp_ports(self) -> Mapping[str, int]:
        ports: Mapping[str, int] = self.request.app.state.otlp_ports()
        return ports

    @property
    def place(self) -> dict[str, Value]:
        """The tenant travels in every link, so that a sign-in in another tab cannot change this one's."""
        principal = self.context.principal
        return {
            "tenant": principal.tenant_id,
            "dataset": None if principal.dataset_id == self.sign_in.datasets[0] else principal.dataset_id,
        }

    @lazy
    def state(self) -> dict[str, Value]:
        asked = {name: value for name, value in self.request.query_params.items() if name not in _PASSING}
        runs = self.request.query_params.getlist("run")  # A ranking has many.
        return {**asked, **({"run": runs} if runs[1:] else {}), **self.place}

    def url(self, path: str, /, **params: Value) -> str:
        return address(path, self.place | params)

    def here(self, path: str | None = None, /, **changes: Value) -> str:
        """This page, or another with this one's state, with some of that changed."""
        return address(path or self.request.url.path, self.state | changes)

    def action(self, path: str, /, **params: Value) -> str:
        """Where a form goes. A write always names its place."""
        principal = self.context.principal
        return address(path, {**params, "tenant": principal.tenant_id, "dataset": principal.dataset_id})

    def go(self, path: str, /, **params: Value) -> Response:
        return redirect(self.request, self.url(path, **params))

    def render(self, template: str, /, *, status: int = 200, **values: Any) -> Response:
        shared = {"page": self, "url": self.url, "here": self.here, "ranges": RANGES, "page_size": PAGE_SIZE}
        return render(self.request, template, values | shared, status)
