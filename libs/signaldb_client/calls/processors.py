"""Processors, which rewrite the tenant's records before they are stored."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from signaldb_client.connection import Body, Connection, segment
from signaldb_core.models import processors as models


class ProcessorCalls(Connection):
    """The methods of `Client` that change and try out processors."""

    def processors(self) -> models.ProcessorList:
        """In the order in which they run."""
        return self._call(models.ProcessorList, "GET", "/processors")

    def processor(self, name: str) -> models.Processor:
        return self._call(models.Processor, "GET", f"/processors/{segment(name)}")

    def create_processor(self, spec: models.ProcessorSpec) -> models.Processor:
        return self._call(models.Processor, "POST", "/processors", body=spec)

    def replace_processor(self, spec: models.ProcessorSpec) -> models.Processor:
        """Never creates one."""
        return self._call(models.Processor, "PUT", f"/processors/{spec.name}", body=spec)

    def delete_processor(self, name: str) -> None:
        self._delete(f"/processors/{segment(name)}")

    def validate_processor(self, signal: str, statements: Sequence[str]) -> models.Validation:
        """Bad statements raise nothing: they are in the answer's `errors`."""
        body = {"signal": signal, "statements": list(statements)}
        return self._call(models.Validation, "POST", "/processors:validate", body=body)

    def test_processors(
        self,
        signal: str,
        payload: Mapping[str, Any],
        *,
        dataset: str | None = None,
        processors: Sequence[models.ProcessorSpec] | None = None,
    ) -> models.ProcessorTestResult:
        """Run `processors`, or else the stored ones, on an OTLP/JSON export. Nothing is stored."""
        specs = None if processors is None else [spec.model_dump(mode="json") for spec in processors]
        body = {"signal": signal, "payload": payload, "dataset": dataset, "processors": specs}
        # Unlike httpx's encoder, this one takes the NaN and half emoji that exporters write.
        return self._call(
            models.ProcessorTestResult, "POST", "/processors:test", body=Body(json.dumps(body).encode())
        )
