import json

from support.monitors import fire


def test_an_alert_is_listed_muted_and_accepted(cli, tenant):
    alert = fire(tenant)
    assert "pass rate fell from 90.0% to 40.0% in version v2" in " ".join(cli("alerts", "list").out.split())
    assert "muted until" in cli("monitors", "mute", "--agent", "triage", "--for", "2h").out
    assert json.loads(cli("alerts", "list", "--state", "firing", "--json").out)["alerts"][0]["muted"]
    assert "muted" not in cli("monitors", "unmute", "--agent", "triage").out
    assert "min change 0.1" in cli("monitors", "set", "--evaluator", "Judge", "--min-change", 0.1).out
    assert "accepted by" in cli("alerts", "accept", alert["id"]).out
    assert "firing" not in cli("monitors", "list").out


def test_a_bad_change_exits_2_and_names_its_cause(cli):
    for arguments, cause in (
        (("mute",), "say which monitors"),
        (("mute", "--agent", "a", "--for", "soon"), "not a duration"),
        (("set", "--agent", "a"), "something to change"),
        (("set", "--agent", "a", "--silence", "1s"), "at least 1m"),
        (("set", "--agent", "a", "--off"), "no such monitor"),
    ):
        ended = cli("monitors", *arguments)
        assert ended.code == 2 and cause in ended.err, ended.err
