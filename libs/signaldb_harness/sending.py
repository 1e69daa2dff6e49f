"""Sending a saved run to a server: its spans, its results, and that it is complete."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from signaldb_core.errors import BadData, SignalDBError
from signaldb_core.remedies import with_remedy
from signaldb_harness.report import run_id_in
from signaldb_harness.tracing.span_files import requests_in, spans_beside

if TYPE_CHECKING:
    from signaldb_client import Client
    from signaldb_client.spans import SpanSender
    from signaldb_core.models.ingests import Upload


def span_sender(client: "Client", otlp_url: str | None) -> "SpanSender":
    from signaldb_client.spans import SpanSender

    return SpanSender(client, otlp_url or os.environ.get("SIGNALDB_OTLP_URL", "").strip() or None)


def command_to_send(path: Path) -> str:
    return "signaldb-cli evals send " + shlex.quote("./" * str(path).startswith("-") + str(path))


def send(file: str | os.PathLike[str], client: "Client", *, otlp_url: str | None = None) -> "Upload":
    """Safe to repeat. Spans that could not be sent stay in their file, and the answer warns of them.

    Raises:
        SignalDBError: The results were not stored. It names the command that sends them later.
    """
    path, sender = Path(file), span_sender(client, otlp_url)
    content = path.read_bytes()
    if (run_id := run_id_in(content)) is None:
        raise BadData(f"{path} was not written by `evals run`: use `evals upload` for it")
    later = command_to_send(path)
    try:
        upload = client.upload(content, run_id=run_id, format="jsonl")
        upload.warnings = [*upload.warnings, *_send_spans(spans_beside(path), sender, later)]
        client.close_run(run_id)
    except SignalDBError as error:
        raise with_remedy(error, f". The run is saved; to send it later: {later}") from None
    return upload


def _send_spans(path: Path, sender: "SpanSender", later: str) -> list[str]:
    if not path.exists():
        return []
    try:
        refusals = [answer for answer in map(sender.send, requests_in(path)) if answer[0]]
    except SignalDBError as error:
        return [f"the results are stored, but not their spans: {error}. To send them: {later} --otlp-url URL"]
    if refusals:
        return [f"the server refused {sum(count for count, _ in refusals):,} spans: {refusals[0][1]}"]
    path.unlink()
    return []
