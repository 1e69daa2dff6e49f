"""Signing in through an OpenID Connect provider."""

import json
import logging
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey
from pydantic import ValidationError

from signaldb_core.errors import Conflict, Unauthorized, Unavailable
from signaldb_core.models.accounts import NewPersonalKey, NewTenant
from signaldb_core.models.members import NewInvitation
from signaldb_query.auth.oidc import Provider
from signaldb_query.auth.sso_rules import SingleSignOn
from signaldb_server.process import Server
from signaldb_server.settings import OidcSettings, Settings
from signaldb_store import Authenticator
from signaldb_store.accounts.members import Identity
from support.providers import (
    CLIENT_ID,
    CLIENT_SECRET,
    MockProvider,
    real_provider,
    signed,
    signing_key,
    unpadded,
)
from support.visitor import Visitor, words

RULES = [
    "group:ml-team=default:editor",
    "domain:Staff.example=default:viewer",
    "email:boss@staff.example=default:admin",
    "group:cn=ops,ou=groups=other:reviewer",
    "group:ml-team=no-such-tenant:admin",
]
_people = count()


@contextmanager
def serving(folder, issuer, database_url=None):
    oidc = OidcSettings(
        issuer=issuer, client_id=CLIENT_ID, client_secret=CLIENT_SECRET, name="Acme ID", rules=RULES
    )
    ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}
    with Server(Settings(data_dir=folder, database_url=database_url, oidc=oidc, **ports)) as server:
        server.store.accounts.create_tenant(NewTenant(id="other", name="Other"))
        yield server


@pytest.fixture(scope="module")
def provider():
    with MockProvider() as made:
        yield made


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sso"), provider.url) as made:
        yield made


class Person:
    """Has a browser, and claims that no other test's person has."""

    def __init__(self, server, provider, **claims):
        name = f"p{next(_people)}"
        usual = {"sub": name, "email": f"{name}@example.com", "email_verified": True, "groups": ["ml-team"]}
        self.claims, self.browser = usual | claims, Visitor(server.api_url)
        self.provider, self.accounts = provider, server.store.accounts

    def way_back(self, then=None, **changes):
        sent = self.browser.get("/sign-in/sso", 303, next=then).headers["location"]
        return self.provider.answer(sent, **self.claims | changes)

    def sign_in(self, then=None, **changes):
        return self.browser.http.get(self.way_back(then, **changes))

    def member(self, tenant="default"):
        return next(
            (each for each in self.accounts.members(tenant) if each.email == self.claims["email"]), None
        )


@pytest.fixture
def person(server, provider):
    return Person(server, provider)


def unsigned(claims):
    return (
        ".".join(unpadded(json.dumps(part).encode()) for part in ({"alg": "none", "kid": "1"}, claims)) + "."
    )


def by_shared_secret(claims):
    return jwt.encode({"alg": "HS256", "kid": "1"}, claims, OctKey.import_key(CLIENT_SECRET))


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"iss": "https://other.example"}, "iss"),
        ({"aud": "another-client"}, "aud"),
        ({"aud": ["another-client", CLIENT_ID], "azp": "another-client"}, "azp"),
        ({"nonce": "another"}, "nonce"),
        ({"nonce": None}, "nonce"),
        ({"exp": int(time.time()) - 120}, "expired"),
        ({"exp": None}, "exp"),
        ({"sub": None}, "sub"),
        ({"sign": lambda claims: signed(claims, signing_key("forged"))}, "signature"),
        ({"sign": unsigned}, "refused"),
        ({"sign": by_shared_secret}, "refused"),
        ({"sign": lambda _: "not a token"}, "refused"),
        ({"email_verified": False}, "not verified"),
        ({"email_verified": "false"}, "not verified"),
        ({"email_verified": None}, "not verified"),
        ({"email_verified": None, "userinfo": {"email_verified": True}}, "not verified"),
        ({"groups": None, "userinfo": {"sub": "another", "groups": ["ml-team"]}}, "sub does not match"),
        ({"email": "a@staff.example@evil.example"}, "is not one"),
    ],
)
def test_a_faulty_answer_signs_nobody_in(person, fault, said):
    answer = person.sign_in(**fault)
    assert answer.status_code == 401 and said in words(answer), words(answer)
    person.browser.get("/evals", 303)
    assert person.member() is None


@pytest.mark.lengthy
def test_a_person_gets_the_highest_role_of_their_rules_in_each_tenant_and_without_a_rule_none(
    server, provider
):
    def roles(**claims):
        person = Person(server, provider, **claims)
        status = person.sign_in().status_code
        found = [person.member(tenant) for tenant in ("default", "other")]
        assert status == (303 if any(found) else 403)
        return [each and each.role for each in found]

    assert roles(email="a@staff.example", groups=[]) == ["viewer", None]
    assert roles(email="b@staff.example", groups=["cn=ops,ou=groups", "ml-team"]) == ["editor", "reviewer"]
    assert roles(email="boss@staff.example") == ["admin", None]
    assert roles(groups=None, userinfo={"groups": "ml-team"}) == ["editor", None]
    for email in ("c@evil-staff.example", "c@staff.example.evil.example", "c@\u017ftaff.example"):
        assert roles(email=email, groups=["ml-team-2", "ML-TEAM", {}]) == [None, None]


def test_an_answer_works_once_and_only_in_the_browser_that_asked(person, server, provider, caplog):
    caplog.set_level(logging.INFO, "signaldb_query")
    back, victim = person.way_back(), Person(server, provider)
    assert "not begun in this browser" in words(victim.browser.http.get(back))
    own_state = victim.way_back().params["state"]
    stolen = person.way_back().copy_set_param("state", own_state)
    assert "invalid_grant" in words(victim.browser.http.get(stolen))
    victim.browser.get("/evals", 303)
    assert "another issuer" in words(person.browser.http.get(person.way_back().copy_add_param("iss", "x")))

    back = person.way_back()
    assert [person.browser.http.get(back).status_code for _ in range(2)] == [303, 401]
    assert stolen.params["code"] not in repr(
        [vars(each) for each in caplog.records if "signaldb" in each.name]
    )


def test_it_leads_on_to_the_wanted_page_and_never_to_another_site(person):
    wanted = "/evals/compare?baseline=a%3Bb&candidate=c.d"
    assert person.sign_in(wanted).headers["location"] == wanted
    for elsewhere in ("//other.example", "https://other.example/evals", "/\\other.example", "/evals\r\nX: y"):
        assert person.sign_in(elsewhere).headers["location"] == "/evals"


def test_a_person_is_their_subject_and_never_their_address(person, server, provider):
    invited, _ = person.accounts.invite("default", NewInvitation(email="owner@example.com", role="admin"))
    person.sign_in()
    first = person.member()
    person.claims["email"] = "owner@example.com"
    person.sign_in()
    Person(server, provider, email="owner@example.com").sign_in()
    namesakes = {
        each.id: each.role for each in person.accounts.members("default") if each.email == invited.email
    }
    assert (len(namesakes), namesakes[first.id], namesakes[invited.id]) == (3, "editor", "admin")
    assert "owner@example.com · editor" in words(person.browser.get("/evals"))


def test_a_removed_member_stays_out_until_restored(person, server, provider):
    person.sign_in()
    member = person.member()
    with pytest.raises(Conflict, match="rules for single sign-on"):
        person.accounts.change_role("default", member.id, "admin")
    person.accounts.remove_member("default", member.id)
    person.browser.get("/evals", 303)
    assert person.sign_in(email="renamed@example.com").status_code == 403
    assert Person(server, provider, email=member.email).sign_in().status_code == 403
    person.accounts.restore_member("default", member.id)
    assert person.sign_in().status_code == 303 and person.member().id == member.id


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_leaving_the_group_ends_a_members_keys_and_so_does_staying_away(tenant):
    store, later = tenant.server.store, time.time_ns() * 2
    person = Identity(issuer="https://id.example", subject=tenant.id, email="ana@example.com")
    [member] = store.accounts.admit(person, {tenant.id: "admin"}, later)
    key = store.accounts.create_key(tenant.id, NewPersonalKey(), owner=member.id).key

    def role():
        return Authenticator(store.accounts).authenticate(f"Bearer {key}", None, None).role

    assert store.accounts.admit(replace(person, issuer="https://other.example"), {}, later) == []
    store.accounts.admit(person, {tenant.id: "admin"}, time.time_ns())
    with pytest.raises(Unauthorized, match="signed in through single sign-on"):
        role()
    store.accounts.admit(person, {tenant.id: "viewer"}, later)
    assert role() == "viewer"
    assert store.accounts.admit(person, {}, later) == []
    store.accounts.admit(person, {tenant.id: "viewer"}, later)
    with pytest.raises(Unauthorized, match="revoked"):
        role()
    told = [each["action"] for each in tenant.get("/audit", action="member")["entries"]]
    assert told == ["member.lapse", "member.change", "member.join"]


@pytest.mark.parametrize(
    ("change", "error"),
    [({"issuer": "https://other.example"}, Unauthorized), ({"jwks_uri": None}, Unavailable)],
)
def test_a_discovery_document_must_be_the_issuers_own_and_whole(change, error):
    with MockProvider() as provider, pytest.raises(error):
        provider.discovery |= change
        settings = SingleSignOn(**dict(OidcSettings(issuer=provider.url, client_id=CLIENT_ID)))
        Provider(settings).sign_in_url("attempt", "http://127.0.0.1/back")


@pytest.mark.parametrize(
    "wrong",
    [
        {"issuer": "http://login.example.com"},
        {"issuer": "http://127.0.0.1.example.com"},
        {"client_id": None},
        *(
            {"rules": rule}
            for rule in ("domain:*=t:viewer", "domain:@a.com=t:viewer", "group:g=t:owner", "g=t:admin")
        ),
    ],
)
def test_unsafe_or_unclear_settings_are_refused(wrong):
    OidcSettings(
        **(right := {"issuer": "https://login.example.com", "client_id": "c", "rules": "group:g=t:admin"})
    )
    with pytest.raises(ValidationError):
        OidcSettings(**right | wrong)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_a_browser_signs_in_through_a_real_provider(chromium, tmp_path, database_url):
    from playwright.sync_api import expect

    from support.browser import Browser

    with real_provider() as (issuer, register), serving(tmp_path, issuer, database_url) as server:
        register(f"{server.api_url}/sign-in/sso/callback")
        for name, shown in (
            ("unverified", "not verified"),
            ("outsider", "has no access"),
            ("ana", "No runs yet"),
        ):
            browser = Browser(chromium, server.api_url)
            browser.page.goto("/evals/runs")
            browser.follow("link", "Sign in with Acme ID")
            browser.page.locator("[name=login]").fill(name)
            browser.page.locator("[name=password]").fill("any")
            browser.follow("button", "Sign-in")
            browser.follow("button", "Continue")
            expect(browser.page.locator("main")).to_contain_text(shown)
            expect(browser.page.locator("#account")).to_have_count(int(name == "ana"))
            browser.context.close()
        [member] = server.store.accounts.members("default")
        assert (member.email, member.role, member.status) == ("ana@example.com", "editor", "active")
