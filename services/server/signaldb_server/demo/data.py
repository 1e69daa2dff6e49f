"""The demo's story: four versions in two weeks, each tested offline, and all but the last released."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from signaldb_client import Client
from signaldb_core import semconv
from signaldb_core.errors import Conflict, SignalDBError
from signaldb_core.models.eval_sets import EvalSetSpec
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.times import DAY, HOUR, MINUTE, SECOND
from signaldb_server.demo import evaluators
from signaldb_server.demo.agent import FasterRefunds, SaferAnswers, SupportAgent, UngatedHotfix, WiderRouting
from signaldb_server.demo.cases import DemoCase, make_cases
from signaldb_server.demo.reviews import simulate_reviews
from signaldb_server.demo.telemetry import Telemetry
from signaldb_server.demo.tracing import AGENT, Conversation

SET = "triage-golden-200"
# Reaches back past the first run.
SINCE = "now-15d"

# Each version, and how long ago it was tested.
_HISTORY = (
    (SupportAgent(), 14 * DAY),
    (WiderRouting(), 10 * DAY),
    (SaferAnswers(), 5 * DAY),
    (FasterRefunds(), HOUR),
)
# The versions that were tested once more, and when. The gate needs a few runs to tell flaky from broken.
_NIGHTLY = {WiderRouting.version: 8 * DAY}
_CUSTOMERS_PER_DAY = 16
# The hotfix has served since this long ago, on a busy day.
_HOTFIX_NS, _CUSTOMERS_ON_A_BUSY_DAY = 20 * HOUR, 220
# A release is a canary at first: the one before it serves beside it for this long.
_CANARY_NS = 2 * DAY
# Questions for the help centre are tried several times. Its search times out on the last try of a few.
_REPEATED, _TRIALS, _CRASHING = "faq", 3, 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Demo:
    """What `fill` stored."""

    run_ids: tuple[str, ...]  # Oldest first.
    results: int  # Offline and production.

    @property
    def baseline(self) -> str:
        return self.run_ids[-2]

    @property
    def candidate(self) -> str:
        return self.run_ids[-1]


def golden_set() -> list[DemoCase]:
    return make_cases(200, SET)


def fill(
    api_url: str, otlp_http_url: str, api_key: str, *, report: Callable[[str], None] = lambda _: None
) -> Demo:
    """Store the demo's data in the key's default dataset, and return once all of it can be read.

    The key must be able to read and write evals and traces, to write logs, and to make keys. Only the
    times differ from one call to the next. `report` is told of each step.
    """
    now_ns, cases = time.time_ns(), golden_set()
    run_ids, offline, production = [], 0, 0
    with Client(api_url, api_key) as client:
        if client.runs(agent=AGENT, start="0").total_runs:
            raise Conflict(f"this dataset already has runs of {AGENT}: give the demo an empty one")
        client.set_evaluator_settings(evaluators.LOWER_IS_BETTER, EvaluatorSettings(direction="lower"))
        stored_set = client.create_eval_set(
            EvalSetSpec(
                name=SET,
                agent=AGENT,
                description="Customers' messages, with what a good agent does and says.",
                cases=list(cases),
            )
        )
        replaced = [age for _, age in _HISTORY[1:]]
        for (agent, age), until in zip(_HISTORY, [*replaced, None], strict=True):
            if until is not None:
                retired_ns = min(now_ns - until + _CANARY_NS, now_ns - HOUR)
                live = _serve_customers(agent, now_ns - age + HOUR, retired_ns)
            else:
                served = now_ns - _HOTFIX_NS, now_ns - MINUTE
                live = _serve_customers(UngatedHotfix(), *served, _CUSTOMERS_ON_A_BUSY_DAY)
            # Before a run, since closing that waits until all that was sent is stored.
            production += live.send(otlp_http_url, api_key)
            tests = {agent.version: age}
            if agent.version in _NIGHTLY:
                tests[f"{agent.version}-nightly"] = _NIGHTLY[agent.version]
            for name, ago in tests.items():
                run_id = f"triage-{name}"
                telemetry = _replay(agent, cases, stored_set.version, run_id, now_ns - ago)
                sent = telemetry.send(otlp_http_url, api_key)
                run = client.close_run(run_id)
                _check_stored(run.results, sent, run_id)
                run_ids.append(run_id)
                offline += sent
                report(f"{name}: {run.cases} cases, {run.results:,} results stored")
        agents = client.agents(source="production", agent=AGENT, start=SINCE).agents
        _check_stored(sum(found.results for found in agents), production, "production traffic")
        report(f"production traffic: {production:,} results stored")
        reviewed = simulate_reviews(client, api_url, run_ids[-1], cases)
        report(f"{reviewed} simulated reviews of the judge stored")
    return Demo(run_ids=tuple(run_ids), results=offline + production)


def _check_stored(stored: int, sent: int, what: str) -> None:
    if stored != sent:
        raise SignalDBError(f"the demo sent {sent} results of {what}, but the server holds {stored}")


def _replay(
    agent: SupportAgent, cases: list[DemoCase], set_version: str, run_id: str, start_ns: int
) -> Telemetry:
    telemetry, dice = Telemetry(agent.version, run_id), random.Random(run_id)
    repeated = [case for case in cases if case.category == _REPEATED]
    tries = [(case, 1) for case in cases] + [
        (case, trial) for trial in range(2, _TRIALS + 1) for case in repeated
    ]
    for case, trial in tries:
        identity: dict[str, str | int] = {
            semconv.EVAL_RUN_ID: run_id,
            semconv.EVAL_SET: SET,
            semconv.EVAL_SET_VERSION: set_version,
            semconv.EVAL_CASE_ID: case.id,
            "signaldb.eval.category": str(case.category),
        }
        if case.category == _REPEATED:
            identity[semconv.EVAL_TRIAL] = trial
        if trial == _TRIALS and case in repeated[:_CRASHING]:
            telemetry.record_crash("TimeoutError: the help centre did not answer in 30 s", start_ns, identity)
            continue
        talk = Conversation(telemetry.tracer, agent, case.input, start_ns, dice)
        start_ns = talk.now_ns + SECOND
        for judgement in (*evaluators.with_reference(case, talk, dice), *evaluators.without_reference(talk)):
            telemetry.record(judgement, start_ns, identity)
    return telemetry


def _serve_customers(
    agent: SupportAgent, start_ns: int, end_ns: int, a_day: int = _CUSTOMERS_PER_DAY
) -> Telemetry:
    seed = f"production-{agent.version}"
    telemetry, dice = Telemetry(agent.version, seed), random.Random(seed)
    for case in make_cases((end_ns - start_ns) * a_day // DAY, seed):
        arrival_ns = start_ns + dice.randrange(end_ns - start_ns)
        talk = Conversation(telemetry.tracer, agent, case.input, arrival_ns, dice)
        for judgement in evaluators.without_reference(talk):
            telemetry.record(judgement, talk.now_ns + SECOND, {})
    return telemetry
