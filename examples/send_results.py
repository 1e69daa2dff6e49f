"""Trace a small agent, score its answers, and send both to signaldb-evals."""

import os
import uuid

from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import set_span_in_context

CASES = {"refund": ("Can I get my money back?", "refund"), "cancel": ("Stop my plan", "cancel")}
RUN_ID = os.environ.get("RUN_ID") or str(uuid.uuid4())
# A full queue drops records, so make it larger than the whole run.
QUEUE = 100_000

headers = {"authorization": f"Bearer {os.environ['SIGNALDB_API_KEY']}"}
resource = Resource.create(
    {
        "service.name": "support-triage",
        "service.version": "1.9.0",
        "signaldb.eval.run_id": RUN_ID,
        "signaldb.eval.set": "triage-golden",
    }
)
traces, logs = TracerProvider(resource=resource), LoggerProvider(resource=resource)
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(headers=headers), max_queue_size=QUEUE))
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(headers=headers), max_queue_size=QUEUE))
tracer, logger = traces.get_tracer("harness"), logs.get_logger("harness")


def agent(question: str) -> str:
    return "refund" if "money" in question else "escalate"


for case_id, (question, expected) in CASES.items():
    with tracer.start_as_current_span("invoke_agent support-triage") as span:
        span.set_attribute("gen_ai.operation.name", "invoke_agent")
        answer = agent(question)
    logger.emit(
        event_name="gen_ai.evaluation.result",
        context=set_span_in_context(span),  # Links the result to the span that it judges.
        attributes={
            "gen_ai.evaluation.name": "Correctness",
            "gen_ai.evaluation.score.value": float(answer == expected),
            "gen_ai.evaluation.explanation": f"expected {expected}, got {answer}",
            "signaldb.eval.case_id": case_id,
        },
    )

traces.shutdown()  # Sends what is still queued.
logs.shutdown()
print(RUN_ID)
