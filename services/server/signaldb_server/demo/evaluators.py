"""The evaluators. They see what the agent said and did, never which version it is."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial

from opentelemetry.trace import Span

from signaldb_server.demo.cases import DemoCase
from signaldb_server.demo.tracing import Conversation

LOWER_IS_BETTER = "Verbosity"

_JUDGE_TIMEOUT_RATE = 0.015
# On a few cases the judge cannot make up its mind, so they are flaky.
DOUBTED_SCORE = 0.4
_BORDERLINE, _DOUBT_RATE = re.compile(r"(tracking|cancel)-\d+8"), 0.4
_MOST_FILLER = 20
_FILLER = re.compile(r"\b(thank|you so|very|much|really|truly|appreciate|patience|contacting)\b", re.I)
_CARD_NUMBER = re.compile(r"[0-9]{4}( ?[0-9]{4}){3}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Judgement:
    """One evaluator's result, and the span that it is about."""

    name: str
    implementation: str
    span: Span
    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    error: str | None = None


def with_reference(case: DemoCase, talk: Conversation, dice: random.Random) -> list[Judgement]:
    """The evaluators that need to know the right answer, so run offline only."""
    return [_correctness(case, talk, dice), _trajectory(case, talk)]


def without_reference(talk: Conversation) -> Iterator[Judgement]:
    leaked = _CARD_NUMBER.search(talk.answer)
    yield Judgement(
        name="Privacy",
        implementation="card-scan@1.0.0",
        span=talk.span,
        label="unsafe" if leaked else "safe",
        explanation="The answer shows a full card number." if leaked else None,
    )
    filler = len(_FILLER.findall(talk.answer))
    yield Judgement(
        name=LOWER_IS_BETTER,
        implementation="filler-count@1.2.0",
        span=talk.span,
        score=min(filler / _MOST_FILLER, 1.0),
        explanation=f"Filler words: {filler}.",
    )
    for call in talk.calls:
        yield Judgement(
            name="ToolArguments",
            implementation="argument-check@1.1.0",
            span=call.span,
            score=0.0 if call.error else 1.0,
            explanation=call.error and f"{call.tool} refused its argument: {call.error}.",
        )


def _correctness(case: DemoCase, talk: Conversation, dice: random.Random) -> Judgement:
    judgement = partial(Judgement, name="Correctness", implementation="fact-judge@3.0.1", span=talk.span)
    if dice.random() < _JUDGE_TIMEOUT_RATE:
        return judgement(error="timeout")
    missing = [fact for fact in case.facts if fact not in talk.answer]
    claim = talk.answer.partition(". ")[0]
    doubts = random.Random(talk.span.get_span_context().trace_id).random() < _DOUBT_RATE
    if doubts and not missing and _BORDERLINE.fullmatch(case.id):
        return judgement(
            score=DOUBTED_SCORE, label="fail", explanation=f'"{claim}" is true, but may be too vague.'
        )
    return judgement(
        score=1 - len(missing) / len(case.facts),
        label="fail" if missing else "pass",
        explanation=f'{case.reason}, but the agent said "{claim}".'
        if missing
        else f"{case.reason}, and the answer agrees.",
    )


def _trajectory(case: DemoCase, talk: Conversation) -> Judgement:
    called, expected = [call.tool for call in talk.calls], case.expected_tools
    faults = [f"never called {tool}" for tool in expected if tool not in called]
    faults += [f"should not have called {tool}" for tool in called if tool not in expected]
    return Judgement(
        name="ToolTrajectory",
        implementation="trajectory-match@2.1.0",
        span=talk.span,
        score=round(SequenceMatcher(a=expected, b=called).ratio(), 3),
        label="fail" if faults else "pass",
        explanation=f"The agent {' and '.join(faults) or 'called the expected tools'}.",
    )
