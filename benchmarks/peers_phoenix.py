"""Phoenix's side of peers.py."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from peers_common import (
    Cell,
    Score,
    Scores,
    await_count,
    in_parallel,
    newly_failing,
    post,
    running,
    send_spans,
)

_BATCH = 512
_SETTINGS = {
    "PHOENIX_HOST": "127.0.0.1",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
}


@contextmanager
def serving(environment: Path) -> Iterator["Phoenix"]:
    with running([str(environment / "bin/phoenix"), "serve"], _SETTINGS, 6006, "/readyz") as http:
        yield Phoenix(http)


def _result(score: Score) -> dict[str, Any]:
    result = {"label": score.label, "score": score.value, "explanation": score.explanation}
    return {"name": score.name, "annotator_kind": "LLM", "result": result}


class Phoenix:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    def prepare_spans(self, exports: list[bytes]) -> Callable[[], object]:
        return lambda: send_spans(self._http, exports, {})

    def count_spans(self) -> int:
        return sum(project["recordCount"] for project in self._projects("recordCount"))

    def prepare_scores(self, scores: Scores) -> Callable[[], object]:
        # An annotation needs its span.
        export, now, traces = ExportTraceServiceRequest(), time.time_ns(), scores.by_trace()
        spans = export.resource_spans.add().scope_spans.add().spans
        for first, *_ in traces:
            ids = {"trace_id": bytes.fromhex(first.trace_id), "span_id": bytes.fromhex(first.span_id)}
            spans.add(name="case", start_time_unix_nano=now, end_time_unix_nano=now, **ids)
        before = self.count_spans()
        send_spans(self._http, [export.SerializeToString()], {})
        await_count(self.count_spans, before + len(traces))

        rows = [
            _result(score) | {"span_id": score.span_id, "metadata": {"run": score.run, "case": score.case}}
            for score in scores.rows
        ]
        bodies = [orjson.dumps({"data": rows[at : at + _BATCH]}) for at in range(0, len(rows), _BATCH)]
        return lambda: in_parallel(lambda body: post(self._http, "/v1/span_annotations", body), bodies)

    def count_scores(self) -> int:
        projects = self._projects("names: spanAnnotationNameCounts { count }")
        return sum(name["count"] for project in projects for name in project["names"])

    def prepare_comparison(self, scores: Scores) -> Callable[[], set[Cell]]:
        cases = sorted({score.case for score in scores.rows})
        upload = {"action": "create", "name": scores.baseline, "inputs": [{"case": case} for case in cases]}
        dataset = post(self._http, "/v1/datasets/upload", upload, sync=True)["data"]["dataset_id"]
        listed = self._http.get(f"/v1/datasets/{dataset}/examples").raise_for_status().json()
        examples = {example["input"]["case"]: example["id"] for example in listed["data"]["examples"]}
        experiments = {
            run: post(self._http, f"/v1/datasets/{dataset}/experiments", {"name": run})["data"]["id"]
            for run in (scores.baseline, scores.candidate)
        }
        times = dict.fromkeys(("start_time", "end_time"), datetime.now(UTC).isoformat())

        def store(case: list[Score]) -> None:
            run = {"dataset_example_id": examples[case[0].case], "output": "", "repetition_number": 1}
            made = post(self._http, f"/v1/experiments/{experiments[case[0].run]}/runs", run | times)
            for score in case:
                evaluation = _result(score) | times | {"experiment_run_id": made["data"]["id"]}
                post(self._http, "/v1/experiment_evaluations", evaluation)

        in_parallel(store, scores.by_trace())
        return lambda: newly_failing(*in_parallel(self._labels, experiments.values()))

    def _labels(self, experiment: str) -> dict[Cell, str]:
        runs = orjson.loads(self._http.get(f"/v1/experiments/{experiment}/json").raise_for_status().content)
        return {(run["input"]["case"], a["name"]): a["label"] for run in runs for a in run["annotations"]}

    def _projects(self, fields: str) -> list[Any]:
        answer = post(
            self._http, "/graphql", {"query": f"{{ projects {{ edges {{ node {{ {fields} }} }} }} }}"}
        )
        return [edge["node"] for edge in answer["data"]["projects"]["edges"]]
