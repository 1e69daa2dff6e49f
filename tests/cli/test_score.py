"""`evals score` gives each sampled production trace each evaluator's score, once."""

import json
import random
from collections import Counter

import pytest

from signaldb_client import Client
from signaldb_core.errors import Unavailable
from signaldb_harness.production import scorer
from signaldb_harness.production.grading import Grader
from signaldb_harness.production.state import ScoringState
from support import live_traffic
from support.live_traffic import span_row, trace_id
from support.mock_server import MockServer, chat, refusal

EVALUATORS = """
import random
from signaldb_harness import SKIP, Contains, Score

def tracked(case, output, tool_calls):
    return [(each.name, each.arguments) for each in tool_calls] == [("track", {"id": 4})]

def wordy(case, output):
    if "boom" in output:
        raise RuntimeError("x" * 400)
    return SKIP if "skip" in output else Score(1, explanation=f"{case.input} {random.random()}")

all = [Contains("tomorrow"), tracked, wordy]
"""


@pytest.fixture
def score(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scorer, "POLL_SECONDS", 0.01)
    (tmp_path / "production_evaluators.py").write_text(EVALUATORS)
    usual = ["--evaluators", "production_evaluators.py:all"]
    return lambda *flags, judges=usual: cli("evals", "score", "--settle", "0", *judges, *flags)


def stored(tenant):
    with Client(tenant.server.api_url, tenant.key) as client:
        return client.table(production=True).to_pylist()


@pytest.mark.lengthy
def test_a_range_of_the_sdks_traces_is_scored_once(score, tenant, tmp_path):
    with live_traffic.agent(tenant.server.otlp_http_url, tenant.key) as answer:
        good, bad, skipped = map(answer, ("Tomorrow.", "boom", "skip it"))
    with live_traffic.agent(
        tenant.server.otlp_http_url, tenant.key, **{"signaldb.eval.run_id": "r"}
    ) as answer:
        answer("Offline.")

    ended = score()
    assert "Scored 3 traces." in ended.words and "wordy: 2 results, of which 1 error" in ended.words
    assert "Skipped 1 trace that belonged to offline runs." in ended.words
    rows = stored(tenant)
    assert {(row["trace_id"], row["name"]): row["verdict"] for row in rows} == {
        **{(each, "must_contain"): "pass" if each == good else "fail" for each in (good, bad, skipped)},
        **{(each, "tracked"): "pass" for each in (good, bad, skipped)},
        (good, "wordy"): "pass",
        (bad, "wordy"): None,
    }
    assert {(row["agent"], row["version"]) for row in rows} == {("shop", "7")}
    assert [row["error"][:15] for row in rows if row["error"]] == ["RuntimeError: x"]

    assert score("--json").json["skipped"] == {
        "offline_run": 1,
        "scored_before": 1,
        "errored_again": 1,
        "evaluators_skipped": 1,
    }
    assert stored(tenant) == rows and not list(tmp_path.glob("eval-results/*"))


def test_a_declared_judges_failure_is_an_error_and_not_a_fail(score, tenant):
    tenant.put(spans=[span_row(1, "Tomorrow, write to ann@example.com"), span_row(2, "No idea.")])

    def reply(seen):
        return chat("VERDICT: excellent") if b"Tomorrow" in seen.body else refusal(400, "bad")

    with MockServer(reply) as model:
        checks = json.dumps({"judge": "Is it helpful?", "regex": "^T"})
        assert not score(
            judges=["--checks", checks, "--judge-model", "m", "--judge-base-url", model.url]
        ).code
    assert not any(b"ann@example.com" in each.body for each in model.seen)
    judged = {row["trace_id"]: row for row in stored(tenant) if row["name"] == "judge"}
    assert (judged[trace_id(1)]["score"], judged[trace_id(1)]["judge_tokens"]) == (5, 1100)
    assert judged[trace_id(2)]["verdict"] is None and "answered 400" in judged[trace_id(2)]["error"]


@pytest.mark.lengthy
def test_after_a_judges_outage_the_range_gives_the_scores_that_it_lacks(score, tenant):
    tenant.put(spans=[span_row(1)])
    with MockServer(refusal(400, "bad"), refusal(422, "worse"), chat("VERDICT: excellent")) as model:
        judge = ["--checks", '{"judge": "Helpful?"}', "--judge-model", "m", "--judge-base-url", model.url]
        ended = [score(judges=judge) for _ in range(4)]
    assert [each.code for each in ended] == [2, 0, 0, 0] and len(model.seen) == 3
    assert "answered 422" in ended[1].err and "got another error" in ended[1].words
    assert [(row["score"], bool(row["error"])) for row in stored(tenant)] == [(None, True), (5, False)]
    [agent] = tenant.get("/evals/agents", source="production")["agents"]
    assert [(each["pass_rate"], each["mean"]) for each in agent["evaluators"]] == [(1, 5)]


def test_a_score_that_another_scorer_sent_meanwhile_is_not_doubled(score, tenant):
    tenant.put(spans=[span_row(1), span_row(2)])

    def reply(seen):
        if len(model.seen) == 1:
            tenant.put([{"name": "judge", "score": 1, "trace_id": trace_id(1)}])
        return chat("VERDICT: excellent")

    with MockServer(reply) as model:
        judge = ["--checks", '{"judge": "Helpful?"}', "--judge-model", "m", "--judge-base-url", model.url]
        assert "Dropped 1 of the scores" in score(judges=judge).err
    assert sorted((row["trace_id"], row["score"]) for row in stored(tenant)) == [
        (trace_id(1), 1),
        (trace_id(2), 5),
    ]


def test_two_scorers_that_send_at_the_same_moment_store_one_score(score, tenant, monkeypatch):
    tenant.put(spans=[span_row(1), span_row(2)])
    monkeypatch.setattr(Grader, "lacking", lambda grader, _: grader.plan)  # Neither sees the other's.
    monkeypatch.setattr(scorer.TraceScorer, "_overtaken", lambda *_: [])
    assert not score().code
    first = stored(tenant)
    assert json.loads(score("--json").out)["scored"] == 2
    assert stored(tenant) == first and len(first) == 6


@pytest.mark.lengthy
def test_the_sample_is_stable_and_a_larger_one_adds_to_it(score, tenant):
    chance = random.Random(1)
    assert 900 < sum(scorer.is_sampled(trace_id(chance.getrandbits(128)), 0.1) for _ in range(10_000)) < 1100
    tenant.put(spans=list(map(span_row, range(1, 41))))
    for share in (0.2, 0.5):
        assert not score("--sample", share, judges=["--checks", '{"regex": "T"}']).code
        expected = [trace_id(n) for n in range(1, 41) if scorer.is_sampled(trace_id(n), share)]
        assert sorted(row["trace_id"] for row in stored(tenant)) == expected != []


@pytest.mark.lengthy
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(
    ("owner", "step"), [(ScoringState, "arrived"), (ScoringState, "done"), (Client, "add_scores")]
)
def test_an_end_at_any_step_neither_loses_a_score_nor_doubles_one(
    score, tenant, monkeypatch, owner, step, after
):
    tenant.put(spans=[span_row(1), span_row(2)])
    real = getattr(owner, step)

    def last_step(self, *given):
        if step == "done" and len(given) < 2:
            return real(self, *given)
        if after:
            real(self, *given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, last_step)
        assert score("--follow").code == 0
    tenant.put(spans=[span_row(3, start_ns=10**18 + 10**17)])

    def once_idle(self, most, due=ScoringState.due):
        if not self.pending():
            raise KeyboardInterrupt
        return due(self, most)

    monkeypatch.setattr(ScoringState, "due", once_idle)
    assert "Resuming" in score("--follow").err or not after
    counts = Counter((row["trace_id"], row["name"]) for row in stored(tenant))
    assert set(counts.values()) == {1}
    has_a_place = (step, after) != ("arrived", False)  # Without one, the old trace is out of the range.
    assert len(counts) == (9 if has_a_place else 6)


@pytest.mark.lengthy
def test_an_outage_is_waited_out_and_a_trace_that_proves_a_runs_is_dropped(score, tenant, monkeypatch):
    tenant.put(spans=[span_row(1), span_row(2)])
    failures, add_scores = [Unavailable("down")] * 3, Client.add_scores

    def unsteady(self, scores):
        if failures:
            tenant.put([{"run_id": "r", "case_id": "c", "name": "E", "trace_id": trace_id(2)}])
            raise failures.pop()
        return add_scores(self, scores)

    monkeypatch.setattr(Client, "add_scores", unsteady)
    ended = score()
    assert ended.code == 0 and ended.err.count("Waiting for the server: down") == 1
    assert "Dropped 3 of the scores" in ended.err
    assert [row["trace_id"] for row in stored(tenant)] == [trace_id(1)] * 3


def test_a_state_file_serves_one_process_and_one_dataset(score, tenant, tmp_path):
    other = ScoringState(tmp_path / "state", "following other/default")
    assert "another `evals score` is using" in score("--state", "state").err
    other.close()
    assert "is the state for following other/default" in score("--state", "state").err
    assert "cannot keep the state" in score("--state", "production_evaluators.py").err
    assert (tmp_path / "production_evaluators.py").read_text() == EVALUATORS


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "give --evaluators or --checks"),
        (["--checks", "{"], "not JSON"),
        (["--checks", "[1]"], "an object of checks"),
        (["--checks", '{"command": ["true"]}'], "a trace has only its answer"),
        (["--checks", '{"judge": "Good?"}'], "--judge-model"),
        (["--sample", "10"], "a share of the traces"),
        (["--follow", "--to", "now"], "has no end"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(bare_cli, flags, said):
    with MockServer(refusal(500, "internal")) as server:
        ended = bare_cli("--url", server.url, "evals", "score", *flags)
    assert (ended.code, server.seen) == (2, []) and said in ended.err
