"""The kernel refuses a real server's writes, to the log and to the embedded store alike."""

import os
import resource
from contextlib import closing

import httpx
import pytest

from signaldb_store import Authenticator, Store
from support.servers import ServerProcess, eventually, export, post, stored_cases


@pytest.mark.lengthy
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_server_whose_files_cannot_grow_answers_503_and_recovers_by_itself(tmp_path):
    server = ServerProcess(tmp_path / "log", data_dir=tmp_path / "data", writer__commit_interval="1h")
    with server, httpx.Client(verify=False) as http:
        url, acknowledged = server.start().addresses["OTLP/HTTP"], []

        def send():
            case_id = f"{len(acknowledged):04}"
            answer = post(url, server.key, export("run", [case_id], os.urandom(20_000).hex()), http)
            assert answer.status_code in (200, 503)
            acknowledged.extend([case_id] * (answer.status_code == 200))
            return answer.status_code == 200

        def limit_files(size):
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        limit_files(500_000)
        eventually(lambda: not send())
        limit_files(10_000)
        with pytest.raises(httpx.ReadTimeout):  # It has the writer commit at once, which fails.
            close = f"{server.addresses['API']}/api/v1/evals/run/close?id=run"
            http.post(close, headers={"Authorization": f"Bearer {server.key}"}, timeout=0.5)
        eventually(lambda: "signaldb_commit_failures_total 0.0" not in http.get(f"{url}/metrics").text)
        assert len(acknowledged) > 5
        assert http.get(f"{url}/healthz").status_code == 200

        limit_files(resource.RLIM_INFINITY)
        eventually(send)
        assert server.stop() == 0
    with closing(Store.open(data_dir=tmp_path / "data")) as store:
        dataset_key = (
            Authenticator(store.accounts).authenticate(f"Bearer {server.key}", None, None).dataset_key
        )
        assert stored_cases(store, dataset_key, "run") == acknowledged
