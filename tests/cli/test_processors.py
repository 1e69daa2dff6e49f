import json

from support import otlp

FILE = """\
name: hash-users
signal: logs
priority: 5
statements:
  - set(attributes["größe"], Truncate(SHA256(attributes["größe"]), 8))
"""


def test_a_file_is_validated_tried_stored_and_read_back(cli, tmp_path):
    file, export = tmp_path / "p.yaml", tmp_path / "export.json"
    file.write_text(FILE, "utf-8-sig", newline="\r\n")
    export.write_bytes(otlp.as_json(otlp.logs(otlp.log({"größe": "abc"}))))
    assert cli("processors", "validate", "-f", file).words == "Valid."
    tried = cli("processors", "test", export, "-f", file)
    assert "ba7816bf" in json.dumps(tried.json) and "hash-users, statement 0: matched 1 record" in tried.err
    assert "within 30 seconds" in cli("admin", "processors", "create", "-f", file).words
    assert cli("processors", "test", export).json == tried.json
    export.write_text(json.dumps(cli("processors", "get", "hash-users", "--json").json | {"enabled": False}))
    assert cli("admin", "processors", "replace", "hash-users", "-f", export).code == 0
    assert "hash-users logs all 5 1 statement off" in cli("processors", "list").words
    assert cli("admin", "processors", "delete", "hash-users").code == 0
    assert cli("processors", "list", "--json").json == {"processors": []}


def test_a_bad_statement_is_pointed_at(cli):
    ended = cli("processors", "validate", "--signal", "logs", "set(body, Sha(body))")
    assert ended.code == 2 and "statement 0, column 11: unknown converter `Sha`" in ended.out
    assert ended.out.splitlines()[-2:] == ["  set(body, Sha(body))", "            ^"]


def test_running_redact_again_only_adds(cli):
    assert cli("admin", "processors", "redact", "--kind", "email", "--field", "phone").code == 0
    again = cli("admin", "processors", "redact", "--field", "iban", "--kind", "ssn", "--json").json
    assert again["redact"] == {"kinds": ["email", "ssn"], "fields": ["phone", "iban"]}
    wrong = cli("admin", "processors", "redact", "--kind", "mail")
    assert wrong.code == 2 and "'api_key'" in wrong.err
