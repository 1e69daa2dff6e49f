"""An eval set's version: a hash of its cases, the same on a server and for a local file.

Runs keep the versions that they replayed, so the hash of given cases can never change.
"""

from collections.abc import Iterable
from hashlib import sha256

import orjson

from signaldb_core.cases.case import Case
from signaldb_core.cases.plain_data import canonical
from signaldb_core.models.eval_sets import EvalCase
from signaldb_core.text import clean

_VERSION_DIGITS = 16


def case_digest(case: EvalCase) -> str:
    """A stored id keeps the spaces around it, which a run drops."""
    return digest_of(case.as_case(), case.id)


def digest_of(case: Case, case_id: str | None = None) -> str:
    """Where a case came from is not its content. Empty fields are left out, so that more can be added."""
    fields = {
        "id": case_id or case.id,
        "input": _hashable(case.input),
        "reference": _hashable(case.reference),
        "expected": None if case.expected is case.reference else _hashable(case.expected),
        "expected_tools": [clean(name) for name in case.expected_tools],
        "category": _hashable(case.category),
        "tags": [clean(tag) for tag in case.tags],
        "metadata": _hashable(case.metadata or None),
    }
    content = {name: value for name, value in fields.items() if value is not None and value != []}
    return sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _hashable(value: object) -> object:
    if value is None or isinstance(value, str):
        return value and clean(value)
    try:
        return [canonical(value)]
    except (TypeError, ValueError, RecursionError):
        return [type(value).__name__]  # Its `repr` may hold an address, which differs in every run.


def version_of_digests(digests: Iterable[str]) -> str:
    return sha256("".join(digests).encode()).hexdigest()[:_VERSION_DIGITS]
