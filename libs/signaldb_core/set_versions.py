"""An eval set's version: a hash of its cases, the same on a server and for a local file.

Runs keep the versions that they replayed, so the hash of given cases can never change.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256

import orjson

from signaldb_core.models.eval_sets import EvalCase

_VERSION_DIGITS = 16


def case_digest(case: EvalCase) -> str:
    """Where a case came from is not its content. Empty fields are left out, so that more can be added."""
    return digest_of_fields(case.model_dump(mode="json", exclude={"source"}))


def digest_of_fields(fields: Mapping[str, object]) -> str:
    content = {name: value for name, value in fields.items() if value is not None and value != []}
    return sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()


def version_of_digests(digests: Iterable[str]) -> str:
    return sha256("".join(digests).encode()).hexdigest()[:_VERSION_DIGITS]
