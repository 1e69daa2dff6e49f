"""The real `evals score --follow` beside a real agent, while it and its server are killed."""

import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from signaldb_client import Client
from signaldb_core.times import DAY
from signaldb_harness.production.scorer import is_sampled
from support import live_traffic
from support.servers import ServerProcess, environment, eventually

pytestmark = pytest.mark.slow

# It words each score anew, and its own calls are traced to the same server, one of them from a thread pool.
JUDGE = """
import os, random, time
from concurrent.futures import ThreadPoolExecutor
from opentelemetry import trace
from signaldb_harness import Score
from support.live_traffic import OPERATION, OUTPUT, exporting, messages

trace.set_tracer_provider(provider := exporting(os.environ["OTLP_URL"], os.environ["SIGNALDB_API_KEY"]))
pool = ThreadPoolExecutor()

def ask():
    said = {OPERATION: "chat", OUTPUT: messages("assistant", "VERDICT: yes")}
    trace.get_tracer("judge").start_span("chat", attributes=said).end()

def judge(case, output):
    ask()
    pool.submit(ask).result()
    provider.force_flush()
    return Score(1, explanation=str(random.random()))
"""


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_kills_of_the_scorer_and_the_server_neither_lose_a_score_nor_double_one(tmp_path, database_url):
    (tmp_path / "traced_judge.py").write_text(JUDGE)
    chance, sent = random.Random(3), []
    with ServerProcess(tmp_path / "log", data_dir=tmp_path / "data", database_url=database_url) as server:
        server.start()
        url, otlp = server.addresses["API"], server.addresses["OTLP/HTTP"]
        server.settings |= {"port": url.rpartition(":")[2], "otlp_http_port": otlp.rpartition(":")[2]}
        env = environment(url=url, api_key=server.key)
        env |= {"OTLP_URL": otlp, "PYTHONPATH": str(Path(__file__).parents[1])}
        flags = ["--evaluators", "traced_judge.py:judge", "--sample", "0.5", "--follow", "--settle", "0.3"]

        def follow():
            command = [sys.executable, "-m", "signaldb_cli", "evals", "score", *flags]
            with (tmp_path / "said").open("a") as said:
                return subprocess.Popen(command, env=env, cwd=tmp_path, stdout=said, stderr=said)

        def send(**times):
            with live_traffic.agent(otlp, server.key) as answer:
                sent.extend(answer("Tomorrow.", **times) for _ in range(60))

        def scored():
            time.sleep(0.1)
            with Client(url, server.key) as client:
                return Counter(client.table(production=True)["trace_id"].to_pylist())

        follower = follow()
        try:
            for _ in range(3):
                before = scored()
                send()
                eventually(lambda: scored() != before, 120)  # noqa: B023
                time.sleep(chance.random() / 2)
                follower.kill()
                follower.wait()
                send(start_time=time.time_ns() - 3 * DAY)
                follower = follow()
            server.kill()
            eventually(lambda: "Waiting for the server" in (tmp_path / "said").read_text(), 120)
            server.start()
            send()
            expected = Counter(each for each in sent if is_sampled(each, 0.5))
            eventually(lambda: scored().keys() >= expected.keys(), 120)
            time.sleep(2)  # For the judge's own last traces to come round.
            follower.send_signal(signal.SIGTERM)
            assert follower.wait(60) == 0
        finally:
            follower.kill()
        assert scored() == expected
        assert "that were judges' own" in (tmp_path / "said").read_text()
