"""promptfoo: a trace for each test, with a span for the target and one for each assertion."""

from signaldb_core.columns import JUDGE, TASK, TRIAL
from signaldb_core.harness_facts import PROMPTFOO_CRASH_REASONS
from signaldb_core.identity import Identity
from signaldb_ingest import attributes as known
from signaldb_ingest.dialects.dialect import (
    ERROR,
    EXPLANATION,
    LABEL,
    VERDICT,
    Dialect,
    Reading,
    exception_of,
    failed,
    identity_of,
    task_error,
)
from signaldb_ingest.records import Attributes, Origin, Span

_ROLE = "promptfoo.span.role"


def _span(span: Span, _: Origin) -> Reading:
    attributes, role = span.attributes, span.attributes.get(_ROLE)
    identity = identity_of(run_id=attributes.get("promptfoo.eval.id"))
    if role == "test_case":
        # An ordinary failure sets the status to ERROR too, so only an exception is a crash.
        crashes = [] if exception_of(span) is None else [task_error(span)]
        return Reading(identity=identity | _test(attributes), role=TRIAL, results=crashes)
    if role == "grader":
        scores = [_score(attributes)] if known.NAME_KEY in attributes else []
        return Reading(identity=identity, role=JUDGE, results=scores, judges_parent=True)
    if role == "target":
        # A provider that answers with an error raises nothing in the test's own span.
        crashes = [task_error(span)] if failed(span) else []
        return Reading(identity=identity, role=TASK, results=crashes, judges_parent=True, only_in_trial=True)
    return Reading(identity=identity)


def _test(attributes: Attributes) -> Identity:
    index, repeat, column = (
        known.count(attributes.get(f"promptfoo.{what}.index")) for what in ("test", "repeat", "prompt")
    )
    case_id = attributes.get("promptfoo.test_case.id")
    if case_id in (None, "", f"{index}-{column or 0}"):
        case_id = None if index is None else f"test-{index - (repeat or 0)}"  # The index counts repeats too.
    if case_id is not None and column:
        case_id = f"{case_id}/prompt-{column}"  # Other prompts and providers must not pool with the first.
    # The service's version is promptfoo's own, which says nothing of the agent.
    return identity_of(case_id=case_id, trial=repeat, version=attributes.get("promptfoo.provider.id"))


def _score(attributes: Attributes) -> Attributes:
    result = {key: attributes.get(key) for key in (known.NAME_KEY, EXPLANATION)}
    verdict = known.verdict(attributes.get(LABEL))
    if verdict != "pass" and known.text(result[EXPLANATION]).startswith(PROMPTFOO_CRASH_REASONS):
        return result | {ERROR: "evaluator_error"}
    return result | {key: attributes.get(key) for key in (known.SCORE_KEY, LABEL)} | {VERDICT: verdict}


DIALECT = Dialect(keys=frozenset({_ROLE}), span=_span)
