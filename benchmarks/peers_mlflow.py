"""MLflow's side of peers.py."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
import orjson
from peers_common import Cell, Score, Scores, in_parallel, newly_failing, post, running, send_spans

_TRACES = "/api/3.0/mlflow/traces"
_LARGEST_PAGE = 500
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # Its job runners have no work here, and would only take processor time from it.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@contextmanager
def serving(environment: Path) -> Iterator["MLflow"]:
    command = [str(environment / "bin/mlflow"), "server", "--backend-store-uri", "sqlite:///mlflow.db"]
    with running(command, _SETTINGS, 5000, "/health") as http:
        yield MLflow(http)


def _location(experiment: str) -> dict[str, Any]:
    return {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment}}


def _trace(experiment: str, case: list[Score]) -> bytes:
    now = datetime.now(UTC).isoformat()
    assessments = [
        {
            "assessment_name": score.name,
            "source": {"source_type": "LLM_JUDGE", "source_id": score.name},
            "create_time": now,
            "last_update_time": now,
            "feedback": {"value": score.value},
            "rationale": score.explanation,
            "metadata": {"label": score.label},
        }
        for score in case
    ]
    info = {
        "trace_id": f"tr-{case[0].trace_id}",
        "client_request_id": case[0].case,
        "trace_location": _location(experiment),
        "request_time": now,
        "execution_duration": "1s",
        "state": "OK",
        "assessments": assessments,
    }
    return orjson.dumps({"trace": {"trace_info": info}})


class MLflow:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http
        self._traced = self._new_experiment("spans")
        self._runs: dict[str, str] = {}

    def prepare_spans(self, exports: list[bytes]) -> Callable[[], object]:
        return lambda: send_spans(self._http, exports, {"x-mlflow-experiment-id": self._traced})

    def count_spans(self) -> int:
        return self._count("SPANS", "span_count")

    def prepare_scores(self, scores: Scores) -> Callable[[], object]:
        self._runs |= {run: self._new_experiment(run) for run in (scores.baseline, scores.candidate)}
        bodies = [_trace(self._runs[case[0].run], case) for case in scores.by_trace()]
        return lambda: in_parallel(lambda body: post(self._http, _TRACES, body), bodies)

    def count_scores(self) -> int:
        return self._count("ASSESSMENTS", "assessment_count")

    def prepare_comparison(self, scores: Scores) -> Callable[[], set[Cell]]:
        return lambda: newly_failing(*in_parallel(self._labels, (scores.baseline, scores.candidate)))

    def _labels(self, run: str) -> dict[Cell, str]:
        search = {"locations": [_location(self._runs[run])], "max_results": _LARGEST_PAGE}
        labels = {}
        while True:
            page = post(self._http, f"{_TRACES}/search", search)
            for trace in page.get("traces", []):
                for found in trace["assessments"]:
                    labels[trace["client_request_id"], found["assessment_name"]] = found["metadata"]["label"]
            if not page.get("next_page_token"):
                return labels
            search["page_token"] = page["next_page_token"]

    def _new_experiment(self, name: str) -> str:
        return str(post(self._http, "/api/2.0/mlflow/experiments/create", {"name": name})["experiment_id"])

    def _count(self, view: str, metric: str) -> int:
        query = {"experiment_ids": [self._traced, *self._runs.values()], "view_type": view}
        query |= {"metric_name": metric, "aggregations": [{"aggregation_type": "COUNT"}]}
        points = post(self._http, f"{_TRACES}/metrics", query).get("data_points", [])
        return int(sum(point["values"]["COUNT"] for point in points))
