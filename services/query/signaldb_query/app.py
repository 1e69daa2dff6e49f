"""Puts the routes together."""

from fastapi import FastAPI

from signaldb_core import __version__
from signaldb_core.models.base import ErrorBody
from signaldb_query.http import (
    accounts,
    arrivals,
    audit,
    backups,
    bodies,
    comparisons,
    decisions,
    eval_sets,
    ingests,
    judging,
    mcp,
    members,
    monitors,
    overviews,
    processors,
    production,
    queries,
    ranking,
    refusals,
    reviews,
    runs,
    score_metrics,
    uploads,
    webhooks,
)
from signaldb_query.operations.context import Service

_API = (
    uploads,
    runs,
    comparisons,
    ranking,
    decisions,
    reviews,
    eval_sets,
    overviews,
    score_metrics,
    monitors,
    production,
    queries,
    processors,
    ingests,
    judging,
    arrivals,
    accounts,
    members,
    webhooks,
    audit,
    backups,
)


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="signaldb-evals",
        version=__version__,
        # FastAPI's own documentation pages load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # Keys travel in a header, which another site's form cannot send, so any content type is safe.
        strict_content_type=False,
        generate_unique_id_function=lambda route: route.name,
        responses={status: {"model": ErrorBody} for status in ("4XX", "5XX")},
    )
    app.state.service = service
    app.add_middleware(bodies.BodyBudget)
    refusals.install(app)
    for module in _API:
        app.include_router(module.router, prefix="/api/v1")
    app.router.routes += mcp.routes
    return app
