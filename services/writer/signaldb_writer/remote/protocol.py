"""What both ends of a call to a writer agree on. docs/wal-format.md describes it."""

from dataclasses import dataclass, field

import grpc
from pydantic import BaseModel

from signaldb_core.access import DatasetKey

SUBMIT = "/signaldb.writer.v1.Writer/Submit"  # An encoded batch in, nothing out.
WAIT = "/signaldb.writer.v1.Writer/WaitUntilStored"

MAX_BATCH_BYTES = 1 << 30
# The writer is well, but has enough of this tenant. gRPC itself uses RESOURCE_EXHAUSTED for a busy server.
OVER_SHARE = grpc.StatusCode.ABORTED
KEY_HEADER, STORE_HEADER = "authorization", "signaldb-store"


@dataclass(frozen=True, slots=True, kw_only=True)
class Membership:
    """A batch names its tenant by an id that another store would give to someone else."""

    cluster_key: str = field(repr=False)
    store_id: str

    @property
    def headers(self) -> dict[str, str]:
        return {KEY_HEADER: f"Bearer {self.cluster_key}", STORE_HEADER: self.store_id}


class WaitRequest(BaseModel):
    """Asks a writer to answer once it has stored what it has acknowledged, or after `timeout` seconds."""

    timeout: float
    dataset_key: DatasetKey | None = None


class WaitAnswer(BaseModel):
    """Which log the writer keeps, and whether it caught up in time."""

    wal_id: str
    stored: bool
    trouble: str | None = None  # Why the batches cannot be stored.
