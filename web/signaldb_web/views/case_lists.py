"""The tabs and filters over a list of cases. A case's page keeps them, to find its neighbours."""

from dataclasses import replace

from signaldb_core.models.cases import CaseFilter
from signaldb_query.operations.comparisons.cases import CaseSearch, find_cases
from signaldb_query.operations.comparisons.comparisons import FoundRuns, StoredLineup
from signaldb_web.page_request import PageRequest

# The first of each is the default.
COMPARE_TABS: dict[CaseFilter, str] = {
    "regressions": "Regressions",
    "improvements": "Improvements",
    "unchanged": "Unchanged",
    "unjudged": "Unjudged",
    "errors": "Errors",
    "missing": "Missing",
    "all": "All",
}
RUN_TABS: dict[CaseFilter, str] = {"all": "All", "failing": "Failing", "errors": "Errors", "flaky": "Flaky"}
MAX_SLICE_CHOICES = 200


def tabs_of(sides: StoredLineup | FoundRuns) -> dict[CaseFilter, str]:
    return COMPARE_TABS if sides.baseline else RUN_TABS


def search_of(page: PageRequest, sides: StoredLineup | FoundRuns) -> CaseSearch:
    return CaseSearch(
        only=page.choice("only", list(tabs_of(sides))),
        evaluator=page.text("evaluator"),
        category=page.text("slice"),
        cause=page.text("cause"),
        reason=page.number("reason") if sides.baseline else 0,
        text=(page.text("q") or "").strip() or None,
    )


def tab_counts(page: PageRequest, sides: StoredLineup, wanted: CaseSearch) -> dict[CaseFilter, int]:
    """How many cases each tab holds under the filters."""
    if sides.baseline and wanted == CaseSearch(only=wanted.only):
        counts = sides.pair.counts()
        return {
            "regressions": counts.regressions,
            "improvements": counts.improvements,
            "unchanged": counts.unchanged,
            "unjudged": counts.unjudged,
            "errors": int(sides.candidate.scored.matching("errors", None).sum()),
            "missing": counts.baseline_only,
            "all": len(sides.pair.cases),
        }
    kept = set(find_cases(page.context, sides, replace(wanted, only="all")))
    return {
        tab: len(
            kept.intersection(
                find_cases(page.context, sides, CaseSearch(only=tab, evaluator=wanted.evaluator))
            )
        )
        for tab in tabs_of(sides)
    }
