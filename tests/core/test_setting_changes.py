"""What differs between two runs' prompts, tools and sampling settings."""

import json

import pytest

from signaldb_core.changes.settings import AgentSettings, differences, values_in

PROMPT, TOOLS = "gen_ai.system_instructions", "gen_ai.tool.definitions"


def changed(before, after):
    """Each side gives a case's number the attributes of its spans."""
    sides = AgentSettings(), AgentSettings()
    for side, spans in zip(sides, (before, after), strict=True):
        for number in range(10):
            for attributes in spans(number):
                side.add(f"c{number}", values_in(attributes))
    return {each.name: each for each in differences(*sides)}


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
    assert values_in(attributes) == {"system_prompt": "Be brief."}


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
