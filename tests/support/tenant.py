"""A tenant of its own on a running server."""

import json

import httpx

from signaldb_core.models.accounts import NewApiKey
from signaldb_core.models.members import NewInvitation
from support.batches import make_batch, new_caller

ADMIN_KEY = "long-admin-key-for-the-test-suite"


class Tenant:
    def __init__(self, server):
        self.server = server
        self.key, self.caller = new_caller(server.store)
        self.id, self.dataset_key = self.caller.tenant_id, self.caller.dataset_key
        self.headers = {"Authorization": f"Bearer {self.key}"}
        # Certificates are slow to load, and no test server here uses them.
        self.http = httpx.Client(
            base_url=f"{server.api_url}/api/v1", headers=self.headers, timeout=60, verify=False
        )
        self.env = {"SIGNALDB_URL": server.api_url, "SIGNALDB_API_KEY": self.key}

    def new_key(self, *scopes, dataset_ids=None):
        wanted = NewApiKey(scopes=list(scopes), dataset_ids=dataset_ids)
        return self.server.store.accounts.create_key(self.id, wanted).key

    def new_member(self, role, email=None):
        """Someone who has joined, and their personal key."""
        accounts = self.server.store.accounts
        wanted = NewInvitation(email=email or f"{role}@example.com", role=role)
        member, key = accounts.join(accounts.invite(self.id, wanted)[1])
        return member, key.key

    def get(self, path, **params):
        answer = self.http.get(path, params=params)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def upload(self, run_id, rows, *, agent="triage", version="1", set="golden"):
        answer = self.http.post(
            "/evals/results",
            params={"agent": agent, "version": version, "set": set, "run_id": run_id, "format": "jsonl"},
            content="\n".join(map(json.dumps, rows)),
        )
        assert answer.status_code == 201, answer.text
        return answer.json()

    def put(self, results=(), **fields):
        """Store rows directly, for what no upload can say: times, spans, production results."""
        self.server.store.commits.commit([make_batch(self.dataset_key, results, **fields)], None)

    def settle(self):
        """Wait until all that was acknowledged is queryable."""
        assert self.server.writer.wait_until_stored(30)
