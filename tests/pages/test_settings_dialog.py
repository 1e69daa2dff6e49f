"""An evaluator's settings: what they would change, and what is refused."""

import pytest
from playwright.sync_api import expect

from signaldb_cli.main import run
from signaldb_client import Client
from signaldb_core.errors import Conflict, Invalid
from signaldb_core.models.evaluators import EvaluatorSettings
from support.browser import in_a_browser

ROWS = [{"case_id": str(score), "name": "Stars", "score": score} for score in range(1, 6)]
ROWS += [{"case_id": "1", "name": "Judge", "score": 0.3, "verdict": "fail"}]


@pytest.fixture
def client(tenant):
    tenant.upload("r", ROWS)
    with Client(tenant.server.api_url, tenant.key) as made:
        yield made


def test_a_preview_counts_the_verdicts_that_would_change_and_saves_nothing(tenant, client, capsys):
    tenant.put([{"name": "Stars", "score": 2.0, "agent": "triage"}])
    found = client.preview_evaluator_settings("Stars", EvaluatorSettings(pass_threshold=4))
    assert [(each.run_id, each.changed, each.new_pass_rate) for each in found.effects] == [
        ("r", 3, 0.4),
        (None, 1, 0),
    ]
    flags = ["--dry-run", "--url", tenant.server.api_url, "--api-key", tenant.key]
    assert run(["evals", "evaluators", "set", "Judge", "--pass-threshold", "0.1", *flags]) == 0
    assert "no effect on 1 of these 1 verdict" in " ".join(capsys.readouterr().err.split())
    assert client.evaluator_settings("Stars") == client.evaluator_settings("Judge") == EvaluatorSettings()


def test_a_threshold_off_the_scale_and_a_change_to_stale_settings_are_refused(client):
    for scale in (None, (1, 5)):
        with pytest.raises(Invalid, match="80"):
            client.set_evaluator_settings("Stars", EvaluatorSettings(pass_threshold=80, scale=scale))
    limit = EvaluatorSettings(pass_threshold=80, direction="lower")
    for _ in range(2):
        client.set_evaluator_settings("Stars", limit, replaces=EvaluatorSettings())
    with pytest.raises(Conflict):
        client.set_evaluator_settings("Stars", EvaluatorSettings(min_change=1), replaces=EvaluatorSettings())
    assert client.evaluator_settings("Stars") == limit


@in_a_browser
def test_the_dialog_shows_what_would_change_and_loses_nobodys_change(browser, client):
    page, dialog = browser.page, browser.page.get_by_role("dialog")
    page.goto("/evals/evaluators?edit=Judge")
    dialog.get_by_label("Pass threshold").fill("0.1")
    expect(dialog).to_contain_text("would change no verdict")
    expect(dialog).to_contain_text("The threshold has no effect on 1")

    page.goto("/evals/evaluators?edit=Stars")
    dialog.get_by_label("Pass threshold").fill("80")
    dialog.get_by_role("button", name="Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("far beyond the evaluator's scores, 1 to 5")
    dialog.get_by_label("Pass threshold").fill("4")
    expect(dialog.get_by_role("region")).to_contain_text("3 of 5100.0% → 40.0%")

    client.set_evaluator_settings("Stars", EvaluatorSettings(min_change=1))
    dialog.get_by_role("button", name="Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Someone changed this evaluator's settings")
    assert client.evaluator_settings("Stars") == EvaluatorSettings(min_change=1)
