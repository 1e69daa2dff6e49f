"""Eval sets."""

from email.message import Message
from typing import Annotated

from fastapi import Depends, Query, Request, Response

from signaldb_core.files.eval_sets import read_cases, write_cases
from signaldb_core.files.options import MAX_FILE_BYTES
from signaldb_core.models import eval_sets as models
from signaldb_core.models.set_audit import DEFAULT_AUDITED_RUNS, MAX_AUDITED_RUNS, LeadKind, SetAudit
from signaldb_query.http.bodies import read_body
from signaldb_query.http.guard import Editor, Limit, Offset, api_router, in_turn, needs
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import from_traces, history, regressions, set_audit, sets

router = api_router("eval sets")

SetReader = Annotated[Context, Depends(needs(Permission.READ_SETS))]
Version = Annotated[str | None, Query(description="By default the current one.")]
PageSize = Annotated[int, Query(ge=0, le=1000)]

_JSONL = "application/x-ndjson"


@router.get("/eval-sets")
def list_eval_sets(context: SetReader) -> models.EvalSetList:
    return sets.list_sets(context)


@router.post("/eval-sets", status_code=201)
def create_eval_set(context: Editor, spec: models.EvalSetSpec, response: Response) -> models.EvalSet:
    created = sets.create_set(context, spec)
    response.headers["Location"] = created.links["self"].href
    return created


@router.post("/eval-sets/from-regressions", status_code=201)
def save_regressions(
    context: Editor, wanted: models.FromRegressions, response: Response
) -> models.SavedRegressions:
    """Copies a comparison's regressed cases into a new set. Also needs `evals:read`."""
    created = regressions.save_regressions(context, wanted)
    response.headers["Location"] = created.links["self"].href
    return created


@router.get("/eval-sets/{name}")
def get_eval_set(context: SetReader, name: str, version: Version = None) -> models.EvalSet:
    return sets.get_set(context, name, version=version)


@router.put("/eval-sets/{name}")
def replace_eval_set(
    context: Editor,
    name: str,
    spec: models.EvalSetSpec,
    if_version: Annotated[str | None, Query(description="Refuse unless this is its current version.")] = None,
) -> models.EvalSet:
    """Never creates a set. Earlier versions stay readable."""
    return sets.replace_set(context, name, spec, if_version)


@router.patch("/eval-sets/{name}")
def change_eval_set(context: Editor, name: str, changes: models.SetChanges) -> models.EvalSetSummary:
    """Hides or shows its references, in every version."""
    return sets.change_set(context, name, changes)


@router.delete("/eval-sets/{name}", status_code=204)
def delete_eval_set(context: Editor, name: str) -> None:
    """Removes every version. The set's runs stay."""
    sets.delete_set(context, name)


@router.get("/eval-sets/{name}/cases")
def list_eval_cases(
    context: SetReader, name: str, version: Version = None, limit: PageSize = 200, offset: Offset = 0
) -> models.EvalSetPage:
    return sets.get_set_page(context, name, version=version, limit=limit, offset=offset)


@router.post("/eval-sets/{name}/cases")
def append_eval_cases(context: Editor, name: str, new: models.NewCases) -> models.Appended:
    """A case whose id the set already has is left as it is."""
    return sets.append_cases(context, name, new)


@router.patch("/eval-sets/{name}/cases")
def edit_eval_cases(context: Editor, name: str, edits: models.CaseEdits) -> models.EvalSetSummary:
    """Adds, changes and removes cases as one new version. Also needs `evals:read`."""
    return sets.edit_cases(context, name, edits)


@router.post("/eval-sets/{name}/cases/from-traces")
def append_eval_cases_from_traces(
    context: Editor, name: str, wanted: models.FromTraces
) -> models.AddedFromTraces:
    """One case for each of the newest matching traces. Also needs `traces:read`."""
    return from_traces.append_from_traces(context, name, wanted)


@router.delete("/eval-sets/{name}/cases", status_code=204)
def remove_eval_cases(
    context: Editor, name: str, id: Annotated[list[str], Query(description="A case's id. Repeatable.")]
) -> None:
    sets.remove_cases(context, name, id)


@router.post(
    "/eval-sets/{name}/cases/import",
    openapi_extra={"requestBody": {"required": True, "content": {_JSONL: {"schema": {"type": "string"}}}}},
)
async def import_eval_cases(context: Editor, name: str, request: Request) -> models.Appended:
    """Appends the cases of a JSONL file. Any bad line refuses all of it."""
    data = await read_body(request, MAX_FILE_BYTES, context.principal)
    content_type = Message()
    content_type["Content-Type"] = request.headers.get("content-type", "")

    def read_and_append() -> models.Appended:
        cases = read_cases(data, encoding=content_type.get_content_charset())
        return sets.append_cases(context, name, models.NewCases(cases=cases))

    return await in_turn(read_and_append)


@router.get("/eval-sets/{name}/export", response_class=Response, responses={200: {"content": {_JSONL: {}}}})
def export_eval_set(context: SetReader, name: str, version: Version = None) -> Response:
    """One case on each line."""
    found = sets.get_set(context, name, version=version)
    headers = {
        "Content-Disposition": f'attachment; filename="{found.name}.jsonl"',
        "X-Content-Type-Options": "nosniff",
    }
    return Response(b"".join(write_cases(found.cases)), headers=headers, media_type=_JSONL)


@router.get("/eval-sets/{name}/versions")
def list_eval_set_versions(
    context: SetReader, name: str, limit: Limit = 50, offset: Offset = 0
) -> models.SetVersionList:
    return sets.list_versions(context, name, limit=limit, offset=offset)


@router.get("/eval-sets/{name}/history")
def get_eval_set_history(
    context: SetReader,
    name: str,
    version: Version = None,
    agent: str | None = None,
    runs: Annotated[int, Query(ge=1, le=history.MAX_RUNS)] = history.DEFAULT_RUNS,
    run_offset: Annotated[int, Query(ge=0, le=history.MAX_RUN_OFFSET, description="Newer runs to skip.")] = 0,
    only: models.HistoryFilter = "all",
    category: Annotated[str | None, Query(description="A category or a tag.")] = None,
    search: Annotated[str | None, Query(description="Part of a case's id.")] = None,
    limit: PageSize = 50,
    offset: Offset = 0,
) -> models.SetHistory:
    """Each case's verdict in each of the set's last runs."""
    return history.set_history(
        context,
        name,
        version=version,
        agent=agent,
        runs=runs,
        run_offset=run_offset,
        only=only,
        category=category,
        search=search,
        limit=limit,
        offset=offset,
    )


@router.get("/eval-sets/{name}/audit")
def audit_eval_set(
    context: SetReader,
    name: str,
    version: Version = None,
    agent: str | None = None,
    runs: Annotated[int, Query(ge=1, le=MAX_AUDITED_RUNS, description="The newest.")] = DEFAULT_AUDITED_RUNS,
    run: Annotated[list[str] | None, Query(description="These runs instead. Repeatable.")] = None,
    evaluator: str | None = None,
    kind: LeadKind | None = None,
    limit: Annotated[int, Query(ge=0, le=models.MAX_CASES, description="Of each kind of lead.")] = 100,
    offset: Offset = 0,
) -> SetAudit:
    """The cases that may be faults of the set. It need not be stored, if runs name it."""
    found = set_audit.audit_set(
        context, name, version=version, agent=agent, runs=runs, named_runs=run or (), evaluator=evaluator
    )
    return found.page(kind, limit, offset)
