import json

import pytest

from signaldb_core.errors import BadData
from signaldb_core.gate.policy import MAX_POLICY_BYTES, read_policy, settings_under
from signaldb_core.models.gate import Policy
from signaldb_core.scoring.pass_rule import FAIL, PASS, rule_for
from support.scored import gated, outcome, scores, settings_of

TOML = """\
# Für den Release
alpha = 0.1
must_pass = ["größe", 17]

[evaluators."Tone of voice"]
direction = "lower"
scale = [1, 5]
"""
AS_JSON = {
    "alpha": 0.1,
    "must_pass": ["größe", "17"],
    "evaluators": {"Tone of voice": {"direction": "lower", "scale": [1, 5]}},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", [TOML, TOML.replace("\n", "\r\n"), "\n " + json.dumps(AS_JSON, ensure_ascii=False)]
)
def test_a_policy_reads_the_same_however_it_was_saved(text, encoding):
    assert read_policy(text.encode(encoding)) == Policy(**AS_JSON)


def test_an_evalbeacon_policy_works_unchanged():
    policy = read_policy(
        b'{"min_cases": 5, "max_pass_rate_drop": 0.05, "max_error_rate": 0.10, "max_regressions": 0,'
        b' "max_p95_latency_increase_pct": 50, "max_cost_increase_pct": 25}'
    )
    answer = gated(scores([1] * 10), scores([0] + [1] * 9), **policy.model_dump())
    # It sets limits on latency and cost, and these runs have neither.
    assert outcome(answer) == ("fail", "max_pass_rate_drop", "max_regressions", "unknown_usage")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"max_regresions = 0", "unknown key 'max_regresions'; the valid keys are alpha, min_effect"),
        (b"[evaluators.Tone]\nthreshold = 3", "for the evaluator 'Tone'; the valid keys are direction"),
        (b"max_regressions = -1", "'max_regressions' must be greater than or equal to 0"),
        (b"max_error_rate = 10", "'max_error_rate' must be less than or equal to 1"),
        (b"max_cost_increase_pct = nan", "'max_cost_increase_pct' must be a finite number"),
        (b"alpha = 0", "'alpha' must be greater than"),
        (b"min_cases = 2.5", "'min_cases' must be a valid integer"),
        (b'{"max_regressions": true}', "'max_regressions' must be a number"),
        (b'{"min_cases": "5"}', "'min_cases' must be a number"),
        (b'{"must_pass": "safety"}', "'must_pass' must be a valid list"),
        (b'{"evaluators": {"Tone": {"scale": [5, 1]}}}', "from a lower number to a higher one"),
        (b'{"alpha": 0.01, "alpha": 0.5}', "'alpha' is given twice"),
        (b'{\n"alpha": }', "line 2"),
        (b"\nalpha: 0.05", "line 2"),
        (b"# f\xfcr uns", "not UTF-8"),
        (b" \n", "empty"),
        pytest.param(b"a = " + b"[" * 50_000, "nested too deeply", id="deep"),
        pytest.param(b"#" * (MAX_POLICY_BYTES + 1), "larger than", id="large"),
    ],
)
def test_a_bad_policy_is_refused_in_one_line_that_names_the_cause(data, cause):
    with pytest.raises(BadData, match=r"^invalid policy: [^\n]*$") as refusal:
        read_policy(data)
    assert cause in str(refusal.value)


def test_a_default_limit_stays_soft_when_the_policy_travels_as_json():
    assert read_policy(Policy().model_dump_json().encode()).max_cost_increase_pct is None


def test_a_policy_replaces_only_the_settings_that_it_names():
    stored = settings_of(
        {"Tone": {"direction": "lower", "pass_threshold": 2, "pass_labels": ["calm", "Curt"]}}
    )
    policy = Policy(evaluators={"Tone": {"pass_threshold": 3, "fail_labels": ["curt"]}})
    rule = rule_for(settings_under(policy, stored)["Tone"])
    assert (rule.direction, rule.pass_threshold) == ("lower", 3)
    assert (rule.label_verdict("calm"), rule.label_verdict("curt")) == (PASS, FAIL)
