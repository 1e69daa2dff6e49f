"""Pydantic Evals: `Dataset.evaluate` as one trace with a span for each case, and online results as logs."""

import re
from collections.abc import Iterator
from typing import Any

from signaldb_core import semconv
from signaldb_core.records.attributes import amount, count, pick, text
from signaldb_core.records.columns import JUDGE, TASK, TRIAL
from signaldb_core.records.identity import Identity
from signaldb_ingest.dialects.dialect import (
    ERROR,
    Dialect,
    SpanReading,
    embedded,
    evaluator_error,
    failed,
    given,
    identity_of,
    task_error,
    versioned,
    with_defaults,
)
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes, Origin, SpanRecord

_SCRUBBED = "[Scrubbed due to"
_SCRUBBING_ADVICE = "pass scrubbing=False to logfire.configure"
_REPEAT = re.compile(r" \[([0-9]{1,9})/[0-9]{1,9}\]$")


def _online(attributes: Attributes) -> tuple[Attributes, Identity]:
    source = embedded(attributes.get("gen_ai.evaluation.evaluator.source")) or {}
    evaluator = _implementation(source, attributes.get(semconv.EVALUATION_EVALUATOR_VERSION))
    identity = identity_of(agent=attributes.get("gen_ai.evaluation.target"))
    return with_defaults(attributes, {semconv.EVAL_EVALUATOR: evaluator}), identity


def _implementation(source: Any, version: Any) -> str | None:
    return versioned(source.get("name"), version) if version and isinstance(source, dict) else None


def _span(span: SpanRecord, origin: Origin) -> SpanReading:
    attributes = span.attributes
    if "case_name" in attributes:
        return _case(span)
    if "n_cases" in attributes or attributes.get(semconv.OPERATION_NAME) == "experiment":
        return SpanReading(identity=_experiment(span, origin.resource))
    if "evaluator_name" in attributes:
        # Online, the same failure also comes as a log record, which is the one that counts.
        errors = [evaluator_error(span, attributes["evaluator_name"])] if failed(span) else []
        return SpanReading(
            role=JUDGE,
            results=errors,
            judges_parent=True,
            only_in_trial=True,
            fallback=identity_of(run_id=span.trace_id),
        )
    return SpanReading(role=TASK if span.name.startswith("execute ") else None)


def _experiment(span: SpanRecord, resource: Attributes) -> Identity:
    attributes = span.attributes
    metadata, service = embedded(attributes.get("metadata")) or {}, pick(resource, known.SERVICE)
    agent = metadata.get("agent") or metadata.get("agent_name")
    if not agent and service.get("agent", "unknown_service").startswith("unknown_service"):
        agent = attributes.get("task_name")
    version = metadata.get("agent_version") or metadata.get("version")
    if not version and "version" not in service:
        version = attributes.get("vcs.ref.head.revision") or attributes.get("name")
    # Experiments under one outer span share a trace, and are still separate runs.
    run_id = f"{span.trace_id}-{span.span_id}" if span.parent_span_id else span.trace_id
    return identity_of(run_id=run_id, set=attributes.get("dataset_name"), agent=agent, version=version)


def _case(span: SpanRecord) -> SpanReading:
    attributes = span.attributes
    reading = SpanReading(role=TRIAL, fallback=identity_of(run_id=span.trace_id))
    name = text(attributes["case_name"])
    source = attributes.get("logfire.experiment.source_case_name")
    case_id = text(source or attributes.get("test.case.name") or name)
    repeat = _REPEAT.search(name[-32:]) if case_id != name else None
    if _SCRUBBED in case_id:
        case_id = f"{case_id} {span.span_id}"
        detail = f"Logfire scrubbed a case's name, so it matches no case of another run: {_SCRUBBING_ADVICE}"
        reading.notes.append(("scrubbed_case", detail))
    reading.identity = identity_of(case_id=case_id, trial=repeat and repeat[1])
    reading.results = list(_scores(attributes))
    if failed(span):
        reading.results.append(task_error(span))
    if reading.results:
        reading.results[0] |= _trial(attributes)  # Once is enough, and an output can be long.
    return reading


def _trial(attributes: Attributes) -> Attributes:
    metrics, metadata = (embedded(attributes.get(key)) or {} for key in ("metrics", "metadata"))
    seconds = amount(attributes.get("task_duration"))
    facts = {
        "latency_ms": seconds and amount(seconds * 1000),
        "tokens_in": count(metrics.get("input_tokens")),
        "tokens_out": count(metrics.get("output_tokens")),
        "cost_usd": amount(metrics.get("cost")),
        "category": metadata.get("category"),
        "input": attributes.get("inputs"),
        "output": attributes.get("output"),
    }
    return {f"signaldb.eval.{name}": value for name, value in given(facts).items()}


def _scores(attributes: Attributes) -> Iterator[Attributes]:
    for group in ("assertions", "scores", "labels"):
        entries = embedded(attributes.get(group, {}))
        if entries is None:
            # As when an attribute length limit cuts the JSON. The loss must show, or a gate could pass.
            yield _unreadable(group, "they are not a JSON object, and may have been cut short")
        for name, entry in (entries or {}).items():
            if not isinstance(entry, dict):
                yield _unreadable(name, f"if Logfire scrubbed it, {_SCRUBBING_ADVICE}")
                continue
            value = entry.get("value")
            yield {
                semconv.EVALUATION_NAME: name,
                semconv.SCORE_LABEL if group == "labels" else semconv.SCORE_VALUE: value,
                semconv.EVAL_VERDICT: known.verdict(value) if isinstance(value, bool) else None,
                semconv.EVALUATION_EXPLANATION: entry.get("reason"),
                semconv.EVAL_EVALUATOR: _implementation(entry.get("source"), entry.get("evaluator_version")),
            }


def _unreadable(name: str, cause: str) -> Attributes:
    return {
        semconv.EVALUATION_NAME: name,
        ERROR: "unreadable_result",
        semconv.EVALUATION_EXPLANATION: f"Cannot be read: {cause}.",
    }


DIALECT = Dialect(scope="pydantic-evals", result=_online, span=_span)
