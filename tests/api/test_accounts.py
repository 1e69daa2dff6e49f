import time
import uuid

import pytest
import sqlalchemy as sa

from signaldb_store import tables
from support.batches import make_batch
from support.scenario import put_both
from support.servers import eventually
from support.tenant import ADMIN_KEY

ADMIN = {"Authorization": f"Bearer {ADMIN_KEY}"}


def rows_of(tenant):
    owned = [table for table in tables.metadata.sorted_tables if "tenant" in table.c]
    with tenant.server.store.database.read() as connection:
        return {
            table.name
            for table in owned
            if connection.scalar(
                sa.select(sa.func.count()).where(table.c.tenant == tenant.dataset_key.tenant)
            )
        }


def test_an_admin_sets_up_a_tenant_whose_key_works_at_once(tenant):
    name, http = uuid.uuid4().hex, tenant.http
    body = {"id": name, "name": "Acme", "default_dataset": "prod"}
    assert [http.post("/tenants", json=body, headers=ADMIN).status_code for _ in range(2)] == [201, 409]
    key = http.post(f"/tenants/{name}/api-keys", json={"scopes": ["evals:read"]}, headers=ADMIN).json()
    me = http.get("/whoami", headers={"Authorization": f"bEARER {key['key']}", "X-Tenant-ID": name}).json()
    assert (me["tenant"]["name"], me["dataset"], me["scopes"]) == ("Acme", "prod", ["evals:read"])
    assert key["key"] not in http.get(f"/tenants/{name}/api-keys", headers=ADMIN).text
    with tenant.server.store.database.read() as connection:
        assert key["key"][-32:] not in str(connection.execute(tables.api_keys.select()).all())

    changed = http.patch(f"/tenants/{name}", json={"retention_days": 30}, headers=ADMIN).json()
    assert (changed["name"], changed["retention_days"]) == ("Acme", 30)
    assert changed in http.get("/tenants", headers=ADMIN).json()["tenants"]


def test_a_change_to_a_key_applies_at_once(tenant):
    base = f"/tenants/{tenant.id}"
    tenant.http.post(f"{base}/datasets", json={"name": "staging"}).raise_for_status()
    key = tenant.http.post(f"{base}/api-keys", json={"name": "ci", "scopes": ["evals:read"]}).json()
    headers = {"Authorization": f"Bearer {key['key']}"}
    assert tenant.http.get("/whoami", headers=headers).json()["dataset"] == "default"
    changed = tenant.http.patch(f"{base}/api-keys/{key['id']}", json={"dataset_ids": ["staging"]}).json()
    assert (changed["name"], changed["scopes"], "key" in changed) == ("ci", ["evals:read"], False)
    me = tenant.http.get("/whoami", headers=headers).json()
    assert (me["dataset"], [each["id"] for each in me["datasets"]]) == ("staging", ["staging"])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"scopes": []}, "`scopes`"),
        ({"scopes": ["evals:all"]}, "choose from"),
        ({"scopes": ["evals:read"], "dataset_ids": []}, "`dataset_ids`"),
        ({"scopes": ["evals:read"], "dataset_ids": ["nope"]}, "no dataset nope"),
        ({"scopes": ["tenant:manage"], "dataset_ids": ["default"]}, "confined"),
    ],
)
def test_a_key_that_makes_no_sense_is_refused(tenant, body, cause):
    answer = tenant.http.post(f"/tenants/{tenant.id}/api-keys", json=body)
    assert (answer.status_code, cause in answer.json()["error"]) == (422, True), answer.text


def test_malformed_headers_and_unknown_routes_get_json_errors(tenant):
    for headers in ({"Authorization": "Basic abc"}, {"X-Tenant-ID": "a b"}, {"X-Dataset-ID": "x" * 65}):
        assert tenant.http.get("/whoami", headers=headers).json()["errorType"] == "bad_data"
    assert tenant.http.get("/whoami/").json()["errorType"] == "not_found"
    huge = (b" " * (1 << 20) for _ in range(33))
    assert tenant.http.post(f"/tenants/{tenant.id}/datasets", content=huge).status_code == 413


def test_a_dataset_made_again_under_its_old_name_is_empty(tenant):
    datasets = f"/tenants/{tenant.id}/datasets"
    tenant.http.post(datasets, json={"name": "staging"}).raise_for_status()
    tenant.http.headers["X-Dataset-ID"] = "staging"
    tenant.upload("r", [{"case_id": "c", "name": "E", "score": 1}])
    assert tenant.http.delete(f"{datasets}/default").status_code == 409
    assert tenant.http.delete(f"{datasets}/staging").status_code == 204
    assert tenant.http.get("/evals/runs").status_code == 403
    tenant.http.post(datasets, json={"name": "staging"}, headers=ADMIN).raise_for_status()
    assert tenant.get("/evals/runs")["runs"] == []


@pytest.mark.lengthy
def test_deleting_a_tenant_leaves_nothing_even_of_batches_on_their_way(tenant):
    put_both(tenant)
    tenant.get("/evals/runs")
    late = make_batch(tenant.dataset_key, [{"run_id": "late"}], arrived_ns=time.time_ns())
    assert {"results", "spans", "runs", "rollups"} <= rows_of(tenant)
    assert tenant.http.delete(f"/tenants/{tenant.id}", headers=ADMIN).status_code == 204
    tenant.server.store.commits.commit([late], None)
    eventually(lambda: not rows_of(tenant))
    assert tenant.http.get("/whoami").status_code == 401
