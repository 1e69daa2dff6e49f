"""A large upload's file is taken out of its request, and reads just as a JSON parser would read it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_query.http import mcp, mcp_files
from signaldb_query.http.mcp_files import split_file


def call(content, name="upload_eval_results", **more):
    params = {**more, "name": name, "arguments": {"agent": 'a "content": "x', "content": content}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@given(st.text('a"\\/\n\0u日é😀', max_size=8), st.sampled_from([1, 4097]), st.integers(0, 3), st.booleans())
def test_the_file_is_whole_wherever_a_piece_ends(text, copies, offset, escaped):
    content = "x" * offset + text * copies
    body = json.dumps(call(content, _meta={"content": "other"}), ensure_ascii=escaped).encode()
    rest, file = split_file(body)
    assert (json.loads(rest), file) == (call("", _meta={"content": "other"}), content.encode())


def test_a_piece_of_plain_text_never_ends_within_a_character():
    content = "x" + "😀" * 1_100_000
    assert split_file(json.dumps(call(content), ensure_ascii=False).encode())[1] == content.encode()


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(call("x", name="create_eval_set")).encode(),
        json.dumps([call("x")]).encode(),
        json.dumps(call({"content": "x"})).encode(),
        json.dumps(call("half an emoji \ud83d")).encode(),
        json.dumps(call("x")).encode()[:-4],
        json.dumps(call("é"), ensure_ascii=False).encode("latin-1"),
        json.dumps(call("a\nb")).encode().replace(b"\\n", b"\n"),
    ],
)
def test_any_other_request_is_left_whole(body):
    assert split_file(body) == (body, None)


def test_a_file_that_was_taken_out_gives_the_same_figures(agent, monkeypatch):
    upload = {"content": 'case_id,name,score\r\n"größe 😀",Tone,1\r\nb,Tone,0\r\n', "dry_run": True}
    upload["content"] += "\r\n" * 1000
    whole = agent.call("upload_eval_results", **upload)
    monkeypatch.setattr(mcp_files, "MIN_BYTES", 0)
    monkeypatch.setattr(mcp, "MAX_JSON_BYTES", 1000)
    assert agent.call("upload_eval_results", **upload) == whole
    assert whole["rows"] == 2
