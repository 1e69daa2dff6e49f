"""Templates and static files, and the headers that go with them."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from inspect import getmembers, isfunction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from signaldb_core.models.runs import as_reference
from signaldb_core.present import alerts, formatting, judges, moves, reviews, run_states
from signaldb_core.present.policies import policy_name
from signaldb_core.text import clean
from signaldb_core.variants import params_of, split_version
from signaldb_query.operations.context import Permission
from signaldb_web.advice import advised

if TYPE_CHECKING:
    from jinja2 import Environment

_FOLDER = Path(__file__).parent
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

# No inline script or style, so charts are drawn with SVG attributes alone.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def render(request: Request, template: str, values: Mapping[str, Any], status: int = 200) -> Response:
    theme = request.cookies.get("signaldb_theme")
    html = (
        _templates().get_template(template).render(values, theme=theme if theme in ("light", "dark") else "")
    )
    return HTMLResponse(clean(html), status, HEADERS)


async def static_file(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _static():
        return Response(status_code=404)
    # During an upgrade, another process's page may ask for a version that this one does not have.
    is_ours = request.path_params["version"] == _static_version()
    keep = "public, max-age=31536000, immutable" if is_ours else "no-store"
    return Response(_static()[name], 200, HEADERS | {"Cache-Control": keep}, _MEDIA_TYPES[Path(name).suffix])


@cache
def _static() -> dict[str, bytes]:
    paths = sorted(_FOLDER.glob("static/*"))
    return {path.name: path.read_bytes() for path in paths if path.suffix in _MEDIA_TYPES}


@cache
def _static_version() -> str:
    return sha256(b"".join(_static().values())).hexdigest()[:12]


def _ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if not -60 < seconds < 30 * 86_400:
        return f"{time:%Y-%m-%d}"
    for length, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= length:
            return f"{formatting.count(int(seconds // length), unit)} ago"
    return "just now"


def _stretch(start: str, end: str) -> str:
    """A time range in few words. Times in UTC lose their seconds, and the second one a repeated date."""
    first, last = (
        re.sub(r"^([-0-9]{10})T([0-9]{2}:[0-9]{2})[:.0-9]*(Z|\+00:00)$", r"\1 \2", each)
        for each in (start, end)
    )
    if first != start and last != end:
        return f"{first} to {last.removeprefix(first[:11])} UTC"
    return f"{first} to {last}"


def _clipped(text: str, limit: int) -> str:
    """Unlike `formatting.shortened`, keeps the line breaks."""
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit:,} more characters]"


@cache
def _templates() -> "Environment":
    import jinja2

    from signaldb_web import marks
    from signaldb_web.word_diff import word_diff

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    # Every number format is a filter, but Jinja has a `count` of its own.
    formats = dict(getmembers(formatting, isfunction))
    formats["counted"] = formats.pop("count")
    templates.filters |= formats | {"ago": _ago, "clipped": _clipped, "reference": as_reference}
    templates.filters |= {"state": run_states.state_of, "gaps": run_states.gaps_of}
    templates.filters |= {"advised": advised, "policy_name": policy_name, "reviewed": reviews.summary}
    templates.filters["unlabelled"] = lambda version: split_version(version)[0]
    templates.filters["params"] = params_of
    templates.filters["first"] = lambda items: next(iter(items), None)  # Jinja's own fails on none.
    templates.globals |= {"mark": marks.mark, "cell": marks.cell, "moves": moves, "Permission": Permission}
    templates.globals |= {"word_diff": word_diff, "judges": judges, "notes_on_reviews": reviews.notes_of}
    templates.globals["stretch"] = _stretch
    templates.globals["alert_words"] = alerts
    templates.globals["static"] = lambda name: f"/static/{_static_version()}/{name}"
    return templates
