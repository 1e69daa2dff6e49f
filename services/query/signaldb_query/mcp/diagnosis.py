"""The tool that says in one small answer whether a run got worse, and why."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field

from signaldb_core.models.diagnosis import Diagnosis
from signaldb_core.text import excerpt
from signaldb_query.mcp.comparisons import Reference, RunLookup
from signaldb_query.mcp.tool import tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.comparisons import diagnosis
from signaldb_query.operations.context import Context, Permission

MAX_BYTES = 8_000

_NAMED_CASES, _REASON_CHARACTERS = 5, 400
_LEFT_OUT = "some lists are shortened: compare_eval_runs and gate_eval_run have them whole"


class _Explain(RunLookup):
    baseline: Reference
    candidate: Reference
    max_bytes: int = Field(MAX_BYTES, ge=5_000)


@tool("Explain a regression", Diagnosis, Permission.READ_RESULTS)
def explain_regression(context: Context, given: _Explain) -> Page:
    """Start here: did the candidate (new) run get worse than the baseline, and why? At most 8 kB.

    Gives the gate's `decision`, the settings and tools that changed, `causes` (what regressed cases share
    beyond chance; claim none if it is empty) and examples. list_eval_cases takes a cause's `id`.
    """
    found = diagnosis.diagnose(context, given.baseline, given.candidate, given.lookup)
    for cause in found.changes.causes:
        del cause.cases[_NAMED_CASES:]
    for texts in (found.reasons, found.warnings):
        texts[:] = [excerpt(each, _REASON_CHARACTERS) for each in texts]
    room, notes = min(given.max_bytes, MAX_BYTES) - 2 * len(_LEFT_OUT), []
    for items, kept in _least_telling(found):
        if len(found.model_dump_json().encode()) <= room:
            break
        if len(items) > kept:
            del items[kept:]
            notes = [_LEFT_OUT]
    return replace(Page.of(found), left_out=notes)


def _least_telling(found: Diagnosis) -> Iterator[tuple[list[Any], int]]:
    """The lists in the order in which they give way, each time with how many items stay."""
    changes = found.changes
    for kept in (8, 4, 2, 1, 0):
        yield changes.tools, kept
        yield from ((setting.diff, 2 * kept) for setting in changes.settings)
        for items in (changes.settings, found.warnings, found.reasons, found.examples):
            yield items, kept
        yield from ((cause.cases, kept) for cause in changes.causes)
        yield changes.causes, kept + 1
    yield changes.causes, 0
