"""A receiver of webhooks on loopback, and a network that can reach nothing else."""

import json
import socket
import threading
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from signaldb_core.models.alerts import Alert
from signaldb_store.webhooks import outbox
from signaldb_writer.webhooks.exchange import Network

# Only `StubNetwork` ever sees this address.
PUBLIC = "93.184.216.34"


class StubNetwork:
    """Looks names up in `names`. Whatever the address, it connects only to a loopback port in `ports`."""

    def __init__(self):
        self.names, self.ports, self.lookups, self.connections = {}, {}, [], []
        self.network = Network(self._resolve, self._connect)

    def serve(self, receiver, scheme="http"):
        """Gives a public URL that leads to the receiver."""
        name = receiver.name
        self.names[name], self.ports[receiver.port] = [PUBLIC], receiver.port
        return f"{scheme}://{name}:{receiver.port}"

    def _resolve(self, name):
        self.lookups.append(name)
        if name not in self.names:
            raise socket.gaierror
        return self.names[name]() if callable(self.names[name]) else self.names[name]

    def _connect(self, address, port, seconds):
        self.connections.append((str(address), port))
        if port not in self.ports:
            raise ConnectionRefusedError(111, "Connection refused")
        return socket.create_connection(("127.0.0.1", self.ports[port]), seconds)


# `conftest` gives it to every server in the tests' own process.
SEALED = StubNetwork()


class Receiver:
    """Answers with `status`, or lets `respond(handler)` do so. `taken` has what got a 2xx."""

    def __init__(self, tls=None):
        self.requests, self.status, self.respond = [], 204, None
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status = receiver.status
                request = SimpleNamespace(
                    path=self.path, headers=dict(self.headers), body=body, status=status
                )
                request.json = json.loads(body)
                receiver.requests.append(request)
                if receiver.respond:
                    return receiver.respond(self)
                self.send_response(status)
                return self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.name = f"hooks-{uuid.uuid4().hex[:8]}.test"  # Old messages must not find the port's next user.
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        SEALED.names.pop(self.name, None)
        SEALED.ports.pop(self.port, None)
        self._server.shutdown()
        self._server.server_close()

    @property
    def taken(self):
        return [each for each in self.requests if each.status < 300]


def alert_ids(requests):
    return [each.json["data"]["alert"]["id"] for each in requests]


def raise_alert(store, dataset_key, id, event="alert.firing", **fields):
    now = datetime.now(UTC)
    usual = {"agent": "triage", "evaluator": "Correctness", "figure": "pass_rate", "state": "firing"}
    usual |= {"summary": "Correctness fell from 90% to 80%", "since": now, "fired_at": now}
    with store.database.write([dataset_key.tenant]) as connection:
        outbox.enqueue(connection, dataset_key, event, Alert(id=id, **usual | fields))
