import pytest

from signaldb_core.access import SERVER, DatasetKey, Principal
from signaldb_core.errors import RateLimited
from signaldb_ingest.rate_limiter import RateLimiter


def caller(tenant=1, dataset=1, rate=100):
    dataset_key = DatasetKey(tenant, dataset)
    return Principal(
        actor=SERVER,
        dataset_key=dataset_key,
        tenant_id="t",
        dataset_id="d",
        scopes=frozenset(),
        records_per_second=rate,
    )


def test_a_request_larger_than_the_rate_passes_and_is_paid_off_before_the_next():
    now = 0.0
    limiter = RateLimiter(lambda: now)
    limiter.admit(caller(), 350)
    with pytest.raises(RateLimited, match="100 records a second") as refusal:
        limiter.admit(caller(dataset=2), 1)
    assert refusal.value.retry_after == 3
    limiter.admit(caller(tenant=2), 1)
    now += refusal.value.retry_after
    limiter.admit(caller(), 1)


def test_a_quiet_hour_saves_up_only_one_second():
    now = 0.0
    limiter = RateLimiter(lambda: now)
    limiter.admit(caller(), 1)
    now += 3600
    for _ in range(100):
        limiter.admit(caller(), 1)
    with pytest.raises(RateLimited):
        limiter.admit(caller(), 1)
    limiter.admit(caller(rate=None), 10**9)
