"""Uploading a results file."""

from email.message import Message
from typing import Annotated

from fastapi import Query, Request, Response

from signaldb_core.errors import BadData
from signaldb_core.files.options import FORMATS, MAX_FILE_BYTES, MEDIA_TYPES, ReadOptions
from signaldb_core.models.ingests import Upload, UploadPreview
from signaldb_core.remedies import UPLOAD_PARAMETERS, reworded
from signaldb_query.http.bodies import read_body
from signaldb_query.http.guard import Uploader, api_router, in_turn
from signaldb_query.operations.runs import uploads

router = api_router("uploads")

_HINTS = {media_type: format for format, media_types in MEDIA_TYPES.items() for media_type in media_types}
_FILE = {"schema": {"type": "string", "format": "binary"}}
_SINGLE_VALUED = (
    "agent",
    "version",
    "set",
    "run_id",
    "format",
    "encoding",
    "case_column",
    "system",
    "dry_run",
)

FromFile = Annotated[str | None, Query(description="Required, unless the file says it.")]


@router.post(
    "/evals/results",
    status_code=201,
    response_model=None,
    responses={201: {"model": Upload}, 200: {"model": UploadPreview, "description": "A dry run"}},
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": dict.fromkeys([*_HINTS, "application/octet-stream"], _FILE),
        }
    },
)
async def upload_results(
    context: Uploader,
    request: Request,
    agent: FromFile = None,
    version: FromFile = None,
    set: FromFile = None,
    run_id: Annotated[str | None, Query(description="By default, one file has one run.")] = None,
    format: Annotated[str | None, Query(description=f"One of {', '.join(FORMATS)}.")] = None,
    encoding: Annotated[str | None, Query(description="Else the content type's charset, else UTF-8.")] = None,
    case_column: str | None = None,
    score_column: Annotated[
        list[str] | None, Query(description="A column of one evaluator's scores.")
    ] = None,
    system: Annotated[str | None, Query(description="Which, if the file holds several.")] = None,
    dry_run: bool = False,
) -> Response:
    """Checks the whole file, and answers once its results are durable."""
    for name in _SINGLE_VALUED:
        if len({*request.query_params.getlist(name)}) > 1:
            raise BadData(f"`{name}` takes one value, but was given different ones")
    data = await read_body(request, MAX_FILE_BYTES, context.principal)
    content_type = Message()
    content_type["Content-Type"] = request.headers.get("content-type", "")
    if content_type.get_content_maintype() == "multipart":
        raise BadData("send the file itself as the body, not a form: with curl, use --data-binary @FILE")
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise BadData("an upload cannot have a Content-Encoding: send the file uncompressed")
    options = ReadOptions(
        format=format or None,
        encoding=encoding or content_type.get_content_charset(),
        case_column=case_column,
        score_columns=tuple(score_column or ()),
        system=system,
    )
    wanted = uploads.UploadRequest(
        data=data,
        agent=agent,
        version=version,
        set=set,
        run_id=run_id,
        options=options,
        hint=_HINTS.get(content_type.get_content_type()),
    )
    handle = uploads.preview_upload if dry_run else uploads.upload_results
    try:
        answer = await in_turn(handle, context, wanted)
    except BadData as error:
        raise reworded(error, UPLOAD_PARAMETERS) from None
    return Response(answer.model_dump_json(), 200 if dry_run else 201, media_type="application/json")
