import json
import logging

import pytest

from signaldb_core.errors import Unavailable
from signaldb_server.logs import LogFormatter
from signaldb_server.settings import Settings

SETTINGS = Settings(
    database_url="postgresql://app:p%40ss%22word@127.0.0.1/evals",
    admin_key="the-admin-key",
    cluster_key="the-cluster-key-of-16",
)


def line(message, *arguments, as_text=False, error=None, **extra):
    record = logging.makeLogRecord(
        {"msg": message, "args": arguments, "levelname": "ERROR", "name": "grpc"} | extra
    )
    record.exc_info = error and (type(error), error, error.__traceback__)
    return LogFormatter(SETTINGS, as_text=as_text).format(record)


def test_a_line_is_one_json_object_with_its_fields():
    entry = json.loads(
        line("two\nlines", name="signaldb_writer", batches=3, wal_ids=["a"], error=Unavailable("it is down"))
    )
    assert entry.pop("time").endswith("+00:00")
    assert entry == {
        "level": "error",
        "logger": "signaldb_writer",
        "message": "two\nlines",
        "batches": 3,
        "wal_ids": ["a"],
        "error": "Unavailable: it is down",
    }


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("the-admin-key", "admin-key"),
        ("the-cluster-key-of-16", "cluster-key"),
        (SETTINGS.database_url, "p%40ss"),
        ('p@ss"word', "p@ss"),
        ("postgresql://other:hunter2@host/db", "hunter2"),
        ("host=db password=hunter2", "hunter2"),
        ("Bearer hunter2", "hunter2"),
        ("sk-sdb-" + "0f" * 32, "0f0f"),
    ],
)
def test_a_secret_is_hidden_wherever_it_turns_up(text, secret, as_text):
    written = line(
        "saw\n%s here", text, as_text=as_text, error=OSError(text), name="signaldb_store", field=[text]
    )
    assert secret not in written
    assert "\n" not in written
    assert written.count("***") == 3


def test_an_unexpected_error_gives_its_place_but_not_the_data_that_it_quotes():
    with pytest.raises(ValueError, match="diagnosis") as caught:
        float("a patient's diagnosis")
    written = line(f"Exception calling application: {caught.value}", error=caught.value)
    assert "diagnosis" not in written
    assert json.loads(written)["error"] == "ValueError"
    assert "server/test_logs.py:" in json.loads(written)["stack"][0]
