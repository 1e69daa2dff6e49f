"""Production scores for Prometheus, which scrapes them with the tenant's own key."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest

from signaldb_query.http.guard import GuardedRoute, Reader, api_router
from signaldb_query.operations.overviews.score_metrics import score_metrics


class _ScrapedRoute(GuardedRoute):
    """Takes `dataset` in place of `X-Dataset-ID`, since many scrapers cannot add a header."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_dataset(request: Request) -> Response:
            if dataset := request.query_params.get("dataset"):
                header = b"x-dataset-id", dataset.encode("ascii", "replace")
                request = Request({**request.scope, "headers": [header, *request.scope["headers"]]})
            return await handle(request)

        return with_dataset


@dataclass(frozen=True, slots=True)
class _Gathered:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


router = api_router("overviews")
router.route_class = _ScrapedRoute


@router.get("/evals/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_score_metrics(
    context: Reader, dataset: Annotated[str | None, Query(description="In place of `X-Dataset-ID`.")] = None
) -> Response:
    """Gauges of production's results and firing alerts, in Prometheus's text format."""
    return Response(generate_latest(_Gathered(score_metrics(context))), media_type=CONTENT_TYPE_PLAIN_0_0_4)
