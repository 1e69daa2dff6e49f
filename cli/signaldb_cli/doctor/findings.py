"""What the checks found, as `--json` prints it."""

from typing import Literal

from signaldb_core.models.base import Answer
from signaldb_core.models.ingests import IngestHealth

Status = Literal["ok", "warning", "problem"]


class Finding(Answer):
    """The outcome of one check."""

    check: str
    status: Status
    message: str


class Checkup(Answer):
    """All findings, and whether the set-up is sound."""

    ok: bool
    findings: list[Finding]
    ingest: IngestHealth | None
