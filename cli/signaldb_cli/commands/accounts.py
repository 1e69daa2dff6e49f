"""`whoami` and `personal-key`, and `admin tenant`, `admin dataset` and `admin api-key`."""

import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.access import SCOPES
from signaldb_core.errors import BadData
from signaldb_core.times import MAX_NS, SECOND, parse_duration, parse_time, to_datetime

if TYPE_CHECKING:
    from signaldb_client.calls.accounts import ApiKeyChanges, TenantChanges
    from signaldb_core.models.accounts import ApiKey

commands = typer.Typer()
tenants = typer.Typer(help="Manage tenants. Needs the admin key.")
datasets = typer.Typer(help="Manage a tenant's datasets.")
api_keys = typer.Typer(help="Manage a tenant's API keys.")
personal_keys = typer.Typer(help="Manage your own keys, as a member.")

Tenant = Annotated[str, typer.Argument(metavar="TENANT", help="The tenant's id.")]
Dataset = Annotated[str, typer.Argument(metavar="NAME", help="The dataset's name.")]
KeyId = Annotated[str, typer.Argument(metavar="KEY_ID", help="The key's id, from `list`.")]
Name = Annotated[str | None, typer.Option("--name", metavar="TEXT", help="A name for people to read.")]
Datasets = Annotated[
    list[str] | None, typer.Option("--dataset", metavar="NAME", help="Confine the key to it. Repeatable.")
]
_SCOPE = typer.Option("--scope", metavar="SCOPE", help=f"Repeatable. One of {', '.join(SCOPES)}.")
Expires = Annotated[
    str | None, typer.Option("--expires", metavar="WHEN", help="When the key ends: like 90d, or a time.")
]
Grace = Annotated[
    str, typer.Option("--grace", metavar="DURATION", help="How long the old key goes on working; up to 30d.")
]


def expiry(when: str | None) -> datetime | None:
    """Reads `90d` as that long from now, and else a time."""
    if when is None:
        return None
    is_duration = "-" not in when and not when.startswith("now")
    now_ns = time.time_ns()
    return to_datetime(
        min(now_ns + parse_duration(when), MAX_NS) if is_duration else parse_time(when, now_ns)
    )


def _seconds(grace: str) -> int:
    return 0 if grace == "0" else parse_duration(grace) // SECOND


@commands.command()
def whoami(ctx: typer.Context, as_json: options.Json = False) -> None:
    """Show the API key's tenant, datasets and scopes."""
    output.show(connect(ctx).whoami(), views.accounts.show, as_json)


@tenants.command("create")
def create_tenant(
    ctx: typer.Context,
    tenant: Tenant,
    name: Name = None,
    default_dataset: str = flag("NAME", "Created with it.", default="default"),
    as_json: options.Json = False,
) -> None:
    """Create a tenant and its default dataset."""
    client = connect(ctx, admin=True)
    output.show(
        client.create_tenant(tenant, name=name, default_dataset=default_dataset), views.accounts.show, as_json
    )


@tenants.command("list")
def list_tenants(ctx: typer.Context, as_json: options.Json = False) -> None:
    """List tenants."""
    output.show(connect(ctx, admin=True).tenants(), views.accounts.show, as_json)


@tenants.command("change")
def change_tenant(
    ctx: typer.Context,
    tenant: Tenant,
    name: Name = None,
    retention_days: int | None = flag("N", "Delete older data; 0 turns that off.", min=0),
    records_per_second: int | None = flag("N", "Limit ingest; 0 turns that off.", min=0),
    as_json: options.Json = False,
) -> None:
    """Rename a tenant, or change its limits."""
    changes: TenantChanges = {}
    if name is not None:
        changes["name"] = name
    if retention_days is not None:
        changes["retention_days"] = retention_days or None
    if records_per_second is not None:
        changes["records_per_second"] = records_per_second or None
    if not changes:
        raise BadData("nothing to change: give --name, --retention-days or --records-per-second")
    output.show(connect(ctx, admin=True).change_tenant(tenant, **changes), views.accounts.show, as_json)


@tenants.command("delete")
def delete_tenant(ctx: typer.Context, tenant: Tenant, yes: options.Yes = False) -> None:
    """Delete a tenant with its keys and all its data."""
    client = connect(ctx, admin=True)
    options.confirm(f"delete tenant {tenant} with all its data", yes)
    client.delete_tenant(tenant)
    output.line(f"Deleted tenant {tenant}.")


@datasets.command("create")
def create_dataset(ctx: typer.Context, tenant: Tenant, name: Dataset, as_json: options.Json = False) -> None:
    """Create a dataset."""
    output.show(connect(ctx, admin=True).create_dataset(tenant, name), views.accounts.show, as_json)


@datasets.command("list")
def list_datasets(ctx: typer.Context, tenant: Tenant, as_json: options.Json = False) -> None:
    """List a tenant's datasets."""
    output.show(connect(ctx, admin=True).datasets(tenant), views.accounts.show, as_json)


@datasets.command("delete")
def delete_dataset(ctx: typer.Context, tenant: Tenant, name: Dataset, yes: options.Yes = False) -> None:
    """Delete a dataset with all its data."""
    client = connect(ctx, admin=True)
    options.confirm(f"delete dataset {name} of {tenant} with all its data", yes)
    client.delete_dataset(tenant, name)
    output.line(f"Deleted dataset {name} of {tenant}.")


@api_keys.command("create")
def create_api_key(
    ctx: typer.Context,
    tenant: Tenant,
    scopes: Annotated[list[str], _SCOPE],
    name: Name = None,
    dataset_ids: Datasets = None,
    expires: Expires = None,
    as_json: options.Json = False,
) -> None:
    """Create a key, and show its secret this once."""
    client = connect(ctx, admin=True)
    output.show(
        client.create_api_key(
            tenant, scopes=scopes, name=name, dataset_ids=dataset_ids, expires_at=expiry(expires)
        ),
        views.accounts.show,
        as_json,
    )


@api_keys.command("list")
def list_api_keys(ctx: typer.Context, tenant: Tenant, as_json: options.Json = False) -> None:
    """List a tenant's keys, without their secrets."""
    output.show(connect(ctx, admin=True).api_keys(tenant), views.accounts.show, as_json)


@api_keys.command("change")
def change_api_key(
    ctx: typer.Context,
    tenant: Tenant,
    key_id: KeyId,
    name: Name = None,
    scopes: Annotated[list[str] | None, _SCOPE] = None,
    dataset_ids: Datasets = None,
    all_datasets: bool = switch("--all-datasets", "Stop confining the key."),
    expires: str | None = flag("WHEN", "When the key ends: like 90d, a time, or never."),
    as_json: options.Json = False,
) -> None:
    """Rename a key, or replace its scopes, datasets or expiry."""
    if dataset_ids and all_datasets:
        raise BadData("give --dataset or --all-datasets, not both")
    changes: ApiKeyChanges = {}
    if name is not None:
        changes["name"] = name
    if scopes:
        changes["scopes"] = scopes
    if dataset_ids or all_datasets:
        changes["dataset_ids"] = dataset_ids or None
    if expires is not None:
        changes["expires_at"] = None if expires == "never" else expiry(expires)
    if not changes:
        raise BadData("nothing to change: give --name, --scope, --dataset, --all-datasets or --expires")
    output.show(
        connect(ctx, admin=True).change_api_key(tenant, key_id, **changes), views.accounts.show, as_json
    )


@api_keys.command("rotate")
def rotate_api_key(
    ctx: typer.Context,
    tenant: Tenant,
    key_id: KeyId,
    grace: Grace = "24h",
    expires: Expires = None,
    as_json: options.Json = False,
) -> None:
    """Replace a key with one that has the same rights, without an outage."""
    client = connect(ctx, admin=True)
    new = client.rotate_api_key(tenant, key_id, grace_seconds=_seconds(grace), expires_at=expiry(expires))
    _show_rotated(new, key_id, grace, as_json)


@api_keys.command("revoke")
def revoke_api_key(ctx: typer.Context, tenant: Tenant, key_id: KeyId) -> None:
    """Revoke a key."""
    connect(ctx, admin=True).revoke_api_key(tenant, key_id)
    output.line(f"Revoked key {key_id} of {tenant}.")


@personal_keys.command("create")
def create_personal_key(
    ctx: typer.Context,
    name: Name = None,
    scopes: Annotated[list[str] | None, _SCOPE] = None,
    dataset_ids: Datasets = None,
    expires: Expires = None,
    as_json: options.Json = False,
) -> None:
    """Create a key that acts as you. Without --scope it has whatever your role allows."""
    new = connect(ctx).create_personal_key(
        scopes=scopes or None, name=name, dataset_ids=dataset_ids or None, expires_at=expiry(expires)
    )
    output.show(new, views.accounts.show, as_json)


@personal_keys.command("list")
def list_personal_keys(ctx: typer.Context, as_json: options.Json = False) -> None:
    """List your keys, without their secrets."""
    output.show(connect(ctx).personal_keys(), views.accounts.show, as_json)


@personal_keys.command("rotate")
def rotate_personal_key(
    ctx: typer.Context,
    key_id: KeyId,
    grace: Grace = "24h",
    expires: Expires = None,
    as_json: options.Json = False,
) -> None:
    """Replace one of your keys with one that has the same rights."""
    new = connect(ctx).rotate_personal_key(key_id, grace_seconds=_seconds(grace), expires_at=expiry(expires))
    _show_rotated(new, key_id, grace, as_json)


@personal_keys.command("revoke")
def revoke_personal_key(ctx: typer.Context, key_id: KeyId) -> None:
    """Revoke one of your keys."""
    connect(ctx).revoke_personal_key(key_id)
    output.line(f"Revoked key {key_id}.")


def _show_rotated(new: "ApiKey", old_id: str, grace: str, as_json: bool) -> None:
    output.show(new, views.accounts.show, as_json)
    ending = f"works for at most {grace} more" if _seconds(grace) else "has ended"
    output.note(f"The old key, {old_id}, {ending}.")
