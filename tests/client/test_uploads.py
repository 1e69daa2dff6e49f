"""Who reads an uploaded file: the server where it fits a request, else the client."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from signaldb_client import Client
from signaldb_core.errors import BadData, TooLarge, Unavailable
from signaldb_core.files.options import UPLOAD_LIMITS
from signaldb_core.remedies import with_remedy
from support.files import jsonl, sample

RUN = {"agent": "bot", "version": "1", "set": "s", "run_id": "r"}
ROWS = [{"case_id": f"c{n}", "name": "a", "score": n % 2} for n in range(6)]
LEADERBOARD = json.dumps({"resolved": ["a"], "no_logs": [], "no_generation": []})


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def client(tenant):
    with Client(tenant.server.api_url, tenant.key) as made:
        yield made


@pytest.fixture
def no_extra(monkeypatch):
    """The client can then send a file only as it is."""
    monkeypatch.setitem(sys.modules, "signaldb_core.files.writing", None)


def test_importing_the_client_loads_neither_numpy_nor_arrow():
    code = "import sys; from signaldb_client import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"httpx", "numpy", "pyarrow"} & set(loaded) == {"httpx"}


@pytest.mark.parametrize(
    ("content", "reading", "rows"),
    [
        (jsonl(*ROWS), {}, 6),
        (jsonl(*ROWS).replace(b"\n", b"\r"), {}, 6),
        (jsonl(*ROWS).decode().encode("utf-16"), {"encoding": "utf-16"}, 6),
        (json.dumps(ROWS, indent=1).encode(), {}, 6),
        (b"case_id,name,score\nc,a,1\n", {}, 1),
        (b"Q;A;B\nc;1;0\n", {"case_column": "Q", "score_columns": ("A", "B")}, 2),
        (LEADERBOARD.encode("utf-16"), {"instance_ids": ("a", "b", "c"), "encoding": "utf-16"}, 3),
    ],
)
def test_the_server_reads_a_nameless_file_by_its_options_and_stores_it_once(
    client, no_extra, content, reading, rows
):
    assert [client.upload(content, **RUN, **reading).rows for _ in range(2)] == [rows, rows]
    assert client.run("r").results == rows


@pytest.mark.parametrize(
    "name", ["promptfoo/candidate.json", "promptfoo/baseline.jsonl", "pytest/candidate.xml"]
)
def test_instance_ids_are_never_ignored(client, no_extra, name):
    with pytest.raises(BadData):
        client.upload(sample(name), **RUN, instance_ids=("a",))
    assert client.runs().total_runs == 0


@pytest.mark.lengthy
@pytest.mark.parametrize("limit", [{"rows": 4}, {"json_values": 20}])
def test_a_file_over_the_servers_limits_goes_in_parts_and_is_stored_once(client, monkeypatch, limit):
    from signaldb_core.files import writing
    from signaldb_query.operations.runs import uploads

    cut = writing.upload_parts
    monkeypatch.setattr(uploads, "UPLOAD_LIMITS", replace(UPLOAD_LIMITS, **limit))
    parts = []
    monkeypatch.setattr(
        writing, "upload_parts", lambda rows: (parts.append(p) or p for p in cut(rows, max_rows=4))
    )
    assert [client.upload(json.dumps(ROWS).encode(), **RUN).rows for _ in range(2)] == [6, 6]
    assert (client.run("r").results, len(parts)) == (6, 4)


def test_without_the_extra_only_a_large_files_refusal_names_it(client, no_extra):
    with pytest.raises(TooLarge, match=r"32 MiB.*install signaldb-evals-cli\[local\]"):
        client.upload(b"x" * (33 << 20), **RUN)
    with pytest.raises(BadData, match=r"row 2, `name`: required$"):
        client.upload(b"case_id,name,score\nc,,1\n", **RUN)


def test_a_remedy_takes_the_place_of_an_earlier_one():
    error = with_remedy(with_remedy(Unavailable("down", retry_after=5), "; retry"), "; wait")
    assert (type(error), str(error), error.retry_after) == (Unavailable, "down; wait", 5)
