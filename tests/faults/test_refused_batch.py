from dataclasses import replace

import pytest

from signaldb_core.errors import Unavailable
from signaldb_ingest.pipeline import for_writer
from signaldb_store import Unstorable
from signaldb_writer import committer
from signaldb_writer.quarantine import Quarantine
from support.servers import eventually, stored_cases
from support.writers import batch_of, commits_failing, metric, writing


def test_a_batch_that_the_store_refuses_is_set_aside_and_blocks_no_other(store, dataset_key, tmp_path):
    batches = [batch_of(dataset_key, case_id) for case_id in "abcde"]
    poison = batch_of(dataset_key, "x", run_id="harmed")
    poison = replace(poison, results=poison.results.append_column("trial", [["not a number"]]))
    with writing(store, tmp_path, commit_interval="1h") as writer:
        for batch in [*batches[:2], poison, *batches[2:]]:
            writer.submit(for_writer(batch)).result()
        assert writer.wait_until_stored(30)
        assert metric("quarantined_batches") == 1
    assert stored_cases(store, dataset_key, "run") == list("abcde")
    assert store.ingests.status(dataset_key, poison.ingest_id).status == "quarantined"
    assert store.ingests.runs_set_aside(dataset_key, ["run", "harmed"]) == {"harmed"}

    quarantine = Quarantine(tmp_path)
    assert quarantine.ask_replay() == 1
    with writing(store, tmp_path):
        eventually(lambda: not quarantine.to_replay())
    assert [quarantine.read(path).results for path in quarantine.paths()] == [poison.results]


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize("resent", [False, True])
def test_a_set_aside_batch_is_stored_once_when_the_cause_is_gone(
    store, dataset_key, tmp_path, monkeypatch, resent
):
    def refuse(*_):
        raise Unstorable("a fault in this release")

    batch, quarantine = batch_of(dataset_key, "a"), Quarantine(tmp_path)
    monkeypatch.setattr(store.commits, "commit", refuse)
    with writing(store, tmp_path) as writer:
        writer.submit(for_writer(batch)).result()
    monkeypatch.undo()
    if resent:
        store.commits.commit([batch], None)
        store.commits.forget_ingests(batch.arrived_ns + 1)
    assert quarantine.ask_replay() == 1
    with writing(store, tmp_path):
        eventually(lambda: not quarantine.paths())
    assert stored_cases(store, dataset_key, "run") == ["a"]
    assert store.ingests.health(dataset_key).quarantined == []
    assert metric("quarantined_batches") == 0


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_batch_too_heavy_for_the_store_is_set_aside_but_never_during_an_outage(
    store, dataset_key, tmp_path, monkeypatch
):
    real = store.commits.commit

    def commit(batches, position):
        if sum(batch.rows for batch in batches) > 2:
            raise Unavailable("out of memory")
        return real(batches, position)

    monkeypatch.setattr(store.commits, "commit", commit)
    monkeypatch.setattr(committer, "_LONE_FAILURES", 3)
    monkeypatch.setattr(committer, "_SLOWEST_RETRY", 0.001)
    heavy, failures = batch_of(dataset_key, *"xyz"), metric("commit_failures_total")
    with writing(store, tmp_path, commit_interval="1h") as writer:
        with commits_failing(store):
            for batch in [
                batch_of(dataset_key, "a"),
                heavy,
                *(batch_of(dataset_key, case_id) for case_id in "bcd"),
            ]:
                writer.submit(for_writer(batch)).result()
            assert not writer.wait_until_stored(0)
            eventually(lambda: metric("commit_failures_total") > failures + 20)
        assert writer.wait_until_stored(30)
    assert stored_cases(store, dataset_key, "run") == list("abcd")
    assert [batch.ingest_id for batch in store.ingests.health(dataset_key).quarantined] == [heavy.ingest_id]
