"""What differs between two runs' prompts, tools and sampling settings."""

import json

import numpy as np
import pyarrow as pa
import pytest

from signaldb_core.changes import setting_values
from signaldb_core.changes.setting_values import NUMBER_MARKS, TEXT_MARKS, AgentSettings, ValueReader
from signaldb_core.changes.settings import differences

PROMPT, TOOLS = "gen_ai.system_instructions", "gen_ai.tool.definitions"


def settings_of(spans):
    """`spans` gives a case's number the attributes of its spans."""
    reader, cases = ValueReader(), np.arange(10)
    for number in cases[::-1].tolist():
        for text in map(json.dumps, spans(number)):
            row = {
                name: text[text.index(mark) :] if mark in text else None
                for name, mark in NUMBER_MARKS.items()
            }
            row["attributes"] = text if any(mark in text for mark in TEXT_MARKS) else None
            reader.read(
                pa.Table.from_pylist([row], pa.schema(dict.fromkeys(row, pa.string()))), cases[[number]]
            )
    return AgentSettings(called=cases, values=reader.values())


def changed(before, after):
    return {each.name: each for each in differences(settings_of(before), settings_of(after))}


def always(**attributes):
    return lambda _: [attributes]


@pytest.mark.parametrize(
    "attributes",
    [
        {PROMPT: "Be brief."},
        {PROMPT: json.dumps([{"type": "text", "content": "Be brief."}])},
        {PROMPT: [{"type": "text", "content": "Be brief."}]},
        {"gen_ai.input.messages": json.dumps([{"role": "system", "parts": [{"content": "Be brief."}]}])},
        {"gen_ai.input.messages": [{"role": "developer", "content": "Be brief."}, {"role": "user"}, 3]},
    ],
)
def test_a_system_prompt_is_found_in_each_form(attributes):
    assert changed(always(), always(**attributes))["system_prompt"].candidate == "Be brief."


def test_a_prompt_that_is_filled_in_is_compared_within_a_case():
    def filled(rule):
        return lambda number: [{PROMPT: f"You serve customer {number}. {rule} Be brief."}]

    assert changed(filled("Check first."), filled("Check first.")) == {}
    found = changed(filled("Check first."), filled("Act at once."))["system_prompt"]
    assert found.diff == ["- Check first.", "+ Act at once."]


def test_a_step_that_one_run_happened_to_take_is_no_change():
    def with_helper(number):
        return [{PROMPT: "Main."}] + [{PROMPT: "Helper."}] * (number == 3)

    assert changed(always(**{PROMPT: "Main."}), with_helper) == {}


def test_a_change_in_one_case_is_found_even_if_its_texts_were_not_kept(monkeypatch):
    def filled(odd):
        return lambda number: [{PROMPT: f"You serve customer {number}." + " Hurry." * (number == odd)}]

    monkeypatch.setattr(setting_values, "MAX_TEXTS", setting_values.MAX_TEXT + 50)
    early, late = (changed(filled(None), filled(odd))["system_prompt"] for odd in (1, 9))
    assert (early.cases, early.diff, late.cases, late.diff) == (1, ["+ Hurry."], 1, [])


def test_numbers_are_compared_by_value():
    key = "gen_ai.request.temperature"
    assert changed(always(**{key: 0.7}), always(**{key: 0.699999988079071})) == {}
    for before, shown in (({key: 0}, "0"), ({}, None)):
        found = changed(always(**before), always(**{key: 1.0}))["temperature"]
        assert (found.baseline, found.candidate) == (shown, "1")


def test_tool_definitions_are_compared_in_any_order_and_a_long_one_where_it_differs():
    find, pay = {"name": "find", "description": "word " * 300 + "now"}, {"name": "pay"}
    assert changed(always(**{TOOLS: json.dumps([find, pay])}), always(**{TOOLS: [pay, find]})) == {}
    later = find | {"description": "word " * 300 + "later"}
    found = changed(always(**{TOOLS: [find, pay]}), always(**{TOOLS: [later]}))["tool_definitions"]
    assert (found.baseline, found.candidate) == ("find, pay", "find")
    assert ["now" in found.diff[0], "pay" in found.diff[1], "later" in found.diff[2]] == [True] * 3


def test_a_diff_holds_no_part_of_a_secret():
    def with_key(body):
        marks = [f"-----{each} PRIVATE KEY-----" for each in ("BEGIN", "END")]
        return always(**{PROMPT: f"Sign with\n{marks[0]}\n{'MIIE' * 16}\n{body * 16}\n{marks[1]}\nThanks."})

    found = changed(with_key("aaAA"), with_key("bbBB"))["system_prompt"].model_dump_json()
    assert "aaAA" not in found and "bbBB" not in found
