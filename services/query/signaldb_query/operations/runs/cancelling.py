"""Taking back an upload that may be stored, under way, or yet to reach the server."""

import time
from contextlib import suppress

from signaldb_core.errors import Conflict, NotFound
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.runs import catalog
from signaldb_store.write import cancelled_uploads


def cancel_upload(context: Context, run_id: str) -> None:
    """For an upload that gave this as its `new_run_id`. Afterwards it is not stored, and never will be.

    An upload stamps its batch and then looks for the mark. If it missed that, its stamp is older than the
    tombstone that is left last, which drops it.
    """
    context.require(Permission.WRITE_EVALS)
    cancelled_uploads.mark(context.store.database, context.dataset_key, run_id)
    with suppress(NotFound):
        catalog.delete_run(context, f"id:{run_id}")
    context.store.deletions.delete_run_again(
        context.dataset_key, run_id, time.time_ns(), by=context.actor, why="its upload was cancelled"
    )


def refuse_if_cancelled(context: Context, run_id: str) -> None:
    """Call it once the upload's batch is made."""
    if cancelled_uploads.is_marked(context.store.database, context.dataset_key, run_id):
        raise Conflict(
            "this upload was cancelled, or its run deleted, so nothing was stored: cancel, and begin anew"
        )
