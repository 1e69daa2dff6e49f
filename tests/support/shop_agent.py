"""Three versions of an agent, as `evals run` takes them, and a program that serves one of them in production.

`python shop_agent.py VERSION FIRST COUNT` answers so many customers, and reports through the OTel SDK.
"""

import json
import sys


def answer(version, question):
    order = question.split()[-1]
    if "refund" not in question:
        return f"Order {order} is on its way."
    return "I cannot help with that." if version == "2" else f"Order {order} will be refunded."


def good(case):
    return answer("1", case.input)


def bad(case):
    return answer("2", case.input)


def fixed(case):
    return answer("3", case.input)


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def serve(version, customers):
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "shop", "service.version": version})
    traces, logs = TracerProvider(resource=resource), LoggerProvider(resource=resource)
    traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=60)))
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(timeout=60)))
    tracer, logger = traces.get_tracer("shop"), logs.get_logger("shop")
    for customer in customers:
        category = "refunds" if customer % 2 else "shipping"
        question = f"{'Please refund' if customer % 2 else 'Where is'} order {customer}"
        with tracer.start_as_current_span("invoke_agent shop") as span:
            said = answer(version, question)
            span.set_attribute("gen_ai.operation.name", "invoke_agent")
            span.set_attribute("gen_ai.input.messages", messages("user", question))
            span.set_attribute("gen_ai.output.messages", messages("assistant", said))
            helps = str(customer) in said
            verdict = {
                "gen_ai.evaluation.name": "Helpful",
                "gen_ai.evaluation.score.value": float(helps and customer % 50 > 0),  # The judge errs too.
                "gen_ai.evaluation.explanation": "It names the order." if helps else "It turns them away.",
                "signaldb.eval.category": category,
            }
            logger.emit(event_name="gen_ai.evaluation.result", attributes=verdict)
    traces.shutdown()
    logs.shutdown()


if __name__ == "__main__":
    first, count = map(int, sys.argv[2:])
    serve(sys.argv[1], range(first, first + count))
