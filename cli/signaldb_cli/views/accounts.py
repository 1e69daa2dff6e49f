"""Tenants, datasets and keys."""

from signaldb_cli import output
from signaldb_cli.output import STRONG
from signaldb_cli.tables import Field, facts, table
from signaldb_core.models.accounts import ApiKey, ApiKeyList, Dataset, DatasetList, Tenant, TenantList, WhoAmI
from signaldb_core.models.base import Answer
from signaldb_core.present import formatting


def show(answer: Answer) -> None:
    match answer:
        case WhoAmI():
            _show_caller(answer)
        case TenantList():
            _show_tenants(answer.tenants)
        case Tenant():
            _show_tenants([answer])
        case DatasetList():
            _show_datasets(answer.datasets)
        case Dataset():
            _show_datasets([answer])
        case ApiKeyList():
            _show_keys(answer.api_keys)
        case ApiKey():
            _show_key(answer)


def _show_caller(caller: WhoAmI) -> None:
    facts(
        [
            ("Tenant", f"{caller.tenant.id} ({caller.tenant.name})"),
            ("Dataset", caller.dataset),
            ("May use", ", ".join(caller.dataset_ids or [dataset.id for dataset in caller.datasets])),
            ("Member", f"{caller.email} ({caller.role})" if caller.email else None),
            ("Key id", caller.key_id),
            ("Scopes", " ".join(caller.scopes)),
        ]
    )


def _show_tenants(tenants: list[Tenant]) -> None:
    if not tenants:
        output.line("No tenants.")
    table(
        [
            Field("Tenant", tenant.id),
            Field("Name", tenant.name),
            Field("Default dataset", tenant.default_dataset),
            Field(
                "Retention",
                formatting.count(tenant.retention_days, "day") if tenant.retention_days else "not set",
            ),
            Field(
                "Records/s",
                formatting.whole(tenant.records_per_second) if tenant.records_per_second else "not set",
            ),
        ]
        for tenant in tenants
    )


def _show_datasets(datasets: list[Dataset]) -> None:
    table(
        [Field("Dataset", dataset.id), Field("Default", "yes" if dataset.is_default else "no")]
        for dataset in datasets
    )


def _describe(key: ApiKey) -> list[tuple[str, str]]:
    return [
        ("Key id", key.id),
        ("Name", key.name or formatting.UNKNOWN),
        ("Created (UTC)", formatting.moment(key.created_at)),
        ("Expires (UTC)", formatting.moment(key.expires_at) if key.expires_at else "never"),
        ("Last used (UTC)", formatting.moment(key.last_used_at)),
        ("Holder", key.member_email or "the tenant"),
        ("Datasets", ", ".join(key.dataset_ids or ["all"])),
        ("Scopes", " ".join(key.scopes)),
    ]


def _show_keys(keys: list[ApiKey]) -> None:
    if not keys:
        output.line("No keys.")
    table([Field(*fact) for fact in _describe(key)] for key in keys)


def _show_key(key: ApiKey) -> None:
    facts([*_describe(key), ("Key", (key.key, STRONG) if key.key else None)])
    if key.key:
        output.note("Copy the key now: it is not shown again.")
