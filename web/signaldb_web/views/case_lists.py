"""The tabs and filters over a list of cases. A case's page keeps them, to find its neighbours."""

from dataclasses import replace

from signaldb_core.models.cases import CaseFilter
from signaldb_query.cases import CaseSearch, find_cases
from signaldb_query.comparisons import Sides
from signaldb_web.visit import Visit

# The first of each is the default.
COMPARE_TABS: dict[CaseFilter, str] = {
    "regressions": "Regressions",
    "improvements": "Improvements",
    "unchanged": "Unchanged",
    "unjudged": "Unjudged",
    "missing": "Missing",
    "all": "All",
}
RUN_TABS: dict[CaseFilter, str] = {"all": "All", "failing": "Failing", "errors": "Errors", "flaky": "Flaky"}
MAX_SLICE_CHOICES = 200


def tabs_of(sides: Sides) -> dict[CaseFilter, str]:
    return COMPARE_TABS if sides.baseline else RUN_TABS


def search_of(visit: Visit, sides: Sides) -> CaseSearch:
    return CaseSearch(
        only=visit.choice("only", list(tabs_of(sides))),
        evaluator=visit.text("evaluator"),
        category=visit.text("slice"),
        text=(visit.text("q") or "").strip() or None,
    )


def tab_counts(visit: Visit, sides: Sides, wanted: CaseSearch) -> dict[CaseFilter, int]:
    """Under the filters, which are applied once as a search asks the store."""
    kept = set(find_cases(visit.context, sides, replace(wanted, only="all")))
    return {
        tab: len(
            kept.intersection(
                find_cases(visit.context, sides, CaseSearch(only=tab, evaluator=wanted.evaluator))
            )
        )
        for tab in tabs_of(sides)
    }
