"""Stored eval sets, and how each case did from run to run."""

import time
from contextlib import suppress

from starlette.responses import Response

from signaldb_core.errors import NotFound, SignalDBError
from signaldb_core.files.eval_sets import checked, read_cases
from signaldb_core.models.eval_sets import EvalCase, EvalSetSpec, FromTraces, HistoryFilter, NewCases
from signaldb_core.times import parse_window
from signaldb_query.http.eval_sets import export_eval_set
from signaldb_query.operations.eval_sets import history, sets
from signaldb_query.operations.eval_sets.from_traces import append_from_traces
from signaldb_query.operations.eval_sets.replays import Replayed
from signaldb_query.operations.runs import catalog
from signaldb_store.read.runs import RunFilter
from signaldb_web.page_request import PAGE_SIZE, PageRequest
from signaldb_web.views.case_lists import MAX_SLICE_CHOICES

_TABS: dict[HistoryFilter, str] = {
    "all": "All",
    "failing": "Failing",
    "changed": "Changed",
    "not_run": "Not run",
}
_RUNS_SHOWN, _VERSIONS_SHOWN = 12, 20


def show_list(visit: PageRequest) -> Response:
    context, offset = visit.context, visit.number("offset")
    stored = sets.list_sets(context).items
    shown = stored[offset : offset + PAGE_SIZE]
    context.catch_up()
    recent = RunFilter(window=parse_window("now-30d", "now", time.time_ns()))
    found = context.store.runs.newest_of_each(context.dataset_key, recent, None)
    newest = {run.set: run for run in sorted(found, key=lambda run: run.started_ns)}
    described = catalog.describe_all(context, [newest[each.name] for each in shown if each.name in newest])
    return visit.render(
        "sets.html",
        sets=shown,
        total=len(stored),
        offset=offset,
        newest={run.set: run for run in described},
        agents=sorted({each.agent for each in stored} | {run.agent for run in found if run.agent}),
    )


def show(visit: PageRequest) -> Response:
    context, name, version = visit.context, _name(visit), visit.text("version")
    only = visit.choice("only", list(_TABS))
    outlines = Replayed(context, sets.find_version(context, name, version)[1])
    slices = {each.category for each in outlines.outlines.values() if each.category}
    slices.update(tag for tags in outlines.tags.values() for tag in tags)
    return visit.render(
        "set.html",
        set=sets.get_set_page(context, name, version=version, limit=0),
        history=history.set_history(
            context,
            name,
            version=version,
            runs=_RUNS_SHOWN,
            only=only,
            category=visit.text("slice"),
            search=(visit.text("q") or "").strip(),
            limit=PAGE_SIZE,
            offset=visit.number("offset"),
        ),
        versions=sets.list_versions(context, name, limit=_VERSIONS_SHOWN),
        slice_names=sorted(slices)[:MAX_SLICE_CHOICES],
        tabs=_TABS,
        only=only,
        added={name: visit.number(name) for name in ("added", "skipped", "matches")},
    )


def export(visit: PageRequest) -> Response:
    return export_eval_set(visit.context, _name(visit), visit.text("version"))


def create(visit: PageRequest) -> Response:
    from_traces = _from_traces(visit) if visit.text("start") == "traces" else None
    name = _create(visit, [])
    if from_traces is None:
        return visit.go(f"/evals/sets/{name}", done="created")
    try:
        return _add_traces(visit, name, from_traces)
    except SignalDBError:
        # The dialog stays open, and its name must still be free for the next try.
        with suppress(NotFound):
            sets.delete_set(visit.context, name)
        raise


def create_from_file(visit: PageRequest) -> Response:
    return visit.go(f"/evals/sets/{_create(visit, _cases(visit))}", done="created")


def add_traces(visit: PageRequest) -> Response:
    return _add_traces(visit, _name(visit), _from_traces(visit))


def add_file(visit: PageRequest) -> Response:
    done = sets.append_cases(visit.context, _name(visit), NewCases(cases=_cases(visit)))
    return visit.go(
        f"/evals/sets/{_name(visit)}", done="added", added=done.added, skipped=done.already_present
    )


def delete(visit: PageRequest) -> Response:
    sets.delete_set(visit.context, _name(visit))
    return visit.go("/evals/sets", done="deleted")


def _name(visit: PageRequest) -> str:
    return str(visit.request.path_params["name"])


def _cases(visit: PageRequest) -> list[EvalCase]:
    return read_cases(visit.file)


def _create(visit: PageRequest, cases: list[EvalCase]) -> str:
    fields = {name: text.strip() for name in ("name", "agent", "description") if (text := visit.text(name))}
    return sets.create_set(visit.context, checked(EvalSetSpec, {**fields, "cases": cases})).name


def _from_traces(visit: PageRequest) -> FromTraces:
    wanted = {
        "range": {"from": visit.text("range") or "now-7d", "to": "now"},
        "failing_evaluator": (visit.text("failing_evaluator") or "").strip() or None,
        "sample": visit.number("sample"),
        "expected_tools": bool(visit.text("expected_tools")),
        "reference_from_answer": bool(visit.text("reference_from_answer")),
    }
    return checked(FromTraces, wanted)


def _add_traces(visit: PageRequest, name: str, wanted: FromTraces) -> Response:
    done = append_from_traces(visit.context, name, wanted)
    return visit.go(
        f"/evals/sets/{name}",
        done="traced-some" if done.warnings else "traced",
        added=done.added,
        skipped=done.already_present,
        matches=done.matches,
    )
