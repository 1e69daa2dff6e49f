"""Reviews from the command line, and in exports."""

import json

import pytest

from support.scored import case, scores

LABELS = "case_id,name,verdict,score,explanation\n" + "".join(
    f"{case(number)},Correctness,{verdict},0,checked\n" for number, verdict in enumerate([*["pass"] * 5, ""])
)


@pytest.fixture
def runs(tenant, tmp_path):
    tenant.upload("old", scores([1] * 40))
    tenant.upload("new", scores([0] * 6 + [1] * 34), version="2")
    (tmp_path / "labels.csv").write_text(LABELS)
    return tmp_path


def test_labels_and_single_reviews_change_the_gate_for_exports_as_for_stored_runs(cli, tenant, runs):
    key = ("--api-key", tenant.new_key("evals:review"))
    uploaded = cli("evals", "reviews", "upload", "new", str(runs / "labels.csv"), *key)
    assert uploaded.words == "Stored 5 reviews." and "left out: 1" in uploaded.err
    assert cli("evals", "gate", "old", "new", "--strict").code == 1
    one = ("evals", "review", "latest:2", case(5), "--evaluator", "Correctness")
    assert "either --pass or --fail" in cli(*one).err
    assert "pass; the judge said fail" in cli(*one, "--pass", "--note", "It is right").words
    assert "pass by" in cli("evals", "case", "new", case(5)).words
    assert "6 of 6 reviewed verdicts were corrected" in cli("evals", "compare", "old", "new").words

    def decided(*sides):
        gate = json.loads(cli("evals", "gate", *sides, "--strict", "--json").out)
        return gate["decision"], gate["decision_without_reviews"], gate["notes"][:2]

    stored = decided("old", "new")
    assert stored[:2] == ("pass", "fail")
    for format in ("csv", "jsonl"):
        for run in ("old", "new"):
            exported = tenant.http.get("/evals/run/export", params={"id": run, "format": format})
            (runs / f"{run}.{format}").write_bytes(exported.content)
        assert "It is right" in exported.text
        assert decided(str(runs / f"old.{format}"), str(runs / f"new.{format}")) == stored
    assert decided(str(runs / "old.csv"), "new") == stored

    tenant.upload("copy", map(json.loads, exported.text.splitlines()))
    assert tenant.get("/evals/run", id="copy")["pass_rate"] == 0.85  # An upload brings no reviews.
    assert "an export's results" in cli("evals", "reviews", "upload", "new", str(runs / "new.csv")).err
    newest = tenant.get("/evals/reviews")["reviews"][0]["id"]
    assert newest in cli("evals", "reviews", "list", "new").words
    assert cli("evals", "reviews", "withdraw", newest).code == 0
    assert cli("evals", "gate", "old", "new", "--strict").code == 1
