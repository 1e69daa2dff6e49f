"""The real promptfoo on an untidy suite, as JSON, as JSONL and over OTLP."""

import json

import pyarrow as pa
import pytest

from signaldb_core.models.gate import Policy
from signaldb_core.records.columns import RESULTS
from support import dialects
from support.files import read, rows_of
from support.harness_installs import npm_program, run, scenario
from support.harness_runs import gate, outcomes

pytestmark = pytest.mark.slow

SWITCHED_OFF = ("TELEMETRY", "UPDATE", "REMOTE_GENERATION", "SHARING")


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def evaluate(tmp_path):
    promptfoo, options = npm_program("promptfoo", "0.126.0", (22, 22)), scenario("promptfoo", tmp_path)
    offline = {f"PROMPTFOO_DISABLE_{what}": "1" for what in SWITCHED_OFF}
    offline["NODE_OPTIONS"] = "--import ./offline.mjs"

    def evaluating(version, *flags, **env):
        files = [tmp_path / f"{version}.{ending}" for ending in ("json", "jsonl")]
        flags = ["--no-cache", "--no-table", *flags, "--output", *files]
        run(*promptfoo, "eval", *flags, codes=(0, 100), **options(version, **offline, **env))
        return json.loads(files[0].read_bytes()), *(read(file.read_bytes()) for file in files)

    return evaluating


def theirs(output):
    return {row["testCase"]["description"]: row for row in output["results"]["results"]}


@pytest.mark.parametrize("repeat", [1, 2])
def test_our_failed_cases_are_promptfoos(evaluate, repeat):
    output, whole, lines = evaluate("candidate", "--repeat", str(repeat))
    ours, tests = outcomes(whole.results), theirs(output)
    assert {case for case in ours if ours[case] != "pass"} == {c for c in tests if not tests[c]["success"]}
    assert ours == {case: row["testCase"]["metadata"]["expected"] for case, row in tests.items()}
    assert rows_of(lines) == rows_of(whole)
    assert len({(row["case_id"], row["trial"]) for row in rows_of(whole)}) == repeat * len(tests)
    named = {name for row in tests.values() for name in row["namedScores"]}
    assert named == {"Refunds", "brevity"} <= {row.get("name") for row in rows_of(whole)}


def test_its_spans_give_the_same_decision_as_its_files(evaluate, tenant):
    tracing = {
        "PROMPTFOO_TRACING_ENABLED": "true",
        "PROMPTFOO_OTEL_ENDPOINT": f"{tenant.server.otlp_http_url}/v1/traces",
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{tenant.env['SIGNALDB_API_KEY']}",
    }
    (before, baseline, _), (after, candidate, _) = (evaluate(v, **tracing) for v in ("baseline", "candidate"))
    tenant.settle()
    sent = outcomes(pa.Table.from_pylist(dialects.results(tenant, after["evalId"]), RESULTS))
    # Only the file marks a judge's error that has words of its own. The spans show both it and the failure.
    assert sent == outcomes(candidate.results) | {"judge down": "fail"}
    policy = {"max_error_rate": 1, "max_regressions": 0}
    runs = {"baseline": before["evalId"], "candidate": after["evalId"], "policy": policy}
    stored = tenant.http.post("/evals/gate", json=runs).json()
    assert stored["decision"] == gate(baseline, candidate, Policy(**policy)).decision == "fail"
