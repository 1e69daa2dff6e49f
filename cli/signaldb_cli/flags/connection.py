"""The connection flags, which work at every level of the command line, and the client made from them."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from signaldb_core.errors import Unauthorized

if TYPE_CHECKING:
    from signaldb_client import Client

_GIVEN = "signaldb.connection"


def _remember(ctx: typer.Context, param: typer.CallbackParam, value: str | bool | None) -> None:
    # `meta` is shared by all levels.
    if value is not None and value is not False:
        ctx.meta.setdefault(_GIVEN, {})[param.name] = value


def _flag(name: str, text: str, metavar: str | None = None) -> Any:
    variable = "SIGNALDB_" + name.removeprefix("--").replace("-", "_").upper()
    return typer.Option(
        name, help=f"{text} [env: {variable}]", metavar=metavar, callback=_remember, expose_value=False
    )


def _flags(
    url: Annotated[str | None, _flag("--url", "The server; by default http://localhost:3000.", "URL")] = None,
    api_key: Annotated[str | None, _flag("--api-key", "A tenant's API key.", "KEY")] = None,
    admin_key: Annotated[str | None, _flag("--admin-key", "The key for admin commands.", "KEY")] = None,
    tenant_id: Annotated[str | None, _flag("--tenant-id", "Refuse a key of any other tenant.", "ID")] = None,
    dataset_id: Annotated[str | None, _flag("--dataset-id", "By default the tenant's own.", "ID")] = None,
    no_retry: Annotated[bool, _flag("--no-retry", "Give up at the first failure.")] = False,
) -> None:
    """Only its signature is used."""


def options() -> list[Any]:
    holder = typer.Typer(add_completion=False)
    holder.command()(_flags)
    return typer.main.get_command(holder).params


def add_unlisted_options(commands: Iterable[Any]) -> None:
    """Give the flags to every group and command below the root, whose help alone lists them."""
    unlisted, below = options(), list(commands)
    for option in unlisted:
        option.hidden = True
    while below:
        command = below.pop()
        command.params += unlisted
        if isinstance(command, TyperCommand):
            command.epilog = "--url, --api-key and the other connection flags: see `signaldb-cli --help`."
        elif isinstance(command, TyperGroup):
            below += command.commands.values()


def find_key(ctx: typer.Context, *, admin: bool = False) -> str | None:
    given = ctx.meta.get(_GIVEN, {})
    # A key on the command line beats one in the environment, whichever kind each is.
    kinds = ("admin_key", "api_key") if admin else ("api_key",)
    keys: list[str] = [given[kind] for kind in kinds if kind in given]
    keys += filter(None, (os.environ.get(f"SIGNALDB_{kind.upper()}") for kind in kinds))
    return (keys[0].strip() or None) if keys else None


def is_configured(ctx: typer.Context) -> bool:
    """Whether the user has named a server or a key, for commands that also work without."""
    given = ctx.meta.get(_GIVEN, {})
    return any(name in given or os.environ.get(f"SIGNALDB_{name.upper()}") for name in ("url", "api_key"))


def connect(
    ctx: typer.Context, *, admin: bool = False, needs_key: bool = True, tenant: str | None = None
) -> "Client":
    """Return a client that is closed when the command ends. With `admin`, the admin key goes first."""
    from signaldb_client import Client

    given, key = ctx.meta.get(_GIVEN, {}), find_key(ctx, admin=admin)
    if key is None and needs_key:
        raise Unauthorized(
            "no key: give --admin-key or set SIGNALDB_ADMIN_KEY, or use an API key with tenant:manage"
            if admin
            else "no API key: give --api-key or set SIGNALDB_API_KEY"
        )
    client = Client.from_env(
        url=given.get("url"),
        api_key=key or "",
        tenant_id=tenant or given.get("tenant_id"),
        dataset_id=given.get("dataset_id"),
        retry=False if given.get("no_retry") else None,
    )
    return ctx.with_resource(client)
