"""Two runs: the gate's verdict, what moved, and the cases."""

from dataclasses import replace

from starlette.responses import Response

from signaldb_core.compare import warnings
from signaldb_core.errors import BadData, NotFound
from signaldb_core.files.eval_sets import checked
from signaldb_core.models.eval_sets import FromRegressions
from signaldb_core.models.runs import as_reference
from signaldb_core.present import changes as told
from signaldb_core.present.moves import clearly_rose
from signaldb_query.operations.comparisons import cases, comparisons, gates
from signaldb_query.operations.context import Permission
from signaldb_query.operations.decisions import records
from signaldb_query.operations.eval_sets import regressions
from signaldb_query.operations.runs import catalog
from signaldb_query.operations.runs.references import DEFAULT_START, Lookup
from signaldb_web import changes
from signaldb_web.page_request import PAGE_SIZE, PageRequest
from signaldb_web.views import case_lists

_RUNS_OFFERED = 50


def lookup_of(page: PageRequest) -> Lookup:
    start, end = page.window(DEFAULT_START)
    return Lookup(agent=page.text("agent"), set=page.text("set"), start=start, end=end)


def show(page: PageRequest) -> Response:
    context = page.context
    if (candidate := page.text("candidate")) is None:
        return _newest_or_choice(page)
    try:
        sides = comparisons.load(context, page.text("baseline") or "@previous", candidate, lookup_of(page))
    except (NotFound, BadData) as error:
        offered = catalog.newest_runs(context, _RUNS_OFFERED)
        return page.render("compare_choice.html", status=error.status, error=error, offered=offered)
    assert sides.baseline is not None
    before, after = sides.baseline.stored, sides.candidate.stored
    gate = gates.decide(context, sides, limit=warnings.MAX_NAMED, explained=False, every_case=True)
    wanted = case_lists.search_of(page, sides)
    if wanted.cause and sides.changes.cases_of(wanted.cause) is None:  # As after the runs were swapped.
        wanted = replace(wanted, cause=None)
    wanted = cases.of_reason(wanted, gate)
    listed = cases.list_cases(
        context,
        sides,
        wanted,
        tools=page.can(Permission.READ_TRACES),
        limit=PAGE_SIZE,
        offset=page.number("offset"),
    )
    rows = changes.evaluator_rows(gate.comparison, sides.candidate.scored.rule) if gate.comparison else []
    slices = changes.slice_rows(gate.comparison) if gate.comparison else []
    decided = records.list_decisions(context, f"id:{after.run_id}").decisions
    offered = [*catalog.newest_runs(context, _RUNS_OFFERED, after.agent), before, after]
    return page.render(
        "compare.html",
        # Links name both runs by id, so that they keep their meaning when a newer run arrives.
        pair={"baseline": as_reference(before.run_id), "candidate": as_reference(after.run_id)},
        baseline=sides.baseline.run,
        candidate=sides.candidate.run,
        offered=list({run.run_id: run for run in offered}.values()),
        gate=gate,
        # It may differ from this page's, which has neither that gate's own policy nor its reruns.
        recorded=next(
            (each for each in decided if each.baseline == before.run_id and not each.baseline_deleted), None
        ),
        chosen_reason=gate.reasons[wanted.reason - 1] if wanted.reason else None,
        evaluators=rows,
        reach=changes.reach(rows),
        slices=slices,
        slice_names=sorted({row.found.name for row in slices[: case_lists.MAX_SLICE_CHOICES]}),
        clearly_rose=clearly_rose,
        told=told,
        wanted=wanted,
        tabs=case_lists.COMPARE_TABS,
        counts=case_lists.tab_counts(page, sides, wanted),
        listed=listed,
        # A search or a cause does not narrow what is saved.
        savable=case_lists.tab_counts(
            page, sides, replace(wanted, text=None, cause=None, reason=0, among=None)
        )["regressions"],
        set_is_stored=sides.candidate.replayed is not None,
        proposed_name=regressions.proposed_name(after),
    )


def save_regressions(page: PageRequest) -> Response:
    fields = {name: page.text(name) for name in ("baseline", "candidate", "name", "description", "evaluator")}
    wanted = checked(FromRegressions, fields | {"category": page.text("slice")})
    saved = regressions.save_regressions(page.context, wanted)
    return page.go(f"/evals/sets/{saved.name}", done="saved", skipped=len(saved.skipped_ids))


def _newest_or_choice(page: PageRequest) -> Response:
    """Without a candidate, the newest run that has one before it."""
    page.context.catch_up()
    offered = catalog.newest_runs(page.context, _RUNS_OFFERED, page.text("agent"), page.text("set"))
    previous = catalog.previous_ids(page.context, offered)
    for run in offered if page.text("baseline") is None else ():
        if run.run_id in previous:
            return page.go(
                "/evals/compare",
                baseline=as_reference(previous[run.run_id]),
                candidate=as_reference(run.run_id),
            )
    return page.render("compare_choice.html", error=None, offered=offered)
