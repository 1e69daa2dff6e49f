"""The job that sends what is due. Each webhook gets a thread, so a slow receiver holds up only itself."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from signaldb_core.errors import Unavailable
from signaldb_core.times import SECOND
from signaldb_store.webhooks.outbox import ClaimedMessage, DeliveryLine, Outbox
from signaldb_writer import metrics
from signaldb_writer.jobs.job import Job, LocalJob
from signaldb_writer.webhooks import messages, retries
from signaldb_writer.webhooks.exchange import AddressRefused, NoAnswer, Poster, ReceiverAnswer

# Well above the time that an attempt may take.
CLAIM_NS = 30 * SECOND
MAX_AT_ONCE, MAX_FOR_A_TENANT = 200, 50
_IN_A_ROW = 20  # Then other webhooks get their turn.
_CONNECTIONS = 4
_CLOSE_SECONDS = 3.0

_log = logging.getLogger(__name__)


class WebhookSender:
    """One writer's part in emptying the outbox. Close it before the store."""

    def __init__(
        self, outbox: Outbox, poster: Poster, public_url: str | None, clock: Callable[[], int] = time.time_ns
    ) -> None:
        self._outbox, self._poster, self._public_url, self._clock = outbox, poster, public_url, clock
        self._threads: dict[DeliveryLine, threading.Thread] = {}  # Only `start_due` changes it.
        self._connections = threading.Semaphore(_CONNECTIONS)  # The commit loop needs the others.
        self._stopping = self._closed = False

    def jobs(self, *, sending: bool = True) -> list[Job | LocalJob]:
        pruning = Job(
            name="prune_webhooks",
            datasets=self._outbox.datasets,
            every_seconds=3600,
            steps=lambda dataset_key: self._outbox.prune(dataset_key, self._clock()),
        )
        return [pruning, LocalJob("webhooks", 1, self.start_due)] if sending else [pruning]

    def start_due(self) -> None:
        """Never waits for a receiver."""
        self._threads = {line: thread for line, thread in self._threads.items() if thread.is_alive()}
        lines, now_ns = self._outbox.lines(), self._clock()
        due = [each for each in lines if each.due_ns <= now_ns and each.line not in self._threads]
        # Tenants take turns, and receivers that work go before those that fail.
        busy, turns = Counter(line.dataset_key.tenant for line in self._threads), []
        for each in sorted(due, key=lambda each: (each.attempts > 0, each.due_ns)):
            busy[each.line.dataset_key.tenant] += 1
            turns.append((busy[each.line.dataset_key.tenant], each))
        overdue_ns = 0
        for turn, each in sorted(turns, key=lambda pair: pair[0]):
            if turn > MAX_FOR_A_TENANT or len(self._threads) >= MAX_AT_ONCE or self._stopping:
                overdue_ns = max(overdue_ns, now_ns - each.due_ns)
                continue
            thread = threading.Thread(
                target=self._drain, args=[each.line], name="signaldb-webhook", daemon=True
            )
            thread.start()
            self._threads[each.line] = thread
        metrics.WEBHOOKS_PENDING.set(sum(each.pending for each in lines))
        metrics.WEBHOOKS_OVERDUE.set(overdue_ns / SECOND)

    def wait(self, seconds: float) -> None:
        """For the attempts that are under way."""
        deadline = time.monotonic() + seconds
        for thread in list(self._threads.values()):
            thread.join(max(deadline - time.monotonic(), 0))

    def close(self) -> None:
        """An attempt that takes longer is made again once its claim has run out."""
        self._stopping = True
        self.wait(_CLOSE_SECONDS)
        self._closed = True

    def _drain(self, line: DeliveryLine) -> None:
        try:
            for _ in range(_IN_A_ROW):
                if self._stopping or not self._send_first(line):
                    return
        except Exception as error:
            if not self._closed:
                metrics.JOB_FAILURES.labels("webhooks").inc()
                _log.warning("a job failed", exc_info=error, extra={"chore": "webhooks"})

    def _send_first(self, line: DeliveryLine) -> bool:
        """True if the next message may follow."""
        with self._using_store():
            message = self._outbox.claim(line, now_ns := self._clock(), now_ns + CLAIM_NS)
        if message is None:
            return False
        answer = self._attempt(message)
        result = retries.result_of(message, answer, self._clock())
        with self._using_store():
            self._outbox.finish(message, result, self._clock())
        refused = "refused_address" if isinstance(answer, AddressRefused) else "no_answer"
        failed = refused if isinstance(answer, NoAnswer) else "bad_status"
        metrics.WEBHOOK_ATTEMPTS.labels("delivered" if result.state == "delivered" else failed).inc()
        if result.state == "failed" and not line.is_test:
            metrics.WEBHOOKS_GIVEN_UP.inc()
        return result.state != "pending"

    def _attempt(self, message: ClaimedMessage) -> ReceiverAnswer | NoAnswer:
        body = messages.body_of(message, self._public_url)
        try:
            return self._poster.post(message.url, messages.headers_of(message, body, time.time_ns()), body)
        except NoAnswer as error:
            return error

    @contextmanager
    def _using_store(self) -> Iterator[None]:
        with self._connections:
            if self._closed:
                raise Unavailable("the writer has stopped")
            yield
