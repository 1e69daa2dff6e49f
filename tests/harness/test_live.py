"""A live check stays within its bounds, and lets its key go nowhere but to the provider."""

import json
import socket
import threading
import time

import pytest

from signaldb_core.errors import BadData
from signaldb_core.models.live import Credentials, LiveRequest
from signaldb_harness import Case
from signaldb_harness.live import checking
from signaldb_harness.live.provider import SetupFailed
from support.mock_server import HANG_UP, STAY_SILENT, MockServer, Reply, chat
from support.model_provider import KEY, asked, usual

CITY = Case("Capital?", {"must_contain": "Paris"}, id="city")


def check(server, *cases, key=KEY, model="small", **more):
    return checking.check(
        Credentials(f"{server.url}/v1/", key), LiveRequest(model=model, cases=cases, **more)
    )


def test_each_case_gets_the_built_in_checks_that_only_read_its_answer(tmp_path):
    cases = {
        "pass": {"must_contain": "paris", "regex": r"\d+\.$", "similar_to": {"text": "Paris 30"}},
        "fail": {"must_not_contain": "30", "judge": "Polite?"},
        "exact": "Paris, 30.",
        "partly": {"must_contain": "Paris", "command": ["touch", str(tmp_path / "ran")]},
        "local": {"file_exists": [str(tmp_path)]},
        "nothing": None,
    }
    with MockServer(usual) as server:
        found = check(
            server, *(Case(name, each, id=name) for name, each in cases.items()), system="Be brief."
        )
    assert [(each.outcome, each.not_checked) for each in found.cases] == [
        *(("pass", []), ("fail", ["judge"]), ("pass", [])),
        *(("unchecked", ["command"]), ("unchecked", ["file_exists"]), ("unchecked", [])),
    ]
    assert (found.passed, found.tokens, found.cost_usd, list(tmp_path.iterdir())) == (2, 6600, None, [])
    first = server.seen[0]
    assert (first.path, first.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "pass"}]
    assert json.loads(first.body) == {"model": "small", "messages": messages, "max_tokens": 1024}


def test_no_key_header_or_proxy_comes_from_the_environment(monkeypatch):
    with MockServer(usual) as server, MockServer(usual) as proxy:
        for name in ("OPENAI_API_KEY", "SIGNALDB_MODEL_KEY", "OPENAI_ORG_ID"):
            monkeypatch.setenv(name, "the-servers-own")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Secret: the-servers-own")
        for name in ("http_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, proxy.url if name == "http_proxy" else "")
        assert checking.list_models(Credentials(server.url, "")) == ["Large", "small", "text-embedding"]
        assert check(server, CITY, key="").passed == 1
    assert not proxy.seen and not any("Authorization" in each.headers for each in server.seen)
    assert not any("the-servers-own" in str(each.headers) for each in server.seen)


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [(401, KEY, "refused the key"), (404, KEY, "no such model"), (429, "insufficient_quota", "no credit")],
)
def test_a_wrong_setup_costs_one_call_and_is_told_in_our_own_words(status, code, said):
    with MockServer(Reply(status, {"error": {"message": f"Bad key {KEY}", "code": code}})) as server:
        with pytest.raises(SetupFailed, match=said) as raised:
            check(server, CITY, Case("Again?"))
        assert len(server.seen) == 1 and KEY[:8] not in str(raised.value)


def test_a_redirect_is_not_followed():
    with (
        MockServer(usual) as elsewhere,
        MockServer(Reply(307, headers={"Location": elsewhere.url})) as server,
    ):
        with pytest.raises(SetupFailed, match="redirect"):
            check(server, CITY)
        with pytest.raises(SetupFailed, match="redirect"):
            checking.list_models(Credentials(server.url, KEY))
    assert not elsewhere.seen


def test_a_provider_that_is_down_is_named_as_such():
    with socket.socket() as unused, pytest.raises(SetupFailed, match="cannot be reached"):
        unused.bind(("127.0.0.1", 0))
        checking.list_models(Credentials(f"http://127.0.0.1:{unused.getsockname()[1]}", KEY))


def test_an_impossible_count_of_tokens_is_unknown():
    with MockServer(chat("Paris", usage=(10**400, 10**400))) as server:
        found = check(server, CITY)
    assert (found.passed, found.tokens, found.cost_usd) == (1, None, None)


def test_whatever_a_provider_sends_the_key_is_not_in_the_result():
    escaped = "".join(f"\\u{ord(each):04x}" for each in KEY)
    replies = {
        "echo": chat(f"Your key is {KEY}"),
        "escaped": Reply(200, json.dumps(chat("?").body).replace("?", escaped).encode()),
        "cut": chat("", finish_reason=KEY),
        "failing": Reply(500, {"error": {"message": KEY}}),
        "no json": Reply(200, KEY.encode()),
        "huge": chat("x" * 300_000),
        "gone": HANG_UP,
    }
    with MockServer(lambda seen: replies[asked(seen)]) as server:
        found = check(server, *(Case(name, {"must_contain": "REDACTED"}) for name in replies))
    assert [each.outcome for each in found.cases] == ["pass"] * 2 + ["error"] * 5
    assert KEY[:12] not in found.model_dump_json()
    with MockServer(Reply(200, {"data": [{"id": f"of-{KEY}"}, {"id": "small"}]})) as server:
        assert checking.list_models(Credentials(server.url, KEY)) == ["small"]


@pytest.mark.lengthy
def test_calls_are_few_at_once_and_end_together_at_the_deadline():
    with MockServer(usual, STAY_SILENT) as server:
        found = check(server, *(Case(f"{n}?", {"must_contain": "Paris"}) for n in range(10)), seconds=1.5)
    assert len(server.seen) <= 1 + checking.CALLS_AT_ONCE
    assert {each.error for each in found.cases[1:]} == {"no answer within the 1.5 seconds of a live check"}


def test_a_regex_that_would_never_end_is_stopped_and_holds_up_no_other_thread(monkeypatch):
    monkeypatch.setattr(checking, "REGEX_SECONDS", 0.2)
    found = []
    with MockServer(chat("a" * 60 + "!")) as server:
        case = Case("?", {"regex": "^(a+)+$"})
        (thread := threading.Thread(target=lambda: found.append(check(server, case)), daemon=True)).start()
        while thread.is_alive():
            time.sleep(0.01)
    [result] = found[0].cases
    assert result.outcome == "unchecked" and "did not end" in result.checks[0].explanation


def test_a_reasoning_model_gets_its_limit_under_the_name_that_it_wants():
    refusal = Reply(400, {"error": {"param": "max_tokens", "code": "unsupported_parameter"}})
    with MockServer(refusal, chat("Par", finish_reason="length")) as server:
        [case] = check(server, CITY, max_tokens=7).cases
    assert json.loads(server.seen[1].body)["max_completion_tokens"] == 7
    assert (case.outcome, case.cut) == ("fail", True)


@pytest.mark.parametrize(
    ("cases", "more", "said"),
    [
        ([Case(f"{n}?") for n in range(11)], {}, "1 to 10 cases"),
        ([Case("x" * 32_001)], {}, "over 32,000 characters"),
        ([Case("?", {"regex": "a" * 1001})], {}, "regex is over"),
        ([Case([{"role": "user", "content": [{"image_url": {"url": "cat.png"}}]}])], {}, "fetch an address"),
        ([Case("?", {"regex": "("})], {}, "not a valid pattern"),
        ([Case("?", {"regex": f"({KEY}"})], {}, "the key is also in"),
        ([CITY], {"model": KEY}, "the key is also in"),
        ([CITY], {"max_tokens": 4097}, "from 1 to 4,096"),
        ([CITY], {"key": f"{KEY}\nX: 1"}, "copy it again"),
    ],
)
def test_bad_input_is_refused_before_any_call(cases, more, said):
    with MockServer(usual) as server, pytest.raises(BadData, match=said) as raised:
        check(server, *cases, **more)
    assert not server.seen and KEY[:8] not in str(raised.value)
