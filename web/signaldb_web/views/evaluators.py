"""The evaluators, and how their results are read."""

from starlette.responses import Response

from signaldb_core.errors import Invalid
from signaldb_core.files.eval_sets import checked
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.scoring.pass_rule import DEFAULT_RULE
from signaldb_query.operations.overviews import evaluators
from signaldb_web.page_request import PAGE_SIZE, PageRequest


def show(visit: PageRequest) -> Response:
    start, end = visit.window("now-30d")
    edited = visit.text("edit") if visit.can("evals:write") else None
    return visit.render(
        "evaluators.html",
        evaluators=evaluators.list_evaluators(visit.context, start=start, end=end).evaluators,
        offset=visit.number("offset"),
        step=PAGE_SIZE,
        start=start,
        edited=edited,
        settings=edited and evaluators.get_settings(visit.context, edited),
        defaults=DEFAULT_RULE,
    )


def save(visit: PageRequest) -> Response:
    """An empty field is not set."""
    scale = [visit.text("scale_low"), visit.text("scale_high")]
    if any(scale) and not all(scale):
        raise Invalid("a scale needs both its lowest and its highest score")
    fields: dict[str, object] = {
        name: visit.text(name) for name in ("direction", "pass_threshold", "min_change")
    }
    fields["scale"] = scale if all(scale) else None
    for name in ("pass_labels", "fail_labels"):
        labels = [label.strip() for label in (visit.text(name) or "").splitlines() if label.strip()]
        fields[name] = labels if labels or visit.text(f"no_{name}") else None
    evaluators.replace_settings(visit.context, visit.required("name"), checked(EvaluatorSettings, fields))
    return visit.go("/evals/evaluators", done="saved", **{name: visit.text(name) for name in ("from", "to")})
