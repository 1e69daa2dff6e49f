"""How a run stands, in a word. The API's `status` calls a clean upload `running`, and later `partial`."""

from typing import Literal

from signaldb_core.models.runs import SET_ASIDE, Run
from signaldb_core.present.formatting import count, crashes

RunState = Literal["running", "incomplete", "crashes", "errors", "complete"]


def state_of(run: Run) -> RunState:
    if run.status == "running" and not run.finished:
        return "running"
    if run.rejected or SET_ASIDE in run.status_reasons:
        return "incomplete"
    return "crashes" if run.task_errors else "errors" if run.errors else "complete"


def gaps_of(run: Run) -> list[str]:
    """What kept results from counting. One without a trace counts like any other."""
    gaps = (
        run.task_errors and crashes(run.task_errors),
        run.errors and count(run.errors, "evaluator error"),
        run.rejected and f"{count(run.rejected, 'result')} rejected at ingest",
        SET_ASIDE in run.status_reasons and SET_ASIDE,
    )
    return [gap for gap in gaps if gap]
