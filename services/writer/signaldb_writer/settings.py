"""The `[writer]` section of the configuration."""

from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

from signaldb_core.errors import BadData
from signaldb_core.times import parse_duration


def _duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    try:
        return timedelta(microseconds=parse_duration(str(value)) // 1000)
    except BadData as error:
        raise ValueError(str(error)) from None
    except OverflowError:
        return timedelta.max


Duration = Annotated[timedelta, BeforeValidator(_duration), Field(le=timedelta(days=3650))]


class WriterSettings(BaseModel):
    """How often a writer commits, how long it remembers batches, and how much disk it may use."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    ingest_dedup_window: Duration = Field(default=timedelta(hours=24), ge=timedelta(seconds=1))
    commit_interval: Duration = timedelta(seconds=2)
    max_backlog_bytes: ByteSize = Field(default=ByteSize(1 << 30), gt=0)
    keep_stored_log: Duration = timedelta(minutes=10)
    max_stored_log_bytes: ByteSize = ByteSize(2 << 30)
    min_free_disk_bytes: ByteSize = ByteSize(128 << 20)
