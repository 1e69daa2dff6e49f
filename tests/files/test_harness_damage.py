"""A value of the wrong kind, anywhere in the parts of a file that decide verdicts, is read or refused."""

import contextlib
import copy
import json

import pytest

from signaldb_core.errors import BadData
from support.files import read
from support.harness_runs import FAULTS

WRONG = [None, True, -1, 10**400, float("nan"), "", "{{ x", "\ud800", [], [[]], {}, {"": {}}]


def promptfoo():
    row = json.loads((FAULTS / "pf-any-of-cand.jsonl").read_text().splitlines()[0])
    script = {"type": "javascript", "metric": "{{ q | upper }}", "weight": 1}
    row["gradingResult"]["componentResults"].append(
        {"pass": True, "assertion": script, "namedScores": {"brevity": 1}}
    )
    row["testCase"] |= {"assert": [script], "options": {"storeOutputAs": "q"}}
    return row | {"namedScores": {"Q": 1}, "tokenUsage": {"prompt": 1, "total": 3}}


def inspect():
    usage = {"input_tokens": 1, "input_tokens_cache_read": 2, "total_tokens": 4, "total_cost": 1}
    call = {"event": "model", "output": {"usage": usage}}
    events = [call, {"event": "span_begin", "type": "scorers", "working_start": 0.5}, dict(call)]
    first = {"id": 1, "epoch": 1, "scores": {"s": {"value": {"k": "C"}}}, "events": events, "total_time": 1}
    second = {"id": 1, "epoch": 2, "scores": {"s": {"value": {"k": 0}}}, "invalidation": None}
    config = {"epochs": 2, "epochs_reducer": ["median", "mode", "pass_at_2"]}
    return {
        "version": 2,
        "status": "success",
        "eval": {"task": "t", "model": "m", "config": config, "scorers": [{"name": "s"}]},
        "log_updates": [{"edits": [{"metadata_set": {"agent": "a"}}]}],
        "reductions": [{"scorer": "s", "reducer": "mode", "samples": [{"sample_id": 1, "value": {"k": 1}}]}],
        "samples": [first, second],
    }


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in list(keys):
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("make", [promptfoo, inspect])
def test_a_wrong_value_is_read_or_refused(make):
    document = make()
    assert read(document).results.num_rows > 3
    for holder, key in list(places(document)):
        right = holder[key]
        for holder[key] in copy.deepcopy(WRONG):
            with contextlib.suppress(BadData):
                read(document)
        holder[key] = right
