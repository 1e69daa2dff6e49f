"""Stored eval sets, their versions and their history."""

from collections.abc import Sequence

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_cli.tables import Field, facts, number, table
from signaldb_core.models import eval_sets as models
from signaldb_core.present.formatting import UNKNOWN, count, moment, shortened

_MARKS: dict[str | None, Part] = {"pass": ("✓", GOOD), "fail": ("✗", BAD), None: ("?", CAUTION)}
_LISTED_IDS = 10
_QUOTED = 60


def show_sets(found: models.EvalSetList) -> None:
    if not found.items:
        output.line("No eval sets in this dataset.")
        output.suggest("To store one", "admin", "eval-sets", "create", "--file", "set.yaml")
        return
    table(
        [
            Field("Set", each.name),
            Field("Agent", each.agent),
            number("Cases", each.case_count),
            Field("Sources", _sources(each), spare=2),
            Field("Version", each.version, spare=1),
            Field("Updated (UTC)", moment(each.updated_at)),
        ]
        for each in found.items
    )


def _sources(found: models.EvalSetSummary) -> str:
    counts = found.sources
    kinds = {"from traces": counts.trace, "uploaded": counts.upload, "hand-written": counts.hand_written}
    return ", ".join(f"{cases:,} {kind}" for kind, cases in kinds.items() if cases)


def show_set(found: models.EvalSet) -> None:
    facts(
        [
            ("Set", (found.name, STRONG)),
            ("Agent", found.agent),
            ("About", found.description),
            ("Version", f"{found.version}, of {moment(found.updated_at)} UTC"),
            ("Cases", _sources(found) or "none"),
            ("References", "hidden from all who lack evals:write" if found.hide_references else None),
        ]
    )
    if not found.cases:
        return
    output.line()
    table(
        [
            Field("Case", case.id),
            Field("Category", case.category or "", spare=2),
            Field("Input", shortened(case.input_text, _QUOTED)),
            Field("Expected tools", shortened(", ".join(case.expected_tools), _QUOTED), spare=1),
            Field("Reference", shortened(case.answer_text or "", _QUOTED), spare=4),
            Field("Checks", ", ".join(case.checks), spare=5),
            Field("Tags", shortened(", ".join(case.tags), _QUOTED), spare=3),
        ]
        for case in found.cases
    )


def show_saved(saved: models.EvalSetSummary) -> None:
    about = f": {count(saved.case_count, 'case')}, version {saved.version}"
    output.line("Saved ", (saved.name, STRONG), about + ", references hidden" * saved.hide_references)


def show_added(added: models.Appended | models.AddedFromTraces) -> None:
    facts(
        [
            ("Matching traces", f"{added.matches:,}" if isinstance(added, models.AddedFromTraces) else None),
            ("Already in the set", f"{added.already_present:,}"),
            ("Added", f"{added.added:,}" + (f": {some_ids(added.added_ids)}" if added.added else "")),
            ("Version", added.version),
        ]
    )


def some_ids(ids: Sequence[str]) -> str:
    more = len(ids) - _LISTED_IDS
    return ", ".join(ids[:_LISTED_IDS]) + (f" and {more:,} more" if more > 0 else "")


def show_versions(found: models.SetVersionList) -> None:
    table(
        [
            Field("Version", each.version),
            Field("Created (UTC)", moment(each.created_at)),
            number("Cases", each.case_count),
            number("Added", each.added),
            number("Changed", each.changed),
            number("Removed", each.removed),
        ]
        for each in found.versions
    )
    _show_page("Versions", found.offset, len(found.versions), found.total_versions)


def show_history(found: models.SetHistory) -> None:
    if not found.runs:
        output.line(f"No run has replayed {found.name} yet.")
        return
    shown = f"the last {len(found.runs):,} of {count(found.total_runs, 'run')}, oldest first"
    if found.run_offset:
        shown += f", without the newest {found.run_offset:,}"
    output.line((found.name, STRONG), f": {shown}")
    if found.agents[1:]:
        output.note((f"Runs of {found.agent}. --agent takes {', '.join(found.agents)}.", FAINT))
    table(
        [
            Field("Run", output.text(run.run_id, (" running" if run.running else "", CAUTION))),
            Field("Version", run.version or UNKNOWN),
            Field("Started (UTC)", moment(run.started_at), spare=1),
            number("Passed", run.passed),
            number("Failed", run.failed),
            Field("Set version", run.set_version or UNKNOWN, spare=2),
        ]
        for run in found.runs
    )
    output.line()
    table(
        [
            Field("Case", each.case.id),
            Field("Category", each.case.category or "", spare=1),
            Field(
                "Runs", output.text(*(_MARKS[ran.verdict] if ran else ("·", FAINT) for ran in each.outcomes))
            ),
            Field("Last run", _outcome(each.outcomes[-1])),
            Field("Broke in", each.broke_in or ""),
        ]
        for each in found.cases
    )
    if found.cases:
        output.line(("✓ passed  ✗ failed  ? no verdict  · not run", FAINT))
    _show_page("Cases", found.offset, found.returned, found.total_cases)


def _outcome(outcome: models.CaseOutcome | None) -> Part:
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
