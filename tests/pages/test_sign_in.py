"""Signing in and out, and what a sign-in may and may not do."""

import re
import time

import pytest
import sqlalchemy as sa

from signaldb_core.access import DATA_SCOPES
from signaldb_core.times import DAY, HOUR
from signaldb_query.auth.sign_ins import sign_in_link
from signaldb_store import tables
from signaldb_store.accounts.grants import hash_key
from signaldb_store.accounts.sign_ins import SignIns
from signaldb_web import routes
from support import eval_sets, postgres
from support.scenario import put_both, trace_id
from support.servers import CLUSTER_KEY, ServerProcess
from support.tenant import ADMIN_KEY, Tenant
from support.visitor import Visitor, words

COOKIE = "signaldb_session"
PAGES = [path.replace("{name}", "golden") for path in routes._GET if re.match(r"/evals(?!/\{)", path)]
PAGES.remove("/evals/queue")  # Opening it takes an item, which only a reviewer may.
WRITES = [path.replace("{name}", "golden") for path in routes._POST if path.startswith("/evals")]
NAMES = {"id": "new", "baseline": "old", "candidate": "new", "case": "refund", "name": "golden"}
BOTH_ENGINES = pytest.mark.parametrize("engine", ["duckdb", pytest.param("postgres", marks=pytest.mark.slow)])


def every_page(visitor):
    return {
        path: visitor.http.get(
            path, params=NAMES | ({"id": trace_id("new", "refund")} if "trace" in path else {})
        )
        for path in PAGES
    }


def stored(tenant):
    with tenant.server.store.database.read() as connection:
        return {
            table.name: set(
                connection.execute(sa.select(table).where(table.c.tenant == tenant.dataset_key.tenant))
            )
            for table in tables.data_tables()
            if table not in tables.DERIVED
        }


@pytest.fixture
def filled(tenant):
    put_both(tenant)
    eval_sets.create(tenant, [eval_sets.case("refund")])
    return tenant


@pytest.mark.lengthy
def test_a_stranger_is_asked_to_sign_in_and_then_gets_the_page_that_they_wanted(filled):
    visitor = Visitor(filled.server.api_url)
    assert visitor.get("/", 303).headers["location"] == "/evals"
    for answer in every_page(visitor).values():
        assert (answer.status_code, answer.text) == (303, "")
        assert answer.headers["location"].startswith("/sign-in?next=")

    wanted = "/evals/compare?baseline=old&candidate=new"
    form = visitor.http.get(wanted, follow_redirects=True)
    action = re.search(r'action="(/sign-in[^"]*)"', form.text)[1]
    assert "1 case regressed" in words(visitor.submit(action, key=f" {filled.key}\n"))


@pytest.mark.parametrize("elsewhere", ["https://other.example/evals", "//other.example", "/evals\r\nX: y"])
def test_signing_in_never_leads_to_another_site(tenant, elsewhere):
    assert Visitor(tenant.server.api_url).sign_in(tenant.key, next=elsewhere).headers["location"] == "/evals"


def test_a_key_that_cannot_sign_in_is_told_why_and_never_shown_again(tenant):
    visitor = Visitor(tenant.server.api_url)
    for key, status, why in (
        ("sk-mistyped", 401, "unknown or was revoked"),
        (ADMIN_KEY, 401, "The admin key cannot sign in"),
        (tenant.new_key("logs:write"), 403, "needs the scope evals:read"),
    ):
        answer = visitor.sign_in(key)
        assert answer.status_code == status and why in words(answer) and key not in answer.text
        visitor.get("/evals", 303)


def test_the_cookie_is_new_hidden_from_scripts_and_neither_a_key_nor_stored(tenant):
    visitor = Visitor(tenant.server.api_url)
    form = {"csrf": visitor.csrf, "key": tenant.key}
    before = visitor.http.cookies[COOKIE]
    answer = visitor.http.post("/sign-in", data=form, headers={"X-Forwarded-Proto": "https"})
    cookie, token = answer.headers["set-cookie"], answer.cookies[COOKIE]

    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(cookie.split("; "))
    assert token != before and tenant.key not in cookie and hash_key(tenant.key) not in cookie
    assert tenant.http.get("/whoami", headers=eval_sets.as_key(token)).status_code == 401
    with tenant.server.store.database.read() as connection:
        assert token not in repr(connection.execute(tables.sign_ins.select()).all())


@BOTH_ENGINES
def test_signing_out_and_revoking_the_key_each_end_a_copied_cookie_too(tenant):
    url, accounts = tenant.server.api_url, tenant.server.store.accounts
    for end in (
        lambda own: own.submit("/sign-out"),
        lambda _: accounts.revoke_key(tenant.id, tenant.caller.key_id),
    ):
        own, copy = Visitor(url, tenant.key), Visitor(url)
        copy.http.cookies.set(COOKIE, own.http.cookies[COOKIE])
        copy.get("/evals")
        end(own)
        assert "Your sign-in has ended" in words(copy.http.get("/evals", follow_redirects=True))


@BOTH_ENGINES
def test_a_sign_in_lasts_12_hours_from_its_last_use_and_30_days_at_most(tenant):
    now = [time.time_ns() - 100 * DAY]
    sign_ins, key_hash = SignIns(tenant.server.store.database, lambda: now[0]), hash_key(tenant.key)

    def works_after(token, wait_ns):
        now[0] += wait_ns
        return sign_ins.credentials(token) == [key_hash]

    assert not works_after(sign_ins.start(key_hash), 12 * HOUR + 1)
    token = sign_ins.start(key_hash)
    assert all(works_after(token, 12 * HOUR) for _ in range(60))
    assert not works_after(token, 1)

    sign_ins.start(key_hash)
    own = tables.sign_ins.select().where(tables.sign_ins.c.tenant == tenant.dataset_key.tenant)
    with tenant.server.store.database.read() as connection:
        assert len(connection.execute(own).all()) == 1
    tenant.server.store.accounts.delete_tenant(tenant.id)
    with tenant.server.store.database.read() as connection:
        assert connection.execute(own).all() == []


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_a_sign_in_link_holds_no_key_and_works_once(tenant):
    link = sign_in_link(tenant.server.store, tenant.key, "/evals/runs")
    first, second = Visitor(tenant.server.api_url), Visitor(tenant.server.api_url)
    assert tenant.key not in link
    second.http.cookies.set(COOKIE, re.search(r"token=([^&]+)", link)[1])
    second.get("/evals", 303)

    for _ in range(2):
        assert "No runs yet" in words(first.http.get(link, follow_redirects=True))
    assert "already used" in words(second.http.get(link, follow_redirects=True))


@pytest.mark.lengthy
def test_no_write_works_without_the_forms_token_or_from_another_site(filled, visitor):
    before, others = stored(filled), Visitor(filled.server.api_url, filled.key).csrf
    for csrf, site in (("", "same-origin"), (others, "same-origin"), (visitor.csrf, "same-site")):
        for path in (each.replace("{name}", "golden") for each in routes._POST):
            if (path, site) == ("/sign-out", "same-origin"):
                continue
            for in_header in ({}, {"X-CSRF-Token": csrf}):
                headers = {"Sec-Fetch-Site": site, **in_header}
                answer = visitor.http.post(path, params=NAMES, data={"csrf": csrf}, headers=headers)
                assert answer.status_code == 403 and "out of date" in words(answer), path
    assert stored(filled) == before


@pytest.mark.lengthy
def test_a_read_only_key_sees_every_page_but_no_write_control_and_cannot_write(filled, visitor):
    def forms(someone):
        pages = "".join(answer.raise_for_status().text for answer in every_page(someone).values())
        return set(re.findall(r'method="post" action="([^"?]+)', pages))

    reader = Visitor(filled.server.api_url, filled.new_key("evals:read", "traces:read"))
    # A live check stores nothing.
    assert forms(reader) == {"/evals/live", "/sign-out"} and len(forms(visitor)) > 10
    assert "<dialog" not in reader.get("/evals/evaluators", edit="Correctness").text

    before, csrf = stored(filled), reader.csrf
    fields = {"csrf": csrf, "agent": "triage", "sample": "5"}
    for path in WRITES:
        answer = reader.http.post(path, params=NAMES, data=fields, headers={"X-CSRF-Token": csrf})
        if not path.startswith("/evals/live"):
            assert answer.status_code == 403 and "evals:write" in words(answer), path
    assert stored(filled) == before


@pytest.mark.lengthy
def test_a_key_that_cannot_read_traces_still_gets_its_comparison_and_case(filled):
    pages = every_page(Visitor(filled.server.api_url, filled.new_key("logs:read")))
    refused = {path for path, answer in pages.items() if answer.status_code != 200}
    of_sets = {"/evals/live", "/evals/sets", "/evals/sets/golden", "/evals/sets/golden/export"}
    assert refused == {"/evals/trace", *of_sets}
    assert "skipped the policy" in pages["/evals/compare/case"].text
    assert not any("lookup" in answer.text or "about refund" in answer.text for answer in pages.values())


@pytest.mark.lengthy
def test_the_names_of_one_dataset_find_nothing_in_another(filled, visitor):
    secrets = ("skipped the policy", "about refund", "Correctness</", "triage")
    own = "".join(answer.text for answer in every_page(visitor).values())
    assert all(secret in own for secret in secrets)

    filled.server.store.accounts.create_dataset(filled.id, "staging")
    confined = Visitor(filled.server.api_url, filled.new_key(*DATA_SCOPES, dataset_ids=["staging"]))
    stranger = Visitor(filled.server.api_url, Tenant(filled.server).key)
    for other in (confined, stranger):
        for path, answer in every_page(other).items():
            assert answer.status_code in (200, 404) and not any(each in answer.text for each in secrets), path
    confined.get("/evals/runs", 403, dataset="default")
    assert "why=tenant" in stranger.get("/evals/runs", 303, tenant=filled.id).headers["location"]


def test_tenant_and_dataset_are_in_the_url_so_links_and_writes_stay_where_they_are(filled, visitor):
    other = Tenant(filled.server)
    filled.server.store.accounts.create_dataset(filled.id, "staging")
    visitor.sign_in(other.key)
    assert "No runs yet" in words(visitor.get("/evals/runs"))
    assert f"Look in the tenant {filled.id}" in words(visitor.get("/evals/run", 404, id="new"))
    assert "2 runs" in words(visitor.get("/evals/runs", tenant=filled.id))

    place = {"tenant": filled.id, "dataset": "staging"}
    run = {"agent": "a", "version": "1", "set": "s", "run_id": "staged", "file": "r.csv"}
    visitor.send_file("/evals/upload", "case_id,name,score\nc,E,1", **place, **run)
    page = visitor.get("/evals/run", id="staged", **place)
    in_main = re.findall(r'(?:href|"post" action)="(/evals[^"]*)', page.text.partition("<main")[2])
    assert in_main and all(f"tenant={filled.id}" in link and "dataset=staging" in link for link in in_main)
    assert "Look in the dataset staging" in words(
        visitor.get("/evals/run", 404, id="staged", tenant=filled.id)
    )


@pytest.mark.slow
def test_a_sign_in_at_one_process_works_and_ends_at_another(tmp_path, postgres_url):
    with postgres.database(postgres_url) as url:
        shared = {"database_url": url, "cluster_key": CLUSTER_KEY}
        with (
            ServerProcess(tmp_path / "one.log", data_dir=tmp_path / "one", **shared) as one,
            ServerProcess(tmp_path / "two.log", data_dir=tmp_path / "two", **shared) as two,
        ):
            first, second = (Visitor(server.start().addresses["API"]) for server in (one, two))
            second.http.cookies = first.http.cookies.jar
            second.http.post("/sign-in", data={"csrf": first.csrf, "key": one.key})
            assert "No runs yet" in words(first.get("/evals/runs"))
            first.submit("/sign-out")
            second.get("/evals/runs", 303)
