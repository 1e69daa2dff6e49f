"""Runs. A parameter named `run` takes a reference; one named `run_id` is always read as an id."""

from typing import IO

from signaldb_client.connection import Connection, Params, Progress
from signaldb_core.models.run_changes import ChangedRun
from signaldb_core.models.runs import Run, RunList


def by_id(run_id: str) -> str:
    """The reference to exactly this run, even if its id looks like `latest:v1`."""
    return f"id:{run_id}"


class RunCalls(Connection):
    """The methods of `Client` that find, change and export runs."""

    def runs(
        self,
        *,
        agent: str | None = None,
        version: str | None = None,
        set: str | None = None,
        start: str | None = None,
        end: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> RunList:
        """List runs, newest first. `start` and `end` are like `now-7d`, RFC 3339 or epoch nanoseconds."""
        filters = {"agent": agent, "version": version, "set": set, "from": start, "to": end}
        return self._call(RunList, "GET", "/evals/runs", {**filters, "limit": limit, "offset": offset})

    def run(self, run: str, *, agent: str | None = None, set: str | None = None) -> Run:
        """Find a run by id, or by `latest:VERSION` or `@pinned` among those of an agent and set."""
        return self._call(Run, "GET", "/evals/run", {"id": run, "agent": agent, "set": set})

    def close_run(self, run_id: str) -> ChangedRun:
        """Say that no more results will come. Answers once all that were acknowledged can be read."""
        return self._call(ChangedRun, "POST", "/evals/run/close", {"id": by_id(run_id)})

    def delete_run(self, run_id: str, *, force: bool = False) -> None:
        """Raises `Conflict` for the pinned run, unless `force` is given."""
        # Never by reference: a retry of `latest:v1` would delete a second run.
        self._delete("/evals/run", {"id": by_id(run_id), "force": "true" if force else None})

    def pin_run(self, run_id: str, *, if_newer: bool = False) -> ChangedRun:
        """Make this the run that `@pinned` means for its agent and set.

        With `if_newer`, a run that started later keeps the pin, and the answer's `pinned` is false.
        """
        asked: Params = {"id": by_id(run_id), "if_newer": if_newer or None}
        return self._call(ChangedRun, "PUT", "/evals/run/pin", asked)

    def unpin_run(self, run_id: str) -> ChangedRun:
        return self._call(ChangedRun, "DELETE", "/evals/run/pin", {"id": by_id(run_id)})

    def export_run(
        self, run_id: str, into: IO[bytes], *, format: str = "jsonl", progress: Progress | None = None
    ) -> None:
        """Write the run's results as `jsonl`, `csv` or `parquet`. After an error, `into` may hold a part."""
        self._download("/evals/run/export", {"id": by_id(run_id), "format": format}, into, progress)
