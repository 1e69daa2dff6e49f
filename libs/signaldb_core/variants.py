"""A variant is a run with parameters. They end its version: `1.4[model=small,temperature=0]`.

So they travel wherever a version does, and no two variants are ever taken for one version.
"""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from signaldb_core.errors import BadData
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.text import fits

# The store's `LIKE '%[%=%]'` fits the same versions.
_LABELLED = re.compile(r"(.*)(\[.*=.*\])", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_RESERVED = re.compile(r"[%,\[\]\x00-\x1f]")


def split_version(version: str | None) -> tuple[str, str]:
    """The version without its label, and the label with its brackets, if it has one."""
    found = _LABELLED.fullmatch(version or "")
    return (found[1], found[2]) if found else (version or "", "")


def params_of(version: str | None) -> dict[str, str]:
    pairs = (each.partition("=") for each in split_version(version)[1][1:-1].split(","))
    return {name: unquote(value) for name, is_pair, value in pairs if is_pair}


def with_params(version: str, params: Mapping[str, str]) -> str:
    """The same parameters give the same label, in whatever order they come."""
    if not params:
        return version
    if split_version(version)[1]:
        raise BadData(f"the version {version!r} already names parameters: give it without its [...]")
    for name in params:
        if not _NAME.fullmatch(name):
            raise BadData(f"a parameter's name is up to 64 letters, digits and _, unlike {name[:70]!r}")
    pairs = (f"{name}={_RESERVED.sub(_escaped, params[name])}" for name in sorted(params))
    if not fits(labelled := f"{version}[{','.join(pairs)}]"):
        raise BadData(
            f"the version and its parameters are over {MAX_IDENTITY_BYTES} bytes:"
            " for a long value such as a prompt, pass the name of its file"
        )
    return labelled


def _escaped(found: re.Match[str]) -> str:
    return f"%{ord(found[0]):02X}"
