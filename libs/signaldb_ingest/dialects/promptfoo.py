"""promptfoo: a trace for each test, with a span for the target and one for each assertion.

An assertion's span does not say whether a threshold or a set overrules it. Only the test's span has the
test's verdict, which is stored as a result of its own and applied when the run is read.
"""

from signaldb_core import semconv
from signaldb_core.harness_facts import OVERALL, promptfoo_assertion_threw, promptfoo_judge_failed
from signaldb_core.records.attributes import count, text
from signaldb_core.records.columns import CACHED, JUDGE, TASK, TRIAL
from signaldb_core.records.identity import Identity
from signaldb_core.scoring.trial_verdicts import WHOLE_TRIAL
from signaldb_ingest.dialects.dialect import (
    ERROR,
    Dialect,
    SpanReading,
    evaluator_error,
    exception_of,
    failed,
    identity_of,
    task_error,
)
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes, Origin, SpanRecord

_ROLE = "promptfoo.span.role"
_CALLED = "promptfoo.provider.id"
_OF_THE_TEST = {semconv.EVALUATION_NAME: OVERALL, semconv.EVAL_EVALUATOR: WHOLE_TRIAL}


def _span(span: SpanRecord, _: Origin) -> SpanReading:
    attributes, role = span.attributes, span.attributes.get(_ROLE)
    identity = identity_of(run_id=attributes.get("promptfoo.eval.id"))
    if role == "test_case":
        return SpanReading(identity=identity | _test(attributes), role=TRIAL, results=_verdict(span))
    if role == "grader":
        return SpanReading(identity=identity, role=JUDGE, results=_grades(span), judges_parent=True)
    if role == "target":
        # A provider that answers with an error raises nothing in the test's own span.
        crashes = [task_error(span)] if failed(span) else []
        part = CACHED if attributes.get("promptfoo.cache_hit") is True else TASK
        return SpanReading(
            identity=identity, role=part, results=crashes, judges_parent=True, only_in_trial=True
        )
    return SpanReading(identity=identity)


def _test(attributes: Attributes) -> Identity:
    index, repeat, column = (
        count(attributes.get(f"promptfoo.{what}.index")) for what in ("test", "repeat", "prompt")
    )
    case_id = attributes.get("promptfoo.test_case.id")
    if case_id in (None, "", f"{index}-{column or 0}"):
        case_id = None if index is None else f"test-{index - (repeat or 0)}"  # The index counts repeats too.
    if case_id is not None and column:
        case_id = f"{case_id}/prompt-{column}"  # Other prompts and providers must not pool with the first.
    # The service's version is promptfoo's own, which says nothing of the agent.
    return identity_of(case_id=case_id, trial=repeat, version=attributes.get("promptfoo.provider.id"))


def _verdict(span: SpanRecord) -> list[Attributes]:
    # An ordinary failure sets the status to ERROR too, so only an exception is a crash.
    if exception_of(span) is not None:
        return [_judge_broke(span) if _could_not_run(span) else task_error(span)]
    verdict, reason = known.verdict(span.attributes.get("promptfoo.test.success")), span.status_message
    if verdict == "fail" and reason == "No output":
        return [task_error(span)]
    # A provider's error reads like a judge's. The span of whichever it was reports it.
    if verdict is None or (verdict == "fail" and promptfoo_judge_failed(reason)):
        return []
    score = span.attributes.get("promptfoo.test.score")
    return [
        _OF_THE_TEST
        | {semconv.SCORE_VALUE: score, semconv.EVAL_VERDICT: verdict, semconv.EVALUATION_EXPLANATION: reason}
    ]


def _judge_broke(span: SpanRecord) -> Attributes:
    return evaluator_error(span, OVERALL) | _OF_THE_TEST


def _could_not_run(span: SpanRecord) -> bool:
    return promptfoo_assertion_threw(text((exception_of(span) or {}).get("exception.stacktrace") or ""))


def _grades(span: SpanRecord) -> list[Attributes]:
    attributes = span.attributes
    if semconv.EVALUATION_NAME not in attributes:
        # A call to the judge's model. Its error becomes the assertion's reason, where it may not show as one.
        unknown = failed(span) and not promptfoo_judge_failed(span.status_message)
        return [_judge_broke(span)] if unknown and _CALLED in attributes else []
    if failed(span):
        return []  # It threw, which ends the test, and the test's span says so.
    result = {key: attributes.get(key) for key in (semconv.EVALUATION_NAME, semconv.EVALUATION_EXPLANATION)}
    verdict = known.verdict(attributes.get(semconv.SCORE_LABEL))
    if verdict != "pass" and promptfoo_judge_failed(text(result[semconv.EVALUATION_EXPLANATION])):
        return [result | {ERROR: "evaluator_error"}]
    return [
        result
        | {key: attributes.get(key) for key in (semconv.SCORE_VALUE, semconv.SCORE_LABEL)}
        | {semconv.EVAL_VERDICT: verdict}
    ]


DIALECT = Dialect(keys=frozenset({_ROLE}), span=_span)
