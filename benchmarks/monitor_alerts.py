"""Simulate production, and count the monitors' false alerts and the results that a fall takes to fire.

It is seeded, so the figures are the same on any machine.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import numpy as np
import pyarrow as pa
from targets import Targets

from signaldb_core.monitors.cusum import Cusum, Stretch
from signaldb_core.monitors.incidents import Incident, fall_in
from signaldb_core.monitors.observing import Observer
from signaldb_core.monitors.state import MonitorKey, MonitorState
from signaldb_core.times import HOUR, SECOND

KEY = MonitorKey("agent", "judge")
CATEGORIES = np.array([0.3, 0.2, 0.2, 0.1, 0.1, 0.05, 0.03, 0.02])
FALLING_CATEGORY, LOOK_EVERY, GIVE_UP = 1, 20, 6000


@dataclass(frozen=True)
class Traffic:
    """Most users send one request. A burst is one user's, in one category, and passes or fails as one."""

    pass_rate: float = 0.9
    bursts: float = 0.005  # The share of users who send one.
    longest: int = 40  # Bursts are from 5 to this long.
    user_ids: bool = False
    an_hour: int = 2000
    category_rate: float | None = None  # Of `FALLING_CATEGORY`, if it differs.
    release_every: int = 25_000


TRAFFIC = {
    "Independent results": Traffic(bursts=0),
    "A tenth in bursts of 5 to 40, no user ids": Traffic(),
    "The same, with user ids": Traffic(user_ids=True),
    "The same, no ids, 20 results an hour": Traffic(an_hour=20),
    "Half in bursts of 5 to 200, with user ids": Traffic(bursts=0.01, longest=200, user_ids=True),
    "A third in bursts of 5 to 40, no ids": Traffic(bursts=0.022),
}


def results_of(rng: np.random.Generator, traffic: Traffic, count: int, start: int = 0) -> pa.Table:
    """`start` is how many came before. Judges err and the agent crashes on 1% of users each."""
    sizes = np.where(rng.random(count) < traffic.bursts, rng.integers(5, traffic.longest + 1, count), 1)
    user = np.repeat(np.arange(count), sizes)[:count]
    category = rng.choice(len(CATEGORIES), count, p=CATEGORIES)[user]
    rate = np.where(
        category == FALLING_CATEGORY, traffic.category_rate or traffic.pass_rate, traffic.pass_rate
    )
    passed, erred, crashed = (rng.random(count)[user] < chance for chance in (rate, 0.01, 0.01))
    number = start + np.arange(count)
    # A burst comes within minutes and in an unbroken row, which is the hardest to tell from an outage.
    gap, place = HOUR // traffic.an_hour, np.arange(count) - np.searchsorted(user, user)
    time_ns = HOUR + (number - place) * gap + place * min(gap, 5 * SECOND)

    def texts(values: np.ndarray, where: np.ndarray | bool = True) -> pa.Array:
        return pa.array(values, mask=~np.broadcast_to(where, count)).cast(pa.string())

    return pa.table(
        {
            "time_ns": time_ns,
            "arrived_ns": time_ns,
            "trace_id": texts(number),
            "agent": pa.repeat(KEY.agent, count),
            "name": pa.repeat(KEY.evaluator, count),
            "version": texts(number // traffic.release_every),
            "category": texts(category),
            "user": texts(start + user, traffic.user_ids),
            "label": texts(np.where(passed, "pass", "fail")),
            "error": texts(user, erred),
            "task_error": texts(user, crashed),
        }
    )


def watching(states: dict[MonitorKey, MonitorState] | None = None) -> Observer:
    return Observer(states or {}, lambda _: MonitorState(min_change=0.05))


@contextmanager
def _firings() -> Iterator[list[int]]:
    """When the block began that fired each CUSUM, even if several make one alert or nobody looked in time."""
    times, weigh = [], Cusum._weigh

    def noted(cusum: Cusum, block: Stretch, *given: object) -> None:
        before = cusum.firing
        weigh(cusum, block, *given)
        if cusum.firing and not before:
            times.append(block.first_ns)

    with mock.patch.object(Cusum, "_weigh", noted):
        yield times


def false_alerts(traffic: Traffic, streams: int, length: int, seed: int = 0) -> float:
    """In 100,000 results. Each stream learns its own references."""
    rng = np.random.default_rng(seed)
    with _firings() as times:
        for _ in range(streams):
            watching().add(results_of(rng, traffic, length))
    return len(times) / (streams * length) * 100_000


def falls(
    traffic: Traffic, fallen: Traffic, streams: int, before: int = 10_000, seed: int = 1
) -> list[tuple[int, Incident | None]]:
    """How many results after the change each stream first had an incident, and that incident."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(streams):
        observer = watching()
        observer.add(results_of(rng, traffic, before))
        found.append(_first_incident(observer.states[KEY].encode(), results_of(rng, fallen, GIVE_UP, before)))
    return found


def _first_incident(state: str, results: pa.Table) -> tuple[int, Incident | None]:
    time_ns = results["time_ns"].to_numpy()

    def after(count: int) -> Incident | None:
        observer = watching({KEY: MonitorState.decode(state)})
        observer.add(results[:count])
        return fall_in(observer.states[KEY], "scores", int(time_ns[:count][-1]))

    with _firings() as times:
        after(GIVE_UP)
    # No look before the first firing could find anything.
    for count in range(int(np.searchsorted(time_ns, min(times, default=2**62))), GIVE_UP, LOOK_EVERY):
        if incident := after(count + LOOK_EVERY):
            return count + LOOK_EVERY, incident
    return GIVE_UP, None


def mean_delay(found: list[tuple[int, Incident | None]]) -> float:
    return float(np.mean([delay for delay, _ in found]))


def share_naming(found: list[tuple[int, Incident | None]], category: str | None) -> float:
    return float(np.mean([bool(each and each.where.category == category) for _, each in found]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=50, help="for each figure")
    parser.add_argument("--seed", type=int, default=2000, help="the rule was tuned on 0 and 1")
    given, targets, usual = parser.parse_args(), Targets(), Traffic()
    streams = given.streams
    false_in, falls_in = partial(false_alerts, seed=given.seed), partial(falls, seed=given.seed + 1)

    print(f"{'Traffic':<45} False alerts in 100,000   Results until 90% to 80% fires")
    figures = {}
    for name, traffic in TRAFFIC.items():
        delay = mean_delay(falls_in(traffic, replace(traffic, pass_rate=0.8), streams))
        figures[traffic] = false_in(traffic, streams, 100_000), delay
        print(f"{name:<45} {figures[traffic][0]:>23.2f} {delay:>32,.0f}", flush=True)
    false = [each for each, _ in figures.values()]
    for rate in (0.5, 0.99):
        false.append(false_in(replace(usual, pass_rate=rate), streams, 100_000))
        print(f"At a pass rate of {rate:.0%}: {false[-1]:.2f} false alerts in 100,000", flush=True)
    false.append(false_in(usual, 10 * streams, 2000))
    print(f"In a stream's first 2,000 results: {false[-1]:.2f} false alerts in 100,000")
    for before, rate in ((2000, 0.8), (10_000, 0.7), (10_000, 0.5)):
        delay = mean_delay(falls_in(usual, replace(usual, pass_rate=rate), streams, before))
        print(f"To {rate:.0%}, after {before:,} good results: fires after {delay:,.0f}", flush=True)
    for before in (200, 500):
        found = falls_in(usual, replace(usual, pass_rate=0.8), streams, before)
        share = np.mean([each is not None for _, each in found])
        print(f"To 80%, after {before} good results: {share:.0%} of streams fire within {GIVE_UP:,}")
    in_one = falls_in(usual, replace(usual, category_rate=0.6), streams)
    in_all = falls_in(usual, replace(usual, pass_rate=0.8), streams)
    named = share_naming(in_one, str(FALLING_CATEGORY))
    print(f"A category with a fifth of the results falls to 60%: fires after {mean_delay(in_one):,.0f}")
    print(f"A fall in all categories is put down to one in {1 - share_naming(in_all, None):.0%} of streams")

    targets.at_most("false alerts in 100,000 results, at the worst", max(false), 1, "")
    targets.at_most("results until 90% to 80% fires, with bursts", figures[usual][1], 400, "")
    targets.at_least("falls in one category that name it", 100 * named, 90, "%")
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
