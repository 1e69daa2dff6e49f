"""One case, of a comparison or of a single run; and a trace by itself."""

from dataclasses import dataclass

from starlette.responses import Response

from signaldb_core.models.base import Verdict
from signaldb_core.models.cases import Case, CaseInRun, Result
from signaldb_core.models.comparison import Cell
from signaldb_core.present.moves import scores_moved
from signaldb_query.operations.comparisons import cases, comparisons
from signaldb_query.operations.comparisons.comparisons import FoundRuns
from signaldb_web import timeline
from signaldb_web.page_request import PAGE_SIZE, PageRequest
from signaldb_web.views import case_lists
from signaldb_web.views.compare import lookup_of
from signaldb_web.word_diff import word_diff

_VIEWS = {"candidate": "Candidate", "baseline": "Baseline", "both": "Side by side"}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Card:
    """One evaluator's word on the case. The rest is by side."""

    name: str
    change: str | None
    undirected: str | None  # Its scores, in place of a change whose direction is in doubt.
    cells: dict[str, Cell | None]
    results: dict[str, list[Result]]
    reviewable: dict[str, Verdict | None]  # The judge's verdict, where it judged the trial that is shown.


def in_comparison(page: PageRequest) -> Response:
    baseline, candidate = page.text("baseline") or "@previous", page.required("candidate")
    return _show(page, comparisons.find_runs(page.context, baseline, candidate, lookup_of(page)))


def in_run(page: PageRequest) -> Response:
    return _show(page, comparisons.find_runs(page.context, None, page.required("id"), lookup_of(page)))


def _show(page: PageRequest, found: FoundRuns) -> Response:
    trials = (page.number(name) if page.text(name) else None for name in ("trial", "baseline_trial"))
    case = cases.get_case(page.context, found, page.required("case"), *trials)
    ran = {name: side for name, side in (("baseline", case.baseline), ("candidate", case.candidate)) if side}
    view = page.choice("view", list(_VIEWS))
    shown = {name: side for name, side in ran.items() if view in (name, "both")} or ran
    total_ms = timeline.length_ms(side.trace for side in shown.values() if side.trace)
    against_baseline = bool(case.baseline and case.baseline.trace and case.tools is not None)
    marks = {name: side.expected_tools for name, side in shown.items()}
    if against_baseline:
        marks["candidate"] = case.tools
    before, after = (side.output if side else None for side in (case.baseline, case.candidate))

    wanted, listed = cases.list_holding(page.context, found, case_lists.search_of(page, found), case.case_id)
    at, cards, last = listed.index(case.case_id), _cards(case, ran), list(shown)[-1]
    return page.render(
        "case.html",
        case=case,
        compared=found.baseline is not None,
        run=found.candidate,
        ran=ran,
        shown=shown,
        view=view if view in shown or len(shown) > 1 else next(iter(shown)),
        views=_VIEWS,
        timelines={
            name: timeline.timeline(side.trace, marks[name], total_ms)
            for name, side in shown.items()
            if side.trace
        },
        total_ms=total_ms,
        against_baseline=against_baseline,
        diff=word_diff(before, after) if before and after and before != after else None,
        cards=cards,
        reversed_by_key=next(((card.name, last) for card in cards if card.reviewable.get(last)), None),
        wanted=wanted,
        tab=case_lists.tabs_of(found)[wanted.only],
        position=at + 1,
        total=len(listed),
        list_offset=at - at % PAGE_SIZE,
        previous=listed[at - 1] if at else None,
        following=listed[at + 1] if at + 1 < len(listed) else None,
    )


def _judged(side: CaseInRun, name: str) -> list[Verdict | None]:
    """The judge's verdict on the trial that is shown, unless there is nothing to review."""
    own = [each for each in side.results if each.name == name]
    if any(each.trial is not None for each in own):
        own = [each for each in own if side.trial in (None, each.trial)]
    elif side.trials:
        own = [each for each in own if each.trace_id == side.trace_id]
    # A score without a verdict is a neutral evaluator's.
    if side.task_error or not any(each.verdict or each.error or each.score is None for each in own):
        return []
    return [min((each.verdict for each in own if each.verdict), default=None)]


def _cards(case: Case, ran: dict[str, CaseInRun]) -> list[_Card]:
    """Those that moved come first, then those that fail."""
    moved = {change.name: change for change in case.change.evaluators} if case.change else {}
    undirected = {name: scores_moved(each) for name, each in moved.items() if each.direction_in_doubt}
    newest = list(ran.values())[-1]
    names = sorted(
        {name for side in ran.values() for name in side.cells},
        key=lambda name: (name not in newest.cells or newest.cells[name].verdict != "fail", name),
    )
    return [
        _Card(
            name=name,
            change=moved[name].change if name in moved and name not in undirected else None,
            undirected=undirected.get(name),
            # Only the comparison knows the cell of an evaluator that a crash kept from judging.
            cells={
                role: getattr(moved[name], role) if name in moved else side.cells.get(name)
                for role, side in ran.items()
            },
            results={
                role: [each for each in side.results if each.name == name] for role, side in ran.items()
            },
            reviewable={role: own for role, side in ran.items() for own in _judged(side, name)},
        )
        for name in dict.fromkeys([*moved, *names])
    ]
