"""A file counts once, however often it is chosen, retried or cancelled."""

import pytest
from playwright.sync_api import expect

from signaldb_client import Client
from signaldb_query.operations.runs import cancelling, uploads
from support.browser import choose_file, in_a_browser
from support.visitor import words

FILE = "case_id,name,score\na,Correctness,1\nb,Correctness,0\n"
RUN = {"agent": "triage", "version": "1", "set": "golden"}


def stored(tenant):
    return [(run["version"], run["results"]) for run in tenant.get("/evals/runs")["runs"]]


def test_without_a_run_id_a_file_joins_the_run_that_holds_it(tenant, visitor):
    with Client(tenant.server.api_url, tenant.key) as client:
        assert not client.upload(FILE.encode(), run_id="ci-7", **RUN).warnings
        again = client.upload(FILE.encode(), **RUN)
        assert again.run_id == "ci-7" and "stored already" in again.warnings[0]
        other = [client.upload(FILE.encode(), **RUN | {"version": "2"}).run_id for _ in range(2)]
        assert other[0] == other[1] != "ci-7"
        client.upload(FILE.encode(), run_id="on-purpose", **RUN)
    page = visitor.send_file("/evals/upload", FILE, file="r.csv", run_id="fresh", **RUN)
    assert "Nothing was added" in page.text
    assert stored(tenant) == [("1", 2), ("2", 2), ("1", 2)]


def test_a_retry_with_a_corrected_version_is_not_added_to_the_first_attempt(tenant):
    answers = [
        tenant.http.post("/evals/results", params=RUN | {"run_id": "r", "format": "csv"} | more, content=FILE)
        for more in ({}, {"version": "2"})
    ]
    assert [each.status_code for each in answers] == [201, 409] and stored(tenant) == [("1", 2)]


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_a_cancel_holds_however_far_the_upload_has_come(tenant, visitor, monkeypatch):
    def upload(run_id):
        return words(visitor.send_file("/evals/upload", FILE, file="r.csv", run_id=run_id, **RUN))

    def cancel(run_id):
        assert visitor.submit("/evals/upload/undo", run_id=run_id).status_code == 204

    cancel("early")
    assert "was cancelled" in upload("early")
    # Just after the upload has looked, and before it hands its results over.
    monkeypatch.setattr(uploads, "refuse_if_cancelled", cancelling.cancel_upload)
    upload("between")
    assert stored(tenant) == []


@in_a_browser
def test_the_dialog_stores_a_file_once_through_a_cancel_a_lost_answer_and_a_second_choice(browser, tenant):
    page, held, upload = browser.page, [], "**/evals/upload?*"
    page.route(upload, lambda route: held.append(route), times=1)
    dialog = choose_file(page, FILE)
    send = dialog.get_by_role("button", name="Upload", exact=True)
    with page.expect_request(upload):
        send.click()
    dialog.get_by_role("button", name="Cancel").click()
    expect(dialog).to_contain_text("Cancelling")
    held[0].continue_()
    expect(dialog).to_be_hidden()
    assert stored(tenant) == []

    def lose_the_answer(route):
        tenant.http.post(route.request.url, content=FILE, headers=route.request.all_headers())
        route.abort()

    page.route(upload, lose_the_answer, times=1)
    choose_file(page, FILE, version="typo")
    send.click()
    expect(dialog.get_by_role("alert")).to_contain_text("could not be reached")
    assert stored(tenant) == [("typo", 2)]
    dialog.get_by_label("Version").fill("2")
    send.click()
    expect(dialog).to_contain_text("Stored 2 rows")
    assert stored(tenant) == [("2", 2)]

    page.reload()
    choose_file(page, FILE, version="2")
    expect(dialog).to_contain_text("This file is stored already")
    send.click()
    expect(dialog).to_contain_text("Nothing was added")
    assert stored(tenant) == [("2", 2)]
