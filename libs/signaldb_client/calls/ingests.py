"""Asking what became of things that were sent."""

from signaldb_client.connection import Connection, segment
from signaldb_core.models.ingests import Ingest, IngestHealth


class IngestCalls(Connection):
    def ingest(self, ingest_id: str) -> Ingest:
        return self._call(Ingest, "GET", f"/ingests/{segment(ingest_id)}")

    def ingest_health(self) -> IngestHealth:
        """Recently rejected records with their reasons, which OTLP exporters do not show."""
        return self._call(IngestHealth, "GET", "/ingest-health")
