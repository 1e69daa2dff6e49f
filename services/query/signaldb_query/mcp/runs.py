"""Tools that list and upload runs, and list evaluators."""

import base64
import re
from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from signaldb_core.errors import BadData, TimedOut, Unavailable
from signaldb_core.files.options import FORMATS, ReadOptions
from signaldb_core.models.base import Text
from signaldb_core.models.ingests import Upload, UploadPreview
from signaldb_core.models.overviews import EvaluatorList
from signaldb_core.models.runs import RunList
from signaldb_core.remedies import reworded
from signaldb_query.mcp.tool import Arguments, End, Limit, Offset, Start, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.overviews import evaluators
from signaldb_query.operations.runs import catalog, uploads

_STARTS_AS_JSONL = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")


class _ListRuns(Arguments):
    agent: Text | None = None
    version: Text | None = None
    set: Text | None = None
    start: Start = "now-7d"
    end: End = "now"
    limit: Limit = 50
    offset: Offset = 0


@tool("List eval runs", RunList, Permission.READ_RESULTS)
def list_eval_runs(context: Context, given: _ListRuns) -> Page:
    """List runs, newest first: their ids, versions, agents and sets.

    `running` ones may still grow. A run's `pass_rate` counts crashes as failed; an evaluator's leaves out its
    `task_errors`. Two pass rates do not show that a change is real: call explain_regression.
    One with `case_subset` ran only some cases: never take it for its set.
    """
    wanted = given.model_dump(by_alias=False, exclude=set(Arguments.model_fields))
    found = catalog.list_runs(context, **wanted)
    found.note = None  # `next_offset` says it.
    return Page.of(found, "runs", offset=given.offset, more=found.truncated)


class _ListEvaluators(Arguments):
    start: Start = "now-30d"
    end: End = "now"
    offset: Offset = 0


@tool("List evaluators", EvaluatorList, Permission.READ_RESULTS)
def list_evaluators(context: Context, given: _ListEvaluators) -> Page:
    """List evaluators with their `direction`, threshold, scale and versions.

    With `direction_in_doubt`, `direction` is only a default.
    """
    found = evaluators.list_evaluators(context, start=given.start, end=given.end)
    del found.evaluators[: given.offset]
    return Page.of(found, "evaluators", offset=given.offset)


_ARGUMENTS = {
    **{f"--{name}": f"`{name}`" for name in ("agent", "version", "set", "system", "encoding")},
    "--case-column": "`case_column`",
    "--score-column": "`score_columns`",
    "--instance-ids FILE": "`instance_ids`",
    " or the content type's charset": "",
    " (over HTTP, in the query)": "",
}


class _UploadResults(Arguments):
    # Text becomes UTF-8. A large file comes as that already.
    content: Annotated[bytes, WithJsonSchema({"type": "string"})]
    content_encoding: Literal["text", "base64"] = Field(
        "text", description="`base64` for a binary file, such as `.xlsx` or Inspect's `.eval`."
    )
    format: Literal[*FORMATS] | None = None  # type: ignore[valid-type]
    agent: Text | None = None
    version: Text | None = None
    set: Text | None = None
    run_id: Text | None = Field(
        None, description="By default one file has one run. A run that exists is added to."
    )
    case_column: Text | None = None
    score_columns: list[Text] = Field([], description="For a table with one column for each evaluator.")
    system: Text | None = Field(
        None, description="Which model, provider or sheet, if the file holds several."
    )
    instance_ids: list[Text] = Field([], description="For SWE-bench's leaderboard file: all the run's ids.")
    encoding: Text | None = None
    dry_run: bool = False


@tool("Upload eval results", Upload | UploadPreview, Permission.UPLOAD, effect="adds", repeatable=False)
def upload_eval_results(context: Context, given: _UploadResults) -> Page:
    """Store a results file of up to 32 MiB as a run: CSV, JSONL, .xlsx or a harness's output.

    A row is like {"case_id": "a", "name": "Correctness", "score": 0.9}, or has `label` or `error`; it may add
    `explanation`, `trace_id`, `span_id`, `trial`, `category`, `input` and `output`. One bad row refuses all.
    Give `agent`, `version` and `set` unless the file does. `dry_run` stores nothing. Sending it again with
    the same `run_id` stores nothing twice. With a shell, prefer `signaldb-cli evals upload FILE`.
    """
    data = _bytes_of(given)
    request = uploads.UploadRequest(
        data=data,
        agent=given.agent,
        version=given.version,
        set=given.set,
        run_id=given.run_id,
        options=ReadOptions(
            format=given.format,
            encoding=given.encoding,
            case_column=given.case_column,
            score_columns=tuple(given.score_columns),
            system=given.system,
            instance_ids=tuple(given.instance_ids),
        ),
        hint="jsonl" if _STARTS_AS_JSONL.match(data) else "csv",
    )
    try:
        return Page.of(
            (uploads.preview_upload if given.dry_run else uploads.upload_results)(context, request)
        )
    except BadData as error:
        raise reworded(error, _ARGUMENTS) from None
    except (Unavailable, TimedOut) as error:
        named = f" with the run_id {given.run_id!r}" if given.run_id else ""
        advice = f"{error}; it is safe to send the same content again{named}"
        raise type(error)(advice, retry_after=error.retry_after) from error


def _bytes_of(given: _UploadResults) -> bytes:
    if given.content_encoding == "text":
        if given.encoding:
            raise BadData("`content` is text already: `encoding` only goes with the content_encoding base64")
        return given.content
    try:
        return base64.b64decode(given.content.translate(None, b" \t\r\n\f\v"), validate=True)
    except ValueError as error:
        raise BadData(f"`content` is not base64: {error}") from None
