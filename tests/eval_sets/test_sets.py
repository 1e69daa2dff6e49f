import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from signaldb_core.models.eval_sets import EvalCase
from signaldb_store import tables
from signaldb_store.eval_sets import editing
from support.eval_sets import as_key, case, create, ids, replace, version_of
from support.tenant import Tenant

TRACE = "AB" * 16


def stored_cases(tenant):
    with tenant.server.store.database.read() as connection:
        count = sa.select(sa.func.count()).where(tables.within(tables.eval_cases, tenant.dataset_key))
        return connection.scalar(count)


def test_a_set_reads_back_as_it_was_created(tenant):
    full = case("a/b ü", expected_tools=["lookup"], reference='4, "x"\n', category="refund", tags=["vip"])
    cases = [case("z"), full | {"source": {"kind": "trace", "trace_id": TRACE}}]
    answer = tenant.http.post("/eval-sets", json={"name": "golden", "agent": "triage", "cases": cases})
    assert (answer.status_code, answer.headers["location"]) == (201, "/api/v1/eval-sets/golden")
    found = tenant.get("/eval-sets/golden")
    assert found == answer.json()
    assert found["cases"] == [
        {"id": "z", "input": "about z", "expected_tools": [], "tags": [], "source": {"kind": "hand_written"}},
        full | {"source": {"kind": "trace", "trace_id": TRACE.lower()}},
    ]
    assert (found["tenant_id"], found["dataset"], found["case_count"]) == (tenant.id, "default", 2)
    assert "description" not in found and found["created_at"] == found["updated_at"]
    assert found["_links"]["append_cases"] == {"href": "/api/v1/eval-sets/golden/cases", "method": "POST"}

    create(tenant, name="empty", description="Nothing yet")
    listed = tenant.get("/eval-sets")
    assert [(each["name"], each["sources"]) for each in listed["items"]] == [
        ("empty", {"trace": 0, "upload": 0, "hand_written": 0}),
        ("golden", {"trace": 1, "upload": 0, "hand_written": 1}),
    ]
    assert set(listed["_links"]) == {"self", "create"} and tenant.get("/eval-sets/empty")["cases"] == []
    read_only = tenant.http.get("/eval-sets", headers=as_key(tenant.new_key("evals:read"))).json()
    assert list(read_only["_links"]) == list(read_only["items"][0]["_links"]) == ["self"]

    page = tenant.get("/eval-sets/golden/cases", limit=1)
    assert (ids(page), page["total_cases"], page["has_more"]) == (["z"], 2, True)
    assert ids(tenant.get("/eval-sets/golden/cases", offset=1)) == ["a/b ü"]


def test_every_version_stays_readable_and_shares_its_unchanged_cases(tenant):
    first = create(tenant, [case("a"), case("b"), case("c")])
    appended = tenant.http.post("/eval-sets/golden/cases", json={"cases": [case("b", input="no"), case("d")]})
    second = tenant.get("/eval-sets/golden")
    assert appended.json() == {
        "added": 1,
        "already_present": 1,
        "added_ids": ["d"],
        "already_present_ids": ["b"],
        "version": second["version"],
    }
    assert second["cases"][1]["input"] == "about b"
    third = replace(tenant, [case("d"), case("b", reference="new"), case("a")])
    assert tenant.http.delete("/eval-sets/golden/cases", params={"id": ["a", "gone"]}).status_code == 404
    assert tenant.http.delete("/eval-sets/golden/cases", params={"id": ["a", "d"]}).status_code == 204
    assert ids(tenant.get("/eval-sets/golden")) == ["b"]

    assert stored_cases(tenant) == 5
    for then in (first, second, third):
        assert tenant.get("/eval-sets/golden", version=then["version"])["cases"] == then["cases"]
        assert then["version"] == version_of(map(EvalCase.model_validate, then["cases"]))
    versions = tenant.get("/eval-sets/golden/versions")["versions"]
    counts = [(each["case_count"], each["added"], each["changed"], each["removed"]) for each in versions]
    assert counts == [(1, 0, 0, 2), (3, 0, 1, 1), (4, 1, 0, 0), (3, 3, 0, 0)]
    assert tenant.http.get("/eval-sets/golden", params={"version": "nope"}).status_code == 404

    assert replace(tenant, first["cases"])["version"] == first["version"]
    assert tenant.http.delete("/eval-sets/golden").status_code == 204
    assert stored_cases(tenant) == 0 and create(tenant)["case_count"] == 0
    assert tenant.get("/eval-sets/golden/versions")["total_versions"] == 1


def test_a_set_that_is_sent_back_unchanged_gains_no_version(tenant):
    before = create(tenant, [case("a")], description="Old")
    assert tenant.http.put("/eval-sets/golden", json=before).json() == before
    after = replace(tenant, before["cases"], agent="billing")
    assert (after["agent"], after["version"], "description" in after) == ("billing", before["version"], False)
    assert tenant.get("/eval-sets/golden/versions")["total_versions"] == 1


@pytest.mark.lengthy
def test_concurrent_appends_lose_nothing(tenant):
    create(tenant)

    def append(number):
        cases = [case("shared"), case(f"own-{number}")]
        return tenant.http.post("/eval-sets/golden/cases", json={"cases": cases}).json()["added_ids"]

    with ThreadPoolExecutor(8) as pool:
        added = [case_id for each in pool.map(append, range(12)) for case_id in each]
    expected = sorted(["shared", *(f"own-{number}" for number in range(12))])
    assert sorted(added) == sorted(ids(tenant.get("/eval-sets/golden"))) == expected


def test_of_concurrent_creations_one_wins(tenant):
    def attempt(number):
        spec = {"name": "golden", "agent": "triage", "cases": [case(str(number))]}
        return tenant.http.post("/eval-sets", json=spec).status_code

    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(attempt, range(4)))
    assert sorted(statuses) == [201, 409, 409, 409]
    assert ids(tenant.get("/eval-sets/golden")) == [str(statuses.index(201))]


def test_a_set_belongs_to_one_dataset(tenant):
    before = create(tenant, [case("a")])
    tenant.server.store.accounts.create_dataset(tenant.id, "staging")
    for headers in ({"X-Dataset-ID": "staging"}, Tenant(tenant.server).headers):
        assert tenant.http.get("/eval-sets", headers=headers).json()["items"] == []
        for method, path, body in (
            *(("GET", path, None) for path in ("", "/cases", "/export", "/versions", "/history")),
            ("PUT", "", before),
            ("POST", "/cases", {"cases": [case("b")]}),
            ("DELETE", "/cases?id=a", None),
            ("DELETE", "", None),
        ):
            answer = tenant.http.request(method, f"/eval-sets/golden{path}", json=body, headers=headers)
            assert answer.status_code == 404, (method, path)
        assert tenant.http.post("/eval-sets", json=before | {"cases": []}, headers=headers).status_code == 201
    assert tenant.get("/eval-sets/golden") == before


def test_an_export_imports_as_the_same_set_whatever_its_text(tenant):
    odd = "\ufeffline\r\nbreak\u2028 \\N \x00 \ud83d"
    spec = {
        "name": "golden",
        "agent": "triage",
        "cases": [case("\\.", input=odd, tags=[odd]), case("b", input="")],
    }
    original = tenant.http.post("/eval-sets", content=json.dumps(spec)).json()
    assert original["cases"][0]["input"] == "\ufeffline\r\nbreak\u2028 \\N \ufffd \ufffd"
    create(tenant, name="copy")
    exported = tenant.http.get("/eval-sets/golden/export").content
    bad = tenant.http.post("/eval-sets/copy/cases/import", content=exported + b'{"id": "c"}')
    assert (bad.status_code, bad.json()["details"]) == (
        422,
        [{"row": 3, "column": "input", "reason": "required"}],
    )
    assert tenant.http.post("/eval-sets/copy/cases/import", content=exported).json()["added"] == 2
    copy = tenant.get("/eval-sets/copy")
    assert (copy["cases"], copy["version"]) == (original["cases"], original["version"])


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_bad_request_names_its_fault_and_changes_nothing(tenant, monkeypatch):
    before = create(tenant, [case("a")])
    for change, fault in (
        ({"name": "Golden"}, "`name`: must be 1 to 128"),
        ({"name": "golden\n"}, "`name`: must be 1 to 128"),
        ({"name": "other"}, "the set to replace is 'golden'"),
        ({"agent": " "}, "`agent`: must not be blank"),
        ({"case": []}, "`case`"),
        ({"cases": [case("a"), case("b"), case("a")]}, "'a' is given twice"),
        ({"cases": [case("é" * 65)]}, "`cases.0.id`: must be at most 128 bytes"),
        ({"cases": [case("a", input=None)]}, "`cases.0.input`"),
        ({"cases": [case("a", source={"kind": "trace"})]}, "needs a `trace_id`"),
        ({"cases": [case("a", source={"kind": "trace", "trace_id": "ab"})]}, "32 hex digits"),
        ({"cases": [{}] * 10_001}, "at most 10,000 cases"),
    ):
        answer = tenant.http.put("/eval-sets/golden", json={"name": "golden", "agent": "triage"} | change)
        assert (answer.status_code, answer.json()["errorType"]) == (422, "invalid"), change
        assert fault in answer.json()["error"]
    assert tenant.http.post("/eval-sets", content="{").status_code == 400
    assert tenant.http.post("/eval-sets", content=b" " * ((32 << 20) + 1)).status_code == 413
    monkeypatch.setattr(editing, "MAX_SET_BYTES", 1 << 20)
    large = tenant.http.post("/eval-sets/golden/cases", json={"cases": [case("b", input="x" * (1 << 20))]})
    assert (large.status_code, "at most 1 MiB" in large.text) == (422, True)
    assert tenant.get("/eval-sets/golden") == before


@pytest.mark.lengthy
def test_a_set_holds_10000_cases_and_no_more(tenant):
    create(tenant, [case(str(number)) for number in range(9_999)])
    over = tenant.http.post("/eval-sets/golden/cases", json={"cases": [case("a"), case("b")]})
    assert (over.status_code, "10,001" in over.text) == (422, True)
    assert tenant.http.post("/eval-sets/golden/cases", json={"cases": [case("0"), case("a")]}).is_success
    assert ids(tenant.get("/eval-sets/golden/cases", offset=9_998)) == ["9998", "a"]
    assert stored_cases(tenant) == 10_000
