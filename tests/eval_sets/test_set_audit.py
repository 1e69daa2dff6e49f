"""The audit of an eval set, from files and from a server."""

import json
import random

import numpy as np
import pytest

from cli.conftest import bare_cli, cli  # noqa: F401
from signaldb_core.cases.case import Case
from signaldb_core.set_audit.report import examine_cases
from support import swe_bench
from support.eval_sets import as_key, case, create, replace
from support.files import jsonl
from support.mcp_clients import over_http
from support.visitor import Visitor, words

MARKS = {"+": {"score": 1}, "-": {"score": 0}, "?": {"error": "timeout"}, "!": {"task_error": "died"}}


def rows_of(marks):
    """From each case's trials in one run, such as `+-`."""
    return [
        {"case_id": case_id, "name": "E", "trial": trial, **MARKS[mark]}
        for case_id, own in marks.items()
        for trial, mark in enumerate(own.strip("."))
    ]


def runs_of(table):
    """From a line for each case, with a word for each run."""
    by_run = zip(*(line.split() for line in table.values()), strict=True)
    return [rows_of(dict(zip(table, marks, strict=True))) for marks in by_run]


def leads(found, kind):
    return [each["case_id"] for each in found[kind]]


@pytest.fixture
def audit_files(bare_cli, tmp_path):  # noqa: F811
    def audit(runs, *flags):
        files = [tmp_path / f"r{at}.jsonl" for at in range(len(runs))]
        for file, rows in zip(files, runs, strict=True):
            file.write_bytes(jsonl(*rows))
        return bare_cli("evals", "audit", *files, *flags, "--json").json

    return audit


def test_swe_bench_verified_has_its_known_leads(bare_cli, tmp_path):  # noqa: F811
    files = swe_bench.files(tmp_path)
    found = bare_cli("evals", "audit", *files, "--json").json
    assert [len(found[kind]) for kind in ("unsolved", "solved_by_all", "negative")] == [64, 11, 12]
    first = found["negative"][0]
    assert (first["case_id"], round(first["correlation"], 3)) == ("psf__requests-1724", -0.467)
    assert (found["cases"], found["warnings"], found["runs"][0]["pass_rate"]) == (500, [], 0.744)


TABLE = {
    "hard": "- - ! -",
    "hard, where judged": "- ? . -",
    "easy, where judged": "+ ? + .",
    "tried once": "? ? . -",
    "crashed once": "+ + ! +",
    "unsteady": "+- ++ -- +!",
    "backwards": "- - + +",
    **{f"graded {n}": "+ + - -" for n in range(4)},
}


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_errors_and_missing_cases_are_no_failures_in_files_or_on_a_server(tenant, audit_files):
    runs = [*runs_of(TABLE), rows_of(dict.fromkeys(TABLE, "!"))]
    for at, rows in enumerate(runs):
        tenant.upload(f"run-{at}", rows, agent=f"agent {at}", version=f"r{at}")
    local, served = audit_files(runs), tenant.get("/eval-sets/golden/audit")
    assert leads(local, "unsolved") == ["hard", "hard, where judged"]
    assert local["unsolved"][0]["evidence"] == "Failed in all 4 runs, with 1 crash."
    assert (leads(local, "solved_by_all"), leads(local, "flaky")) == (["easy, where judged"], ["unsteady"])
    assert leads(local, "negative") == ["backwards"]
    assert local["warnings"][0] == "Left out, as no evaluator passed or failed these cases in them: r4."
    assert all(local[kind] == served[kind] for kind in (*local["counts"], "warnings"))
    assert served["not_checked"]["duplicates"] == "It needs the set to be stored."


def test_the_correlation_is_pearsons_with_the_other_cases(audit_files):
    chance = np.random.default_rng(1)
    scores = (chance.random((7, 40)) < np.linspace(0.3, 0.6, 7)[:, None]).astype(int)
    found = audit_files([rows_of({f"c{n}": "-+"[each] for n, each in enumerate(run)}) for run in scores])
    plain = {
        f"c{n}": np.corrcoef(own, scores.sum(axis=1) - own)[0, 1]
        for n, own in enumerate(scores.T)
        if own.std()
    }
    expected = {case_id: value for case_id, value in plain.items() if value < -1e-9}
    assert expected and {each["case_id"]: each["correlation"] for each in found["negative"]} == pytest.approx(
        expected, abs=1e-6
    )


def test_a_pass_needs_every_evaluator_unless_one_is_named(audit_files):
    rows = [{"case_id": "a", "name": "E", "score": 1}, {"case_id": "a", "name": "F", "score": 0}]
    rows += [{"case_id": "b", "name": "E", "score": 1}, {"case_id": "b", "name": "F", "error": "timeout"}]
    found = audit_files([rows, rows])
    assert (leads(found, "unsolved"), leads(found, "solved_by_all")) == (["a"], [])
    assert leads(audit_files([rows, rows], "--evaluator", "E"), "solved_by_all") == ["a", "b"]


def test_a_trial_is_no_pass_without_the_verdict_that_others_fail(audit_files):
    def run(**correct):
        rows = [{"case_id": each, "name": "Format", "score": 1} for each in ("hard", "easy", "other")]
        return rows + [{"case_id": each, "name": "Correct", "score": own} for each, own in correct.items()]

    whole = run(hard=0, easy=1, other=0)
    found = audit_files([whole, whole, run(other=1)])
    assert (leads(found, "unsolved"), leads(found, "solved_by_all")) == (["hard"], ["easy"])
    assert found["solved_by_all"][0]["evidence"] == "Passed in all 3 runs."
    # A run from before that evaluator keeps its passes.
    found = audit_files([whole, whole, run()])
    assert not found["unsolved"] and "different evaluators" in found["warnings"][0]
    # The verdict must be on the trial that passed.
    split = [("Format", 0, 0), ("Correct", 0, 1), ("Format", 1, 1)]
    rows = [{"case_id": "hard", "name": name, "trial": trial, "score": own} for name, trial, own in split]
    assert "hard" in leads(audit_files([whole, whole, rows]), "unsolved")


def test_a_case_is_flaky_if_it_comes_and_goes_but_not_if_it_broke_and_was_fixed(tenant):
    table = {"comes and goes": "+ - + - + +", "was fixed": "+ + - - + +", "same version": "+ + + + + -"}
    table |= {f"c{n}": "+ + + + + +" for n in range(20)}
    for at, rows in enumerate(runs_of(table)):
        about = {
            "run_id": f"r{at}",
            "agent": "a",
            "version": str(min(at, 4)),
            "set": "golden",
            "time_ns": (at + 1) * 10**12,
        }
        tenant.put([about | row for row in rows])
    found = tenant.get("/eval-sets/golden/audit")
    assert [each["evidence"] for each in found["flaky"]] == [
        "Came and went: changed 4 times between runs that were otherwise alike.",
        "Passed 1 of 2 trials in 2 runs of 4.",
    ]
    assert any("largely chance" in each for each in found["warnings"])


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize("versions", [[f"1[model={n}]" for n in range(4)], ["dev[model=a]"] * 2])
def test_other_variants_and_an_agent_in_development_make_no_case_flaky(tenant, versions):
    for at, version in enumerate(versions):
        about = {"run_id": f"r{at}", "agent": "a", "version": version, "set": "golden", "time_ns": at + 1}
        tenant.put([about | row for row in rows_of({"a": "+-"[at % 2], "b": "+"})])
    found = tenant.get("/eval-sets/golden/audit")
    assert not found["flaky"] and "flaky" in found["not_checked"]


def test_it_warns_when_the_leads_rest_on_a_guessed_direction(audit_files):
    rows = [{"case_id": "a", "name": "toxicity", "score": 0.01}, {"case_id": "a", "name": "E", "score": 1}]
    found = audit_files([rows, rows])
    assert leads(found, "unsolved") == ["a"] and "more were better for toxicity" in found["warnings"][0]
    assert not audit_files([rows, rows], "--evaluator", "E")["warnings"]


def test_an_edited_case_does_not_mix_with_its_old_self(tenant, audit_files):
    def upload(versions):
        for version, mark in versions:
            for _ in range(2):
                rows = rows_of({"mended": mark, "hard": "-"})
                tenant.upload(f"r{next(numbers)}", [row | {"set_version": version} for row in rows])

    numbers = iter(range(9))
    old = create(tenant, [case("mended", reference="wrong"), case("hard")])["version"]
    new = replace(tenant, [case("mended", reference="right"), case("hard")])["version"]
    upload([(old, "-"), (new, "+"), ("unknown", "-")])
    now, then = (tenant.get("/eval-sets/golden/audit", version=version) for version in (new, old))
    assert (leads(now, "solved_by_all"), leads(now, "flaky")) == (["mended"], [])
    assert [(each["case_id"], each["runs"]) for each in then["unsolved"]] == [("hard", 4), ("mended", 2)]
    assert "a version of the set that is not stored: r4, r5" in now["warnings"][0]

    def file(text, mark):
        rows = rows_of({"mended": mark, "x": "+", "y": "-"})
        return [row | {"input": text if row["case_id"] == "mended" else row["case_id"]} for row in rows]

    assert "mended" in leads(
        audit_files([file("new", "+"), file("new", "+"), file("old", "-")]), "solved_by_all"
    )


PROMPT = (
    "You are a careful assistant of a shop. Read the question below and reply in one short and polite line. "
)


def found_in(kind, *cases):
    return {each.case_id: each for each in examine_cases(cases).leads[kind]}


def test_duplicates_are_found_under_a_shared_prompt_and_questions_on_one_passage_are_not():
    asked = "How many days do I have to send back a lamp that arrived with a cracked shade"
    passage = " ".join(f"w{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(100))
    inputs = [
        f"{asked}?",
        f"{asked}?  ",
        f"{asked.upper()} today",
        "What is 2+3?",
        "What is 2-3?",
        "Where is it?",
    ]
    cases = [Case(PROMPT + text, id=str(at)) for at, text in enumerate(inputs)]
    cases += [Case(f"{passage} {who}?", who, id=who) for who in ("who", "when")]
    cases += [Case({"a": 1, "b": 2}, "x", id="data"), Case({"b": 2, "a": 1}, "y", id="reordered")]
    cases += [Case(PROMPT + f"Is item {n} in stock?", id=f"item {n}") for n in range(4)]
    found = found_in("duplicates", *cases)
    assert {key: each.other_case_id for key, each in found.items()} == {
        "1": "0",
        "2": "0",
        "reordered": "data",
    }
    assert found["reordered"].evidence == "Has the same input as data, but expects something else."


def test_short_inputs_with_the_same_words_are_duplicates_unless_they_expect_otherwise():
    given = [
        ("Hello", None),
        ("hello!", None),
        ("Polish", "pl"),
        ("polish", "shine"),
        ("polish!", "shine"),
        ("?", None),
        ("!", None),
    ]
    found = found_in("duplicates", *(Case(text, answer, id=text) for text, answer in given))
    assert {key: each.other_case_id for key, each in found.items()} == {
        "hello!": "Hello",
        "polish!": "polish",
    }


def test_planted_near_duplicates_are_found_among_many():
    chance, vocabulary = (
        random.Random(0),
        ["".join(random.Random(n).choices("abcdefgh", k=6)) for n in range(500)],
    )
    texts = [chance.choices(vocabulary, k=25) for _ in range(1000)]
    texts += [[*text[:10], "changed", *text[11:]] for text in texts[:100]]
    found = found_in(
        "duplicates", *(Case(PROMPT + " ".join(text), id=str(at)) for at, text in enumerate(texts))
    )
    assert {key: each.other_case_id for key, each in found.items()} == {
        str(1000 + n): str(n) for n in range(100)
    }


def test_an_input_gives_its_reference_away_unless_it_offers_it_as_a_choice():
    leaking = [
        ("What is the capital of France? (Hint: it is Paris.)", "Paris"),
        ("Which is largest?\nA) Mars\nB) Jupiter\nAnswer: B", "B"),
        ({"question": "Is ice cold?", "answer": "yes"}, "yes"),
        ("Can I get a refund?", {"must_contain": ["Refund"]}),
        ("日本の首都は東京都です。首都はどこ", "東京都"),
    ]
    fair = [
        ("Is water wet? Answer yes or no.", "yes"),
        ("Is fire cold? Answer: true or false", False),
        ("Which is red?\nA) Mercury\nB) Venus\nAnswer:", "Mercury"),
        ("Which is hot? (a) Neptune (b) the sun", "a"),
        ({"question": "Which purrs?", "choices": ["cat", "dog"]}, "cat"),
        ({"question": "Which barks?", "options": {"A": "hen", "B": "hound"}}, "hound"),
        ("Is this positive, negative or neutral? I love it.", "positive"),
        ("Who came first, Bach or Mozart?", "Bach"),
        ("Q: 1+1\nAnswer: 2\nQ: 2+2\nAnswer: 4\nQ: 3+1\nAnswer:", 4),
        ("What do you call a party of people?", "art"),
        ("I want my money back", {"must_contain": ["money"], "regex": "x"}),
    ]
    found = found_in("giveaways", *(Case(*each, id=str(at)) for at, each in enumerate(leaking + fair)))
    assert sorted(found, key=int) == [str(at) for at in range(len(leaking))]
    labels = ["billing", "shipping", "account"]
    routed = [Case(f"Teams: billing; shipping; account. Route ticket {n}.", labels[n % 3]) for n in range(6)]
    assert not found_in("giveaways", *routed)
    extracted = examine_cases([Case(f"Order {n}731 is late. Which order?", f"{n}731") for n in range(10, 30)])
    assert not extracted.leads["giveaways"] and "20 of 20 inputs hold their answer" in extracted.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["duckdb"])
def test_the_leads_are_on_every_surface_and_a_viewer_gets_none_from_a_hidden_reference(tenant, cli, tmp_path):  # noqa: F811
    cases = [case("a", input="Say <hello>", reference="<hello>"), case("c", reference="y")]
    cases.append(case("b", input="about c", reference="x"))
    create(tenant, cases, hide_references=True)
    for at, rows in enumerate(runs_of({"a": "+ + +", "b": "- - +"})):
        tenant.upload(f"r{at}", rows, version=str(at))
    found = cli("evals", "audit", "golden", "--json").json
    assert (
        found
        == tenant.get("/eval-sets/golden/audit")
        == cli("evals", "audit", "--set", "golden", "--json").json
    )
    assert (leads(found, "giveaways"), leads(found, "duplicates"), found["unsolved"]) == (["a"], ["b"], [])
    assert "b Failed in all 2 runs." in cli("evals", "audit", "r0", "r1").words
    (tmp_path / "cases.jsonl").write_bytes(jsonl(*cases))
    assert (
        cli("evals", "audit", "--cases", tmp_path / "cases.jsonl", "--json").json["giveaways"]
        == found["giveaways"]
    )
    with over_http(tenant.server.api_url, tenant.key) as agent:
        assert agent.call("audit_eval_set", name="golden")["giveaways"] == found["giveaways"]
    visitor = Visitor(tenant.server.api_url, tenant.key)
    assert "Passed in all 3 runs" in words(visitor.get("/evals/sets/golden"))
    assert "“&lt;hello&gt;”" in visitor.get("/evals/sets/golden", lead="giveaways").text
    visitor.http.close()
    viewed = tenant.http.get("/eval-sets/golden/audit", headers=as_key(tenant.new_key("evals:read"))).json()
    assert viewed["not_checked"]["giveaways"] == "The set hides its references." and not viewed["giveaways"]
    assert "expects" in json.dumps(found["duplicates"]) and "expects" not in json.dumps(viewed["duplicates"])
    assert "there is no eval set 'other'" in cli("evals", "audit", "other").err
