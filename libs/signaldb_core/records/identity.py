"""How a result finds its run and case: on the record, its span, the ancestors, then the resource.

Our attributes win over a harness's own, wherever each stands. A search is a fold over the chain of spans,
so stopping at a missing span and going on when it arrives gives the same answer as seeing them all at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.text import fits

# Waiting results are stored with ranks in this order, so it can only grow at its end.
FIELDS = ("run_id", "case_id", "set", "set_version", "trial", "agent", "version", "case_subset")
MAX_ANCESTORS = 100  # It also ends a cycle of parents.
# What a score that was sent for a trace afterwards awaits, in place of a span: see `traces.owners`.
WHOLE_TRACE = "trace"

# How firmly a field is held. A value is replaced only by one of a lower rank, so the nearest span wins.
OURS, OURS_ON_RESOURCE, HARNESS, FALLBACK = range(4)
RANK_BITS = 2
UNRANKED = (1 << RANK_BITS * len(FIELDS)) - 1
SHIFTS = {name: RANK_BITS * place for place, name in enumerate(FIELDS)}

Identity = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Claims:
    """What one record or span says of the results on and below it."""

    ours: Identity = field(default_factory=dict)
    harness: Identity = field(default_factory=dict)
    remote: bool = False  # Its parent is in another process, whose spans may never be sent here.

    def encode(self) -> str | None:
        parts = {"ours": clipped(self.ours), "harness": clipped(self.harness), "remote": self.remote}
        said = {name: part for name, part in parts.items() if part}
        return orjson.dumps(said).decode() if said else None

    @classmethod
    def decode(cls, text: str | None) -> Self:
        said = orjson.loads(text or "{}")
        return cls(said.get("ours", {}), said.get("harness", {}), said.get("remote", False))


def clipped(identity: Identity) -> Identity:
    """A value that is too long stays so, without being copied whole."""
    values = {name: identity[name] for name in FIELDS if name in identity}
    return {name: v[: MAX_IDENTITY_BYTES + 1] if isinstance(v, str) else v for name, v in values.items()}


@dataclass(slots=True)
class Search:
    """One result's identity so far. It is settled once `awaited` is None."""

    values: Identity
    ranks: int = UNRANKED
    awaited: str | None = None  # The next span to look at.
    climbed: int = 0

    def offer(self, identity: Identity, rank: int) -> None:
        for name, value in identity.items():
            if name in SHIFTS and rank < (held := self._rank(name)):
                self.values[name] = value
                self.ranks -= held - rank << SHIFTS[name]

    def take(self, claims: Claims) -> None:
        self.offer(claims.ours, OURS)
        self.offer(claims.harness, HARNESS)

    def visit(self, claims: Claims, parent: str | None) -> None:
        """Take what a span claims, and await its parent unless nothing above could matter."""
        self.take(claims)
        self.climbed += 1
        whole = all(self._rank(name) <= OURS_ON_RESOURCE for name in ("run_id", "case_id", "set"))
        done = whole or (claims.remote and self.is_placed) or self.climbed > MAX_ANCESTORS
        self.awaited = None if done else parent

    @property
    def is_placed(self) -> bool:
        return "run_id" in self.values and "case_id" in self.values

    def stated(self, name: str) -> Any:
        """A field's value, unless it is only a fallback."""
        return self.values.get(name) if self._rank(name) < FALLBACK else None

    def _rank(self, name: str) -> int:
        return self.ranks >> SHIFTS[name] & FALLBACK


def too_long(result: Mapping[str, Any]) -> str | None:
    """The field for which a result is refused, as identity is never cut."""
    for name in (*FIELDS, "name"):
        if isinstance(value := result.get(name), str) and not fits(value):
            return name
    return None
