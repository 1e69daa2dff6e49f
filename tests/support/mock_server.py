"""A local HTTP server that gives scripted answers, for what the real one never does."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = object()
STAY_SILENT = object()


@dataclass
class Reply:
    status: int = 200
    body: object = b""  # Bytes, or something to send as JSON.
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    method: str
    path: str
    headers: object
    body: bytes


def refusal(status, error_type, message="no", **more):
    return Reply(status, {"status": "error", "errorType": error_type, "error": message, **more})


def chat(content, usage=(1000, 100), finish_reason=None, **message):
    """A chat completion. `usage` is the prompt's and the completion's tokens, or the whole object."""
    if isinstance(usage, tuple):
        usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    body = {"choices": [choice], **({"usage": usage} if usage else {})}
    return Reply(200, body, {"Content-Type": "application/json"})


class MockServer:
    """Gives the replies in turn, and the last one from then on. A function makes one from the request."""

    def __init__(self, *replies, idle_seconds=0.01):
        self._idle_seconds = idle_seconds
        self.seen, self._stopping = [], threading.Event()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                reply = replies[min(len(mock.seen), len(replies) - 1)]
                mock.seen.append(seen := Seen(self.command, self.path, self.headers, body))
                reply = reply(seen) if callable(reply) else reply
                if reply is STAY_SILENT:
                    mock._stopping.wait()
                elif reply is not HANG_UP:
                    content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
                    self.send_response(reply.status)
                    for name, value in {"Content-Length": len(content), **reply.headers}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(self._idle_seconds,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
