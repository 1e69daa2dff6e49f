"""What a writer reports to Prometheus."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

FSYNC_SECONDS = Histogram("signaldb_wal_fsync_seconds", "Time to sync the log.", buckets=_SECONDS)
BACKLOG_BYTES = Gauge("signaldb_wal_backlog_bytes", "Size of the batches that await the store.")
BACKLOG_BATCHES = Gauge("signaldb_wal_backlog_batches", "Acknowledged batches that await the store.")
BACKLOG_LIMIT = Gauge("signaldb_wal_backlog_limit_bytes", "Backlog at which the writer refuses batches.")
REFUSED = Counter("signaldb_wal_refused_batches", "Batches that senders must send again.", ["reason"])
COMMIT_SECONDS = Histogram("signaldb_commit_seconds", "Time of one store transaction.", buckets=_SECONDS)
COMMIT_FAILURES = Counter("signaldb_commit_failures", "Store transactions that had to be tried again.")
FAILING_SECONDS = Gauge("signaldb_commit_failing_seconds", "How long commits have been failing.", ["cause"])
STORE_WENT_BACK = Counter(
    "signaldb_store_went_back", "Times that the store lost commits, which were replayed."
)
CHANGES_UNDONE = Counter("signaldb_changes_undone", "Changes to accounts and settings that a failover undid.")
EARLY_TRIMS = Counter("signaldb_wal_early_trims", "Times that stored batches left the log early, for room.")
STORED = Counter("signaldb_stored_batches", "Batches that were stored.")
DUPLICATES = Counter("signaldb_duplicate_batches", "Resent batches that were dropped.")
QUARANTINED = Gauge("signaldb_quarantined_batches", "Batches that this writer has set aside.")
JOB_FAILURES = Counter("signaldb_chore_failures", "Steps of jobs that failed.", ["chore"])
JOB_STEP_SECONDS = Histogram(
    "signaldb_chore_step_seconds", "Time of a job's step.", ["chore"], buckets=_SECONDS
)
WRITER_FAILURES = Counter("signaldb_writer_call_failures", "Batches that a remote writer did not take.")
WEBHOOK_ATTEMPTS = Counter("signaldb_webhook_attempts", "Attempts to send a webhook's message.", ["outcome"])
for _outcome in ("delivered", "bad_status", "no_answer", "refused_address"):
    WEBHOOK_ATTEMPTS.labels(_outcome)  # From zero, so that `increase` sees the first.
WEBHOOKS_GIVEN_UP = Counter("signaldb_webhook_given_up", "Alerts' messages that will not be tried again.")
WEBHOOKS_PENDING = Gauge("signaldb_webhook_pending", "Messages in the outbox, which all writers share.")
WEBHOOKS_OVERDUE = Gauge(
    "signaldb_webhook_overdue_seconds", "The longest wait of a due message for a thread."
)
