from contextlib import closing

import pytest

from signaldb_client import Client
from signaldb_core.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from signaldb_core.models.processors import ProcessorSpec
from signaldb_store import Store, backups
from support.batches import new_caller
from support.tenant import Tenant

PAYLOAD = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "\ud83d"}}]}]}]}


def spec(name="p", **fields):
    statements = [f'set(body, Concat([body, "{name}"], " "))']
    return ProcessorSpec(**{"name": name, "signal": "logs", "statements": statements} | fields)


def body_after(client, **options):
    [resource] = client.test_processors("logs", PAYLOAD, **options).payload["resourceLogs"]
    return resource["scopeLogs"][0]["logRecords"][0]["body"]["stringValue"]


@pytest.fixture
def client(tenant):
    with Client(tenant.server.api_url, tenant.key) as made:
        yield made


def test_a_processor_is_created_read_replaced_and_deleted(tenant, client):
    created = tenant.http.post("/processors", json=spec().model_dump(exclude_unset=True))
    assert (created.status_code, created.headers["location"]) == (201, "/api/v1/processors/p")
    read = tenant.get("/processors/p")
    assert created.json() == read | {"applies_within_seconds": 30}
    defaults = {
        "enabled": True,
        "priority": 100,
        "error_mode": "ignore",
        "status": "ok",
        "tenant_id": tenant.id,
    }
    assert read.items() >= defaults.items() and "dataset" not in read
    with pytest.raises(Conflict):
        client.create_processor(spec())
    replaced = tenant.http.put("/processors/p", json=read | {"priority": 1}).json()
    assert (replaced["priority"], replaced["created_at"]) == (1, read["created_at"])
    assert tenant.http.put("/processors/q", json=read).status_code == 422
    assert Tenant(tenant.server).get("/processors") == {"processors": []}
    client.delete_processor("p")
    for call, given in (
        (client.processor, "p"),
        (client.delete_processor, "p"),
        (client.replace_processor, spec()),
    ):
        with pytest.raises(NotFound):
            call(given)


def test_datasets_and_confined_keys(tenant, client):
    tenant.server.store.accounts.create_dataset(tenant.id, "qa")
    for each in (spec("all"), spec("main", dataset="default"), spec("off", enabled=False)):
        client.create_processor(each)
    with Client(
        tenant.server.api_url, tenant.new_key("processors:read", "processors:write", dataset_ids=["qa"])
    ) as qa:
        qa.create_processor(spec("qa", dataset="qa", priority=1))
        assert [each.name for each in qa.processors().processors] == ["all", "off", "qa"]
        for error, call in (
            (Forbidden, lambda: qa.create_processor(spec("wide"))),
            (Forbidden, lambda: qa.replace_processor(spec("all", dataset="qa"))),
            (Forbidden, lambda: qa.delete_processor("all")),
            (Forbidden, lambda: body_after(qa, dataset="default")),
            (NotFound, lambda: qa.delete_processor("main")),
            (Invalid, lambda: client.create_processor(spec(dataset="unknown"))),
        ):
            with pytest.raises(error):
                call()
        assert body_after(qa) == "\ufffd all qa"
    assert body_after(client) == "\ufffd all main"
    assert body_after(client, processors=[spec("given")]) == "\ufffd given"


@pytest.mark.parametrize("engine", ["duckdb"])
def test_refusals_name_the_statement_the_column_and_the_limit(tenant, client):
    statements = ["set(body, 1)", "set(bdy, 1)", "set("]
    refused = tenant.http.post("/processors", json=spec(statements=statements).model_dump())
    errors = refused.json()["errors"]
    assert refused.status_code == 422 and [(e["statement"], e["column"]) for e in errors] == [(1, 5), (2, 5)]
    assert client.validate_processor("logs", statements).model_dump()["errors"] == errors
    assert client.validate_processor("logs", statements[:1]).model_dump() == {}
    for wrong in (
        {"redact": {"fields": ["*"]}},
        {"redact": {"kinds": []}},
        {"redact": {}, "signal": "logs"},
        {},
    ):
        assert tenant.http.post("/processors", json={"name": "r"} | wrong).status_code == 422
    client.create_processor(spec(statements=statements[:1] * 500))
    with pytest.raises(Invalid, match="500 statements"):
        client.create_processor(spec("q"))
    with pytest.raises(TooLarge):
        client.test_processors("logs", PAYLOAD | {"padding": "x" * (1 << 20)})


def test_processors_survive_a_backup_and_go_with_their_tenant(store, tmp_path):
    tenant = new_caller(store)[1]
    made = store.processors.create(tenant.dataset_key.tenant, spec())
    (tmp_path / "backup.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    with closing(Store.open(data_dir=tmp_path / "restored")) as restored:
        backups.restore(restored.database, tmp_path / "backup.zip")
        assert restored.processors.of(tenant.dataset_key.tenant) == [made]
    store.accounts.delete_tenant(tenant.tenant_id)
    assert store.processors.of(tenant.dataset_key.tenant) == []
