"""Puts the leads from a set's runs and from its cases together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from signaldb_core.cases.case import MAX_CASE_ID_BYTES, Case
from signaldb_core.models.set_audit import LEAD_KINDS, Lead, LeadKind, SetAudit
from signaldb_core.ranking.sources import RunSource
from signaldb_core.records.names import composed
from signaldb_core.set_audit import outcomes
from signaldb_core.set_audit.duplicates import duplicates
from signaldb_core.set_audit.giveaways import giveaways
from signaldb_core.set_audit.texts import searchable
from signaldb_core.set_audit.trial_counts import Unedited, count_trials
from signaldb_core.text import fits


@dataclass(frozen=True, kw_only=True)
class CaseFindings:
    """What a set's cases alone show, and what they could not."""

    leads: dict[LeadKind, list[Lead]] = field(default_factory=dict)
    not_checked: dict[LeadKind, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class AuditedCases:
    """One version of a set, with what its cases alone show."""

    name: str
    version: str
    case_ids: Sequence[str]
    findings: CaseFindings


def examine_cases(cases: Sequence[Case], without_references: str | None = None) -> CaseFindings:
    """`without_references` says why the cases lack theirs, if they do."""
    texts = [searchable(case.input, len(cases)) for case in cases]
    leads: dict[LeadKind, list[Lead]] = {"duplicates": duplicates(cases, texts)}
    if without_references or all(case.reference is None and case.expected is None for case in cases):
        return CaseFindings(
            leads=leads, not_checked={"giveaways": without_references or "No case has a reference."}
        )
    leads["giveaways"], warnings = giveaways(cases, texts)
    return CaseFindings(leads=leads, warnings=warnings)


def audit_set(
    source: RunSource | None,
    cases: AuditedCases | None,
    *,
    unedited: Unedited = lambda _: None,
    evaluator: str | None = None,
    how_to_give_cases: str = "It needs the set's cases.",
) -> SetAudit:
    """Either side may be missing: the runs, or the cases themselves."""
    case_ids = list(dict.fromkeys(map(composed, cases.case_ids))) if cases else None
    counts = count_trials(source, case_ids, cases.version if cases else None, unedited, evaluator)
    found, runs = outcomes.OutcomeLeads(counts), len(counts.runs)
    if cases:
        of_cases = cases.findings
    elif inputs := _as_cases(counts.inputs):
        of_cases = examine_cases(inputs, how_to_give_cases)
    else:
        of_cases = CaseFindings(not_checked=dict.fromkeys(("duplicates", "giveaways"), how_to_give_cases))
    leads, not_checked = dict(of_cases.leads), dict(of_cases.not_checked)
    warnings = [*counts.warnings, *of_cases.warnings]
    needs: dict[LeadKind, int] = {
        "unsolved": outcomes.MIN_RUNS,
        "solved_by_all": outcomes.MIN_RUNS,
        "negative": outcomes.MIN_RUNS_TO_CORRELATE,
    }
    for kind, least in needs.items():
        if runs < least:
            not_checked[kind] = f"It needs {least} runs with verdicts, and has {runs}."
        else:
            leads[kind] = getattr(found, kind)()
    if found.can_show_flakiness():
        leads["flaky"] = found.flaky()
    else:
        not_checked["flaky"] = "It needs several trials of a case, or several like runs of one agent."
    if leads.get("negative") and (reliability := found.reliability()) < outcomes.RELIABLE:
        warnings.append(
            f"The runs differ by little more than noise (reliability {reliability:.2f}), so which cases"
            " the weaker ones pass more is largely chance."
        )
    sets = {run.set for run in counts.runs}
    return SetAudit(
        set=cases.name if cases else sets.pop() if len(sets) == 1 else None,
        version=cases.version if cases else None,
        cases=len(counts.cases),
        counts={kind: len(leads.get(kind, ())) for kind in LEAD_KINDS},
        not_checked={kind: not_checked[kind] for kind in LEAD_KINDS if kind in not_checked},
        warnings=list(dict.fromkeys(warnings)),
        runs=found.runs(),
        **{kind: leads.get(kind, []) for kind in LEAD_KINDS},
    )


def _as_cases(inputs: Mapping[str, object]) -> list[Case]:
    """Files hold their inputs, where a server keeps only hashes of them. A result's id may be too long."""
    return [
        Case(text, id=case_id)
        for case_id, text in inputs.items()
        if isinstance(text, str) and case_id.strip() and fits(case_id, MAX_CASE_ID_BYTES)
    ]
