"""Production traces from the command line."""

from support.production import result, spans, trace


def test_a_trace_is_scored_listed_and_handed_on(cli, tenant):
    rows = [result(n, score=1.0, category="refunds") for n in range(3)]
    tenant.put([*rows, result(3, error="timeout")], spans=spans(1, "Why?\x1b[2J", "So."))
    assert cli("evals", "add-score", trace(1), "Thumbs", "--score", "0", "--explanation", "Rude").code == 0
    assert "needs a `score`" in cli("evals", "add-score", trace(1), "Thumbs").err

    failing = cli("evals", "traces", "--agent", "shop", "--version", "1", "--failing")
    assert failing.words.partition(" · ")[2].splitlines() == [
        "shop · 1 · refunds",
        "Thumbs fail 0.000 · Tone pass 1.000",
        "in Why?␛[2J",
        "out So.",
        "why Rude",
    ]
    assert "Tone error: timeout" in cli("evals", "traces", "--errors").words
    cursor = cli("evals", "traces", "--limit", "3").err.split()[-1]
    assert cli("evals", "traces", "--cursor", cursor, "--ids").words == trace(0)

    ids = cli("evals", "traces", "--category", "Refunds", "--ids").words
    queue = cli("evals", "queue", "create", "q", "--evaluator", "Thumbs", "--trace", ids)
    assert "1 answer for Thumbs: Chosen" in queue.words and "2 of the traces" in queue.err
    tenant.http.post("/eval-sets", json={"name": "bad", "agent": "shop"}).raise_for_status()
    add = ("admin", "eval-sets", "add-traces", "bad", "--trace")
    assert "names no trace" in cli(*add, "").err
    assert "may not run a command" in cli(*add, ids, "--expected", '{"command": "true"}').err
    assert cli(*add, ids, "--expected", '{"must_contain": ["So"]}', "--json").json["added"] == 3
    assert tenant.get("/eval-sets/bad")["cases"][0]["expected"] == {"must_contain": ["So"]}
