"""DuckDB runs no more threads than its memory limit can feed."""

import pytest

from signaldb_store import Store


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("cpus", "memory", "threads"),
    [(64, "128MiB", 1), (64, "512MiB", 4), (64, "2GiB", 17), (3, "2GiB", 3), (64, "100MB", 1)],
)
def test_threads_are_the_fewer_of_what_memory_and_cpus_allow(cpus, memory, threads, tmp_path, monkeypatch):
    # DuckDB takes this for its share of the machine, as it does a container's CPU limit.
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", str(cpus))
    store = Store.open(data_dir=tmp_path, duckdb_memory_limit=memory)
    try:
        for _ in range(2):
            with store.database.read() as connection:
                asked = "SELECT current_setting('threads'), current_setting('async_threads')"
                assert connection.exec_driver_sql(asked).one() == (threads, 4 * threads)
            store.database.engine.dispose()  # As after a failed write, which opens the file anew.
    finally:
        store.close()
