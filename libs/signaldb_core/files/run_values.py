"""The agent, version and set of an upload: as the user gives them, else as the file says."""

import hashlib
import json
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING

from signaldb_core.errors import BadData
from signaldb_core.files.options import ReadOptions
from signaldb_core.files.problems import quoted
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.models.eval_sets import SET_NAME, SET_NAME_RULE
from signaldb_core.text import clean, fits

if TYPE_CHECKING:
    from signaldb_core.files.tables.table import ResultsFile

Values = Mapping[str, str | None]


def run_values(given: Values, file: "ResultsFile") -> dict[str, str | None]:
    return check_run_values(
        {name: getattr(file, name) if value is None else value for name, value in given.items()}
    )


def check_run_values(values: Values) -> dict[str, str | None]:
    """Return them as they are stored. A blank one is an error: in CI it is a variable that was not set."""
    return {name: None if value is None else _checked(name, clean(value)) for name, value in values.items()}


def missing_run_values(values: Values) -> list[str]:
    return [name for name, value in values.items() if value is None]


def require_run_values(values: Values) -> dict[str, str]:
    if missing := missing_run_values(values):
        flags = ", ".join(f"--{name}" for name in missing)
        raise BadData(
            f"the file does not name its {' or '.join(missing)}: give {flags} (over HTTP, in the query)"
        )
    return {name: value for name, value in values.items() if value is not None}


def run_id_of_file(data: bytes, options: ReadOptions, values: Values) -> str:
    """For an upload that names no run: a UUID that the same file, agent, version and set always get."""
    chosen = [options.case_column, options.score_columns, options.system, options.instance_ids]
    digest = hashlib.sha256(json.dumps([values["agent"], values["version"], values["set"], *chosen]).encode())
    digest.update(data)
    return str(uuid.UUID(bytes=digest.digest()[:16], version=4))


def _checked(name: str, value: str) -> str:
    if name == "set" and not SET_NAME.fullmatch(value):
        raise BadData(f"set {quoted(value)} {SET_NAME_RULE}")
    if not value.strip() or not fits(value.strip()):
        raise BadData(f"{name} must be 1 to {MAX_IDENTITY_BYTES} bytes, not counting spaces around it")
    return value.strip()
