"""The list of runs, one run, and what can be done to it."""

import re
from typing import get_args

import numpy as np
from starlette.responses import Response

from signaldb_core.models.runs import as_reference
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_query.http.runs import export_run
from signaldb_query.operations import ingests
from signaldb_query.operations.comparisons import cases, comparisons
from signaldb_query.operations.decisions import records
from signaldb_query.operations.runs import catalog
from signaldb_query.operations.runs.exports import ExportFormat
from signaldb_web import charts
from signaldb_web.page_request import PAGE_SIZE, PageRequest, redirect
from signaldb_web.views import case_lists, upload
from signaldb_web.views.compare import lookup_of

_COLUMNS_SHOWN = 12
_BACK = re.compile(r"/evals/runs?(?:\?[!-~]*)?")


def show_list(page: PageRequest) -> Response:
    context, offset = page.context, page.number("offset")
    start, end = page.window("now-30d")
    agent, version, eval_set = (page.text(name) for name in ("agent", "version", "set"))
    found = catalog.list_runs(
        context,
        agent=agent,
        version=version,
        set=eval_set,
        start=start,
        end=end,
        limit=PAGE_SIZE,
        offset=offset,
    )
    kinds = catalog.newest_of_each(context, subsets=True)
    return page.render(
        "runs.html",
        found=found,
        offset=offset,
        start=start,
        agents=sorted({run.agent for run in kinds if run.agent}),
        sets=sorted({run.set for run in kinds if run.set}),
        has_any=bool(kinds),
        waiting=ingests.get_health(context).waiting_results,
        stored_sets=upload.stored_sets(page),
    )


def show(page: PageRequest) -> Response:
    context = page.context
    sides = comparisons.load(context, None, page.required("id"), lookup_of(page))
    side, wanted = sides.candidate, case_lists.search_of(page, sides)
    previous_id, pinned_id = catalog.baseline_ids(context, side.run.run_id)
    names = [each.name for each in side.run.evaluators]
    slices = {*side.scored.rows.categories[0], *(tag for tags in sides.tags.values() for tag in tags)}
    return page.render(
        "run.html",
        run=side.run,
        reference=as_reference(side.run.run_id),
        doubts=sides.doubts,
        decisions=records.list_decisions(context, f"id:{side.run.run_id}").decisions,
        previous_id=previous_id,
        pinned_id=pinned_id,
        histograms={name: _histogram(side.scored, name) for name in names},
        rule=side.scored.rule,
        names=names,
        columns=[wanted.evaluator] if wanted.evaluator in names else names[:_COLUMNS_SHOWN],
        slice_names=sorted(slices)[: case_lists.MAX_SLICE_CHOICES],
        wanted=wanted,
        tabs=case_lists.RUN_TABS,
        counts=case_lists.tab_counts(page, sides, wanted),
        listed=cases.list_cases(context, sides, wanted, limit=PAGE_SIZE, offset=page.number("offset")),
    )


def export(page: PageRequest) -> Response:
    return export_run(page.context, page.required("id"), page.choice("format", get_args(ExportFormat)))


def pin(page: PageRequest) -> Response:
    catalog.pin_run(page.context, page.required("id"), pinned=page.choice("pinned", ("yes", "no")) == "yes")
    return _back(page)


def close(page: PageRequest) -> Response:
    catalog.close_run(page.context, page.required("id"))
    return _back(page)


def delete(page: PageRequest) -> Response:
    catalog.delete_run(page.context, page.required("id"), force=bool(page.text("force")))
    return page.go("/evals/runs", done="deleted")


def _back(page: PageRequest) -> Response:
    back = page.text("back") or ""
    return redirect(page.request, back if _BACK.fullmatch(back) else page.url("/evals/runs"))


def _histogram(scored: ScoredRun, name: str) -> list[charts.Bar]:
    rows = scored.rows
    scores = rows.score[rows.name == rows.names.index(name)]
    return charts.histogram(scores[~np.isnan(scores)], scored.rule(name).scale)
