"""Flags that several commands share. One that is not given is None, and overrides nothing."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="SIGNALDB_CONFIG", help="A TOML file of settings.")
]
DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", help="Holds the log and the embedded store.", show_default="signaldb-data"
    ),
]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Store in Postgres: postgresql://user:password@host/database."),
]
