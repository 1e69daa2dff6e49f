"""The monitors' job in real servers, which are killed as results arrive."""

import time
from contextlib import ExitStack

import pytest

from signaldb_client import Client
from signaldb_core.times import HOUR, SECOND
from support import otlp
from support.servers import ServerProcess, eventually, post

pytestmark = pytest.mark.slow


def export(first, count, version, fails_one_in, start_ns):
    records = (
        otlp.result(
            {
                otlp.SCORE: float(n % fails_one_in > 0),
                "gen_ai.agent.name": "a",
                "gen_ai.agent.version": version,
            },
            time_unix_nano=start_ns + n * SECOND,
            trace_id=(n + 1).to_bytes(16, "big"),
        )
        for n in range(first, first + count)
    )
    return otlp.logs(*records).SerializeToString()


def test_every_result_counts_once_and_one_alert_fires_across_writers_and_kills(tmp_path, database_url):
    start_ns = time.time_ns() - HOUR
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                ServerProcess(tmp_path / f"{n}.log", data_dir=tmp_path / f"{n}", database_url=database_url)
            ).start()
            for n in range(2 if database_url else 1)
        ]
        key = servers[0].key
        for turn, first in enumerate((200, 0, 600, 400, 800)):
            body = export(first, 200, *(("v1", 10) if first < 400 else ("v2", 2)), start_ns)
            for server in servers:  # As an exporter that lost the first answer would.
                post(server.addresses["OTLP/HTTP"], key, body).raise_for_status()
            if turn in (2, 3):
                time.sleep(1)  # About when the job looks.
                servers[turn % len(servers)].kill()
                servers[turn % len(servers)].start()
        with Client(servers[0].addresses["API"], key) as client:
            eventually(lambda: [each for each in client.alerts().alerts if each.results == 600], 120)
            [alert] = client.alerts().alerts
    assert (alert.version, alert.before, alert.after) == ("v2", pytest.approx(0.9), 0.5)
