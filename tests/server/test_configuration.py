import re
from datetime import timedelta
from functools import reduce
from pathlib import Path

import pytest

from signaldb_core.errors import CannotStart
from signaldb_server.configuration import load_settings, load_store_settings, setting_names, variable
from signaldb_server.settings import Settings

pytestmark = pytest.mark.usefixtures("clean_environment")
REFERENCE = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()


@pytest.fixture
def load(tmp_path, monkeypatch):
    def run(toml="", flags=None, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"SIGNALDB_{name}", value)
        (tmp_path / "signaldb.toml").write_text(toml)
        return load_settings(tmp_path / "signaldb.toml", flags or {})

    return run


def value_of(settings, name):
    return reduce(getattr, name.split("."), settings)


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    toml = """
        port = 1
        otlp_http_port = 1
        otlp_grpc_port = 1
        [writer]
        ingest_dedup_window = "2h"
        max_backlog_bytes = 5
        [acceptor]
        max_request_body_bytes = "2MiB"
    """
    settings = load(
        toml, {"port": 0, "host": None}, PORT="2", OTLP_HTTP_PORT="2", WRITER__MAX_BACKLOG_BYTES="1kB"
    )
    assert (settings.port, settings.otlp_http_port, settings.otlp_grpc_port) == (0, 2, 1)
    assert settings.writer.max_backlog_bytes == 1000
    assert settings.writer.ingest_dedup_window == timedelta(hours=2)
    assert settings.acceptor.max_request_body_bytes == 2 << 20


def test_variables_hold_lists_and_keys_as_people_write_them(load):
    settings = load(
        ROLES="acceptor, query",
        WRITER_URLS="grpc://a:1,grpcs://[::1]:2/",
        DATABASE_URL="postgresql://localhost/db",
        CLUSTER_KEY="1234567890123456\n",
        ADMIN_KEY="null",
        TLS__LISTENERS="api,writer",
        HOST="",
    )
    assert settings.roles == ("acceptor", "query")
    assert settings.writer_urls == ("grpc://a:1", "grpcs://[::1]:2/")
    assert (settings.cluster_key, settings.admin_key) == ("1234567890123456", "null")
    assert (settings.tls.listeners, settings.host) == (("api", "writer"), "127.0.0.1")
    assert not re.search("1234567890123456|null|postgresql", repr(settings))


def test_the_variables_of_the_client_and_of_kubernetes_are_left_alone(load):
    client = dict.fromkeys(["URL", "API_KEY", "TENANT_ID", "DATASET_ID", "NO_RETRY", "TEST_ANYTHING"], "x")
    injected = {}
    for service in ("", "WRITER_", "EVALS_QUERY_"):
        injected |= {f"{service}{name}": "tcp://10.0.0.1:80" for name in ("PORT", "PORT_80_TCP")}
        injected |= {f"{service}{name}": "80" for name in ("SERVICE_PORT", "SERVICE_PORT_OTLP_GRPC")}
        injected |= {f"{service}PORT_80_TCP_{part}": "80" for part in ("PROTO", "PORT", "ADDR")}
        injected[f"{service}SERVICE_HOST"] = "10.0.0.1"
    assert load(**client, **injected).model_dump() == Settings().model_dump()


def test_settings_made_in_code_ignore_the_environment(monkeypatch):
    monkeypatch.setenv("SIGNALDB_DATABASE_URL", "postgresql://localhost/production")
    assert Settings().database_url is None


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load('\ufeffport = 7\r\n[writer]\r\ncommit_interval = "1s"\r\n').port == 7


def test_a_command_that_serves_nothing_runs_with_any_role(monkeypatch):
    monkeypatch.setenv("SIGNALDB_ROLES", "acceptor")
    monkeypatch.setenv("SIGNALDB_WRITER_URLS", "grpc://a:1")
    assert load_store_settings(None, data_dir=Path("x")).data_dir == Path("x")


@pytest.mark.parametrize(
    ("toml", "variables", "message"),
    [
        ("prot = 1", {}, r"'prot' in .*signaldb.toml is not a setting: did you mean port\?"),
        ("[writer]\ndedup_window = '1h'", {}, r"did you mean writer.ingest_dedup_window\?"),
        ("[storage]\nx = 1", {}, "'storage' in .* is not a setting: remove it"),
        ("", {"DATABSE_URL": "hunter2"}, r"SIGNALDB_DATABSE_URL .* did you mean SIGNALDB_DATABASE_URL\?"),
        ("", {"WRITER_COMMIT_INTERVAL": "1s"}, r"did you mean SIGNALDB_WRITER__COMMIT_INTERVAL\?"),
        ("port =", {}, "is not TOML .*line 1|is not TOML .*end of document"),
        ("writer = 3", {}, "the setting writer is wrong"),
        ("", {"PORT": "65536"}, "port is wrong: .* 65535"),
        ("[writer]\ningest_dedup_window = 24", {}, "ingest_dedup_window is wrong: .* like 90s"),
        ("", {"DRAIN_TIMEOUT": "9999999999999999d"}, "drain_timeout is wrong"),
        ("", {"ROLES": "reader"}, "roles is wrong: .*'acceptor', 'writer' or 'query'"),
        ("", {"CLUSTER_KEY": "hunter2"}, "cluster_key is wrong: .* at least 16 characters"),
        ("", {"ADMIN_KEY": "hunter2é"}, "admin_key is wrong: use printable ASCII"),
        ("", {"WRITER_URLS": "writer:4319"}, "like grpc://writer:4319"),
        ("", {"WRITER_URLS": "grpc://user:hunter2@writer:4319"}, "like grpc://writer:4319"),
        ("", {"TLS__CERT_FILE": __file__}, "both cert_file and key_file"),
        ("", {"TLS__CA_FILE": "missing.pem"}, "tls.ca_file is wrong: .*file"),
        ("", {"ROLES": "query", "DATABASE_URL": "hunter2"}, "--writer-url"),
        ("", {"ROLES": "writer", "DATABASE_URL": "hunter2"}, "set SIGNALDB_CLUSTER_KEY"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix_and_without_a_secret(load, toml, variables, message):
    with pytest.raises(CannotStart, match=message) as refusal:
        load(toml, **variables)
    assert not re.search("hunter2|\n", str(refusal.value))


def test_the_reference_lists_every_setting_with_its_true_default(load):
    rows = dict(re.findall(r"^\| `([a-z_.]+)` \| (none|`[^`]+`) \|", REFERENCE, re.MULTILINE))
    assert sorted(rows) == sorted(setting_names())
    stated = {variable(name): text.strip("`") for name, text in rows.items() if text != "none"}
    documented = load(**{name.removeprefix("SIGNALDB_"): text for name, text in stated.items()})
    for name, text in rows.items():
        default = value_of(Settings(), name)
        assert value_of(documented, name) == default, name
        assert text != "none" or not default, name


def test_the_example_file_of_the_reference_loads(load):
    assert load(re.search(r"```toml\n(.*?)```", REFERENCE, re.DOTALL)[1]).host == "0.0.0.0"
