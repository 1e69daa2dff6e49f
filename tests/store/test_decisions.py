"""Recorded decisions in the store, on both engines."""

import sqlalchemy as sa

from signaldb_store import decisions, tables
from support.scored import scores


def stored(tenant, *run_ids):
    for run_id in run_ids:
        tenant.upload(run_id, scores([1]))
    return [tenant.server.store.runs.get(tenant.dataset_key, run_id) for run_id in run_ids]


def test_a_failure_outlives_later_decisions_and_its_baseline_but_not_its_run(tenant, monkeypatch):
    store, key = tenant.server.store, tenant.dataset_key
    base, bad, good = stored(tenant, "base", "bad", "good")
    monkeypatch.setattr(decisions, "MAX_DECISIONS", 3)
    store.decisions.record(good, base, "pass", digest="a", body="good")
    for digest, decision in zip("abcdd", ("fail", *["pass"] * 4), strict=True):
        assert store.decisions.record(bad, base, decision, digest=digest, body=digest)
    store.deletions.delete_run(base)

    assert [each.body for each in store.decisions.of(bad)] == ["d", "c", "a"]
    assert store.decisions.newest(key, [bad.run, good.run]) == {bad.run: "pass", good.run: "pass"}
    assert store.decisions.failed(key, [bad.run, good.run]) == {bad.run}
    trusted = sa.select(tables.runs.c.run_id).where(
        tables.within(tables.runs, key), ~decisions.was_failed(key)
    )
    assert store.database.rows(trusted) == [("good",)]

    store.deletions.delete_run(bad)
    assert not store.decisions.record(bad, good, "fail", digest="e", body="late")
    assert store.decisions.of(bad) == []
