"""Tries every route, page and MCP tool with every role and scope, and from another tenant.

`support/access_rules.py` says what is to happen. A new route, page or tool fails here until it is in there.
"""

import json
import re
import time
import uuid
from dataclasses import dataclass, field
from functools import cached_property
from unittest.mock import MagicMock

import httpx
import pytest
import sqlalchemy as sa
from fastapi.routing import iter_route_contexts

from signaldb_core import access
from signaldb_core.models.accounts import NewApiKey, NewPersonalKey, NewTenant
from signaldb_core.models.eval_sets import EvalSetSpec
from signaldb_core.models.members import NewInvitation
from signaldb_core.models.processors import ProcessorSpec
from signaldb_core.models.webhooks import NewWebhook
from signaldb_core.times import HOUR
from signaldb_query.app import create_app
from signaldb_query.auth import sessions
from signaldb_query.mcp import server as mcp
from signaldb_store import audit, tables
from signaldb_store.accounts.grants import hash_key, member_credential
from signaldb_store.webhooks import outbox
from signaldb_web.routes import add_pages
from support import access_rules as rules
from support import eval_sets, monitors
from support.judged_runs import draw
from support.scenario import agent_spans, put_both
from support.tenant import ADMIN_KEY, Tenant

RULES = {
    (surface, name): rule
    for surface, listed in (("api", rules.API), ("page", rules.PAGES), ("tool", rules.TOOLS))
    for name, rule in listed.items()
}
COMMIT = "c0ffee12"
SECRETS = (
    "skipped the policy",
    "about refund",
    "invoke_agent",
    "hush-description",
    "hush-judge",
    "hush@example.com",
    "hush-host",
)
# A visit changes these, and is no change to the tenant.
PASSING = {"last_used_ns", "seen_ns"}
# What storing results or decisions may change without an audit entry.
DATA = {
    "results",
    "waiting_results",
    "hours",
    "origins",
    "ingests",
    "runs",
    "decisions",
    "review_queues",
    "webhook_deliveries",
}


class Stage:
    """A tenant to try calls on. Each `spare_` method makes one more, and gives its name."""

    commit = COMMIT

    def __init__(self, own):
        self.own, self.store, self.tenant, self.place = own, own.server.store, own.id, own.dataset_key
        self.accounts, self.member_id = self.store.accounts, None

    def fill(self):
        own = self.own
        self.member_id = own.new_member("viewer", "hush@example.com")[0].id
        put_both(own)
        said = {"gen_ai.agent.name": "triage", "gen_ai.operation.name": "invoke_agent"}
        [span, _] = agent_spans("ab" * 16, time.time_ns() - HOUR, [])
        own.put(spans=[span | {"attributes": json.dumps(json.loads(span["attributes"]) | said)}])
        self.spare_run(COMMIT)
        self.spare_webhook("failing")
        self.spare_alert()
        eval_sets.create(own, [eval_sets.case("refund")], description="hush-description")
        self.accounts.create_dataset(own.id, "staging")
        return self

    def fresh(self):
        return f"x{uuid.uuid4().hex[:12]}"

    def spare_run(self, version="1"):
        run_id = self.fresh()
        run = {"run_id": run_id, "agent": run_id, "version": version, "set": "s"}
        self.own.put([run | {"case_id": "a", "name": "E", "score": 1.0}])
        return run_id

    def spare_review(self):
        review = rules.A_REVIEW | {"run": self.spare_run()}
        return self.own.http.post("/evals/reviews", json={"reviews": [review]}).json()["reviews"][0]["id"]

    def spare_set(self):
        spec = EvalSetSpec(name=self.fresh(), agent="triage", cases=[{"id": "a", "input": "?"}])
        return self.store.eval_set_edits.create(self.place, spec).name

    def spare_policy(self):
        return self.store.policies.replace(self.place, self.fresh(), "{}").agent

    def spare_trace(self):
        trace_id = uuid.uuid4().hex
        self.own.put([{"trace_id": trace_id, "agent": "triage", "name": "Tone", "score": 1.0}])
        return trace_id

    def spare_queue(self):
        return draw(self.own, self.fresh(), run=self.spare_run(), evaluator="E")["name"]

    def spare_alert(self):
        return monitors.fire(self.own, agent=self.fresh(), name="hush-judge")["id"]

    def spare_monitor(self):
        self.own.put(monitors.traffic(1, 1, monitors.ago(1), agent=(agent := self.fresh())))
        monitors.look(self.own)
        return self.own.get("/monitors", agent=agent)["monitors"][0]["id"]

    def spare_processor(self):
        return self.store.processors.create(
            self.place.tenant, ProcessorSpec(name=self.fresh(), redact={})
        ).name

    def spare_webhook(self, name=None):
        new = NewWebhook(name=name or self.fresh(), url="https://hush-host.test/", agents=["nobody"])
        return self.store.webhooks.create(self.place, new).name

    def spare_delivery(self):
        """A failed one, of the webhook `failing`."""
        sent = tables.webhook_deliveries
        with self.store.database.write() as connection:
            made = outbox.add(connection, self.place, "failing", 0, "alert.firing", None)
            connection.execute(sent.update().where(sent.c.id == made).values(state="failed"))
        return made

    def spare_tenant(self):
        return self.accounts.create_tenant(NewTenant(id=self.fresh(), name="Spare")).id

    def spare_dataset(self):
        return self.accounts.create_dataset(self.tenant, self.fresh()).id

    def spare_key(self):
        return self.accounts.create_key(self.tenant, NewApiKey(scopes=["tenant:manage"])).id

    def spare_own_key(self):
        return self.accounts.create_key(self.tenant, NewPersonalKey(), owner=self.member_id).id

    def spare_member(self):
        return self.accounts.invite(self.tenant, NewInvitation(email=f"{self.fresh()}@example.com"))[0].id

    def spare_removed_member(self):
        self.accounts.remove_member(self.tenant, member_id := self.spare_member())
        return member_id

    def call_of(self, rule, made):
        """The rule's parameters and body, with what they name. `made` keeps that, for other calls."""

        def named(found):
            if found[1] not in made:
                value = getattr(self, found[1])
                made[found[1]] = value() if callable(value) else value
            return made[found[1]]

        return json.loads(re.sub(r"\{(\w+)\}", named, json.dumps([rule.params, rule.body])))

    def contents(self, without=()):
        kept = [each for each in tables.metadata.sorted_tables if "tenant" in each.c]
        with self.store.database.read() as connection:
            return {
                table.name: set(
                    connection.execute(
                        sa.select(*(each for each in table.c if each.name not in PASSING)).where(
                            table.c.tenant == self.place.tenant
                        )
                    )
                )
                for table in kept
                if table not in tables.DERIVED and table.name not in without
            }

    def entries(self):
        """Of the tenant's log and the server's own, as (id, actor, action)."""
        log = tables.audit_log.c
        wanted = log.tenant.in_([self.place.tenant, audit.NO_TENANT])
        return set(self.store.database.rows(sa.select(log.id, log.actor, log.action).where(wanted)))

    def caller(self, who, dataset_ids=None):
        """A member with this role, or a key with these scopes, who is also signed in."""
        if who in rules.ROLES:
            member, key = self.own.new_member(who)
            self.member_id, credential = member.id, member_credential(member.id)
            actor, rights = credential, {"member", *rules.ROLES[who]}
        else:
            made = self.accounts.create_key(
                self.tenant, NewApiKey(scopes=who.split(), dataset_ids=dataset_ids)
            )
            key, credential, actor, rights = made.key, hash_key(made.key), f"key:{made.id}", set(who.split())
        # Not by the form, which refuses a key that cannot read: a key may be narrowed after it has signed in.
        return Caller(self.own.server, key, self.store.sign_ins.start(credential), actor, {"anyone", *rights})


@dataclass
class Caller:
    server: object
    key: str | None
    cookie: str = ""
    actor: str | None = None
    rights: set = field(default_factory=set)
    place: dict = field(default_factory=dict)  # The tenant or dataset that every call names.

    @cached_property
    def http(self):
        return httpx.Client(base_url=self.server.api_url, verify=False, timeout=60)

    def may(self, surface, rule):
        return all(self.rights & any_of for any_of in rule.needs) and (surface == "api" or self.cookie)

    def call(self, surface, name, params, body):
        """The status that the answer stands for, and its text."""
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        if surface == "tool":
            call = {"name": name, "arguments": params | self.place}
            ask = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
            answer = self.http.post("/mcp", json=ask, headers=headers)
            if not (answer.is_success and answer.json()["result"].get("isError")):
                return answer.status_code, answer.text
            kind = json.loads(answer.json()["result"]["content"][0]["text"])["errorType"]
            return {"forbidden": 403, "internal": 500}.get(kind, 400), answer.text
        (method, path), params = name.split(), dict(params)
        path = re.sub(r"\{(.*?)\}", lambda found: params.pop(found[1]), path)
        if surface == "api":
            headers |= {f"X-{kind}-ID": value for kind, value in self.place.items()}
            sent = {"content": body} if isinstance(body, str) else {"json": body}
            answer = self.http.request(method, f"/api/v1{path}", params=params, headers=headers, **sent)
            return answer.status_code, answer.text
        headers, csrf = {"Cookie": f"{sessions.COOKIE}={self.cookie}"}, sessions.form_token(self.cookie)
        if isinstance(body, str):
            sent, headers["X-CSRF-Token"] = {"content": body}, csrf
        else:
            sent = {"data": {"csrf": csrf, **(body or {})}} if method == "POST" else {}
        answer = self.http.request(method, path, params=params | self.place, headers=headers, **sent)
        if answer.headers.get("location", "").startswith("/sign-in"):
            return 401, answer.text
        return 400 if answer.is_success and "data-refused" in answer.text else answer.status_code, answer.text

    def call_all(self, stage):
        """Every rule's call, none of which may change anything of the stage's."""
        made = {}
        calls = {entry: stage.call_of(rule, made) for entry, rule in RULES.items()}
        before = stage.contents()
        answers = {entry: self.call(*entry, *call) for entry, call in calls.items()}
        assert stage.contents() == before
        self.http.close()
        return answers


@pytest.fixture
def stage(tenant):
    return Stage(tenant).fill()


def test_every_route_page_and_tool_states_its_rule():
    app = create_app(MagicMock())
    add_pages(app, dict)
    # Not from OpenAPI, which a route can stay out of. MCP takes any method.
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(app.routes)
        if route.path not in ("/mcp", "/mcp/")
        for method in route.methods - {"HEAD"}
    }
    assert routes == {*(name.replace(" ", " /api/v1") for name in rules.API), *rules.PAGES, *rules.PUBLIC}
    assert set(mcp.TOOLS) == set(rules.TOOLS)
    assert rules.ROLES == access.ROLE_SCOPES
    assert {rule.audit for rule in RULES.values()} - {None} <= set(audit.Action.__args__)


CALLERS = [
    "admin",
    "editor",
    "reviewer",
    "viewer",
    "admin-key",
    *sorted(set(access.SCOPES) - {"evals:upload"}),
]


@pytest.mark.lengthy
@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("who", "engine"),
    # Between them, the admins make every call. Who is refused does not depend on the engine.
    [
        ("admin", "postgres"),
        ("admin-key", "postgres"),
        *((who, "duckdb") for who in (*CALLERS, "evals:upload")),
    ],
)
def test_each_role_and_scope_may_do_what_the_rules_say_and_each_change_is_audited(stage, who):
    is_admin_key = who == "admin-key"
    caller = Caller(stage.own.server, ADMIN_KEY, "", "admin", {who}) if is_admin_key else stage.caller(who)
    allowed = {entry for entry, rule in RULES.items() if caller.may(entry[0], rule)}
    changing = [
        entry for entry in RULES if entry in allowed and (RULES[entry].audit or RULES[entry].adds_data)
    ]

    made, wrong = {}, []
    calls = {entry: stage.call_of(rule, made) for entry, rule in RULES.items() if entry not in changing}
    before = stage.contents()
    for entry, call in calls.items():
        status, text = caller.call(*entry, *call)
        refusal = 401 if is_admin_key and entry[0] == "page" else 403
        if status >= 400 if entry in allowed else status != refusal:
            wrong.append((entry, status, text[-300:]))
    assert stage.contents() == before, "a refused call, or one whose rule names no change, made one"

    for entry in changing:
        rule = RULES[entry]
        call, logged = stage.call_of(rule, {}), stage.entries()
        settings = stage.contents(without=DATA) if rule.adds_data else None
        status, text = caller.call(*entry, *call)
        new = [(actor, action) for _, actor, action in stage.entries() - logged]
        if status >= 400 or new != ([(caller.actor, rule.audit)] if rule.audit else []):
            wrong.append((entry, status, new, text[-300:]))
        assert settings is None or stage.contents(without=DATA) == settings, entry
    assert not wrong, "\n".join(map(str, wrong))
    caller.http.close()


@pytest.mark.lengthy
@pytest.mark.sampled(2)
@pytest.mark.parametrize("how", ["no key", "unknown", "expired", "revoked", "removed member"])
def test_nothing_answers_without_a_valid_key_or_sign_in(stage, how):
    staying = stage.member_id
    caller = stage.caller("editor" if how == "removed member" else " ".join(access.SCOPES))
    stage.member_id = staying
    assert (
        caller.call("api", "GET /whoami", {}, None)[0]
        == caller.call("page", "GET /evals", {}, None)[0]
        == 200
    )
    kind, _, own_id = caller.actor.partition(":")
    keys = f"/tenants/{stage.tenant}/{'api-keys' if kind == 'key' else 'members'}/{own_id}"
    if how in ("no key", "unknown"):
        caller.key, caller.cookie = (None, "") if how == "no key" else ("sk-guess", "guess")
    elif how == "expired":
        stage.own.http.post(f"{keys}/rotate", json={"grace_seconds": 0}).raise_for_status()
    else:
        stage.own.http.delete(keys).raise_for_status()
    assert {entry for entry, (status, _) in caller.call_all(stage).items() if status != 401} == set()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("names_it", [True, False])
@pytest.mark.parametrize("other", ["tenant", "dataset"])
def test_nothing_is_seen_or_changed_from_another_tenant_or_dataset(stage, other, names_it):
    if other == "tenant":
        stranger = Stage(Tenant(stage.own.server)).caller("admin")
    else:
        stranger = stage.caller(" ".join(set(access.SCOPES) - {"tenant:manage"}), ["staging"])
    if names_it:
        stranger.place = {"tenant": stage.tenant} if other == "tenant" else {"dataset": "default"}
    elif other == "dataset":  # It may change its own dataset, which is the tenant's too.
        stage.contents = lambda: [
            set(stage.store.database.rows(table.select().where(tables.within(table, stage.place))))
            for table in tables.data_tables()
            if table not in tables.DERIVED
        ]
    for entry, (status, text) in stranger.call_all(stage).items():
        assert status < 500 and not [secret for secret in SECRETS if secret in text], entry
        if names_it or "/tenants" in entry[1]:
            assert status in (401, 403), entry


@pytest.mark.parametrize("engine", ["duckdb"])
def test_the_tenant_itself_does_see_what_strangers_must_not(stage):
    caller, made = stage.caller("admin"), {}
    reads = ("GET /traces/{trace_id}", "GET /eval-sets", "GET /tenants/{tenant}/members", "GET /webhooks")
    reads += ("GET /alerts",)
    seen = "".join(caller.call("api", name, *stage.call_of(rules.API[name], made))[1] for name in reads)
    assert [secret for secret in SECRETS if secret not in seen] == []
