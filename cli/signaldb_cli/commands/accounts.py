"""`whoami`, and `admin tenant`, `admin dataset` and `admin api-key`."""

from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_core.access import SCOPES
from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_client.calls.accounts import ApiKeyChanges, TenantChanges
    from signaldb_core.models.base import Answer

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


def _show(answer: "Answer", as_json: bool) -> None:
    from signaldb_cli import output
    from signaldb_cli.views.accounts import show

    (output.print_json if as_json else show)(answer)


def _done(message: str) -> None:
    from signaldb_cli import output

    output.line(message)


@commands.command()
def whoami(ctx: typer.Context, as_json: options.Json = False) -> None:
    """Show the API key's tenant, datasets and scopes."""
    _show(connect(ctx).whoami(), as_json)


@tenants.command("create")
def create_tenant(
    ctx: typer.Context,
    tenant: Tenant,
    name: Name = None,
    default_dataset: Annotated[str, typer.Option(metavar="NAME", help="Created with it.")] = "default",
    as_json: options.Json = False,
) -> None:
    """Create a tenant and its default dataset."""
    client = connect(ctx, admin=True)
    _show(client.create_tenant(tenant, name=name, default_dataset=default_dataset), as_json)


@tenants.command("list")
def list_tenants(ctx: typer.Context, as_json: options.Json = False) -> None:
    """List tenants."""
    _show(connect(ctx, admin=True).tenants(), as_json)


@tenants.command("change")
def change_tenant(
    ctx: typer.Context,
    tenant: Tenant,
    name: Name = None,
    retention_days: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Delete older data; 0 turns that off.")
    ] = None,
    records_per_second: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Limit ingest; 0 turns that off.")
    ] = None,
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
    _show(connect(ctx, admin=True).change_tenant(tenant, **changes), as_json)


@tenants.command("delete")
def delete_tenant(ctx: typer.Context, tenant: Tenant, yes: options.Yes = False) -> None:
    """Delete a tenant with its keys and all its data."""
    client = connect(ctx, admin=True)
    options.confirm(f"delete tenant {tenant} with all its data", yes)
    client.delete_tenant(tenant)
    _done(f"Deleted tenant {tenant}.")


@datasets.command("create")
def create_dataset(ctx: typer.Context, tenant: Tenant, name: Dataset, as_json: options.Json = False) -> None:
    """Create a dataset."""
    _show(connect(ctx, admin=True).create_dataset(tenant, name), as_json)


@datasets.command("list")
def list_datasets(ctx: typer.Context, tenant: Tenant, as_json: options.Json = False) -> None:
    """List a tenant's datasets."""
    _show(connect(ctx, admin=True).datasets(tenant), as_json)


@datasets.command("delete")
def delete_dataset(ctx: typer.Context, tenant: Tenant, name: Dataset, yes: options.Yes = False) -> None:
    """Delete a dataset with all its data."""
    client = connect(ctx, admin=True)
    options.confirm(f"delete dataset {name} of {tenant} with all its data", yes)
    client.delete_dataset(tenant, name)
    _done(f"Deleted dataset {name} of {tenant}.")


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
    _show(client.create_api_key(tenant, scopes=scopes, name=name, dataset_ids=dataset_ids), as_json)


@api_keys.command("list")
def list_api_keys(ctx: typer.Context, tenant: Tenant, as_json: options.Json = False) -> None:
    """List a tenant's keys, without their secrets."""
    _show(connect(ctx, admin=True).api_keys(tenant), as_json)


@api_keys.command("change")
def change_api_key(
    ctx: typer.Context,
    tenant: Tenant,
    key_id: KeyId,
    name: Name = None,
    scopes: Annotated[list[str] | None, _SCOPE] = None,
    dataset_ids: Datasets = None,
    all_datasets: Annotated[bool, typer.Option("--all-datasets", help="Stop confining the key.")] = False,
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
    _show(connect(ctx, admin=True).change_api_key(tenant, key_id, **changes), as_json)


@api_keys.command("revoke")
def revoke_api_key(ctx: typer.Context, tenant: Tenant, key_id: KeyId) -> None:
    """Revoke a key."""
    connect(ctx, admin=True).revoke_api_key(tenant, key_id)
    _done(f"Revoked key {key_id} of {tenant}.")
