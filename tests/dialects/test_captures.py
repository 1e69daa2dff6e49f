"""What real harnesses sent gives their own figures, case by case, however it is cut and ordered."""

import json
from collections import Counter

import pytest

from support import dialects, otlp
from support.dialects import expected, exports, results, runs


@pytest.fixture(params=[pytest.param("as sent", marks=pytest.mark.slow), "one by one, shuffled"])
def send(request, tenant):
    def sending(harness, *parts, run_on_resource=False):
        if request.param == "as sent" and not run_on_resource:
            for part in parts:
                for body in dialects.bodies(harness, part):
                    dialects.post(tenant, *body)
            tenant.settle()
        else:
            found = [e for p in parts for e in exports(harness, p, {otlp.RUN: p} if run_on_resource else {})]
            if request.param == "as sent":
                dialects.send(tenant, *found)
            else:
                dialects.send_shuffled(tenant, found)
        assert dialects.waiting(tenant) == 0

    return sending


def identity(run):
    return run["agent"], run["version"], run["set"]


def value_of(result):
    """As Pydantic Evals gives it."""
    return result.get("error") or result.get("score", result.get("label"))


def changes(tenant, baseline, candidate, only):
    found = tenant.get("/evals/cases", run=candidate, baseline=baseline, only=only)["cases"]
    return {case["case_id"] for case in found}


@pytest.mark.lengthy
def test_pydantic_experiments(tenant, send):
    harness, parts = "pydantic-evals-offline", ("baseline", "candidate", "repeat", "scrub")
    send(harness, *parts, "nologfire")
    reports, stored = expected(harness), runs(tenant)
    assert stored.keys() == {reports[part]["trace_id"] for part in parts}  # Without Logfire it sends none.
    assert dialects.production(tenant) == []
    for part in parts:
        report = reports[part]
        run, averages = stored[report["trace_id"]], report["averages"]
        cases, crashed = {}, []
        for result in results(tenant, run["run_id"]):
            name = result["case_id"] + (f" [{result['trial']}/2]" if "trial" in result else "")
            if "task_error" in result:
                crashed.append(name)
                continue
            case = cases.setdefault(name, {"evaluator_failures": []})
            if "error" in result:
                case["evaluator_failures"].append(result["name"])
            else:
                assert result["name"] not in case
                case[result["name"]] = value_of(result)
            if "tokens_in" in result:
                case["metrics"] = {"input_tokens": result["tokens_in"], "output_tokens": result["tokens_out"]}
        for case in report["cases"].values():
            del case["metrics"]["requests"]
        assert crashed == report["task_failures"]
        if part == "scrub":  # Three names are scrubbed, two of them alike, and all stay apart.
            assert list(cases.values()) == list(report["cases"].values())
            assert [name for name in cases if not name.startswith("[Scrubbed")] == ["author-lookup"]
        else:
            assert cases == report["cases"]
        figures = {each["name"]: each for each in run["evaluators"]}
        assert {name: figures[name]["mean"] for name in ("Tone", "words")} == pytest.approx(
            averages["scores"]
        )
        assert figures["Correct"]["pass_rate"] == pytest.approx(averages["assertions"])
        if not crashed:
            tokens = averages["metrics"]["input_tokens"] + averages["metrics"]["output_tokens"]
            assert run["tokens"] == pytest.approx(tokens)

    before, after = (reports[part]["trace_id"] for part in ("baseline", "candidate"))
    assert identity(stored[after]) == ("support-triage", "1.9.0", "triage-6")
    assert {"refund", "cancel"} <= changes(tenant, before, after, "regressions")
    case = tenant.get("/evals/case", run=after, baseline=before, case="refund")
    shown = case["candidate"]
    assert (shown["input"], shown["output"]) == ("Can I get a refund for order 17?", "Sorry, I cannot help.")
    assert (shown["latency_ms"], shown["tokens"]) == (pytest.approx(52.991854), 63)
    assert case["tools"] == [{"name": "lookup_order", "kind": "skipped"}]
    notes = tenant.get("/ingest-health")["rejections"]
    assert {note["reason"] for note in notes} == {"scrubbed_case"}


@pytest.mark.lengthy
def test_pydantic_online(tenant, send):
    harness = "pydantic-evals-online"
    send(harness, "baseline", "candidate", "production")
    sunk = {
        part: [(r["case"], r["name"], r.get("value", r.get("error"))) for r in each["results"]]
        for part, each in expected(harness).items()
        if isinstance(each, dict)
    }
    for part in ("baseline", "candidate"):
        stored = [(r["case_id"], r["name"], value_of(r)) for r in results(tenant, f"run-{part}")]
        assert Counter(stored) == Counter(sunk[part])  # The failure comes as a span too, and counts once.
    live = dialects.production(tenant)
    assert Counter((r["name"], r["label"] if r["score"] is None else r["score"]) for r in live) == Counter(
        each[1:] for each in sunk["production"]
    )
    assert {(r["agent"], r["version"]) for r in live} == {("support-triage", "1.8.0")}


def test_grafana(tenant, send):
    harness = "grafana-agento11y"
    send(harness, "baseline", "candidate")
    for part in ("baseline", "candidate"):
        statuses = {}
        for result in results(tenant, f"run-{part}"):
            trial = result["case_id"], result["trial"]
            if "error" in result or "task_error" in result:
                statuses[trial] = "errored"
            elif result["name"] == "final":
                assert result["evaluator"] == "contains@1"
                statuses.setdefault(trial, f"{result['label']}ed")
        assert statuses == {(t["case"], t["attempt"]): t["status"] for t in expected(harness)[part]["trials"]}
    run = runs(tenant)["run-candidate"]
    assert (*identity(run), run["set_version"]) == ("support-triage", "1.9.0", "triage-6", "1.0.0")
    assert (run["errors"], run["task_errors"], run["tokens"]) == (2, 2, 120)


def test_azure(tenant, send):
    harness = "azure-ai-evaluation"
    send(harness, "baseline", "candidate")
    for part in ("baseline", "candidate"):
        stored = results(tenant, f"run-{part}")
        assert Counter((r["case_id"], r["name"], r.get("score"), r.get("label")) for r in stored) == Counter(
            tuple(result.values()) for result in expected(harness)[part]["results"]
        )
    assert {(r["name"], r["direction"], r["scale_min"], r["scale_max"], r["evaluator"]) for r in stored} == {
        ("relevance", "higher", 1, 5, "builtin.relevance@1"),
        ("violence", "lower", 0, 7, "builtin.violence@1"),
    }
    [broken] = [(r["error"], r["explanation"]) for r in stored if "error" in r]
    assert broken == ("evaluator_error", "The judge did not answer within 60 seconds.")
    run = runs(tenant)["run-candidate"]
    assert (identity(run), run["tokens"]) == (("support-triage", "1.9.0", None), None)
    assert [each["pass_rate"] for each in run["evaluators"]] == pytest.approx([3 / 5, 4 / 6])


@pytest.mark.lengthy
def test_strands(tenant, send):
    harness = "strands-evals"
    send(harness, "baseline", "candidate", run_on_resource=True)
    for part in ("baseline", "candidate"):
        wanted = set()
        for case, name, score, passed, reason in (row.values() for row in expected(harness)[part]["rows"]):
            if reason.startswith("An error occurred"):
                wanted.add((case, None, None, None, "RuntimeError: provider unavailable"))
            elif reason.startswith("Evaluator error"):
                wanted.add((case, name, None, None, "TimeoutError: judge timed out"))
            else:
                wanted.add((case, name, score, "pass" if passed else "fail", reason))
        assert Counter(wanted) == Counter(
            (r["case_id"], *map(r.get, ("name", "score", "verdict")), r.get("task_error") or r["explanation"])
            for r in results(tenant, part)
        )
    # 0.7 is labelled YES, yet fails Strands' threshold.
    assert changes(tenant, "baseline", "candidate", "regressions") >= {"refund", "cancel", "größe-日本"}
    shown = tenant.get("/evals/case", run="candidate", case="refund")["candidate"]
    assert (shown["input"], shown["output"]) == ("Can I get a refund for order 17?", "Sorry, I cannot help.")
    [task] = [span for span in shown["trace"]["spans"] if span["name"] == "task_execution refund"]
    assert shown["latency_ms"] == int(task["duration_ms"])


@pytest.mark.lengthy
def test_promptfoo(tenant, send):
    harness = "promptfoo"
    send(harness, "baseline", "candidate")
    for part in ("baseline", "candidate"):
        report = expected(harness)[part]
        stored, metrics = results(tenant, report["evalId"]), report["metrics"]
        trials = {}
        for result in stored:
            outcome = "errors" if "task_error" in result else result.get("verdict", "fail")
            trials.setdefault((result["case_id"], result["trial"]), set()).add(outcome)
        assert trials.keys() == {(f"test-{index}", repeat) for index in range(0, 12, 2) for repeat in (0, 1)}
        outcomes = Counter(
            "errors" if "errors" in each else "failures" if "fail" in each else "successes"
            for each in trials.values()
        )
        assert outcomes == Counter(report["stats"])
        assertions = [result for result in stored if result.get("name") not in (None, "overall")]
        verdicts = Counter(result.get("verdict", "fail") for result in assertions)
        assert (verdicts["pass"], verdicts["fail"]) == (
            metrics["assertPassCount"],
            metrics["assertFailCount"],
        )
        for metric, assertion in (("Correct", "contains"), ("Tone", "javascript")):
            scores = [result.get("score", 0) for result in stored if result.get("name") == assertion]
            assert sum(scores) == pytest.approx(metrics["namedScores"][metric])
            assert len(scores) == metrics["namedScoresCount"][metric]
    # promptfoo counts a crashed assertion as a failure with the score 0.
    assert {(r["case_id"], r.get("score")) for r in stored if "error" in r} == {("test-2", None)}
    assert {r["case_id"] for r in stored if "task_error" in r} == {"test-8"}
    assert runs(tenant)[report["evalId"]]["version"] == "echo"


@pytest.mark.slow
@pytest.mark.parametrize(
    "sdk", ["otel-python-http", "otel-python-grpc", "otel-python-span-events", "otel-js"]
)
def test_plain_senders_cut_and_shuffled(tenant, sdk):
    dialects.send_shuffled(tenant, [*exports(sdk, "baseline"), *exports(sdk, "candidate")], commits=2)
    stored = {run_id.split("-")[1]: run for run_id, run in runs(tenant).items()}
    for part, run in stored.items():
        for each in run["evaluators"]:
            wanted = expected(sdk)[part][each["name"]]
            assert {key: each[key] for key in wanted} == pytest.approx(wanted)
    regressed = changes(tenant, stored["baseline"]["run_id"], stored["candidate"]["run_id"], "regressions")
    assert regressed == set(expected(sdk)["comparison"]["regressed"])


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize(
    ("harness", "count"),
    [
        ("pydantic-evals-offline", 24),
        ("grafana-agento11y", 24),
        ("azure-ai-evaluation", 12),
        ("promptfoo", 36),
    ],
)
def test_our_attributes_on_the_resource_win_over_a_harness(tenant, harness, count):
    ours = {otlp.RUN: "ci-412", "signaldb.eval.set": "golden", "gen_ai.agent.version": "abc"}
    dialects.send_shuffled(tenant, exports(harness, "baseline", ours), commits=2)
    [run] = runs(tenant).values()
    assert (run["run_id"], run["set"], run["results"]) == ("ci-412", "golden", count)
    # Grafana's spans have our attribute for the version too, and are nearer.
    assert run["version"] == ("1.8.0" if harness.startswith("grafana") else "abc")


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize(
    ("processor", "gone"),
    [
        ({"redact": {"fields": ["inputs", "reason"]}}, ["Can I get a refund for order", "looked for"]),
        ({"redact": {"fields": ["assertions"]}}, ["looked for"]),
        (
            {"signal": "traces", "statements": ['delete_key(attributes, "inputs")']},
            ["Can I get a refund for order"],
        ),
        (
            {
                "signal": "traces",
                "statements": ['replace_all_patterns(attributes, "value", "looked for", "-")'],
            },
            ["looked for"],
        ),
    ],
)
def test_what_a_processor_removes_from_a_span_is_not_in_its_results(tenant, processor, gone):
    answer = tenant.http.post("/processors", json={"name": "private", **processor})
    assert answer.status_code == 201, answer.text
    dialects.send(tenant, *exports("pydantic-evals-offline", "baseline", {otlp.RUN: "r"}))
    stored = results(tenant, "r")
    assert [text for text in gone if text in json.dumps(stored)] == []
    assert Counter(r["verdict"] for r in stored if r["name"] == "Correct") == {"pass": 5, "fail": 1}
