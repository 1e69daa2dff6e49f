"""The audit of an eval set: cases that are worth a look, each with its evidence."""

from typing import Literal, Self, get_args

from pydantic import Field

from signaldb_core.models.base import Answer, Omittable

LeadKind = Literal["unsolved", "solved_by_all", "negative", "flaky", "duplicates", "giveaways"]
LEAD_KINDS: tuple[LeadKind, ...] = get_args(LeadKind)
DEFAULT_AUDITED_RUNS, MAX_AUDITED_RUNS = 50, 100


class Lead(Answer):
    """A case that may be at fault. It proves nothing."""

    case_id: str
    evidence: str
    runs: Omittable[int | None] = Field(default=None, description="That have a verdict on it.")
    passed_in: Omittable[int | None] = Field(default=None, description="Those in which any trial passed.")
    correlation: Omittable[float | None] = Field(default=None, description="With the runs' other cases.")
    other_case_id: Omittable[str | None] = Field(default=None, description="What it is a duplicate of.")
    similarity: Omittable[float | None] = None


class AuditedRun(Answer):
    """A run that the audit rests on."""

    name: str
    run_id: str
    cases: int = Field(description="Of the audited cases, those on which it has a verdict that counts.")
    pass_rate: float = Field(description="Of those; a trial passes if every evaluator passes it.")


class SetAudit(Answer):
    """The lists are of leads, the strongest first. `counts` has their whole lengths."""

    set: str | None
    version: str | None
    cases: int
    counts: dict[LeadKind, int]
    not_checked: dict[LeadKind, str] = Field(description="Why a kind of lead was not looked for.")
    warnings: list[str]
    runs: list[AuditedRun] = Field(description="The strongest first.")
    unsolved: list[Lead] = Field(description="No trial of any run passed.")
    solved_by_all: list[Lead]
    negative: list[Lead] = Field(description="Weaker runs pass them more.")
    flaky: list[Lead]
    duplicates: list[Lead]
    giveaways: list[Lead] = Field(description="The input holds the reference.")

    def leads(self, kind: LeadKind) -> list[Lead]:
        found: list[Lead] = getattr(self, kind)
        return found

    def page(self, kind: LeadKind | None, limit: int | None, offset: int) -> Self:
        """The same part of each list. With `kind`, the others are empty."""
        end = None if limit is None else offset + limit
        lists: dict[str, object] = {
            each: self.leads(each)[offset:end] if kind in (None, each) else [] for each in LEAD_KINDS
        }
        return self.model_copy(update=lists | {"warnings": list(self.warnings)})
