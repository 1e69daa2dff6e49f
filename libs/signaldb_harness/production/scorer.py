"""Takes a sample of the arriving traces, has each graded once it is complete, and sends the scores."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from signaldb_client import Client
from signaldb_core.errors import BadData, Conflict, RateLimited, SignalDBError, TimedOut, Unavailable
from signaldb_core.models.arrivals import (
    MAX_ANSWERS,
    MAX_SETTLE_SECONDS,
    SETTLE_SECONDS,
    ScoredEvaluator,
    ScoringSummary,
    TraceAnswer,
    TraceAnswers,
)
from signaldb_core.models.scores import NewScore
from signaldb_harness.production.grading import Grader
from signaldb_harness.production.state import ScoringState

_T = TypeVar("_T")

# Beyond so many, the cursor stays where it is until the evaluators have caught up.
MAX_PENDING = 100_000
POLL_SECONDS, MAX_PAUSE_SECONDS = 1.0, 30.0
# A proxy in front of a server that is down answers with pages of its own, which are the last kind.
_PASSING = (Unavailable, TimedOut, RateLimited, SignalDBError)
# What a range waits beyond `settle`, for spans that were about to be sent.
_GRACE_SECONDS = 2.0


def is_sampled(trace_id: str, share: float) -> bool:
    """The same on every machine, and a larger share keeps all of a smaller one."""
    return int.from_bytes(sha256(trace_id.lower().encode()).digest()[:8]) < share * 2**64


@dataclass(frozen=True, kw_only=True)
class WantedTraces:
    """Which traces to score. With `follow`, `start` only matters the first time, and there is no `end`."""

    sample: float = 1.0
    agent: str | None = None
    start: str = "now-1h"
    end: str | None = None
    follow: bool = False
    settle: float = SETTLE_SECONDS

    def __post_init__(self) -> None:
        if not 0 < self.sample <= 1:
            raise BadData("--sample is a share of the traces: above 0 and at most 1, such as 0.1")
        if not 0 <= self.settle <= MAX_SETTLE_SECONDS:
            raise BadData(f"--settle must be from 0 to {MAX_SETTLE_SECONDS:g} seconds")
        if self.follow and self.end is not None:
            raise BadData("--follow has no end: leave out --to")


class TraceScorer:
    """`summary` is up to date at any moment, also after an interrupt. `say` hears what a person should."""

    def __init__(
        self, client: Client, grader: Grader, wanted: WantedTraces, say: Callable[[str], None]
    ) -> None:
        self._client, self._grader, self._wanted, self._say = client, grader, wanted, say
        self._evaluators = {each.name: ScoredEvaluator(name=each.name) for each in grader.plan}
        self.summary = ScoringSummary(evaluators=list(self._evaluators.values()))

    def run(self, file: Path | None, on_round: Callable[[ScoringSummary], None]) -> None:
        """Until the range is done, or for ever. Without `file`, the state is kept in `eval-results`."""
        wanted = self._wanted
        # A range does not wait for a server that it has never reached: its URL may be wrong.
        caller = self._patiently(self._client.whoami) if wanted.follow else self._client.whoami()
        whose = f"{'following' if wanted.follow else 'a range of'} {caller.tenant.id}/{caller.dataset}"
        whose += f", agent {wanted.agent}" if wanted.agent is not None else ""
        # A follower keeps its place when its evaluators change.
        key = [self._client.url, whose, *([] if wanted.follow else sorted(self._evaluators))]
        path = file or Path("eval-results", f"score-{sha256(repr(key).encode()).hexdigest()[:12]}.db")
        with closing(ScoringState(path, whose)) as self._state:
            if not wanted.follow:
                self._state.start_over()
            elif self._state.fact("cursor"):
                self._say(f"Resuming where {path} left off.")
            else:
                self._say(f"Following from {wanted.start}. The state is in {path}.")
            self._work(on_round)
        if file is None:
            path.unlink(missing_ok=True)

    def _work(self, on_round: Callable[[ScoringSummary], None]) -> None:
        state, wanted = self._state, self._wanted
        read_at, more, ends_at = 0.0, True, float("inf")
        self._send()
        while True:
            is_time = more or (wanted.follow and time.monotonic() >= read_at + POLL_SECONDS)
            if is_read := is_time and (state.pending() < MAX_PENDING or not (wanted.follow or state.due(1))):
                more, read_at = self._read(), time.monotonic()
                if not (more or wanted.follow):
                    ends_at = read_at + wanted.settle + _GRACE_SECONDS
            if due := state.due(max(MAX_ANSWERS, 4 * self._grader.concurrency)):
                self._score(due)
            self.summary.waiting = state.pending()
            on_round(self.summary)
            if ends_at < float("inf") and not self.summary.waiting:
                return
            if not due and not (is_read and more):
                if time.monotonic() > ends_at:
                    return
                time.sleep(POLL_SECONDS / 4)

    def _read(self) -> bool:
        cursor, wanted = self._state.fact("cursor"), self._wanted
        end = None if wanted.follow else wanted.end or "now"
        try:
            found = self._patiently(lambda: self._client.arrivals(cursor, start=wanted.start, end=end))
        except Conflict as error:
            raise Conflict(
                f"{error}: delete {self._state.path}, and say with --from where to go on"
            ) from None
        if found.cursor != cursor:
            sampled = (each for each in found.trace_ids if is_sampled(each, wanted.sample))
            self._state.arrived(sampled, found.cursor)
        return found.more

    def _answers(self, trace_ids: list[str], settle: float) -> Iterator[TraceAnswers]:
        for start in range(0, len(trace_ids), MAX_ANSWERS):
            some = trace_ids[start : start + MAX_ANSWERS]
            yield self._patiently(
                partial(self._client.answers, some, agent=self._wanted.agent, settle=settle)
            )

    def _score(self, trace_ids: list[str]) -> None:
        ready = []
        for found in self._answers(trace_ids, self._wanted.settle):
            ready += [each for each in found.answers if self._grader.lacking(each)]
            scored = [each.trace_id for each in found.answers if not self._grader.lacking(each)]
            self._state.put_off(found.waiting)
            self._state.done([*found.skipped, *scored])
            self._skipped(*found.skipped.values(), *["scored_before"] * len(scored))
        if ready:
            self._grader.grade(ready, self._keep)
            self._send()

    def _keep(self, answer: TraceAnswer, given: list[NewScore]) -> None:
        # However often an evaluator fails on a trace, that is one error.
        scores = [each for each in given if not (each.error and each.name in answer.errored)]
        self._state.done([answer.trace_id], scores)
        self.summary.scored += bool(scores)
        if not scores:
            self._skipped("errored_again" if given else "evaluators_skipped")
        for score in scores:
            self._evaluators[score.name].results += 1
            self._evaluators[score.name].errors += score.error is not None
        for score in given:
            if score.error and not (own := self._evaluators[score.name]).first_error:
                own.first_error = score.error
                self._say(f"{score.name} could not judge the trace {answer.trace_id}: {score.error}")

    def _skipped(self, *reasons: str) -> None:
        for reason in reasons:
            self.summary.skipped[reason] = self.summary.skipped.get(reason, 0) + 1

    def _send(self) -> None:
        while unsent := self._state.unsent():
            if late := self._overtaken(unsent):
                self._state.sent(late)
                self._say(
                    f"Dropped {len(late):,} of the scores, whose traces had got that evaluator's meanwhile."
                )
                continue
            numbers = list(unsent)
            try:
                self._patiently(partial(self._client.add_scores, list(unsent.values())))
            except Conflict as error:  # Some traces have proved to be an offline run's, so none was stored.
                places = [int(each.column.split(".")[1]) for each in error.details if each.column]
                if not places:
                    raise
                numbers = [numbers[at] for at in places]
                self._say(
                    f"Dropped {len(numbers):,} of the scores, whose traces proved to be an offline run's."
                )
            self._state.sent(numbers)

    def _overtaken(self, scores: Mapping[int, NewScore]) -> list[int]:
        """A judge takes a while, in which another scorer may have sent its own score."""
        trace_ids = list({each.trace_id for each in scores.values()})
        answers = (each for found in self._answers(trace_ids, 0) for each in found.answers)
        stored = {(each.trace_id, name) for each in answers for name in each.scored_by}
        return [number for number, each in scores.items() if (each.trace_id, each.name) in stored]

    def _patiently(self, call: Callable[[], _T]) -> _T:
        """Waits out an outage of any length. A refusal, as of a revoked key, is raised."""
        pause = 0.0
        while True:
            try:
                answer = call()
            except SignalDBError as error:
                if type(error) not in _PASSING:
                    raise
                if not pause:
                    self._say(f"Waiting for the server: {error}")
                pause = min(2 * pause or POLL_SECONDS / 2, MAX_PAUSE_SECONDS)
                time.sleep(pause)
            else:
                if pause:
                    self._say("The server is back.")
                return answer
