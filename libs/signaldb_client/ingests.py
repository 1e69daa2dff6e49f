"""Uploading results, and asking what became of things that were sent."""

import uuid

from signaldb_client.answers import read_model
from signaldb_client.connection import Connection, Progress, segment
from signaldb_core.errors import SignalDBError
from signaldb_core.files import format_of_name
from signaldb_core.files.options import MEDIA_TYPES
from signaldb_core.models.ingests import Ingest, IngestHealth, Upload


class IngestCalls(Connection):
    def upload(
        self,
        content: bytes,
        *,
        agent: str,
        version: str,
        set: str,
        run_id: str | None = None,
        format: str | None = None,
        file_name: str = "",
        progress: Progress | None = None,
    ) -> Upload:
        """Send the bytes of a results file. Without `format`, its content and `file_name` tell which it is.

        The same bytes under the same run id are stored once, so the id is chosen here if none is given,
        and named by any error after which the results may or may not be stored.
        """
        run_id = (run_id or "").strip() or str(uuid.uuid4())
        params = {"agent": agent, "version": version, "set": set, "run_id": run_id, "format": format}
        hint = format_of_name(file_name)
        try:
            response = self._send(
                "POST",
                "/evals/results",
                params,
                content=content,
                content_type=MEDIA_TYPES[hint][0] if hint else None,
                progress=progress,
                repeatable=True,
            )
        except SignalDBError as error:
            if error.status < 500:
                raise
            raise type(error)(
                f"{error}; it is safe to send the same file again with the run id {run_id}",
                details=error.details,
                retry_after=error.retry_after,
            ) from None
        return read_model(response, Upload, self.url)

    def ingest(self, ingest_id: str) -> Ingest:
        return self._call(Ingest, "GET", f"/ingests/{segment(ingest_id)}")

    def ingest_health(self) -> IngestHealth:
        """Recently rejected records with their reasons, which OTLP exporters do not show."""
        return self._call(IngestHealth, "GET", "/ingest-health")
