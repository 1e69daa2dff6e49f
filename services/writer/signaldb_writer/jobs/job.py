"""The two kinds of job."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from signaldb_core.access import DatasetKey


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """Work on tenants' data, which all writers share.

    Tenants take turns, one step each, and no two writers take a step of one job for one tenant at once.
    The runner stores nothing: a job finds what is left to do in the store, and so survives a kill.
    """

    name: str
    # The datasets that may have work. Asked at the start, and then this often.
    datasets: Callable[[], Iterable[DatasetKey]]
    every_seconds: float
    # A generator of one dataset's work, which yields after each bounded step, outside any transaction.
    # It may be dropped at any yield, and another writer may have done some of the work by the next step.
    steps: Callable[[DatasetKey], Iterable[object]]
    # If set, a dataset's work also starts this long after a commit to it. Commits meanwhile share the run.
    seconds_after_commit: float | None = None
    # The pause before each step. A job that takes a tenant's lock alone must leave time for its commits.
    pause_seconds: float = 0.002


@dataclass(frozen=True, slots=True)
class LocalJob:
    """What each writer does for itself, such as trimming its log: at the start, and then every so often."""

    name: str
    every_seconds: float
    run: Callable[[], object]
    at_start: bool = True
