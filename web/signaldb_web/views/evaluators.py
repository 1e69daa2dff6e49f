"""The evaluators, and how their results are read."""

from starlette.responses import Response

from signaldb_core.errors import Invalid
from signaldb_core.files.eval_sets import checked
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.scoring.pass_rule import DEFAULT_RULE
from signaldb_query.operations.context import Permission
from signaldb_query.operations.overviews import evaluators, settings
from signaldb_web.page_request import PAGE_SIZE, PageRequest


def show(page: PageRequest) -> Response:
    start, end = page.window("now-30d")
    edited = page.text("edit") if page.can(Permission.WRITE_EVALS) else None
    return page.render(
        "evaluators.html",
        evaluators=evaluators.list_evaluators(page.context, start=start, end=end).evaluators,
        offset=page.number("offset"),
        step=PAGE_SIZE,
        start=start,
        edited=edited,
        settings=edited and settings.get_settings(page.context, edited),
        defaults=DEFAULT_RULE,
    )


def save(page: PageRequest) -> Response:
    settings.replace_settings(page.context, page.required("name"), _entered(page), page.text("replaces"))
    return page.go("/evals/evaluators", done="saved", **{name: page.text(name) for name in ("from", "to")})


def preview(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    found = settings.preview_settings(page.context, page.required("name"), _entered(page))
    return page.render("parts/settings_preview.html", preview=found)


def _entered(page: PageRequest) -> EvaluatorSettings:
    """An empty field is not set."""
    scale = [page.text("scale_low"), page.text("scale_high")]
    if any(scale) and not all(scale):
        raise Invalid("a scale needs both its lowest and its highest score")
    fields: dict[str, object] = {
        name: page.text(name) for name in ("direction", "pass_threshold", "min_change")
    }
    fields["scale"] = scale if all(scale) else None
    for name in ("pass_labels", "fail_labels"):
        labels = [label.strip() for label in (page.text(name) or "").splitlines() if label.strip()]
        fields[name] = labels if labels or page.text(f"no_{name}") else None
    return checked(EvaluatorSettings, fields)
