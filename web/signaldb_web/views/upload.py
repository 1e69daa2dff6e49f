"""The upload dialog's steps. The preview and the upload use the API's own reader."""

from starlette.responses import Response

from signaldb_core.files.options import ReadOptions, format_of_name
from signaldb_core.files.tables.cells import STRICT
from signaldb_query.operations.context import Permission
from signaldb_query.operations.eval_sets import sets
from signaldb_query.operations.runs import cancelling, catalog, uploads
from signaldb_web.page_request import PageRequest

FIELDS = {
    "--encoding or the content type's charset": "the field `Encoding`, such as cp1252",
    "--encoding": "the field `Encoding`",
    "--case-column and --score-column": "the fields `Case column` and `Score columns`",
    "--case-column": "the field `Case column`",
    "--score-column": "the field `Score columns`",
    **{f"--{name}": f"the field `{name.capitalize()}`" for name in ("system", "agent", "version")},
    "--set": "the field `Eval set`",
    " (over HTTP, in the query)": "",
    "send it as text/csv or application/x-ndjson, or give `format`": (
        "end a table's name in .csv or .jsonl, or choose a file in another format that is read"
    ),
    "with --instance-ids FILE, under Instance ids in the upload dialog,": "in the field `Instance ids`,",
}


def stored_sets(page: PageRequest) -> list[str]:
    return (
        [each.name for each in sets.list_sets(page.context).items] if page.can(Permission.READ_SETS) else []
    )


def preview(page: PageRequest) -> Response:
    found = uploads.preview_upload(page.context, _request(page))
    return page.render("parts/preview.html", preview=found, columns=dict.fromkeys([*STRICT, *found.columns]))


def upload(page: PageRequest) -> Response:
    stored = uploads.upload_results(page.context, _request(page))
    readable = stored.queryable and page.can(Permission.READ_RESULTS)
    previous_id = catalog.baseline_ids(page.context, stored.run_id)[0] if readable else None
    is_new = page.text("run_id") in (None, stored.run_id)
    return page.render("parts/uploaded.html", upload=stored, previous_id=previous_id, is_new=is_new)


def undo(page: PageRequest) -> Response:
    """Takes back an attempt that was cancelled or corrected."""
    page.context.require(Permission.WRITE_EVALS)
    cancelling.cancel_upload(page.context, page.required("run_id"))
    return Response(status_code=204)


def _request(page: PageRequest) -> uploads.UploadRequest:
    agent, version, eval_set, encoding, case_column, score_columns, system = (
        (page.text(name) or "").strip() or None
        for name in ("agent", "version", "set", "encoding", "case_column", "score_columns", "system")
    )
    return uploads.UploadRequest(
        data=page.file,
        agent=agent,
        version=version,
        set=eval_set,
        new_run_id=page.text("run_id"),
        options=ReadOptions(
            encoding=encoding,
            case_column=case_column,
            score_columns=tuple(filter(None, map(str.strip, (score_columns or "").splitlines()))),
            system=system,
        ),
        hint=format_of_name(page.text("file") or ""),
    )
