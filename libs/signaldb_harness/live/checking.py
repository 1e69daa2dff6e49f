"""Runs a live check. Its cases may be a stranger's, so only checks that read the answer's text are made."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from signaldb_core.cases.case import Case, check_names
from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_core.models.live import (
    MAX_LIVE_CASES,
    MAX_TOKENS,
    Credentials,
    LiveCase,
    LiveCheck,
    LiveOutcome,
    LiveRequest,
    LiveVerdict,
)
from signaldb_core.text import clean, fits
from signaldb_harness.cases import Cases
from signaldb_harness.evaluators.plans import Plan, plan
from signaldb_harness.evaluators.timed_regex import TimedRegex
from signaldb_harness.live.provider import LiveProvider, ProviderFailed, SetupFailed
from signaldb_harness.models.base import abnormal_end, no_answer, priced
from signaldb_harness.models.chat_format import has_address, messages_of
from signaldb_harness.values import Output, Score, as_score, as_text

# A list of what is allowed, so that no check which is added later runs on a server by default.
LIVE_CHECKS = ("exact", "must_contain", "must_not_contain", "regex", "json_fields", "similar_to")
CALLS_AT_ONCE = 4
MAX_CHARACTERS = 32_000  # Of the system prompt, and of a case with its checks.
MAX_REGEX_CHARACTERS, REGEX_SECONDS = 1000, 1.0
LIST_SECONDS = 20.0


@dataclass(frozen=True, slots=True)
class _Reply:
    output: Output | None = None
    error: str | None = None
    latency_ms: float | None = None


def list_models(credentials: Credentials) -> list[str]:
    """Raises `ProviderFailed`. Empty if the provider has no list."""

    async def ask() -> list[str]:
        try:
            async with LiveProvider(credentials) as provider, asyncio.timeout(LIST_SECONDS):
                return await provider.models()
        except TimeoutError:
            raise SetupFailed(f"the provider did not answer within {LIST_SECONDS:g} seconds") from None

    return asyncio.run(ask())


def check(credentials: Credentials, request: LiveRequest) -> LiveCheck:
    """Raises `BadData` before any call, and `SetupFailed` if the first shows that none can succeed."""
    provider = LiveProvider(credentials)
    _check_request(provider, request)
    plans = list(map(_plan_of, request.cases))
    replies = asyncio.run(_ask_all(provider, request))
    cases = [_judged(*each) for each in zip(request.cases, plans, replies, strict=True)]
    used = [each.output for each in replies if each.output]
    return LiveCheck(
        model=request.model,
        cases=cases,
        passed=sum(each.outcome == "pass" for each in cases),
        tokens=_total([count for each in used for count in (each.tokens_in, each.tokens_out)]),
        cost_usd=_total([each.cost_usd for each in used]),
    )


def _check_request(provider: LiveProvider, request: LiveRequest) -> None:
    cases = [as_text([each.id, each.input, each.expected, each.reference]) for each in request.cases]
    # First, since the other refusals may quote what they refuse.
    if any(provider.hidden(text) != clean(text) for text in (request.model, request.system or "", *cases)):
        raise BadData("the key is also in the model's name, the system prompt or a case: take it out there")
    if not request.model.strip() or not fits(clean(request.model)):
        raise BadData("a model's name must have 1 to 256 bytes")
    if not 0 < len(cases) <= MAX_LIVE_CASES:
        raise BadData(f"a live check takes 1 to {MAX_LIVE_CASES} cases")
    if not 0 < request.max_tokens <= MAX_TOKENS:
        raise BadData(f"the limit on an answer's tokens must be from 1 to {MAX_TOKENS:,}")
    if len(request.system or "") > MAX_CHARACTERS:
        raise BadData(f"the system prompt is over {MAX_CHARACTERS:,} characters")
    for case, text in zip(request.cases, cases, strict=True):
        if has_address(messages_of(case.input, None)):
            raise BadData(
                f"the case {quoted(case.id)} may not make the model fetch an address: use a data: URL"
            )
        if len(text) > MAX_CHARACTERS:
            raise BadData(
                f"the case {quoted(case.id)} is over {MAX_CHARACTERS:,} characters: use `evals run`"
            )


def _plan_of(case: Case) -> tuple[Plan, list[str]]:
    """The checks that are made, and the names of those that are not."""
    names = check_names(case.expected)
    kept = {name: case.expected[name] for name in names if name in LIVE_CHECKS}
    others = (
        [name for name in names if name not in kept] if names else ["tool_calls"] * bool(case.expected_tools)
    )
    if not kept and (names or case.reference is None):
        return (), others
    if isinstance(pattern := kept.get("regex"), str) and len(pattern) > MAX_REGEX_CHARACTERS:
        raise BadData(f"case {quoted(case.id)}: its regex is over {MAX_REGEX_CHARACTERS:,} characters")
    # With a `source`, a regex is searched for in a process that can be ended.
    untrusted = replace(case, expected=kept or None, expected_tools=(), source={"kind": "upload"})
    [checks] = plan(Cases([untrusted]), (), None, None)
    for each in checks:
        if isinstance(each, TimedRegex):
            each.extra_seconds = REGEX_SECONDS
    return checks, others


async def _ask_all(provider: LiveProvider, request: LiveRequest) -> list[_Reply]:
    deadline, turns = asyncio.get_running_loop().time() + request.seconds, asyncio.Semaphore(CALLS_AT_ONCE)

    async def ask(case: Case, *, is_first: bool = False) -> _Reply:
        late = _Reply(error=f"no answer within the {request.seconds:g} seconds of a live check")
        try:
            async with asyncio.timeout_at(deadline), turns:
                if asyncio.get_running_loop().time() >= deadline:
                    return late
                began, messages = perf_counter(), messages_of(case.input, request.system)
                output = await provider.chat(request.model, messages, request.max_tokens)
        except TimeoutError:
            return late
        except ProviderFailed as error:
            if is_first and isinstance(error, SetupFailed):
                raise
            return _Reply(error=str(error))
        cut = no_answer(output)
        return _Reply(output, str(cut) if cut else None, round((perf_counter() - began) * 1000, 1))

    async with provider:
        # The first goes alone, so that a wrong key or model costs one call.
        replies = [await ask(request.cases[0], is_first=True)]
        replies += await asyncio.gather(*map(ask, request.cases[1:]))
    return [replace(each, output=each.output and priced(each.output)) for each in replies]


def _judged(case: Case, planned: tuple[Plan, list[str]], reply: _Reply) -> LiveCase:
    (checks, others), output = planned, reply.output
    verdicts = []
    for each in checks if output and not reply.error else ():
        try:
            score = as_score(each(case, output))
        except RecursionError:
            score = Score(error="the answer is nested too deeply")
        verdicts.append(
            LiveVerdict(name=each.name, passed=score.passed, explanation=score.error or score.explanation)
        )
    said = {each.passed for each in verdicts}
    outcome: LiveOutcome = "pass" if said == {True} and not others else "unchecked"
    return LiveCase(
        id=case.id,
        input=clean(as_text(case.input)),
        output=output and output.value,
        outcome="error" if reply.error else "fail" if False in said else outcome,
        error=reply.error,
        checks=verdicts,
        not_checked=others,
        cut=bool(output and not reply.error and abnormal_end(output.finish_reason)),
        latency_ms=reply.latency_ms,
        **{name: output and getattr(output, name) for name in ("tokens_in", "tokens_out", "cost_usd")},
    )


def _total(amounts: Sequence[Any]) -> Any:
    return sum(amounts) if amounts and None not in amounts else None
