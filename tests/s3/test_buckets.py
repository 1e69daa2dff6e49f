"""Payloads, backups and restores on a real S3 server."""

import os
from hashlib import sha256
from pathlib import Path

import pytest
from pyarrow import fs

from signaldb_client import s3
from signaldb_harness import Payloads
from signaldb_store import Store
from support.harness import rows_in, write
from support.tenant import ADMIN_KEY

pytestmark = pytest.mark.slow

AGENT = """
from pathlib import Path
from signaldb_harness import tool

@tool
def search(query):
    with Path("calls").open("a") as calls:
        calls.write(query)
    return {"text": query + " lamp" * 300_000, "owner": "ann@example.com"}

def answer(case):
    return search(case.input)["text"]
"""


def objects(files, prefix):
    found = files.get_file_info(fs.FileSelector(prefix, recursive=True, allow_not_found=True))
    return {each.base_name: files.open_input_file(each.path).read() for each in found if each.is_file}


def command(place, *more):
    Path("searching.py").write_text(AGENT)
    write("cases.jsonl", *({"input": text, "expected": {"must_contain": "lamp"}} for text in "abc"))
    return ["evals", "run", "cases.jsonl", "--task", "searching.py:answer", "--payloads", place, *more]


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_a_run_keeps_its_payloads_in_a_bucket_and_replays_from_it(bare_cli, s3_server, prefix, isolation):
    url = f"s3://{prefix}/with space/"
    how = ["--isolation", isolation, "--concurrency", 2, "--json"]
    assert bare_cli(*command(url, "--record", "calls.jsonl", "--out", "r.jsonl", *how)).json["warnings"] == []
    kept = objects(s3_server, prefix)
    assert len(kept) == 10 and all(name == sha256(data).hexdigest() for name, data in kept.items())
    assert b"ann@" not in b"".join(kept.values()) and Path("calls.jsonl").stat().st_size < 1000
    ref = rows_in("r.jsonl")[0]["output_ref"]
    assert bare_cli("evals", "payload", ref, "--payloads", url).out == "a" + " lamp" * 300_000

    Path("calls").unlink()
    replayed = bare_cli(*command(url, "--replay", "calls.jsonl", *how)).json
    assert (replayed["pass_rate"], replayed["task_errors"], Path("calls").exists()) == (1, 0, False)
    assert "has no payload" in bare_cli("evals", "payload", ref, "--payloads", f"s3://{prefix}/other").err


def test_a_wrong_key_stops_the_run_before_it_starts(bare_cli, prefix, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret-key")
    ended = bare_cli(*command(f"s3://{prefix}"))
    assert ended.code == 2 and f"cannot write to s3://{prefix}" in ended.err
    assert not Path("calls").exists() and "not-the-secret-key" not in ended.err


def test_a_file_of_several_parts_comes_back_whole(prefix):
    Path("sent").write_bytes(os.urandom(25 << 20))
    place = s3.Location(f"s3://{prefix}/large.gz")  # An ending that Arrow might take for a compression.
    place.upload(Path("sent"))
    place.download(Path("back"))
    assert Path("back").read_bytes() == Path("sent").read_bytes()
    assert Payloads(f"s3://{prefix}").get(Payloads(f"s3://{prefix}/").put("größe")) == "größe"


def test_a_backup_goes_to_a_bucket_and_is_restored_from_it(signaldb, tenant, s3_server, prefix, tmp_path):
    tenant.upload("kept", [{"case_id": "a", "name": "Tone", "score": 1, "case_subset": "smoke"}])
    url, server = f"s3://{prefix}/nightly.zip", ["--url", tenant.server.api_url, "--admin-key"]
    saved = signaldb("backup", url, *server, ADMIN_KEY)
    assert (saved.code, saved.out.endswith(f" to {url}.\n")) == (0, True), saved.err
    whole = objects(s3_server, prefix)
    assert signaldb("backup", url, *server, "not-the-admin-key").code == 2
    assert objects(s3_server, prefix) == whole and list(whole) == ["nightly.zip"]

    assert signaldb("restore", url, "--data-dir", "restored").code == 0
    store = Store.open(data_dir=tmp_path / "restored")
    try:
        assert store.runs.get(tenant.dataset_key, "kept").case_subset == "smoke"
    finally:
        store.close()

    with s3_server.open_output_stream(f"{prefix}/cut.zip") as stream:
        stream.write(whole["nightly.zip"][:-100])
    for name, said in (
        ("cut.zip", f"s3://{prefix}/cut.zip is not a whole backup"),
        ("none.zip", "no such bucket or object"),
        ("", "names no object"),
    ):
        refused = signaldb("restore", f"s3://{prefix}/{name}", "--data-dir", "other")
        assert refused.code == 2 and said in refused.err and not Path("other").exists()
