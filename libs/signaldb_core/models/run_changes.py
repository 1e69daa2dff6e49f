"""The answer to closing or pinning a run."""

from pydantic import Field

from signaldb_core.models.runs import Run


class ChangedRun(Run):
    """The run as it is after the change, for a key that may read runs."""

    withheld: bool = Field(
        default=False,
        description="The key may not read runs, so only `run_id`, `pinned` and whether `status` is `running` "
        "describe this one. The other fields are empty.",
    )
