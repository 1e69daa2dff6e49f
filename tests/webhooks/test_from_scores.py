"""From scores over OTLP to a receiver, through a real server that may reach only that receiver's port."""

import httpx
import pytest
from standardwebhooks import Webhook

from signaldb_client import Client
from support import otlp
from support.monitors import ago, traffic
from support.servers import ServerProcess, eventually, post
from support.visitor import Visitor

pytestmark = pytest.mark.slow


def send(server, results):
    records = (
        otlp.result(
            {
                otlp.SCORE: each["score"],
                "gen_ai.agent.name": "triage",
                "gen_ai.agent.version": each["version"],
            },
            time_unix_nano=each["time_ns"],
            trace_id=bytes.fromhex(each["trace_id"]),
        )
        for each in results
    )
    post(
        server.addresses["OTLP/HTTP"], server.key, otlp.logs(*records).SerializeToString()
    ).raise_for_status()


def test_a_bad_version_is_told_to_a_receiver_and_to_prometheus_and_so_is_its_acceptance(
    tmp_path, database_url, receiver
):
    address = f"127.0.0.1:{receiver.port}"
    settings = {"webhooks__allowed_hosts": address, "public_url": "http://evals.test"}
    with ServerProcess(
        tmp_path / "log", data_dir=tmp_path / "data", database_url=database_url, **settings
    ) as server:
        api = server.start().addresses["API"]
        with Client(api, server.key) as client:
            secret = client.create_webhook("own", f"http://{address}/own").secret
            client.create_webhook("chat", f"http://{address}/chat", format="slack", events=["alert.firing"])
        http = httpx.Client(base_url=f"{api}/api/v1", headers={"Authorization": f"Bearer {server.key}"})
        send(server, traffic(400, 0.9, ago(3)) + traffic(200, 0.4, ago(2), version="v2"))
        eventually(lambda: len(receiver.taken) >= 2, 120)
        chat, own = sorted(receiver.taken, key=lambda each: each.path)
        told = Webhook(secret).verify(own.body, own.headers)
        alert = told["data"]["alert"]
        assert (told["type"], alert["version"]) == ("alert.firing", "v2")
        assert [alert["id"]] == [each["id"] for each in http.get("/alerts").json()["alerts"]]
        assert alert["summary"] in chat.json["text"]
        assert "signaldb_evals_alerts_firing{" in http.get("/evals/metrics").text

        visitor, links = Visitor(api), told["data"]["links"]
        visitor.http.headers["Origin"] = "http://evals.test"
        assert visitor.sign_in(server.key).status_code == 303
        pages = {
            name: visitor.get(link.removeprefix("http://evals.test")).text for name, link in links.items()
        }
        assert f'id="{alert["id"]}"' in pages["alert"] and "v2" in pages["traces"]

        http.post(f"/alerts/{alert['id']}/accept").raise_for_status()
        [accepted] = eventually(lambda: receiver.taken[2:], 60)
        assert (accepted.path, accepted.json["type"]) == ("/own", "alert.accepted")
        assert "signaldb_evals_alerts_firing{" not in http.get("/evals/metrics").text
