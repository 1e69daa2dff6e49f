"""Stored eval sets, their versions and their history."""

from collections.abc import Sequence

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_cli.tables import TableColumn, facts, table
from signaldb_core.models.eval_sets import (
    AddedFromTraces,
    Appended,
    CaseOutcome,
    EvalSet,
    EvalSetList,
    EvalSetSummary,
    SetHistory,
    SetVersionList,
)
from signaldb_core.present.formatting import UNKNOWN, count, moment, shortened

_MARKS: dict[str | None, Part] = {"pass": ("✓", GOOD), "fail": ("✗", BAD), None: ("?", CAUTION)}
_LISTED_IDS = 10
_QUOTED = 60


def show_sets(found: EvalSetList) -> None:
    if not found.items:
        output.line("No eval sets in this dataset.")
        output.suggest("To store one", "admin", "eval-sets", "create", "--file", "set.yaml")
        return
    table(
        [
            TableColumn("Set"),
            TableColumn("Agent"),
            TableColumn("Cases", right=True),
            TableColumn("Sources", spare=2),
            TableColumn("Version", spare=1),
            TableColumn("Updated (UTC)"),
        ],
        [
            (
                each.name,
                each.agent,
                f"{each.case_count:,}",
                _sources(each),
                each.version,
                moment(each.updated_at),
            )
            for each in found.items
        ],
    )


def _sources(found: EvalSetSummary) -> str:
    counts = found.sources
    kinds = {"from traces": counts.trace, "uploaded": counts.upload, "hand-written": counts.hand_written}
    return ", ".join(f"{number:,} {kind}" for kind, number in kinds.items() if number)


def show_set(found: EvalSet) -> None:
    facts(
        [
            ("Set", (found.name, STRONG)),
            ("Agent", found.agent),
            ("About", found.description),
            ("Version", f"{found.version}, of {moment(found.updated_at)} UTC"),
            ("Cases", _sources(found) or "none"),
        ]
    )
    if not found.cases:
        return
    output.line()
    table(
        [
            TableColumn("Case"),
            TableColumn("Category", spare=2),
            TableColumn("Input"),
            TableColumn("Expected tools", spare=1),
            TableColumn("Reference", spare=4),
            TableColumn("Tags", spare=3),
        ],
        [
            (
                case.id,
                case.category or "",
                shortened(case.input, _QUOTED),
                shortened(", ".join(case.expected_tools), _QUOTED),
                shortened(case.reference or "", _QUOTED),
                shortened(", ".join(case.tags), _QUOTED),
            )
            for case in found.cases
        ],
    )


def show_saved(saved: EvalSet) -> None:
    output.line(
        "Saved ", (saved.name, STRONG), f": {count(saved.case_count, 'case')}, version {saved.version}"
    )


def show_added(added: Appended | AddedFromTraces) -> None:
    facts(
        [
            ("Matching traces", f"{added.matches:,}" if isinstance(added, AddedFromTraces) else None),
            ("Already in the set", f"{added.already_present:,}"),
            ("Added", f"{added.added:,}" + (f": {some_ids(added.added_ids)}" if added.added else "")),
            ("Version", added.version),
        ]
    )


def some_ids(ids: Sequence[str]) -> str:
    more = len(ids) - _LISTED_IDS
    return ", ".join(ids[:_LISTED_IDS]) + (f" and {more:,} more" if more > 0 else "")


def show_versions(found: SetVersionList) -> None:
    numbers = (TableColumn(title, right=True) for title in ("Cases", "Added", "Changed", "Removed"))
    table(
        [TableColumn("Version"), TableColumn("Created (UTC)"), *numbers],
        [
            (
                each.version,
                moment(each.created_at),
                *(f"{number:,}" for number in (each.case_count, each.added, each.changed, each.removed)),
            )
            for each in found.versions
        ],
    )
    _show_page("Versions", found.offset, len(found.versions), found.total_versions)


def show_history(found: SetHistory) -> None:
    if not found.runs:
        output.line(f"No run has replayed {found.name} yet.")
        return
    shown = f"the last {len(found.runs):,} of {count(found.total_runs, 'run')}, oldest first"
    output.line((found.name, STRONG), f": {shown}")
    table(
        [
            TableColumn("Run"),
            TableColumn("Version"),
            TableColumn("Started (UTC)", spare=1),
            TableColumn("Passed", right=True),
            TableColumn("Failed", right=True),
            TableColumn("Set version", spare=2),
        ],
        [
            (
                output.text(run.run_id, (" running" if run.running else "", CAUTION)),
                run.version or UNKNOWN,
                moment(run.started_at),
                f"{run.passed:,}",
                f"{run.failed:,}",
                run.set_version or UNKNOWN,
            )
            for run in found.runs
        ],
    )
    output.line()
    table(
        [
            TableColumn("Case"),
            TableColumn("Category", spare=1),
            TableColumn("Runs"),
            TableColumn("Last run"),
            TableColumn("Broke in"),
        ],
        [
            (
                each.case.id,
                each.case.category or "",
                output.text(*(_MARKS[ran.verdict] if ran else ("·", FAINT) for ran in each.outcomes)),
                _outcome(each.outcomes[-1]),
                each.broke_in or "",
            )
            for each in found.cases
        ],
    )
    if found.cases:
        output.line(("✓ passed  ✗ failed  ? no verdict  · not run", FAINT))
    _show_page("Cases", found.offset, found.returned, found.total_cases)


def _outcome(outcome: CaseOutcome | None) -> Part:
    if outcome is None:
        return "not run", FAINT
    if outcome.verdict == "fail":
        return "crashed" if outcome.crashed else f"{outcome.failed:,} failing", BAD
    if outcome.verdict and outcome.passed == outcome.evaluators:
        return "pass", GOOD
    return f"{outcome.passed:,} of {outcome.evaluators:,} pass", CAUTION


def _show_page(what: str, offset: int, listed: int, total: int) -> None:
    last = offset + listed
    if not listed:
        output.line(f"No {what.lower()} to list: {total:,} match.")
    elif listed < total:
        more = f"; see more with --offset {last}" if last < total else ""
        output.note((f"{what} {offset + 1:,} to {last:,} of {total:,}{more}.", FAINT))
