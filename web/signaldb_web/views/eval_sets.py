"""Stored eval sets, and how each case did from run to run."""

from contextlib import suppress
from typing import Any

from starlette.responses import Response

from signaldb_core.errors import NotFound, SignalDBError
from signaldb_core.files.eval_sets import checked, read_cases
from signaldb_core.models.eval_sets import (
    CaseEdits,
    EvalCase,
    EvalSet,
    EvalSetSpec,
    FromTraces,
    HistoryFilter,
    NewCases,
    SetChanges,
    value_text,
)
from signaldb_core.models.set_audit import LEAD_KINDS
from signaldb_core.present.set_audit import ADVICE, TITLES
from signaldb_query.http.eval_sets import export_eval_set
from signaldb_query.operations.context import Permission
from signaldb_query.operations.eval_sets import history, set_audit, sets
from signaldb_query.operations.eval_sets.from_traces import append_from_traces
from signaldb_query.operations.runs import catalog
from signaldb_web.page_request import PAGE_SIZE, PageRequest
from signaldb_web.views import case_form
from signaldb_web.views.case_lists import MAX_SLICE_CHOICES

_TABS: dict[HistoryFilter, str] = {
    "all": "All",
    "failing": "Failing",
    "changed": "Changed",
    "not_run": "Not run",
}
_RUNS_SHOWN, _VERSIONS_SHOWN, _LEADS_SHOWN = 12, 20, 20


def show_list(page: PageRequest) -> Response:
    context, offset = page.context, page.number("offset")
    stored = sets.list_sets(context).items
    shown = stored[offset : offset + PAGE_SIZE]
    context.catch_up()
    found = catalog.newest_of_each(context, "now-30d")
    newest = {run.set: run for run in sorted(found, key=lambda run: run.started_ns)}
    described = catalog.describe_all(context, [newest[each.name] for each in shown if each.name in newest])
    return page.render(
        "sets.html",
        sets=shown,
        total=len(stored),
        offset=offset,
        newest={run.set: run for run in described},
        agents=sorted({each.agent for each in stored} | {run.agent for run in found if run.agent}),
    )


def show(page: PageRequest) -> Response:
    context, name, version = page.context, _name(page), page.text("version")
    only = page.choice("only", list(_TABS))
    shown, editing = sets.get_set_page(context, name, version=version, limit=0), page.text("edit")
    # The form names the version that its case was read from.
    edited = sets.get_case(context, name, editing, version=shown.version) if editing else None
    return page.render(
        "set.html",
        set=shown,
        edited=edited,
        **_audit(page, name, version),
        value_text=value_text,
        form_of=case_form.form_of,
        history=history.set_history(
            context,
            name,
            version=version,
            agent=page.text("agent"),
            runs=_RUNS_SHOWN,
            run_offset=page.number("skip"),
            only=only,
            category=page.text("slice"),
            search=(page.text("q") or "").strip(),
            limit=PAGE_SIZE,
            offset=page.number("offset"),
        ),
        versions=sets.list_versions(context, name, limit=_VERSIONS_SHOWN),
        slice_names=history.slice_names(context, name, version)[:MAX_SLICE_CHOICES],
        runs_shown=_RUNS_SHOWN,
        tabs=_TABS,
        only=only,
        added={name: page.number(name) for name in ("added", "skipped", "matches")},
    )


def _audit(page: PageRequest, name: str, version: str | None) -> dict[str, Any]:
    asked, lead, found = page.text("lead"), page.choice("lead", LEAD_KINDS), None
    if asked or set_audit.is_quick(page.context, name, version):
        whole = set_audit.audit_set(page.context, name, version=version)
        lead = lead if asked else next((kind for kind in LEAD_KINDS if whole.counts[kind]), lead)
        found = whole.page(lead, _LEADS_SHOWN, page.number("leads"))
    return {
        "audit": found,
        "lead": lead,
        "leads_shown": _LEADS_SHOWN,
        "lead_titles": TITLES,
        "lead_advice": ADVICE,
    }


def export(page: PageRequest) -> Response:
    return export_eval_set(page.context, _name(page), page.text("version"))


def create(page: PageRequest) -> Response:
    from_traces = _from_traces(page) if page.text("start") == "traces" else None
    name = _create(page, []).name
    if from_traces is None:
        return page.go(f"/evals/sets/{name}", done="created")
    return add_from_traces(page, name, from_traces, is_new=True)


def create_from_file(page: PageRequest) -> Response:
    created = _create(page, read_cases(page.file))
    return page.go(f"/evals/sets/{created.name}", done=_done("created", created.warnings))


def add_traces(page: PageRequest) -> Response:
    return add_from_traces(page, _name(page), _from_traces(page))


def add_file(page: PageRequest) -> Response:
    done = sets.append_cases(page.context, _name(page), NewCases(cases=read_cases(page.file)))
    return page.go(
        f"/evals/sets/{_name(page)}",
        done=_done("added", done.warnings),
        added=done.added,
        skipped=done.already_present,
    )


def save_case(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    name, version, case_id = _name(page), page.required("version"), page.text("case")
    old = sets.get_case(page.context, name, case_id, version=version) if case_id else None
    case = case_form.case_of(page, old)
    edits = checked(CaseEdits, {"version": version, "change" if old else "add": [case]})
    saved = sets.edit_cases(page.context, name, edits)
    return page.go(f"/evals/sets/{name}", done=_done("case-saved", saved.warnings), q=case.id)


def remove_case(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    edits = checked(CaseEdits, {"version": page.required("version"), "remove": [page.required("case")]})
    sets.edit_cases(page.context, _name(page), edits)
    return page.go(f"/evals/sets/{_name(page)}", done="case-removed")


def hide_references(page: PageRequest) -> Response:
    hide = page.choice("references", ("hidden", "shown")) == "hidden"
    sets.change_set(page.context, _name(page), SetChanges(hide_references=hide))
    return page.go(f"/evals/sets/{_name(page)}")


def delete(page: PageRequest) -> Response:
    sets.delete_set(page.context, _name(page))
    return page.go("/evals/sets", done="deleted")


def _name(page: PageRequest) -> str:
    return str(page.request.path_params["name"])


def _done(what: str, warnings: list[str]) -> str:
    return f"{what}+local" if warnings else what


def _create(page: PageRequest, cases: list[EvalCase]) -> EvalSet:
    fields = {name: text.strip() for name in ("name", "agent", "description") if (text := page.text(name))}
    return sets.create_set(page.context, checked(EvalSetSpec, {**fields, "cases": cases}))


def _from_traces(page: PageRequest) -> FromTraces:
    wanted = {
        "range": {"from": page.text("range") or "now-7d", "to": "now"},
        "failing_evaluator": (page.text("failing_evaluator") or "").strip() or None,
        "sample": page.number("sample"),
        "expected_tools": bool(page.text("expected_tools")),
        "reference_from_answer": bool(page.text("reference_from_answer")),
    }
    return checked(FromTraces, wanted)


def add_from_traces(page: PageRequest, name: str, wanted: FromTraces, *, is_new: bool = False) -> Response:
    try:
        done = append_from_traces(page.context, name, wanted)
    except SignalDBError:
        if is_new:  # The dialog stays open, and its name must still be free for the next try.
            with suppress(NotFound):
                sets.delete_set(page.context, name)
        raise
    return page.go(
        f"/evals/sets/{name}",
        done="traced-some" if done.warnings else "traced",
        added=done.added,
        skipped=done.already_present,
        matches=done.matches,
    )
