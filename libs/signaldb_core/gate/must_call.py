"""A policy's `must_call`: tools that the candidate must call in every trial of some cases."""

from collections.abc import Iterator

import numpy as np

from signaldb_core.changes.activity import Event
from signaldb_core.compare.lineup import Lineup
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.reasons import reason
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.present.formatting import count as counted
from signaldb_core.records.arrays import Flags


def must_call(lineup: Lineup, policy: Policy, removed: Flags) -> Iterator[Reason]:
    """Only spans show a call, so a trial without them is `inconclusive`. `removed` cases are excused."""
    if not policy.must_call:
        return
    pair, unknown = lineup.pair, []
    by_tool: dict[str, Flags] = {}
    for entry, tools in policy.must_call.items():
        if not (named := pair.named(entry)).any():
            unknown.append(repr(entry[:60]))
        for tool in tools:
            by_tool[tool] = by_tool.get(tool, pair.among([])) | (named & ~removed)
    if unknown:
        detail = f"must_call names no case, category or tag of either run: {listed(unknown)}."
        yield reason(pair, "error", "policy", detail)

    activity, rows = lineup.changes.after, pair.candidate.rows
    sides = filter(None, (lineup.changes.before, activity))
    if not any(event.kind == "call" for side in sides for event in side.events):
        activity = None  # The agent's tools may just not be traced.
    trials = pair.after.by_case(np.bincount(rows.trial_case, minlength=rows.units), 0)
    traced = activity.traced if activity else np.zeros_like(trials)
    unseen = pair.among([])
    for tool, required in sorted(by_tool.items()):
        unseen |= required & ((traced < trials) | ~pair.after.ran)
        if activity and (skipped := required & (activity.trials_with(Event("call", tool)) < traced)).any():
            detail = f"{counted(int(skipped.sum()), 'case')} that must call {tool} had a trial that did not."
            yield reason(pair, "fail", "must_call", detail, pair.order(skipped))
    if unseen.any():
        if lineup.changes.withheld:
            remedy = "Use an API key with the scope traces:read."
        elif activity:
            remedy = "Run them, and send the agent's spans of every trial."
        else:
            remedy = (
                "Gate two stored runs, and send the spans of the agent's tools with the candidate's results."
            )
        detail = (
            f"The tool calls of {counted(int(unseen.sum()), 'case')} under must_call are unknown. {remedy}"
        )
        yield reason(pair, "inconclusive", "must_call", detail, np.flatnonzero(unseen))
