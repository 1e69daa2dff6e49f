"""Usage, replies that were cut short, and rate limits. Every provider here is a local mock."""

import threading
import time
from email.utils import formatdate
from itertools import pairwise

import httpx
import pytest

from signaldb_harness import Case, Judge, NotContains, OpenAIModel, Output, ScriptedModel, Similar, run
from signaldb_harness.models import pacing
from support.harness import numbered, score_of
from support.mock_server import HANG_UP, MockServer, Reply, chat

PROMPT = {"prompt_tokens": 10_000, "completion_tokens": 100}


def limited(seconds, status=429):
    return Reply(status, {"error": {"code": "rate_limit_exceeded"}}, {"Retry-After": seconds})


def stamped(times, reply):
    return lambda _: times.append(time.perf_counter()) or reply


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("model", "usage", "expected"),
    [
        ("gpt-4o", PROMPT | {"prompt_tokens_details": {"cached_tokens": 9000}}, (10_000, 100, 0.01475)),
        ("gpt-4o", PROMPT | {"prompt_cache_hit_tokens": 9000}, (10_000, 100, 0.01475)),
        ("gpt-4o", PROMPT | {"prompt_tokens_details": None, "total_tokens": 10_100}, (10_000, 100, 0.026)),
        ("claude-haiku-4-5", PROMPT | {"cache_creation_input_tokens": 8000}, (10_000, 100, 0.0125)),
        ("claude-haiku-4-5", PROMPT | {"cache_read_input_tokens": 50_000}, (60_000, 100, 0.0155)),
        ("gemini-2.5-flash", PROMPT | {"total_tokens": 12_000}, (10_000, 2000, 0.008)),
        ("gemini-2.5-flash", {"prompt_tokens": 10_000, "total_tokens": 12_000}, (10_000, 2000, 0.008)),
    ],
)
def test_cached_tokens_and_thinking_are_counted_and_priced(model, usage, expected):
    with MockServer(chat("VERDICT: yes", usage)) as mock:
        model = OpenAIModel(model, base_url=mock.url)
        (trial,) = run([Case("q")], model, [Judge(model, "Right?")]).trials
    assert (trial.tokens_in, trial.tokens_out, trial.cost_usd) == pytest.approx(expected)
    judged = trial.scores["judge"]
    assert (judged.tokens, judged.cost_usd) == pytest.approx((expected[0] + expected[1], expected[2]))


def test_a_task_pays_for_every_call_that_it_makes():
    with MockServer(chat("a")) as mock:
        model = OpenAIModel("gpt-4o", base_url=mock.url)
        (trial,) = run([Case("q", "a")], lambda case: model.complete(model(case).value)).trials
    assert (trial.tokens_in, trial.cost_usd) == (2000, pytest.approx(0.007))


def test_cached_tokens_are_part_of_an_outputs_input():
    with pytest.raises(ValueError, match="tokens_in must include"):
        Output("a", tokens_in=10, cache_read_tokens=9000)


@pytest.mark.parametrize(
    ("content", "reason", "task_fails", "judge_fails"),
    [
        ("", "content_filter", True, True),
        (None, "content_filter", True, True),
        (" \n", "length", True, True),
        ("", "MALFORMED_FUNCTION_CALL", True, True),
        ("VERDICT: yes", "content_filter", True, True),
        ("It says\nVERDICT: yes", "length", False, True),
        ("VERDICT: yes", "STOP", False, False),
        ("VERDICT: yes", "end_turn", False, False),
    ],
)
def test_a_reply_that_was_cut_short_is_an_error_and_still_costs(content, reason, task_fails, judge_fails):
    cause = f"the model's reply was cut short ({reason.lower()})"
    own = Output(content, finish_reason=reason, tokens_in=1000, tokens_out=100)
    with MockServer(chat(content, finish_reason=reason)) as mock:
        hosted = OpenAIModel("m", base_url=mock.url)
        for task in (hosted, lambda case: hosted(case).value, lambda case: own):
            (trial,) = run([Case("q")], task, [NotContains("secret")]).trials
            assert (trial.task_error, trial.tokens_out) == (cause if task_fails else None, 100)
        for model in (hosted, ScriptedModel(own)):
            score = score_of(Judge(model, "Right?"), "a")
            assert (score.error, score.tokens) == (cause if judge_fails else None, 1100)


@pytest.mark.parametrize("vector", [[], [0.0], [float("nan")], None])
def test_an_embedder_that_gives_nothing_is_an_evaluator_error(vector):
    score = score_of(Similar("b", embedder=lambda text: vector), "a")
    assert score.error and score.passed is None


@pytest.mark.lengthy
@pytest.mark.parametrize("isolation", ["thread", pytest.param("process", marks=pytest.mark.slow)])
def test_waiting_for_a_rate_limit_is_neither_latency_nor_a_timeout(isolation):
    times = []
    with MockServer(stamped(times, limited(2)), stamped(times, chat("a"))) as mock:
        model = OpenAIModel("m", base_url=mock.url)
        (trial,) = run([Case("q", "a")], model, timeout=1.9, isolation=isolation).trials
    assert (trial.task_error, trial.attempts) == (None, 1) and times[1] - times[0] >= 2
    assert 0 < trial.latency_ms < 1900


@pytest.mark.lengthy
def test_workers_wait_together_and_come_back_one_at_a_time():
    together, times, later = threading.Barrier(8, timeout=20), [], []

    def refuse(_):
        together.wait()
        return stamped(times, limited(0.5))(_)

    def answer(_):
        later.append(time.perf_counter())
        time.sleep(0.05)
        return chat("0")

    with MockServer(*[refuse] * 8, answer) as mock:
        report = run(numbered(16), OpenAIModel("m", base_url=mock.url), concurrency=8)
    assert [trial.task_error for trial in report.trials] == [None] * 16 and len(mock.seen) == 24
    assert later[0] - min(times) >= 0.5 and later[1] - later[0] >= 0.05


@pytest.mark.lengthy
def test_no_case_is_lost_to_a_provider_that_takes_one_call_at_a_time():
    busy = threading.Lock()

    def answer(_):
        if not busy.acquire(blocking=False):
            return Reply(429)
        time.sleep(0.002)
        busy.release()
        return chat("0")

    with MockServer(answer) as mock:
        report = run(numbered(60), OpenAIModel("m", base_url=mock.url), concurrency=4)
    assert report.figures.task_errors == 0


@pytest.mark.parametrize("failure", [limited(0.01), limited("soon"), Reply(503), Reply(529), HANG_UP])
def test_a_judge_is_retried(failure):
    with MockServer(failure, failure, chat("VERDICT: yes")) as mock:
        assert score_of(Judge(OpenAIModel("m", base_url=mock.url), "Right?"), "a").passed


def test_ones_own_judges_embedders_and_tasks_hold_off_too():
    def ask(url):
        return httpx.post(url, verify=False).raise_for_status().json()

    class Own:
        def complete(self, prompt, system):
            return ask(mock.url)

    for reply, attempt in (
        ("VERDICT: yes", lambda: score_of(Judge(Own(), "Right?"), "a").passed),
        ([1.0], lambda: score_of(Similar("b", embedder=lambda _: ask(mock.url)), "a").passed),
        ("a", lambda: not run([Case("q", "a")], lambda _: ask(mock.url), retries=1).unresolved),
    ):
        times = []
        with MockServer(stamped(times, limited(0.2)), stamped(times, Reply(200, reply))) as mock:
            assert attempt() and times[1] - times[0] >= 0.2


@pytest.mark.lengthy
def test_pauses_grow_and_a_provider_that_never_relents_is_given_up_on():
    times = []
    with MockServer(stamped(times, Reply(429))) as mock:
        report = run(numbered(10), OpenAIModel("m", base_url=mock.url))
    assert all("answered 429" in trial.task_error for trial in report.trials)
    assert len(times) == 3 * (1 + pacing.DEFAULT_RETRIES) + 7
    assert all(after - before >= 0.0005 * 2**n for n, (before, after) in enumerate(pairwise(times[:9])))


@pytest.mark.parametrize(
    "asked", [3600, formatdate(time.time() + 86_400, usegmt=True)], ids=["seconds", "date"]
)
def test_a_wait_past_the_limit_fails_at_once_and_is_still_honoured(asked):
    with MockServer(limited(asked)) as mock:
        first, second = run(numbered(2), OpenAIModel("m", base_url=mock.url)).trials
    assert "answered 429" in first.task_error and "over 900 s" in second.task_error and len(mock.seen) == 1


def test_retries_can_be_turned_off():
    with MockServer(Reply(429), chat("a")) as mock:
        assert run([Case("q", "a")], OpenAIModel("m", base_url=mock.url, retries=0)).unresolved
