"""Many runs: their ranking, its price, and the cases behind it."""

from typing import get_args

from starlette.responses import Response

from signaldb_core.errors import BadData, NotFound, SignalDBError
from signaldb_core.models.ranking import MAX_RUNS, CasesIn, RankedBy
from signaldb_core.models.runs import as_reference
from signaldb_core.present import ranking as words
from signaldb_core.ranking.outcomes import RankTerms
from signaldb_query.operations import ranking
from signaldb_query.operations.runs import catalog
from signaldb_web.cost_chart import cost_chart, quality_axis
from signaldb_web.page_request import PAGE_SIZE, PageRequest
from signaldb_web.views.compare import lookup_of

_PRESELECTED = 24
_MOST_IN_TABLE_OF_PAIRS = 32


def show(page: PageRequest) -> Response:
    references, offset = page.request.query_params.getlist("run"), page.number("offset")
    if not references or page.text("choose"):
        return _choose(page, references)
    terms = RankTerms(
        evaluator=page.text("evaluator"),
        by=page.choice("by", get_args(RankedBy)),
        cases_in=page.choice("cases_in", get_args(CasesIn)),
    )
    try:
        found = ranking.rank(page.context, references, terms, lookup_of(page), limit=PAGE_SIZE, offset=offset)
    except (NotFound, BadData) as error:
        return _choose(page, references, error)
    return page.render(
        "ranking.html",
        ranking=found,
        terms=terms,
        words=words,
        chart=cost_chart(found),
        placed=quality_axis(found, found.systems)[0],
        beaten=words.beaten(found),
        pairs={(each.first, each.second): each for each in found.pairs}
        if len(found.systems) <= _MOST_IN_TABLE_OF_PAIRS
        else {},
        offset=offset,
    )


def _choose(page: PageRequest, references: list[str], error: SignalDBError | None = None) -> Response:
    """At first, the newest whole run of each version on the newest run's set is ticked."""
    where = {name: page.text(name) for name in ("agent", "set")}
    offered = catalog.list_runs(
        page.context, **where, version=None, start="0", end="now", limit=MAX_RUNS, offset=0
    ).runs
    newest: dict[tuple[str | None, str | None], str] = {}
    for run in offered:
        if run.set == offered[0].set and not run.case_subset:
            newest.setdefault((run.agent, run.version), as_reference(run.run_id))
    listed = {as_reference(run.run_id) for run in offered}
    return page.render(
        "ranking_choice.html",
        status=error.status if error else 200,
        error=error,
        offered=offered,
        ticked=references or list(newest.values())[:_PRESELECTED],
        unlisted=[each for each in dict.fromkeys(references) if each not in listed][:MAX_RUNS],
    )
