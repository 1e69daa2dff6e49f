"""A mock of a model's provider, at which the shared servers' live checks are aimed."""

import json
from contextlib import contextmanager

from support.mock_server import MockServer, Reply, chat

KEY = "Zq8.visitors/Own+key_7c1e55"  # Of no shape that the logs would hide anyway.


def usual(seen):
    if seen.method == "GET":
        return Reply(200, {"data": [{"id": name} for name in ("text-embedding", "small", "Large")]})
    return chat("Paris, 30.")


def asked(seen):
    """The user's last words in a request."""
    return json.loads(seen.body)["messages"][-1]["content"]


class ModelProvider:
    """Answers with `reply`, which a test may patch, and keeps the requests in `seen`."""

    def __init__(self):
        self.reply, self.seen = usual, []

    def _answer(self, seen):
        self.seen.append(seen)
        return self.reply(seen)

    @contextmanager
    def serving(self):
        with MockServer(self._answer, idle_seconds=0.2) as server:
            yield f"{server.url}/v1"


PROVIDER = ModelProvider()
