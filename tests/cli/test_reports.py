"""A gate's reports, read back by real parsers."""

import json
import re
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from signaldb_cli.output import harmless
from signaldb_cli.reports.junit import as_junit
from signaldb_cli.reports.markdown import MAX_BYTES, as_markdown
from signaldb_cli.views.gate import show_gate
from signaldb_core.models.gate import Gate
from support.quick_forms import examples
from support.scored import crashes, gated, scores

SCHEMA = Path(__file__).parents[2] / "docs/gate.schema.json"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = (
    *(
        "<b>",
        "</details>",
        "<!--",
        "![x](http://a.example)",
        "[x]: y",
        "**",
        "_",
        "~~",
        "`",
        "```",
        "\\",
        "|",
    ),
    *("\n", "# ", "- ", "1. ", "> ", "&amp;", "@team", "#12", ":x:", "www.a.example", "$x$", "    ", "a"),
    *("]]>", "\x1b[2J", "\uffff", "::error::", "##[group]", "[[ATTACHMENT|/a]]", "run: signaldb-cli "),
)
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).filter(str.strip)


@cache
def answer_with(text):
    """The text as evaluator, category, case id, explanation and crash."""
    before, after = (
        [
            row | {"case_id": text + row["case_id"]}
            for row in scores([score] * 8, text, category=text, explanation=text, direction="higher") + more
        ]
        for score, more in ((1, scores([1] * 3, text, 8)), (0, crashes(range(8, 11), task_error=text)))
    )
    return gated(before, after)


def parts(markdown):
    return [each for token in PARSER.parse(markdown) for each in (token, *(token.children or ()))]


def structure(markdown):
    kinds = [(part.type, part.content if "html" in part.type else "") for part in parts(markdown)]
    return [kind for kind in kinds if kind[0] not in ("text", "code_inline")]


@cache
def plain_structure():
    return structure(as_markdown(answer_with("plain")))


@given(TEXTS)
@example("".join(PIECES[:12]))
@example("".join(PIECES[12:25]))
@settings(max_examples=examples(40))
def test_case_text_stays_text_in_markdown(text):
    markdown = as_markdown(answer_with(text))
    assert structure(markdown) == plain_structure()
    prose = " ".join(part.content for part in parts(markdown) if part.type == "text")
    assert not re.search(r"[@#:]\w|://|www\.", prose)  # GitHub would turn these into links.
    assert f"fail 0.000: {harmless(' '.join(text.split()))}" in prose.replace("\u2060", "") or "::" in text


@given(TEXTS)
@example("".join(PIECES[25:]))
@settings(max_examples=examples(10))
def test_case_text_stays_text_in_junit(text):
    xml = as_junit(answer_with(text))
    tags = [
        [each.tag for each in ElementTree.fromstring(x).iter()] for x in (xml, as_junit(answer_with("a")))
    ]
    assert tags[0] == tags[1]
    assert "[[ATTACHMENT|" not in xml


def test_case_text_stays_text_in_a_log(capsys):
    show_gate(answer_with("x\n::error::boom ##[group] \x1b[2J"))
    assert not re.search(r"^\s*::|##\[|\x1b", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(
    ("candidate", "totals"),
    [
        ([0] + [1] * 39, ("1", "0", "0")),
        ([0] * 3 + [1] * 37, ("2", "2", "0")),
        ([0] * 40, ("2", "2", "0")),
        ([], ("2", "0", "2")),
    ],
)
def test_junit_is_red_exactly_when_the_gate_does_not_pass(candidate, totals):
    answer = gated(scores([1] * 40), scores(candidate, explanation="Refunded twice."))
    suite = ElementTree.fromstring(as_junit(answer)).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == totals
    assert ("Refunded twice." in "".join(suite.itertext())) == bool(candidate)


def test_a_huge_answer_still_fits_a_comment():
    before, after = (
        [row for n in range(60) for row in scores([score] * 20, f"{n}" + "|" * 250, explanation="|" * 900)]
        for score in (1, 0)
    )
    markdown = as_markdown(gated(before, after))
    assert len(markdown.encode()) < MAX_BYTES + 100
    assert markdown.startswith("## ❌ Eval gate: fail") and "40 more reasons" in markdown


def test_the_published_schema_is_current_and_fits_real_answers():
    published = json.loads(SCHEMA.read_text())
    assert published == Gate.model_json_schema(mode="serialization"), (
        "write it again, as docs/contributing.md says"
    )
    for answer in (answer_with("a"), gated(scores([1] * 9), scores([1] * 9)), Gate.refusal("policy", "bad")):
        jsonschema.validate(json.loads(answer.model_dump_json()), published)
