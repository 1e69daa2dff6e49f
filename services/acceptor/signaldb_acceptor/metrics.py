"""The acceptor's Prometheus metrics. They name no tenant, since anyone who can scrape can read them."""

from prometheus_client import Counter, Histogram

ACCEPTED = Counter("signaldb_otlp_accepted_records", "Records acknowledged, resends included.", ["kind"])
REJECTED = Counter(
    "signaldb_otlp_rejected_records", "Records refused or altered in accepted exports.", ["signal", "reason"]
)
REFUSED = Counter("signaldb_otlp_refused_requests", "Exports refused whole.", ["signal", "reason"])
REQUEST_SECONDS = Histogram(
    "signaldb_otlp_request_seconds", "Time from an export's headers to its answer.", ["signal", "transport"]
)
