"""Gathers the settings from flags, `SIGNALDB_*` variables and a TOML file, in that order of precedence."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, PydanticBaseSettingsSource

from signaldb_core.errors import CannotStart
from signaldb_server.settings import Role, Settings

_PREFIX = "SIGNALDB_"
# Ours, but not settings of the server.
_OTHERS = re.compile(
    r"SIGNALDB_(CONFIG|URL|API_KEY|EVALS_KEY|TENANT_ID|DATASET_ID|NO_RETRY|OTLP_URL|MODEL_KEY|DEBUG|TEST_.*)"
)
# Kubernetes adds these for each Service whose name starts with `signaldb`.
_SERVICE_NAME = re.compile(r".*_(SERVICE_(HOST|PORT(_.*)?)|PORT_[0-9]+_(TCP|UDP|SCTP)(_(PROTO|PORT|ADDR))?)")
_SERVICE_VALUE = re.compile(r"(tcp|udp|sctp)://")


def setting_names(model: type[BaseModel] = Settings) -> Iterator[str]:
    """As TOML spells them: `port`, `writer.commit_interval`."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from (f"{name}.{inner}" for inner in setting_names(type(field.default)))
        else:
            yield name


def variable(setting: str) -> str:
    return _PREFIX + setting.upper().replace(".", "__")


def load_settings(config: Path | None, flags: Mapping[str, object]) -> Settings:
    from_file = _read_file(config) if config else {}
    from_flags = {name: value for name, value in flags.items() if value not in (None, [])}

    class Layered(Settings, BaseSettings):
        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *_: Any, **__: Any
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return (
                InitSettingsSource(settings_cls, from_flags),
                _Variables(settings_cls, env_prefix=_PREFIX, env_nested_delimiter="__"),
                InitSettingsSource(settings_cls, from_file),
            )

    try:
        return Layered()
    except ValidationError as error:
        raise CannotStart(_explain(error.errors()[0], config)) from None


def load_store_settings(config: Path | None, **flags: object) -> Settings:
    """For a command that serves nothing, so that it can run with any role's configuration."""
    return load_settings(config, {**flags, "roles": get_args(Role), "writer_urls": ()})


class _Variables(EnvSettingsSource):
    def _load_env_vars(self) -> Mapping[str, str]:
        known = {variable(name) for name in setting_names()}
        found = {}
        for name, value in os.environ.items():
            injected = _SERVICE_NAME.fullmatch(name) or (
                name.endswith("_PORT") and _SERVICE_VALUE.match(value)
            )
            if not name.startswith(_PREFIX) or not value or injected or _OTHERS.fullmatch(name):
                continue
            if name not in known:
                raise CannotStart(f"the variable {name} is not a setting: {_advice(name, known)}")
            found[name.lower()] = value
        return found


def _read_file(config: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CannotStart(f"cannot read {config} ({error.strerror}): check --config") from None
    except ValueError as error:
        raise CannotStart(f"{config} is not TOML in UTF-8 ({error}): correct it") from None


def _explain(error: ErrorDetails, config: Path | None) -> str:
    """Never with the value, which may be a secret."""
    name = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        return f"{name!r} in {config} is not a setting: {_advice(name, setting_names())}"
    reason = error["msg"].removeprefix("Value error, ")
    return f"the setting {name} is wrong: {reason[0].lower()}{reason[1:]}" if name else reason


def _advice(name: str, known: Iterable[str]) -> str:
    spelt = {candidate.removeprefix(_PREFIX): candidate for candidate in known}
    close = difflib.get_close_matches(name.removeprefix(_PREFIX), spelt, n=1, cutoff=0.7)
    return f"did you mean {spelt[close[0]]}?" if close else "remove it, or see docs/configuration.md"
