"""Which address shows which page."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from signaldb_core.errors import NotFound
from signaldb_web.guard import answering, file, form, page
from signaldb_web.page_request import PageRequest, redirect
from signaldb_web.rendering import static_file
from signaldb_web.views import agents, case, compare, eval_sets, evaluators, health, runs, sign_in, upload


async def _home(request: Request) -> Response:
    return redirect(request, "/evals")


def _unknown(visit: PageRequest) -> Response:
    if (path := visit.request.url.path).endswith("/"):
        return redirect(visit.request, visit.here(path.rstrip("/")))
    raise NotFound(f"there is no page at {path[:200]}")


_GET = {
    "/": _home,
    "/static/{version}/{name}": static_file,
    "/sign-in": answering(sign_in.show),
    "/sign-in/link": answering(sign_in.follow_link),
    "/evals": page(agents.show),
    "/evals/runs": page(runs.show_list),
    "/evals/run": page(runs.show),
    "/evals/run/case": page(case.in_run),
    "/evals/run/export": page(runs.export),
    "/evals/compare": page(compare.show),
    "/evals/compare/case": page(case.in_comparison),
    "/evals/trace": page(case.show_trace),
    "/evals/sets": page(eval_sets.show_list),
    "/evals/sets/{name}": page(eval_sets.show),
    "/evals/sets/{name}/export": page(eval_sets.export),
    "/evals/evaluators": page(evaluators.show),
    "/evals/ingest": page(health.show),
    "/evals/{rest:path}": page(_unknown),
}
_POST = {
    "/sign-in": answering(sign_in.sign_in),
    "/sign-out": answering(sign_in.sign_out),
    "/evals/run/pin": form(runs.pin),
    "/evals/run/close": form(runs.close),
    "/evals/run/delete": form(runs.delete),
    "/evals/upload": file(upload.upload),
    "/evals/upload/preview": file(upload.preview),
    "/evals/compare/save": form(compare.save_regressions),
    "/evals/new-set": form(eval_sets.create),
    "/evals/new-set/file": file(eval_sets.create_from_file),
    "/evals/sets/{name}/traces": form(eval_sets.add_traces),
    "/evals/sets/{name}/file": file(eval_sets.add_file),
    "/evals/sets/{name}/delete": form(eval_sets.delete),
    "/evals/evaluators": form(evaluators.save),
}


def add_pages(app: Starlette) -> None:
    """Serve the pages from the query service's app. They stay out of its OpenAPI document."""
    for method, endpoints in (("GET", _GET), ("POST", _POST)):
        app.router.routes += [Route(path, endpoint, methods=[method]) for path, endpoint in endpoints.items()]
