"""How a run looks once it has arrived."""

from playwright.sync_api import expect

from signaldb_core.models.runs import Run
from signaldb_core.present.run_states import gaps_of, state_of
from support.browser import in_a_browser

PASSED = {"case_id": "a", "name": "Correctness", "score": 1.0}


def put_runs(tenant):
    tenant.upload("clean", [PASSED])
    tenant.upload("crashed", [PASSED, {"case_id": "b", "task_error": "boom"}])
    tenant.put([PASSED | {"run_id": "sending", "source": "log"}])


def test_an_upload_is_finished_at_once_while_its_status_keeps_its_meaning(tenant):
    def states():
        runs = map(Run.model_validate, tenant.get("/evals/runs")["runs"])
        return {run.run_id: (run.status, state_of(run)) for run in runs}

    put_runs(tenant)
    assert states() == {
        "clean": ("running", "complete"),
        "crashed": ("running", "crashes"),
        "sending": ("running", "running"),
    }
    tenant.http.post("/evals/run/close", params={"id": "clean"})
    assert states()["clean"] == ("partial", "complete")
    rejected = Run.model_validate(tenant.get("/evals/run", id="clean") | {"errors": 1, "rejected": 1})
    assert state_of(rejected) == "incomplete" and "1 result rejected at ingest" in gaps_of(rejected)


@in_a_browser
def test_a_clean_upload_looks_finished_and_unlike_a_run_with_crashes(browser, tenant):
    put_runs(tenant)
    browser.page.reload()
    for run_id, tone, word in (
        ("clean", "good", "Complete"),
        ("crashed", "bad", "Crashes"),
        ("sending", "accent", "Running"),
    ):
        expect(browser.page.get_by_role("row", name=run_id).locator(f".badge.{tone}")).to_have_text(word)
