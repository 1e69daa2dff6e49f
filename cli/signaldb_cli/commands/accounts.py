"""`whoami`, and `admin tenant`, `admin dataset` and `admin api-key`."""

from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.access import SCOPES
from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_client.calls.accounts import ApiKeyChanges, TenantChanges

commands = typer.Typer()
tenants = typer.Typer(help="Manage tenants. Needs the admin key.")
datasets = typer.Typer(help="Manage a tenant's datasets.")
api_keys = typer.Typer(help="Manage a tenant's API keys.")

Tenant = Annotated[str, typer.Argument(metavar="TENANT", help="The tenant's id.")]
Dataset = Annotated[str, typer.Argument(metavar="NAME", help="The dataset's name.")]
KeyId = Annotated[str, typer.Argument(metavar="KEY_ID", help="The key's id, from `api-key list`.")]
Name = Annotated[str | None, typer.Option("--name", metavar="TEXT", help="A name for people to read.")]
Datasets = Annotated[
    list[str] | None, typer.Option("--dataset", metavar="NAME", help="Confine the key to it. Repeatable.")
]
_SCOPE = typer.Option("--scope", metavar="SCOPE", help=f"Repeatable. One of {', '.join(SCOPES)}.")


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
    as_json: options.Json = False,
) -> None:
    """Create a key, and show its secret this once."""
    client = connect(ctx, admin=True)
    output.show(
        client.create_api_key(tenant, scopes=scopes, name=name, dataset_ids=dataset_ids),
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
    as_json: options.Json = False,
) -> None:
    """Rename a key, or replace its scopes or datasets."""
    if dataset_ids and all_datasets:
        raise BadData("give --dataset or --all-datasets, not both")
    changes: ApiKeyChanges = {}
    if name is not None:
        changes["name"] = name
    if scopes:
        changes["scopes"] = scopes
    if dataset_ids or all_datasets:
        changes["dataset_ids"] = dataset_ids or None
    if not changes:
        raise BadData("nothing to change: give --name, --scope, --dataset or --all-datasets")
    output.show(
        connect(ctx, admin=True).change_api_key(tenant, key_id, **changes), views.accounts.show, as_json
    )


@api_keys.command("revoke")
def revoke_api_key(ctx: typer.Context, tenant: Tenant, key_id: KeyId) -> None:
    """Revoke a key."""
    connect(ctx, admin=True).revoke_api_key(tenant, key_id)
    output.line(f"Revoked key {key_id} of {tenant}.")
