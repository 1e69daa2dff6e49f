"""Stored policies and recorded decisions."""

import json

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG
from signaldb_core.models.decisions import DecisionList, PolicyList, StoredPolicy
from signaldb_core.present import formatting
from signaldb_core.present.policies import policy_name

MARKS = {"pass": ("✓", GOOD), "fail": ("✗", BAD), "inconclusive": ("?", CAUTION), "error": ("!", BAD)}


def show_saved(stored: StoredPolicy) -> None:
    output.line(f"Stored the policy of {stored.agent} (revision {stored.revision}).")


def show_policy(stored: StoredPolicy) -> None:
    """Standard output holds only the keys that differ from the defaults."""
    print(json.dumps(stored.policy.model_dump(mode="json", exclude_defaults=True), indent=2))
    output.note((f"Revision {stored.revision}, stored {formatting.moment(stored.updated_at)} UTC.", FAINT))


def show_policies(found: PolicyList) -> None:
    for agent in found.agents:
        output.line(agent)
    if not found.agents:
        output.note("No agent has a stored policy.")


def show_decisions(found: DecisionList) -> None:
    if not found.decisions:
        output.line(f"No gate has recorded a decision on {found.run_id}.")
    for each in found.decisions:
        mark, colour = MARKS[each.decision]
        output.prose(
            (each.decision.upper(), f"{STRONG} {colour}"),
            f" against {each.baseline}{' (deleted)' * each.baseline_deleted}",
            f", under {policy_name(each.policy_source)}",
            (f", {formatting.moment(each.decided_at)} UTC", FAINT),
            (". The run has gained results or reviews since" * each.outdated, CAUTION),
            lead=(f"{mark} ", colour),
        )
        for reason in each.reasons:
            lead = output.text("  ", MARKS[reason.decision], " ")
            output.prose(f"{reason.detail} " if reason.detail else "", (f"[{reason.gate}]", FAINT), lead=lead)
        if rest := each.total_reasons - len(each.reasons):
            output.line("  ", (f"and {formatting.count(rest, 'more reason')}", FAINT))
