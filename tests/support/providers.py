"""OpenID Connect providers on loopback: a mock that misbehaves on request, and npm's `oidc-provider`."""

import json
import os
import subprocess
import threading
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import httpx
from joserfc import jwt
from joserfc.jwk import ECKey

from support.harness_installs import npm_package

CLIENT_ID, CLIENT_SECRET = "evals", "the-clients-secret"
REAL_PROVIDER = ("oidc-provider", "9.16.1", (22,))


def unpadded(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


@cache
def signing_key(name="own"):
    """Every one has the same id, as a forger's would."""
    return ECKey.generate_key("P-256", {"kid": "1"})


def signed(claims, key=None):
    return jwt.encode({"alg": "ES256", "kid": "1"}, claims, key or signing_key())


class MockProvider(ThreadingHTTPServer):
    """It checks the code verifier, and gives each code's token once."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.codes, self.userinfo = f"http://127.0.0.1:{self.server_port}", {}, {}
        self.discovery = {
            "issuer": self.url,
            # What a careless provider might list.
            "id_token_signing_alg_values_supported": ["ES256", "HS256", "none"],
            "jwks_uri": f"{self.url}/keys",
            **{f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")},
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, location, sign=signed, userinfo=None, **claims):
        """Where a browser that was sent to `location` goes back to. A claim of None is left out."""
        asked, now = httpx.URL(location).params, int(time.time())
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        usual = {"iss": self.url, "aud": CLIENT_ID, "nonce": asked["nonce"], "iat": now, "exp": now + 300}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        self.userinfo = {"sub": claims.get("sub"), **(userinfo or {})}
        self.codes[code := os.urandom(8).hex()] = asked["code_challenge"], sign(claims)
        return httpx.URL(asked["redirect_uri"], params={"code": code, "state": asked["state"]})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        keys = {"keys": [signing_key().as_dict(private=False)]}
        self._send({"/keys": keys, "/userinfo": self.server.userinfo}.get(self.path, self.server.discovery))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        challenge, token = self.server.codes.pop(form["code"], (None, None))
        if challenge == unpadded(sha256(form["code_verifier"].encode()).digest()):
            self._send({"access_token": "access", "token_type": "Bearer", "id_token": token})
        else:
            self._send({"error": "invalid_grant"}, 400)

    def _send(self, answer, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextmanager
def real_provider():
    """Gives its address, and a call that registers our redirect URI with it."""
    node, modules = npm_package(*REAL_PROVIDER)
    script = Path(__file__).with_name("oidc_provider.mjs")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": {}}
    with subprocess.Popen([node, script, modules, CLIENT_ID, CLIENT_SECRET], **options) as process:

        def register(redirect_uri):
            print(redirect_uri, file=process.stdin, flush=True)
            assert "ready\n" in process.stdout

        try:
            yield process.stdout.readline().strip(), register
        finally:
            process.kill()
