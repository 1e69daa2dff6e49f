"""Which address shows which page."""

from collections.abc import Callable, Mapping

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from signaldb_core.errors import NotFound
from signaldb_query.auth.failures import Failures
from signaldb_query.auth.sso_rules import SingleSignOn
from signaldb_query.operations.context import Permission
from signaldb_web.guard import answering, as_file, as_form, as_page
from signaldb_web.page_request import PageRequest, redirect
from signaldb_web.rendering import static_file
from signaldb_web.trace_links import TraceViewer
from signaldb_web.views import (
    agents,
    case,
    compare,
    eval_sets,
    evaluators,
    health,
    judging,
    live,
    monitors,
    policies,
    production,
    ranking,
    reviews,
    runs,
    settings,
    sign_in,
    upload,
    webhooks,
)


async def _home(request: Request) -> Response:
    return redirect(request, "/evals")


def _unknown(page: PageRequest) -> Response:
    if (path := page.request.url.path).endswith("/"):
        return redirect(page.request, page.here(path.rstrip("/")))
    raise NotFound(f"there is no page at {path[:200]}")


_GET = {
    "/": _home,
    "/static/{version}/{name}": static_file,
    "/sign-in": answering(sign_in.show),
    "/sign-in/link": answering(sign_in.follow_link),
    "/sign-in/sso": answering(sign_in.begin_single_sign_on),
    "/sign-in/sso/callback": answering(sign_in.end_single_sign_on),
    "/join": answering(sign_in.show_invitation),
    "/settings": as_page(settings.show),
    "/settings/members": as_page(settings.show_members),
    "/settings/keys": as_page(settings.show_keys),
    "/settings/personal-keys": as_page(settings.show_keys),
    "/settings/webhooks": as_page(webhooks.show_list),
    "/settings/webhook": as_page(webhooks.show),
    "/settings/audit": as_page(settings.show_audit),
    "/evals": as_page(agents.show),
    "/evals/runs": as_page(runs.show_list),
    "/evals/run": as_page(runs.show),
    "/evals/run/case": as_page(case.in_run),
    "/evals/run/export": as_page(runs.export),
    "/evals/compare": as_page(compare.show, Permission.READ_RESULTS),
    "/evals/rank": as_page(ranking.show, Permission.READ_RESULTS),
    "/evals/compare/case": as_page(case.in_comparison),
    "/evals/trace": as_page(production.show_trace),
    "/evals/traces": as_page(production.show_list, Permission.READ_RESULTS),
    "/evals/sets": as_page(eval_sets.show_list),
    "/evals/live": as_page(live.show),
    "/evals/sets/{name}": as_page(eval_sets.show),
    "/evals/sets/{name}/export": as_page(eval_sets.export),
    "/evals/evaluators": as_page(evaluators.show),
    "/evals/policy": as_page(policies.show, Permission.READ_RESULTS),
    "/evals/alerts": as_page(monitors.show_alerts),
    "/evals/monitors": as_page(monitors.show_monitors),
    "/evals/queues": as_page(judging.show_list),
    "/evals/queue": as_page(judging.show),
    "/evals/judge": as_page(judging.show_report, Permission.READ_RESULTS),
    "/evals/ingest": as_page(health.show, Permission.READ_RESULTS),
    "/evals/{rest:path}": as_page(_unknown),
}
_POST = {
    "/sign-in": answering(sign_in.sign_in),
    "/sign-out": answering(sign_in.sign_out),
    "/join": answering(sign_in.accept_invitation),
    "/settings/members/invite": as_form(settings.invite),
    "/settings/members/role": as_form(settings.change_role),
    "/settings/members/remove": as_form(settings.remove_member),
    "/settings/members/restore": as_form(settings.restore_member),
    "/settings/keys/create": as_form(settings.create_key),
    "/settings/keys/rotate": as_form(settings.rotate_key),
    "/settings/keys/revoke": as_form(settings.revoke_key),
    "/settings/personal-keys/create": as_form(settings.create_key),
    "/settings/personal-keys/rotate": as_form(settings.rotate_key),
    "/settings/personal-keys/revoke": as_form(settings.revoke_key),
    "/settings/webhooks/create": as_form(webhooks.create),
    "/settings/webhooks/change": as_form(webhooks.change),
    "/settings/webhooks/rotate": as_form(webhooks.rotate),
    "/settings/webhooks/test": as_form(webhooks.send_test),
    "/settings/webhooks/retry": as_form(webhooks.retry),
    "/settings/webhooks/delete": as_form(webhooks.delete),
    "/evals/run/pin": as_form(runs.pin),
    "/evals/run/close": as_form(runs.close),
    "/evals/run/delete": as_form(runs.delete),
    "/evals/reviews": as_form(reviews.add),
    "/evals/reviews/withdraw": as_form(reviews.withdraw),
    "/evals/upload": as_file(upload.upload, upload.FIELDS),
    "/evals/upload/preview": as_file(upload.preview, upload.FIELDS),
    "/evals/upload/undo": as_form(upload.undo),
    "/evals/compare/save": as_form(compare.save_regressions),
    "/evals/traces/to-set": as_form(production.to_set),
    "/evals/traces/to-queue": as_form(production.to_queue),
    "/evals/new-set": as_form(eval_sets.create),
    "/evals/live": as_form(live.run),
    "/evals/live/models": as_form(live.list_models),
    "/evals/new-set/file": as_file(eval_sets.create_from_file),
    "/evals/sets/{name}/traces": as_form(eval_sets.add_traces),
    "/evals/sets/{name}/file": as_file(eval_sets.add_file),
    "/evals/sets/{name}/references": as_form(eval_sets.hide_references),
    "/evals/sets/{name}/case": as_form(eval_sets.save_case),
    "/evals/sets/{name}/case/remove": as_form(eval_sets.remove_case),
    "/evals/sets/{name}/delete": as_form(eval_sets.delete),
    "/evals/policy": as_form(policies.save),
    "/evals/policy/delete": as_form(policies.delete),
    "/evals/alerts/accept": as_form(monitors.accept),
    "/evals/monitors": as_form(monitors.change),
    "/evals/queues": as_form(judging.create),
    "/evals/queue/answer": as_form(judging.answer),
    "/evals/queue/skip": as_form(judging.skip),
    "/evals/queue/delete": as_form(judging.delete),
    "/evals/evaluators": as_form(evaluators.save),
    "/evals/evaluators/preview": as_form(evaluators.preview),
}


def add_pages(
    app: Starlette,
    otlp_ports: Callable[[], Mapping[str, int]],
    single_sign_on: SingleSignOn | None = None,
    trace_viewer: TraceViewer | None = None,
) -> None:
    """Serve the pages from the query service's app. They stay out of its OpenAPI document.

    `otlp_ports` gives those of `otlp_http` and `otlp_grpc`, which may be chosen only as the server starts.
    """
    app.state.otlp_ports, app.state.sign_in_failures = otlp_ports, Failures()
    app.state.trace_viewer = trace_viewer
    app.state.provider = sign_in.ProviderCalls(single_sign_on) if single_sign_on else None
    for method, endpoints in (("GET", _GET), ("POST", _POST)):
        app.router.routes += [Route(path, endpoint, methods=[method]) for path, endpoint in endpoints.items()]
