"""The monitors' rule, on results in memory."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.monitors import MonitorSettings
from signaldb_core.monitors import charts, cusum
from signaldb_core.monitors.alerting import Watchpost, accept
from signaldb_core.monitors.incidents import kind_of
from signaldb_core.monitors.observing import Observer
from signaldb_core.monitors.silence import Pulse
from signaldb_core.monitors.state import MonitorKey, MonitorState
from signaldb_core.times import DAY, HOUR, MINUTE, SECOND

KEY = MonitorKey("agent", "judge")
MONDAY = 4 * DAY + 2800 * 7 * DAY


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path(__file__).parents[2] / "benchmarks")])
    import monitor_alerts

    return monitor_alerts


class Stream:
    """One judge's results, a second apart, with a look after each part."""

    def __init__(self, name="judge", **settings):
        self.key, self.now_ns, self.rng = MonitorKey("agent", name), MONDAY, np.random.default_rng(0)
        self.observer = Observer({}, lambda _: MonitorState(0.05, EvaluatorSettings(**settings)))
        self.firing, self.events = {}, []

    @property
    def state(self):
        return self.observer.states[self.key]

    def coins(self, count, rate):
        return (self.rng.random(count) < rate).astype(float)

    def send(self, score, gap_ns=SECOND, **columns):
        """Gives the firing alert, if there is one."""
        count = len(score)
        time_ns, self.now_ns = self.now_ns + np.arange(count) * gap_ns, self.now_ns + count * gap_ns
        given = {"agent": "agent", "name": self.key.evaluator, "version": "v1"} | columns
        given = {name: [value] * count if np.isscalar(value) else value for name, value in given.items()}
        self.observer.add(
            pa.table({"trace_id": time_ns.astype(str), "time_ns": time_ns, "score": score} | given)
        )
        return self.look()

    def look(self):
        records = list(Watchpost(self.key, MonitorSettings(), self.state).alerts(self.firing, self.now_ns))
        self.firing = {}
        for record, event in (each.announced() for each in records):
            self.events += [record.alert.resolution or "firing"] * bool(event)
            if record.alert.state == "firing":
                self.firing[kind_of(record.alert.figure)] = record
        return self.firing["scores"].alert if self.firing else None


@pytest.mark.parametrize(
    ("rate", "results"), [(0.9, 110_733), (0.89, 23_682), (0.88, 6538), (0.85, 627), (0.8, 165), (0.7, 65)]
)
def test_the_plain_cusum_takes_the_reference_number_of_results_to_fire(rate, results):
    """For 90% falling to 80%, in whole numbers: 6 up for a fail, 1 down for a pass, and fire at 72."""
    weights = cusum.Weights.between(0.1, 0.2)
    down = weights.per_block / cusum.BLOCK
    up = round((weights.per_loss - down) / down)
    moves = np.zeros((72, 72 + up))
    for evidence in range(72):
        for step, chance in ((up, 1 - rate), (-1, rate)):
            moves[evidence, int(cusum.climbed(evidence, step))] += chance
    assert round(np.linalg.solve(np.eye(72) - moves[:, :72], np.ones(72))[0]) == results


@pytest.mark.lengthy
def test_simulated_bursts_raise_few_false_alerts_and_a_fall_fires_soon(simulation):
    usual = simulation.Traffic()
    assert simulation.false_alerts(usual, 1, 100_000) <= 1
    assert simulation.mean_delay(simulation.falls(usual, replace(usual, pass_rate=0.8), 6)) < 600
    assert simulation.share_naming(simulation.falls(usual, replace(usual, category_rate=0.6), 4), "1") >= 0.75


@pytest.mark.parametrize("user_ids", [False, True])
def test_the_state_does_not_depend_on_how_the_hours_are_read(simulation, user_ids):
    usual = simulation.Traffic(an_hour=500, release_every=1500, user_ids=user_ids)
    rng, whole, parts = np.random.default_rng(3), simulation.watching(), simulation.watching()
    rates = enumerate((0.9, 0.5, 0.9))
    results = pa.concat_tables(
        simulation.results_of(rng, replace(usual, pass_rate=rate), 1500, 1500 * at) for at, rate in rates
    )
    whole.add(results)
    hours = results["time_ns"].to_numpy() // HOUR
    for hour in np.unique(hours):
        parts.add(results.filter(hours == hour))
        parts.states = {key: MonitorState.decode(state.encode()) for key, state in parts.states.items()}

    def figures(observer):
        chart = observer.states[KEY].charts["pass_rate"]
        watches = {
            "": chart.whole,
            **chart.versions,
            **{f"c{key}": each for key, each in chart.categories.items()},
        }
        return {
            name: (each.cusum.firing, round(each.cusum.evidence, 6), each.cusum.level)
            for name, each in watches.items()
        }

    assert figures(parts) == figures(whole) and figures(whole)["1"][0]


def test_a_canary_is_held_to_the_agents_reference_from_its_first_result():
    stream = Stream()
    stream.send(stream.coins(3000, 0.9))
    is_canary = np.arange(8000) % 25 == 0
    alert = stream.send(
        stream.coins(8000, np.where(is_canary, 0.5, 0.9)), version=np.where(is_canary, "v2", "v1")
    )
    assert (alert.version, alert.before, alert.after) == (
        "v2",
        pytest.approx(0.9, abs=0.03),
        pytest.approx(0.5, abs=0.1),
    )
    accept(stream.state, stream.firing.pop("scores"))
    assert not stream.send(
        stream.coins(8000, np.where(is_canary, 0.5, 0.9)), version=np.where(is_canary, "v2", "v1")
    )


def test_a_category_that_was_always_hard_is_no_fall_and_one_that_spreads_is_told_again():
    stream, category = Stream(), np.array(["hard", "Refunds", "b", "c", "d"] * 600)
    usual = np.where(category == "hard", 0.6, 0.95)
    assert not stream.send(stream.coins(3000, usual), category=category)
    first = stream.send(stream.coins(3000, np.where(category == "Refunds", 0.6, usual)), category=category)
    assert (first.category, first.traces["category"]) == ("Refunds", "Refunds")
    spread = stream.send(stream.coins(3000, 0.3), category=category)
    assert (spread.id, spread.category, stream.events) == (first.id, None, ["firing", "firing"])


def test_a_figure_that_stays_a_little_worse_does_not_flap():
    stream = Stream()
    stream.send(stream.coins(10_000, 0.9))
    for rate in [0.83] * 50 + [0.9] * 10:
        stream.send(stream.coins(200, rate))
    assert stream.events == ["firing", "recovered"]


def test_feedback_that_is_only_ever_bad_has_not_fallen():
    stream = Stream("Thumbs")
    assert not stream.send(np.zeros(3000))
    assert not stream.send(stream.coins(5000, 0.9))
    assert stream.send(np.zeros(300))


@pytest.mark.parametrize(("days", "before"), [(3, None), (9, pytest.approx(0.95, abs=0.02))])
def test_an_improvement_that_lasts_a_week_becomes_the_reference(days, before):
    stream = Stream()
    stream.send(stream.coins(11_000, 0.7))
    stream.send(stream.coins(200 * days, 0.95), DAY // 200)
    alert = stream.send(stream.coins(600, 0.75))
    assert (alert and alert.before) == before


@pytest.mark.parametrize(
    ("direction", "before", "after"),
    [("higher", 1, 0.6), ("lower", 0, 0.4), ("lower", 3, 9), ("higher", 5, 4)],
)
def test_scores_that_were_all_the_same_can_get_worse(direction, before, after):
    stream = Stream(direction=direction)
    assert not stream.send(np.full(2000, float(before)))
    alert = stream.send(np.full(400, float(after)))
    assert (alert.figure, alert.before, alert.after) == ("mean", before, pytest.approx(after))


def test_an_alert_leaves_a_replaced_version_if_the_next_is_as_bad():
    stream = Stream()
    stream.send(stream.coins(2000, 0.9))
    assert stream.send(stream.coins(2000, 0.5), version="v2").version == "v2"
    alert = stream.send(stream.coins(600, 0.5), version="v3")
    assert "version" not in alert.traces and [each.version for each in alert.slices] == ["v3"]
    assert stream.events == ["firing"]


def test_an_alert_whose_results_stop_resolves_after_a_week():
    stream = Stream()
    stream.send(np.append(stream.coins(500, 0.9), np.zeros(200)))
    stream.now_ns += 6 * DAY
    assert stream.look()
    stream.now_ns += 2 * DAY
    assert not stream.look() and not stream.send(np.zeros(1))
    assert stream.events == ["firing", "stopped"]


@pytest.mark.parametrize("offset", range(0, 20, 3))
def test_forty_failures_in_a_row_fire_nothing_but_an_outage_does(offset):
    stream = Stream()
    stream.send(np.append(stream.coins(2000, 0.9), np.ones(60 + offset)))
    assert not stream.send(np.zeros(40))
    assert stream.send(np.zeros(100))


def test_many_results_of_one_trace_are_one_observation_and_one_shared_user_is_none():
    stream = Stream()
    stream.send(stream.coins(500, 0.9), user="service")
    assert not stream.send(np.zeros(500), trace_id="the same")
    assert stream.send(np.zeros(200), user="service")


@pytest.mark.parametrize(
    ("name", "settings", "columns", "before", "after", "told"),
    [
        ("judge", {}, {}, 0.9, 0.65, "mean score fell"),  # Every score still passes.
        ("judge", {}, {}, 0.65, 0.9, None),
        ("judge", {}, {"label": "pass"}, 0.9, 0.65, None),
        ("judge", {}, {}, 4, 3, "mean score fell"),  # The default threshold means nothing here.
        ("judge", {"scale": (0, 100)}, {}, 4, 3, None),
        ("judge", {}, {"direction": "lower"}, 0.1, 0.35, "mean score rose"),
        ("judge", {"direction": "neutral"}, {}, 0.6, 0.9, "mean score rose"),
        ("latency", {}, {}, 900, 300, "nothing says which way"),
        ("latency", {"direction": "lower"}, {}, 900, 300, None),
    ],
)
def test_a_mean_follows_the_direction_and_the_scale(name, settings, columns, before, after, told):
    stream = Stream(name, **settings)
    for mean in (before, after):
        alert = stream.send(mean * stream.rng.uniform(0.9, 1.1, 600), **columns)
    assert told in alert.summary if told else alert is None


@pytest.mark.parametrize("size", [1.6e308, 1e-320])
def test_extreme_scores_leave_a_state_that_can_be_stored(size):
    stream = Stream(direction="neutral")
    stream.send(size * stream.rng.uniform(-1, 1, 600))
    assert MonitorState.decode(stream.state.encode()) == stream.state


def test_a_monitors_state_is_bounded_whatever_is_sent_as_version_and_category():
    stream = Stream()
    for part in range(4):
        names = (np.arange(500) + 500 * part).astype(str)
        stream.send(stream.coins(500, 0.9), version=names, category=names)
    chart = stream.state.charts["pass_rate"]
    assert (len(chart.versions), len(chart.categories)) == (charts.MAX_VERSIONS, charts.MAX_CATEGORIES)


def pulse_of(time_ns, arrived_ns=None):
    pulse = Pulse()
    pulse.add(time_ns, time_ns if arrived_ns is None else arrived_ns)
    return pulse


@pytest.mark.parametrize("utc_offset", [-8, 0, 10])
@pytest.mark.parametrize("first_day", [0, 2])
def test_nights_weekends_and_a_change_of_the_clocks_are_no_silence(utc_offset, first_day):
    def office(day):
        opens = MONDAY + day * DAY + (9 - utc_offset + (day >= 21)) * HOUR
        return opens + np.arange(8 * 60) * MINUTE

    days, pulse = [day for day in range(first_day, 25) if day % 7 < 5], Pulse()
    for day in days:
        assert day == first_day or not pulse.is_missed(int(office(day)[0]))
        pulse.add(office(day), office(day))
    opens = int(office(25)[0])
    assert not pulse.is_missed(opens) and pulse.is_missed(opens + HOUR)


def test_only_a_regular_stream_can_fall_silent():
    steady = MONDAY + np.arange(60 * 60) * MINUTE  # Until Wednesday noon.
    end = int(steady[-1])
    assert pulse_of(steady).is_missed(end + 3 * HOUR)
    assert not pulse_of(steady[-600:]).is_missed(end + 3 * DAY)
    assert not pulse_of(steady[::200]).is_missed(end + 3 * DAY)
    nightly = pulse_of(steady, (steady // DAY + 1) * DAY)
    assert not nightly.is_missed(end + 23 * HOUR) and nightly.is_missed(end + 28 * HOUR)
