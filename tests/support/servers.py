"""`signaldb` as a process of its own, and senders that retry as exporters do."""

import os
import re
import signal
import subprocess
import sys
import threading
import time

import grpc
import httpx
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

ANY_PORTS = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0, "writer_port": 0}
CLUSTER_KEY = "cluster-key-for-the-test-suite"


def environment(**settings):
    """This process's variables, with its own settings swapped for these."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SIGNALDB_")}
    return kept | {f"SIGNALDB_{name.upper()}": str(v) for name, v in settings.items() if v is not None}


def eventually(check, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"not so after {timeout} seconds"
        time.sleep(0.02)
    return value


class ServerProcess:
    """Can be killed and started again. Its log collects in `log_path`."""

    def __init__(self, log_path, *flags, **settings):
        self.log_path, self._flags, self.settings = log_path, flags, ANY_PORTS | settings
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            self.kill()

    def launch(self, *python_flags):
        program = python_flags or ("-m", "signaldb_server")
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, *program, "serve", *map(str, self._flags)],
                env=environment(**self.settings),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def await_ready(self):
        with self.process.stdout as output:
            self.output = "".join(iter(lambda: output.readline() or self._died(), "Ready.\n"))
        self.addresses = dict(re.findall(r"^(\S+) +(\S+:\d+)$", self.output, re.MULTILINE))
        if key := re.search(r"SIGNALDB_API_KEY=(\S+)", self.output):
            self.key = key[1]

    def start(self):
        self.launch()
        self.await_ready()
        return self

    def kill(self):
        self.stop(signal.SIGKILL)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.stdout.close()
        return self.process.wait(60)

    def _died(self):
        raise AssertionError(f"the server ended with {self.process.wait()}: {self.log_path.read_text()}")


def export(run_id, case_ids, explanation="fine"):
    """An OTLP logs request with one passing result for each case."""
    request = ExportLogsServiceRequest()
    records = request.resource_logs.add().scope_logs.add().log_records
    for case_id in case_ids:
        record = records.add(event_name="gen_ai.evaluation.result", time_unix_nano=time.time_ns())
        record.attributes.add(key="gen_ai.evaluation.score.value").value.double_value = 1
        for key, value in {
            "gen_ai.evaluation.name": "correct",
            "gen_ai.evaluation.explanation": explanation,
            "gen_ai.agent.name": "triage",
            "signaldb.eval.run_id": run_id,
            "signaldb.eval.case_id": case_id,
        }.items():
            record.attributes.add(key=key).value.string_value = value
    return request.SerializeToString()


def post(url, key, body, client=httpx):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/x-protobuf"}
    return client.post(f"{url}/v1/logs", content=body, headers=headers, timeout=30)


def call(channel, key, body):
    method = channel.unary_unary("/opentelemetry.proto.collector.logs.v1.LogsService/Export")
    return method(body, metadata=[("authorization", f"Bearer {key}")], timeout=30)


def stored_cases(store, dataset_key, run_id):
    """The case of each stored row, so that a doubled one shows."""
    run = store.runs.get(dataset_key, run_id)
    return sorted(store.records.scoring(run)["case_id"].to_pylist()) if run else []


class Sender(threading.Thread):
    """Sends a run batch by batch, each until it is acknowledged, to any of `servers`."""

    def __init__(self, run_id, key, servers, chance, *, over_grpc):
        super().__init__(daemon=True)
        self.run_id, self._key, self._servers, self._chance = run_id, key, servers, chance
        self._over_grpc, self._finishing = over_grpc, threading.Event()
        self._http = httpx.Client(verify=False)
        self.acknowledged, self.retries, self._fault = [], 0, None
        self.start()

    def run(self):
        try:
            while not self._finishing.wait(0.005):
                first = len(self.acknowledged)
                cases = [f"{n:08}" for n in range(first, first + self._chance.choice([1, 1, 5, 100]))]
                body = export(self.run_id, cases)
                # Now and then the answer is taken as lost, and a batch that arrived is sent again.
                for _ in range(self._chance.choice([1, 1, 1, 2])):
                    while not self._send(body):
                        self.retries += 1
                        time.sleep(0.05)
                self.acknowledged += cases
        except Exception as error:
            self._fault = error

    def finish(self):
        self._finishing.set()
        self.join(60)
        self._http.close()
        assert not self.is_alive()
        assert self._fault is None

    def _send(self, body):
        """False for what an exporter retries. Any other refusal would lose the batch."""
        addresses = self._chance.choice(self._servers).addresses
        try:
            if self._over_grpc:
                options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
                with grpc.insecure_channel(addresses["OTLP/gRPC"], options) as channel:
                    assert call(channel, self._key, body) == b""
                return True
            answer = post(addresses["OTLP/HTTP"], self._key, body, self._http)
        except httpx.TransportError:
            return False
        except grpc.RpcError as error:
            assert error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED), error
            return False
        assert answer.status_code == 503 or (answer.status_code, answer.content) == (200, b""), answer.content
        return answer.status_code == 200


def await_progress(senders):
    """Wait until every sender has had something new acknowledged."""
    before = [len(sender.acknowledged) for sender in senders]
    eventually(lambda: all(len(s.acknowledged) > count for s, count in zip(senders, before, strict=True)))
