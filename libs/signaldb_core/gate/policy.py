"""Gate policy files."""

import json
import tomllib
from collections.abc import Mapping

from pydantic import ValidationError

from signaldb_core.errors import BadData, Problem
from signaldb_core.models.decisions import StoredPolicy
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.gate import Policy, PolicySource

MAX_POLICY_BYTES = 4 << 20


def read_policy(data: bytes) -> Policy:
    """Read TOML or JSON. Raises BadData, naming the key or line at fault."""
    try:
        return Policy.model_validate(_parse(data))
    except ValidationError as error:
        problems = [
            Problem(
                column=".".join(map(str, each["loc"]))[:100] or None,
                reason=each["msg"].removeprefix("Value error, ").replace("Input should", "must"),
            )
            for each in error.errors()[:20]
        ]
        causes = "; ".join(
            f"{each.column!r} {each.reason}" if each.column else each.reason for each in problems
        )
        raise BadData(f"invalid policy: {causes}", details=problems) from None
    except ValueError as error:
        raise BadData(f"invalid policy: {error}") from None
    except RecursionError:
        raise BadData("invalid policy: it is nested too deeply") from None


def _parse(data: bytes) -> object:
    if len(data) > MAX_POLICY_BYTES:
        raise ValueError(f"it is larger than {MAX_POLICY_BYTES >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
    if not text.strip():
        # Most likely a step that should have written it failed, and the defaults may be looser.
        raise ValueError("the file is empty; leave it out to use the defaults")
    if text.lstrip().startswith("{"):
        return json.loads(text, object_pairs_hook=_each_key_once)
    return tomllib.loads(text)


def _each_key_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:60]!r} is given twice")
        found[key] = value
    return found


def policy_in_force(
    given: Policy | None, stored: StoredPolicy | None, *, strict: bool = False
) -> tuple[Policy, PolicySource]:
    """A policy that is given replaces the stored one whole. `strict` is laid over whichever applies."""
    if given is not None:
        policy, source = given, PolicySource(kind="request")
    else:
        policy, source = (
            (stored.policy, stored.source) if stored else (Policy(), PolicySource(kind="default"))
        )
    source.strict = strict
    return policy.strict() if strict else policy, source


def settings_under(policy: Policy, stored: Mapping[str, EvaluatorSettings]) -> dict[str, EvaluatorSettings]:
    """The stored settings, with each key that the policy sets replaced."""
    settings = dict(stored)
    for name, own in policy.evaluators.items():
        base = stored.get(name, EvaluatorSettings())
        claimed = {label.lower() for label in (*(own.pass_labels or ()), *(own.fail_labels or ()))}
        kept = {
            key: [label for label in labels if label.lower() not in claimed]
            for key, labels in (("pass_labels", base.pass_labels), ("fail_labels", base.fail_labels))
            if labels
        }
        settings[name] = base.model_copy(update=kept | own.model_dump(exclude_none=True))
    return settings
