"""What the upload dialog tells a person to do works as told."""

import os
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from support.browser import choose_file, in_a_browser
from support.moved_runs import more_toxic, put_pair
from support.visitor import words

WIDE = "question,tone\nCafé?,1\n".encode("cp1252")


def test_advice_names_the_dialogs_fields_and_no_flag(visitor):
    for fields, advice in (({}, "the field Encoding"), ({"encoding": "cp1252"}, "Case column")):
        said = words(visitor.send_file("/evals/upload/preview", WIDE, file="wide.csv", **fields))
        assert advice in said and "--" not in said


def test_no_message_of_the_dialog_the_api_or_compare_names_a_flag(tenant, visitor):
    graded = "case_id,name,score\na,Tone,1\nb,Tone,5\n"
    said = words(visitor.send_file("/evals/upload/preview", graded, file="r.csv"))
    assert "give Tone these settings on Evaluators: Direction higher; Scores from" in said
    said += words(visitor.send_file("/evals/upload", graded, file="r.csv", agent=" ", version="1", set="s"))
    assert "give the field Agent" in said
    said += tenant.http.post("/evals/results", params={"format": "csv", "dry_run": True}, content=WIDE).text
    assert "the parameter `encoding`" in said
    put_pair(tenant, more_toxic())
    said += words(visitor.get("/evals/compare", baseline="old", candidate="new"))
    assert "give Toxicity these settings on Evaluators: Direction lower." in said and "--" not in said


@in_a_browser
def test_advice_opens_its_fields_and_the_snippets_work_as_pasted(browser, tenant, tmp_path):
    tenant.server.store.accounts.create_dataset(tenant.id, "staging")
    browser.page.goto("/evals/runs?dataset=staging")
    dialog = choose_file(browser.page, WIDE)
    expect(dialog.get_by_role("alert")).to_contain_text("the field Encoding")
    dialog.get_by_label("Encoding").fill("cp1252")
    expect(dialog.get_by_role("alert")).to_contain_text("Case column")

    (tmp_path / "results.jsonl").write_text('{"case_id": "a", "name": "Tone", "score": 1}')
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for tab, command in (("CLI / CI", ["bash", "-ec"]), ("Send over OTLP", [sys.executable, "-c"])):
        dialog.get_by_role("tab", name=tab).click()
        snippet = dialog.get_by_role("tabpanel").locator("pre").text_content().replace("YOUR_KEY", tenant.key)
        subprocess.run([*command, snippet], cwd=tmp_path, env=environment, check=True)
    assert tenant.http.get("/evals/runs", headers={"X-Dataset-ID": "staging"}).json()["total_runs"] == 2
