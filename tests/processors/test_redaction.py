import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.limits import MAX_VALUE_BYTES
from signaldb_core.models.processors import MAX_FIELDS
from signaldb_core.redaction.redactor import Redactor
from signaldb_core.text import CUT_MARK, cut
from support.quick_forms import examples

REDACTOR = Redactor(fields=["full_name", "größe", "address", "name"])
# Put together here, so that a scanner of repositories does not take them for real ones.
SECRETS = {
    "sk-" + "proj-Ab3_dEf6GhI9jKl2MnO5": "api_key",
    "sk-" + "ant-api03-" + "x7" * 20: "api_key",
    "AKIA" + "Q2W3E4R5T6Y7U8I9": "api_key",
    "ghp_" + "a1B2" * 9: "api_key",
    "xoxb-" + "1234-5678-abcdefgh": "api_key",
    "AIza" + "Sy" * 17 + "x": "api_key",
    "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl": "token",
    "ana.o'neil+tag@mail.example.co.uk": "email",
    "jürgen@bücher.example": "email",
    "ana%40example.com": "email",
    "4111111111111111": "card",
    "4111 1111 1111 1111": "card",
    "5555-5555-5555-4444": "card",
    "4111\u202f1111\u202f1111\u202f1111": "card",
    "3782 822463 10005": "card",
    "123-45-6789": "ssn",
}


@pytest.mark.parametrize(("secret", "kind"), SECRETS.items())
def test_a_secret_becomes_a_mark_and_its_surroundings_stay(secret, kind):
    for around in ("{}", "see {}.", "('{}')", "a={}&b", "\\n{}\\n", "連絡{}まで", "{0},{0}", "x {0} {0}\n"):
        assert REDACTOR.text(around.format(secret)) == around.format(f"[REDACTED:{kind}]")
    for around in ("\x1b[1;32m{}\x1b[0m", "\\u001b[32m{}"):
        assert REDACTOR.text(around.format(secret)) == around.format(f"[REDACTED:{kind}]")
    others = Redactor(kinds=set(SECRETS.values()) - {kind})
    assert others.text(secret) == secret


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("curl -H 'X: bearer a1b2c3d4e5==' x", "curl -H 'X: bearer [REDACTED:token]' x"),
        ("Authorization: Basic dXNlcjpwdw==\nHost: a", "Authorization: [REDACTED]\nHost: a"),
        ("postgres://app:p@ss@db/x", "postgres://app:[REDACTED:password]@db/x"),
        ("DB_PASSWORD=hunter2 PORT=1", "DB_PASSWORD=[REDACTED] PORT=1"),
        ("{'fullName': 'Ana O\\'N', 'age': 3}", "{'fullName': '[REDACTED]', 'age': 3}"),
        ("{'address': {'a': ['}']}, 'b': 1}", "{'address': [REDACTED], 'b': 1}"),
        ('sent {\\"password\\": \\"a b\\"} twice', 'sent {\\"password\\": \\"[REDACTED]\\"} twice'),
        ("smtp://me@example.com:hunter2@mail", "smtp://[REDACTED:email]:[REDACTED:password]@mail"),
        ("Bearer 12|a1b2c3d4e5%2Bf:g6 x", "Bearer [REDACTED:token] x"),
        ("key%3dsk-" + "a1" * 10, "key%3d[REDACTED:api_key]"),
        ("{'password': b'hunter2', 'a': 1}", "{'password': b'[REDACTED]', 'a': 1}"),
        ("U(password=Secret('a)b'), age=3)", "U(password=[REDACTED], age=3)"),
        ("U(address=Address(no=5, street='Elm'), age=3)", "U(address=[REDACTED], age=3)"),
        ("{'address': ('Elm', 5), 'b': 1}", "{'address': [REDACTED], 'b': 1}"),
        ("address: (5) Elm Street\nb: 1", "address: [REDACTED]\nb: 1"),
        ("address=+1 555 123-4567 b=1", "address=[REDACTED] b=1"),
        ('{"password" => "hunter2"}', '{"password" => "[REDACTED]"}'),
        ('got {"password":\n  "hunter2"}', 'got {"password":\n  "[REDACTED]"}'),
        ('Cookie: a="b"; id=hunter2\nHost: a', "Cookie: [REDACTED]\nHost: a"),
        ("Full name: Ana O'Neil\nAge: 3", "Full name: [REDACTED]\nAge: 3"),
        ("**Address**: Elm\n**Name:** Ana", "**Address**: [REDACTED]\n**Name:** [REDACTED]"),
        ('{"API Key": "hunter2"}', '{"API Key": "[REDACTED]"}'),
        ("<u><password>hunter2</password> a</u>", "<u><password>[REDACTED]</password> a</u>"),
        ("\x1b[36mname\x1b[0m=\x1b[35m'Ana N'", "\x1b[36mname\x1b[0m=\x1b[35m'[REDACTED]'"),
        ('{"password": "cut sho', '{"password": "[REDACTED]'),
        ('{"a": "ana@example.com", "a": 1}', '{"a": "[REDACTED:email]", "a": 1}'),
        ('["ana\\u0040example.com"]', '["[REDACTED:email]"]'),
        ('{"card": 4111111111111111}', '{"card": "[REDACTED:card]"}'),
        ("in 2024 4111 1111 1111 1111 12/29", "in 2024 [REDACTED:card] 12/29"),
        ("a -----BEGIN RSA PRIVATE KEY-----\nMII\n-----END RSA PRIVATE KEY----- b", "a [REDACTED:api_key] b"),
        ("mysql --password hunter2 --host db", "mysql --password [REDACTED] --host db"),
        ("x --db-password 'a b' -token t0k\\nok", "x --db-password '[REDACTED]' -token [REDACTED]\\nok"),
        ("x --api-key \\\n  hunter2", "x --api-key \\\n  [REDACTED]"),
        ("x --full-name Ana --address=Elm", "x --full-name [REDACTED] --address=[REDACTED]"),
        ("curl -s -u ana:hunter2 x", "curl -s -u ana:[REDACTED:password] x"),
        ("[(b'cookie', b'a'), (b'host', b'b')]", "[(b'cookie', b'[REDACTED]'), (b'host', b'b')]"),
        ("GITHUB_TOKEN=abc max_tokens=5 secret=a", "GITHUB_TOKEN=[REDACTED] max_tokens=5 secret=[REDACTED]"),
        ("token: 5 token: 123456", "token: 5 token: [REDACTED]"),
        ("https://a.example/?token=abc&b=1", "https://a.example/?token=[REDACTED]&b=1"),
        ("assert 'sk-proj-Ab3...nO5' == ''", "assert '[REDACTED:api_key]' == ''"),
        ("sent sk-proj-Ab3", "sent [REDACTED:api_key]"),
        ("to postgres://app:hunt…", "to postgres://app:[REDACTED:password]…"),
        ("Bearer a1b… (3 cases)", "Bearer [REDACTED:token]… (3 cases)"),
        ("\ud83d ana@example.com", "\ud83d [REDACTED:email]"),
    ],
)
def test_secrets_are_found_as_programs_write_them(text, redacted):
    assert REDACTOR.text(text) == redacted
    assert REDACTOR.text(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "the bearer responsible for a password reset",
        "to the bearer concerned: type <password>, then <name> and a password:\nnothing else",
        "risk-assessment-of-the-whole-task-list",
        "judge@2.1.0, react@latest, @ana",
        "4111111111111112 0.4111111111111111 1800000000000000000 a4111111111111111",
        "2024-01-15 12:30, 555-123-4567, 3f2b8c1e-4111-1111-1111-111111111111",
        "https://example.com:8080/a, filename: a.txt, max_tokens=5",
        "x --no-password --host db --max-token 4096 --max-tokens 5",
        "time_to_first_token=1234567 cost_per_token: 3e-06, leaks_secret: 4 cases, token: 12ms",
        "the secret of a token is sk-learn",
        "locale sk-SK",
        "wait... a task-list… of 2024…",
        base64.b64encode(b"a risk-assessment-of-the-whole-task-list").decode(),
        '{"kept" :  "as it was spelt \\u00e9", "at": "a@b", "n": NaN}',
    ],
)
def test_look_alikes_are_left_alone(text):
    assert REDACTOR.text(text) is text


def test_named_fields_go_whole_at_any_depth_and_the_input_is_untouched():
    sent = {"user.Full-Name": {"first": "A"}, "list": [{"X-Api-Key": 5}], "address": "", "filename": "f"}
    sent |= {"gen_ai.tool.name": "search", "id": "a@example.com", "a@example.com": 1, "b@example.com": 2}
    before = json.dumps(sent)
    assert REDACTOR.value(sent, keep={"id"}) == {
        "user.Full-Name": "[REDACTED]",
        "list": [{"X-Api-Key": "[REDACTED]"}],
        "address": "",
        "filename": "f",
        "gen_ai.tool.name": "search",
        "id": "a@example.com",
        "[REDACTED:email]": 1,
        "[REDACTED:email] 8": 2,
    }
    assert json.dumps(sent) == before


def spellings(value):
    """As programs print a value: as JSON, as Python does, and as JSON within a text that does not parse."""
    return [
        json.dumps(value),
        json.dumps(value, indent=1),
        f"got {value!r}",
        json.dumps(json.dumps(value))[1:],
    ]


@pytest.mark.parametrize(
    "sent",
    [
        [["authorization", "hush"], ["accept", "kept"]],
        [["X-Api-Key", "hush"], ["Set-Cookie", "hush"], ["HF_TOKEN", "hush"], ["address", "hush"], "kept"],
        ["Host", "kept", "Authorization", "Basic hush"],
        [["db_password", "hush2"], "kept"],
        ["mysql", "--password", "hush", "--no-password", "--token", "hush", "--kept"],
        [{"name": "Authorization", "value": "hush"}, {"name2": "Accept", "value": "kept"}],
        [{"key": "SLACK_TOKEN", "value": "hush"}, "kept"],
        {"token": "hush", "secret": "hush", "webhookSecret": ["hush"], "id.token": "hush", "tokens": "kept"},
    ],
    ids=str,
)
def test_a_name_takes_the_value_beside_it_however_they_are_printed(sent):
    for text in spellings(sent):
        assert REDACTOR.suspects(json.dumps([text]))
    for redacted in (str(REDACTOR.value(sent)), *map(REDACTOR.text, spellings(sent))):
        assert "hush" not in redacted and "kept" in redacted, redacted


@pytest.mark.parametrize(
    "sent",
    [
        {"max_tokens": 5, "gen_ai.usage.input_tokens": 1234567, "token_count": 3, "token_type": "bearer"},
        {"token": 512, "time_to_first_token": 0.25, "max_token": "1000000", "is_secret": False},
        {"tools": ["reset_password", "send_email"], "more": ["get_token", "getSecret", "search"]},
        ["x", "--max-token", "4096", "--no-password", "--host", "db"],
    ],
    ids=str,
)
def test_counts_and_names_that_only_end_like_a_credential_stay(sent):
    assert REDACTOR.value(sent) == sent
    for text in spellings(sent):
        assert REDACTOR.text(text) == text


def test_token_counts_do_not_slow_a_dataset_down():
    assert not REDACTOR.suspects('{"gen_ai.usage.input_tokens": 5, "gen_ai.request.max_tokens": 9}')
    assert REDACTOR.value({"token": {"input": 5, "output": 7}}) == {"token": {"input": 5, "output": 7}}
    assert REDACTOR.names("bot_token") and not REDACTOR.names("gen_ai.server.time_to_first_token")


KEYS = {secret: kind for secret, kind in SECRETS.items() if kind in ("api_key", "token")}


@pytest.mark.parametrize(("secret", "kind"), KEYS.items())
def test_base64_that_holds_a_key_goes_whole(secret, kind):
    for lead in range(62):
        plain = f"{'ü' * (lead // 2)}{' ' * (lead % 2)}{secret}\n".encode()
        for encode in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
            encoded = encode(plain).decode().strip()
            assert REDACTOR.text(f"a: {encoded} b") == f"a: [REDACTED:{kind}] b"
            assert REDACTOR.suspects(json.dumps([encoded]))
            assert REDACTOR.text(json.dumps(f"\n{encoded.rstrip('=')}")[1:]) == f'\\n[REDACTED:{kind}]"'
    assert "REDACTED" in REDACTOR.text("/v1/keys/" + base64.b64encode(secret.encode()).decode())


def test_other_base64_stays():
    picture = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
    assert REDACTOR.text(picture) is picture


@pytest.mark.parametrize(("secret", "kind"), SECRETS.items())
def test_a_shortened_text_keeps_no_telling_part_of_a_secret(secret, kind):
    # Up to here it is a prefix that every such secret has, or it could be any word or number.
    telling = {"api_key": 6, "token": secret.find(".") + 1, "card": 8, "ssn": 8}.get(kind)
    telling = telling or max(secret.find("@") + 1, secret.find("%40") + 3)
    for length in range(telling, len(secret) + 1):
        for text in (f"saw {secret[:length]}…", f"({secret[:length]}...) and more"):
            assert REDACTOR.suspects(json.dumps([text]))
            assert secret[:4] not in REDACTOR.text(text), text


@pytest.mark.parametrize("secret", [*SECRETS, "postgres://app:hunter2@db", "acct-12345678"])
def test_the_limit_on_values_never_divides_a_secret(secret):
    room = MAX_VALUE_BYTES - len(CUT_MARK.encode())
    for inside in range(1, len(secret.encode())):
        before = "x" * (room - inside - 2) + '" '
        assert cut(f"{before}{secret} {'y' * 20}").removesuffix(CUT_MARK).rstrip() == before.rstrip()


def test_a_key_cut_within_one_endless_word_is_removed_too():
    key = next(iter(KEYS))
    start = "a," * ((MAX_VALUE_BYTES - len(CUT_MARK.encode()) - 12) // 2)
    assert REDACTOR.text(cut(start + key * 3)) == f"{start}[REDACTED:api_key]{CUT_MARK}"


def test_an_exact_secret_is_found_cut_short_and_in_base64():
    redactor = Redactor(kinds=(), secrets=["hunter2-hunter2"])
    assert redactor.text("hunter2-h… hunters…") == "[REDACTED:secret]… hunters…"
    assert redactor.text(base64.b64encode(b"ana:hunter2-hunter2").decode()) == "[REDACTED:secret]"


def test_exact_secrets_are_text_not_patterns():
    redactor = Redactor(kinds=(), secrets=["a.b(", "", 'q"r'])
    assert redactor.text("axb( a.b( ana@example.com") == "axb( [REDACTED:secret] ana@example.com"
    assert redactor.text(json.dumps(['q"r'])) == '["[REDACTED:secret]"]'


@pytest.mark.lengthy
@settings(max_examples=examples(200))
@given(
    st.sampled_from(list(SECRETS)),
    st.text(max_size=10),
    st.sampled_from(' \n\t"(<\x01\u2028'),
    st.lists(st.tuples(st.booleans(), st.sampled_from(["key", "value", "field"])), max_size=4),
)
def test_json_in_json_stays_json_and_the_quick_look_misses_nothing(secret, noise, gap, levels):
    text = f"{noise}{gap}{secret}{gap}{noise}"
    for ascii_only, place in levels:
        holder = {"key": {text: 1}, "value": [text], "field": {"größe": "PLANTED", "v": text}}[place]
        text = json.dumps(holder, ensure_ascii=ascii_only)
    assert REDACTOR.suspects(json.dumps({"column": text}, ensure_ascii=False))
    redacted = REDACTOR.text(text)
    assert "PLANTED" not in redacted
    for _, place in reversed(levels):
        holder = json.loads(redacted)
        redacted = holder["v"] if place == "field" else next(iter(holder))
    assert secret not in redacted and f"[REDACTED:{SECRETS[secret]}]" in redacted


@pytest.mark.lengthy
def test_the_most_and_longest_fields_that_a_tenant_may_name_still_work():
    chance = random.Random(1)
    fields = ["".join(chance.choices("ksßжθ", k=128)) for _ in range(MAX_FIELDS)]
    assert Redactor(fields=fields).text(f"{fields[-1]}=a b@c.de").endswith("=[REDACTED] [REDACTED:email]")


def test_json_nested_past_the_parser_is_still_searched():
    assert "ana@" not in REDACTOR.text("[" * 100_000 + '"ana@example.com"' + "]" * 100_000)
