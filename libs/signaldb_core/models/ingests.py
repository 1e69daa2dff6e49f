"""What became of the things that were sent."""

from typing import Literal

from pydantic import Field

from signaldb_core.models.base import Answer, Link, Moment, Omittable
from signaldb_core.models.runs import EvaluatorFigures


class Upload(Answer):
    run_id: str
    agent: str
    version: str
    set: str
    rows: int
    cases: int
    span_linked: int
    run_level: int
    task_errors: int = 0
    evaluators: list[EvaluatorFigures]
    ingest_id: str
    queryable: bool = Field(description="If false, the upload is safe in the log: poll `ingest_id`.")
    warnings: Omittable[list[str]] = []
    links: dict[str, Link] = Field(alias="_links")


class Ingest(Answer):
    ingest_id: str
    status: Literal["pending", "stored", "quarantined"]
    reason: Omittable[str | None] = None


class RecentRejection(Answer):
    time: Moment
    signal: str
    reason: str
    detail: str
    count: int


class QuarantinedBatch(Answer):
    time: Moment
    ingest_id: str
    run_ids: list[str]
    reason: str


class IngestHealth(Answer):
    last_received_at: Moment | None
    rejections: list[RecentRejection] = Field(description="Newest first.")
    quarantined: list[QuarantinedBatch]
