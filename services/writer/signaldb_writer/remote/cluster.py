"""All the writers of one store, as one `signaldb_ingest.writer.Writer`."""

import logging
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

import grpc

from signaldb_core.access import DatasetKey
from signaldb_core.errors import TooLarge, Unavailable
from signaldb_core.records.batch import Batch
from signaldb_ingest.codec import EncodedBatch
from signaldb_ingest.pipeline import for_writer
from signaldb_store import Store
from signaldb_store.write import changes
from signaldb_writer import metrics
from signaldb_writer.local import SUBMIT_SECONDS, LocalWriter
from signaldb_writer.remote.peers import Peer, Peers
from signaldb_writer.remote.protocol import MAX_BATCH_BYTES, OVER_SHARE, Membership, WaitAnswer, WaitRequest

_SLOWEST_BYTES_PER_SECOND = 10 << 20
_WAIT_ROUND_SECONDS = 2
_WAIT_PAUSE_SECONDS = 0.2
_NETWORK_SECONDS = 1
_NO_WRITER = "no writer can take the request now: send it again"

_log = logging.getLogger(__name__)


class Cluster:
    """Batches go to this process's own writer if it has one, else to the others in turn."""

    def __init__(
        self,
        *,
        store: Store,
        local: LocalWriter | None,
        urls: Sequence[str],
        membership: Membership,
        trusted: bytes | None = None,
    ) -> None:
        self._commits, self._local = store.commits, local
        self._headers = tuple(membership.headers.items())
        self._peers = Peers(urls, trusted)
        self._database = store.database
        self._database.before_commit = self._note_changes

    def submit(self, batch: EncodedBatch) -> Future[None]:
        if self._local:
            return self._local.submit(batch)
        durable: Future[None] = Future()
        durable.set_running_or_notify_cancel()
        payload = batch.payload
        if len(payload) > MAX_BATCH_BYTES:
            durable.set_exception(TooLarge("the request's records take over 1 GiB: send fewer at a time"))
        else:
            self._offer(payload, iter(self._peers.in_turn()), durable)
        return durable

    def submit_to_all(self, batch: EncodedBatch) -> None:
        logged = [self._local.submit(batch)] if self._local else []
        for peer in self._peers.all():
            logged.append(Future())
            self._offer(batch.payload, iter([peer]), logged[-1])
        wait(logged, SUBMIT_SECONDS)

    def wait_until_stored(self, timeout: float, dataset_key: DatasetKey | None = None) -> bool:
        # The store says which logs may hold batches. DNS cannot: a dead writer drops out of it.
        deadline = time.monotonic() + timeout
        try:
            awaited = self._commits.open_wals()
            if self._local:
                if not self._local.wait_until_stored(_until(deadline), dataset_key):
                    return False
                awaited -= {self._local.wal_id}
            while awaited := self._ask_all(awaited, min(_until(deadline), _WAIT_ROUND_SECONDS), dataset_key):
                if not _until(deadline):
                    _log.warning(
                        "writers have not confirmed that their batches are stored; "
                        "if one's volume is lost for good, run `signaldb wal forget` with its id",
                        extra={"wal_ids": sorted(awaited)},
                    )
                    return False
                time.sleep(min(_WAIT_PAUSE_SECONDS, _until(deadline)))
                awaited &= self._commits.open_wals()
        except Unavailable:
            return False
        return True

    def trouble(self, dataset_key: DatasetKey | None = None) -> str | None:
        if self._local and (own := self._local.trouble(dataset_key)):
            return own
        return next((answer.trouble for answer in self._answers(0, dataset_key) if answer.trouble), None)

    def close(self) -> None:
        self._database.before_commit = None
        self._peers.close()

    def _note_changes(self, connection: Any) -> Callable[[], None]:
        """Every writer's log gets a note of each, so that a failover cannot undo one unnoticed."""
        return partial(self._submit_notes, changes.made_in(connection))

    def _submit_notes(self, made: list[changes.Change]) -> None:
        for change in made:
            note = Batch(
                dataset_key=DatasetKey(change.entry["tenant"], 0),
                ingest_id=uuid4().hex,
                signal="change",
                arrived_ns=change.entry["time_ns"],
                change=change.model_dump_json(),
            )
            self.submit_to_all(for_writer(note))

    def _offer(
        self, payload: bytes, peers: Iterator[Peer], durable: Future[None], refusal: str = _NO_WRITER
    ) -> None:
        """A writer that failed may have logged the batch all the same; its ingest id makes that safe."""
        timeout = SUBMIT_SECONDS + len(payload) / _SLOWEST_BYTES_PER_SECOND
        for peer in peers:
            with suppress(ValueError):  # Its address has just left DNS, and its channel was closed.
                call = peer.submit.future(payload, timeout=timeout, metadata=self._headers)
                call.add_done_callback(partial(self._answered, payload, peer, peers, durable))
                return
        durable.set_exception(Unavailable(refusal))

    def _answered(
        self, payload: bytes, peer: Peer, others: Iterator[Peer], durable: Future[None], call: Any
    ) -> None:
        if call.code() == grpc.StatusCode.OK:
            peer.note_success()
            durable.set_result(None)
        elif call.code() == OVER_SHARE:  # Other tenants go on using it.
            self._offer(payload, others, durable, call.details())
        else:
            metrics.WRITER_FAILURES.inc()
            peer.note_failure(call.code(), call.details())
            self._offer(payload, others, durable)

    def _ask_all(self, awaited: set[str], timeout: float, dataset_key: DatasetKey | None) -> set[str]:
        """Return the logs that are still awaited."""
        answers = self._answers(timeout, dataset_key)
        while awaited and (answer := next(answers, None)):
            if answer.stored:
                awaited = awaited - {answer.wal_id}
        return awaited

    def _answers(self, timeout: float, dataset_key: DatasetKey | None) -> Iterator[WaitAnswer]:
        """Asks every writer at once, and gives their answers as they come."""
        request = WaitRequest(timeout=timeout, dataset_key=dataset_key).model_dump_json().encode()
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        calls = {}
        for peer in self._peers.all():
            with suppress(ValueError):
                call = peer.wait.future(request, timeout=timeout + _NETWORK_SECONDS, metadata=self._headers)
                calls[call] = peer
                call.add_done_callback(answers.put)
        while calls:
            call = answers.get()
            peer = calls.pop(call)
            if call.code() == grpc.StatusCode.OK:
                yield WaitAnswer.model_validate_json(call.result())
            else:
                peer.note_failure(call.code(), call.details())


def _until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
