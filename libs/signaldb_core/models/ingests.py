"""What became of the things that were sent."""

from typing import Literal

from pydantic import Field

from signaldb_core.models.base import Answer, Link, Moment, Omittable
from signaldb_core.models.runs import EvaluatorFigures

# A rejection's reason, and the error of a result that lost its score or verdict that way.
PROCESSOR_FAILED = "processor_failed"
# The reason under which the store counts copies that it dropped. They are not listed as rejections.
DUPLICATE = "duplicate"
# Starts the detail of a rejection that counts requests, not records.
REFUSED_REQUEST = "a whole request was refused"


class UploadedEvaluator(EvaluatorFigures):
    """One evaluator's results in one file."""


class UploadSummary(Answer):
    """One file's figures, whatever else its run holds."""

    rows: int
    cases: int
    span_linked: int = Field(description="Rows with a trace id.")
    run_level: int
    task_errors: int = 0
    case_subset: Omittable[str | None] = Field(default=None, description="How a subset's cases were chosen.")
    evaluators: list[UploadedEvaluator]
    warnings: Omittable[list[str]] = []


class Upload(UploadSummary):
    """A file that was accepted, and the run that holds it."""

    run_id: str
    agent: str
    version: str
    set: str
    ingest_id: str
    queryable: bool = Field(description="If false, the upload is safe in the log: poll `ingest_id`.")
    links: dict[str, Link] = Field(alias="_links")


class UploadPreview(UploadSummary):
    """What a dry run found. Nothing was stored."""

    format: str
    columns: list[str] = Field(description="The upload columns that hold a value.")
    agent: str | None = Field(description="As given, else as the file says, else as its linked spans do.")
    version: str | None
    set: str | None
    missing: list[str] = Field(description="Which of agent, version and set the upload must still be given.")
    cases_in_set: Omittable[int | None] = Field(
        default=None, description="How many of the file's cases the eval set holds, if that is stored."
    )


class Ingest(Answer):
    """Whether an acknowledged batch has been stored."""

    ingest_id: str
    status: Literal["pending", "stored", "quarantined"]
    reason: Omittable[str | None] = None


class RecentRejection(Answer):
    """Records that were refused, and why."""

    time: Moment
    signal: str
    reason: str
    detail: str
    count: int
    run_ids: Omittable[list[str]] = Field(default=[], description="Up to five runs in the same request.")
    remedy: Omittable[str | None] = None


class WaitingResults(Answer):
    """The results of one run that await a span."""

    run_id: str | None = Field(description="Null if they name none: those count as production meanwhile.")
    results: int
    since: Moment
    trace_id: str | None = Field(description="One of the traces whose spans are missing.")


class QuarantinedBatch(Answer):
    """A batch that was acknowledged, but that the store refused."""

    time: Moment
    ingest_id: str
    run_ids: list[str]
    reason: str


class IngestHealth(Answer):
    """What a dataset was sent that does not count yet, or never will."""

    last_received_at: Moment | None
    store_trouble: Omittable[str | None] = Field(
        default=None, description="Why acknowledged batches cannot be stored now. They wait in the log."
    )
    rejections: list[RecentRejection] = Field(description="The newest 200. Equal ones are added up.")
    records_with_problems: int = Field(default=0, description="Of all recent rejections, listed or not.")
    refused_requests: int = 0
    quarantined: list[QuarantinedBatch] = Field(description="The newest 200.")
    batches_set_aside: int = 0
    waiting: Omittable[list[WaitingResults]] = Field(default=[], description="The 20 runs with the most.")
    waiting_results: int = Field(default=0, description="Stored, and in no run until their spans arrive.")
    duplicates: int = Field(default=0, description="Records that were sent again lately, and count once.")
