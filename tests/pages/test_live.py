"""The live check's page: who has it, where a key goes, and that it is kept nowhere."""

import base64
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import pytest
from pydantic import ValidationError

from signaldb_core.models.live import FIRST_CASES, PROVIDERS
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from support import eval_sets
from support.browser import PHONE, Browser
from support.mock_server import MockServer, Reply, chat
from support.model_provider import KEY, PROVIDER, asked, usual
from support.queries import document
from support.servers import ANY_PORTS, ServerProcess, eventually
from support.tenant import Tenant
from support.visitor import Visitor, words

TYPED = {"provider": "mock", "key": KEY, "model": "small", "input1": "Capital?", "expected1": "Paris"}
CASES = [{"id": "city", "input": "<b>Capital?</b>", "expected": {"must_contain": "Hush-answer"}}]


@pytest.fixture
def seen(monkeypatch):
    monkeypatch.setattr(PROVIDER, "seen", requests := [])
    return requests


@pytest.mark.parametrize(
    ("settings", "is_on"),
    [
        ({}, True),
        ({"host": "::1", "public_url": "http://localhost:3000"}, True),
        ({"host": "0.0.0.0"}, False),
        ({"public_url": "https://evals.example.com"}, False),
        ({"live": {"enabled": False}}, False),
        ({"host": "0.0.0.0", "live": {"enabled": True}}, True),
    ],
)
def test_it_is_on_only_on_loopback_or_by_the_operators_word(settings, is_on):
    assert Settings(**settings).live_endpoints == (PROVIDERS if is_on else {})


def test_the_operator_names_the_endpoints():
    found = Settings(live={"endpoints": "gemini, Our vLLM=http://vllm.test:8000/v1"}).live_endpoints
    assert found == {"gemini": PROVIDERS["gemini"], "Our vLLM": "http://vllm.test:8000/v1"}
    for wrong in (
        "mistral",
        "http://vllm.test/v1",
        "a=ftp://b",
        "a=https://u:p@b",
        "a=http://b:x",
        "a=http://b?k",
    ):
        with pytest.raises(ValidationError, match="write each like"):
            Settings(live={"endpoints": wrong})


@pytest.mark.lengthy
def test_when_it_is_off_nothing_leads_there_and_nothing_is_sent(tmp_path):
    with MockServer(usual) as provider:
        live = {"enabled": False, "endpoints": [f"mock={provider.url}"]}
        with Server(Settings(data_dir=tmp_path, live=live, **ANY_PORTS)) as server:
            visitor = Visitor(server.api_url, Tenant(server).key)
            assert "/evals/live" not in visitor.get("/evals/sets").text
            assert "is off on this server" in words(visitor.get("/evals/live", 404))
            for path in ("/evals/live", "/evals/live/models"):
                assert visitor.submit(path, **TYPED).status_code == 404
    assert not provider.seen


def test_typed_cases_and_a_stored_set_are_checked_and_not_stored(visitor, tenant, seen):
    eval_sets.create(tenant, CASES)
    assert "/evals/live?" in visitor.get("/evals/sets").text
    assert "Large small text-embedding" in words(visitor.submit("/evals/live/models", **TYPED))
    more = {"input2": "JSON?", "check2": "json_fields", "expected2": "a, b", "input4": "Anything?"}
    said = words(visitor.submit("/evals/live", **TYPED, **more))
    assert "small passed 1 of 3 cases" in said and "not JSON" in said and "expects nothing" in said
    answer = visitor.submit("/evals/live", **TYPED, set="golden")
    assert "&lt;b&gt;Capital?" in answer.text and 'lacks "Hush-answer"' in words(answer)
    assert {each.headers["Authorization"] for each in seen} == {f"Bearer {KEY}"}
    assert tenant.get("/evals/runs")["runs"] == []


def test_a_set_that_hides_its_references_is_not_run_for_a_viewer(tenant, visitor, seen):
    eval_sets.create(tenant, CASES, hide_references=True)
    viewer = Visitor(tenant.server.api_url, tenant.new_key("evals:read"))
    answer = viewer.submit("/evals/live", **TYPED, set="golden")
    assert (answer.status_code, seen) == (403, []) and "Hush-answer" not in answer.text
    assert "Hush-answer" in visitor.submit("/evals/live", **TYPED, set="golden").text


@pytest.mark.parametrize("field", ["provider", "model", "set", "system", "max_tokens", "check1", "expected1"])
def test_a_key_in_the_wrong_field_is_not_echoed(visitor, seen, field):
    answer = visitor.submit("/evals/live", **TYPED | {field: KEY})
    assert (answer.status_code, seen) == (400, []) and KEY[:12] not in answer.text


def test_a_visitor_chooses_neither_an_address_nor_another_check(visitor, seen):
    with MockServer(usual) as other:
        assert "must be one of mock" in words(
            visitor.submit("/evals/live", **TYPED | {"provider": other.url})
        )
        assert visitor.submit("/evals/live", **TYPED, check1="command").status_code == 400
    assert seen == other.seen == []


def test_checks_that_wait_for_their_model_hold_up_none_of_the_tenants_reads(
    visitor, tenant, seen, monkeypatch
):
    go_on = threading.Event()
    monkeypatch.setattr(PROVIDER, "reply", lambda request: go_on.wait(60) and usual(request))
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(visitor.submit, "/evals/live", **TYPED) for _ in range(2)]  # All of its turns.
        try:
            eventually(lambda: len(seen) == 2)
            assert tenant.get("/evals/runs")["runs"] == [] and not any(each.done() for each in waiting)
        finally:
            go_on.set()
        assert all("passed 1 of 1" in words(each.result()) for each in waiting)


def careless(request):
    """Quotes the key wherever it can."""
    key = request.headers.get("Authorization", "").removeprefix("Bearer ")
    error = {"error": {"message": f"Incorrect API key: {key}", "code": key}}
    if key != KEY:
        return Reply(401, error, {"X-Key": key})
    if request.method == "GET":
        return usual(request)
    if "17" in asked(request):
        return Reply(500, error, {"X-Key": key})
    return chat(f"Paris. Your key is {key}")


@pytest.mark.slow
def test_after_live_checks_in_a_browser_the_key_is_in_no_file_log_span_or_page(chromium, tmp_path):
    from playwright.sync_api import expect

    kept, wrong_key = [], KEY + "-revoked"
    with (
        MockServer(careless) as provider,
        ServerProcess(tmp_path / "log", data_dir=tmp_path / "data", log_level="debug") as server,
    ):
        server.settings["live__endpoints"] = f"mock={provider.url}/v1,other={provider.url}/v2"
        url = server.start().addresses["API"]
        browser = Browser(chromium, url)
        page, key = browser.page, browser.page.get_by_label("Provider's key")
        answers = []
        page.on("response", answers.append)
        browser.sign_in(server.key, "/evals/sets")
        browser.follow("link", "Live check")

        def note_page():
            expect(key).to_have_value("")
            stores = "JSON.stringify([{...localStorage}, {...sessionStorage}, history.state, location.href])"
            kept.extend(
                [page.content(), page.evaluate(stores), str(browser.context.storage_state(indexed_db=True))]
            )

        key.fill(wrong_key)
        key.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("refused the key")
        note_page()

        key.fill(KEY)
        page.get_by_label("Provider", exact=False).first.select_option("other")
        expect(key).to_have_value("")
        key.fill(KEY)
        page.get_by_role("button", name="List models").click()
        page.locator("[name=model]").select_option("small")
        page.get_by_role("button", name="Add a case").click()
        page.get_by_label("Input of case 4").fill("Where is the Louvre?")
        page.get_by_label("Check of case 4").select_option("regex")
        page.get_by_label("Expected in case 4").fill("^Par+is")
        page.get_by_role("button", name="Run the check").click()
        expect(page.get_by_role("heading", name="small passed 2 of 4 cases")).to_be_visible()
        expect(page.get_by_role("table")).to_contain_text("Your key is [REDACTED:secret]")
        expect(page.get_by_role("table")).to_contain_text("The provider failed (500)")
        note_page()
        faults = browser.faults()
        page.set_viewport_size(PHONE)
        faults += browser.faults()

        key.fill(wrong_key)
        page.get_by_role("button", name="Run the check").click()
        expect(page.get_by_role("alert")).to_contain_text("refused the key")
        note_page()
        assert faults == browser.errors == []
        kept += [f"{each.url} {each.all_headers()}" for each in answers]
        kept += [each.text() for each in answers if each.request.method == "POST" and "/live" in each.url]
        browser.context.close()

        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {server.key}"}) as http:
            kept += [http.get(path).raise_for_status().text for path in ("/metrics", "/api/v1/audit")]
            for source in ("traces", "logs"):  # The database compresses its texts, so it is asked too.
                query = document(source=source)
                assert http.post("/api/v1/query", json=query).raise_for_status().json().get("rows", []) == []
        files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert server.stop() == 0
    files += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]

    sent = {each.headers["Authorization"] for each in provider.seen}
    assert sent == {f"Bearer {KEY}", f"Bearer {wrong_key}"} and len(files) >= 6
    assert not any(KEY[:12] in each.path for each in provider.seen)
    everything = b"\n".join([*files, *(each.encode() for each in kept)])
    for form in (KEY[:12], KEY[-12:], quote(KEY, safe=""), base64.b64encode(KEY[:12].encode()).decode()):
        assert form.encode() not in everything


@pytest.mark.slow
@pytest.mark.skipif(
    not os.environ.get("SIGNALDB_TEST_MODEL_URL"),
    reason="set SIGNALDB_TEST_MODEL_URL to a chat model on loopback, like http://127.0.0.1:8080/v1",
)
def test_a_real_model_on_this_machine_answers_the_first_cases(chromium, tmp_path):
    from playwright.sync_api import expect

    endpoint = os.environ["SIGNALDB_TEST_MODEL_URL"]
    assert httpx.URL(endpoint).host in ("127.0.0.1", "localhost", "::1")
    with Server(Settings(data_dir=tmp_path, live={"endpoints": f"local={endpoint}"}, **ANY_PORTS)) as server:
        browser = Browser(chromium, server.api_url)
        page = browser.page
        browser.sign_in(Tenant(server).key, "/evals/live")
        page.get_by_label("Provider's key").fill(KEY)
        page.get_by_role("button", name="List models").click()
        expect(page.locator("[name=model]")).not_to_have_value("")
        page.get_by_label("Tokens for each answer").fill("24")
        page.get_by_role("button", name="Run the check").click()
        expect(page.locator("tbody tr")).to_have_count(3)
        print(page.locator(".answers").inner_text())
        for row, term in zip(page.locator("tbody tr").all(), FIRST_CASES.values(), strict=True):
            answer = row.locator("[data-label=Answer]").inner_text()
            assert row.locator(".badge").inner_text() == (
                "Pass" if term.lower() in answer.lower() else "Fail"
            )
        assert "Paris" in page.locator("[data-label=Answer]").first.inner_text() and KEY not in page.content()
        browser.context.close()
