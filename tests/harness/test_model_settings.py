"""A hosted model's settings reach the comparison of two sent runs."""

from signaldb_harness import Case, OpenAIModel, run
from support.mock_server import MockServer, chat


def test_a_changed_temperature_is_named(cli, tenant):
    with MockServer(chat("a")) as mock:
        for run_id, temperature in (("old", 0), ("new", 0.7)):
            model = OpenAIModel("m", base_url=mock.url, temperature=temperature)
            about = {"agent": "triage", "set": "golden", "version": run_id, "run_id": run_id}
            file = run([Case("q", "a")], model, out=f"{run_id}.jsonl", trace=True, **about).file
            assert cli("evals", "send", file).code == 0
    assert "Temperature: 0 → 0.7" in cli("evals", "compare", "old", "new").words
