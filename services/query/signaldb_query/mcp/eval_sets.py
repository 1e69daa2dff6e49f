"""Tools for eval sets."""

from typing import Annotated

from pydantic import Field, JsonValue, WithJsonSchema

from signaldb_core.files.eval_sets import checked
from signaldb_core.models import eval_sets as models
from signaldb_core.models.base import Answer, Text
from signaldb_core.models.set_audit import LEAD_KINDS, LeadKind, SetAudit
from signaldb_query.mcp.tool import Arguments, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import from_traces, set_audit, sets

_AsCreated = Annotated[
    models.Cases,
    WithJsonSchema({"type": "array", "items": {"type": "object"}, "description": "As in create_eval_set."}),
]


class _ListSets(Arguments):
    offset: Offset = 0


@tool("List eval sets", models.EvalSetList, Permission.READ_SETS)
def list_eval_sets(context: Context, given: _ListSets) -> Page:
    """List the stored eval sets, by name. A set holds the test cases that runs replay, not their scores."""
    found = sets.list_sets(context)
    del found.items[: given.offset]
    return Page.of(found, "items", offset=given.offset)


class _OfSet(Arguments):
    name: Text


class _GetSet(_OfSet):
    version: Text | None = Field(None, description="A run's `set_version`. By default the current one.")
    limit: int = Field(200, ge=0, le=1000)
    offset: Offset = 0


@tool("Get an eval set", models.EvalSetPage, Permission.READ_SETS)
def get_eval_set(context: Context, given: _GetSet) -> Page:
    """Read a page of an eval set's cases: each one's input, checks, reference answer and tags."""
    found = sets.get_set_page(
        context, given.name, version=given.version, limit=given.limit, offset=given.offset
    )
    return Page.of(found, "cases", offset=given.offset, more=found.has_more)


class _AuditSet(_OfSet):
    agent: Text | None = None
    evaluator: Text | None = None
    kind: LeadKind | None = None
    limit: int = Field(10, ge=1, le=1000, description="Of each kind.")
    offset: Offset = 0


@tool("Audit an eval set", SetAudit, Permission.READ_SETS)
def audit_eval_set(context: Context, given: _AuditSet) -> Page:
    """Find cases that may be faults of the set, over its newest runs. They are leads, not proof."""
    whole = set_audit.audit_set(context, given.name, agent=given.agent, evaluator=given.evaluator)
    longest = max(whole.counts[kind] for kind in LEAD_KINDS if given.kind in (None, kind))
    found = whole.page(given.kind, given.limit, given.offset)
    return Page.of(found, *LEAD_KINDS, offset=given.offset, more=given.offset + given.limit < longest)


class _NewSet(Arguments):
    name: models.SetName = Field(description="In lower case, of a-z, 0-9, `.`, `_` and `-`.")
    agent: models.Name
    description: models.Description | None = None
    hide_references: bool | None = Field(None, description="From all who lack evals:write.")
    cases: models.Cases = Field(default=[])

    @property
    def spec(self) -> models.EvalSetSpec:
        return models.EvalSetSpec(
            name=self.name,
            agent=self.agent,
            description=self.description,
            hide_references=self.hide_references,
            cases=self.cases,
        )


class _WholeSet(_NewSet):
    # Required, so that changing a description cannot empty the set.
    cases: _AsCreated = Field()
    if_version: Text | None = Field(None, description="Refuse unless this is its current version.")


def _without_cases(stored: models.EvalSet) -> Page:
    return Page.of(models.EvalSetSummary.model_validate(dict(stored)))


@tool("Create an eval set", models.EvalSetSummary, Permission.WRITE_EVALS, effect="adds")
def create_eval_set(context: Context, given: _NewSet) -> Page:
    """Store a new eval set of up to 10,000 cases, or an empty one to append to. A taken name is refused."""
    return _without_cases(sets.create_set(context, given.spec))


@tool("Replace an eval set", models.EvalSetSummary, Permission.WRITE_EVALS, effect="destroys")
def replace_eval_set(context: Context, given: _WholeSet) -> Page:
    """Replace a stored eval set whole: a case that `cases` leaves out is removed. Old versions stay readable.

    To add, change or remove only some cases, use edit_eval_cases.
    """
    return _without_cases(sets.replace_set(context, given.name, given.spec, given.if_version))


class Deleted(Answer):
    """The name of what was deleted."""

    deleted: str


@tool("Delete an eval set", Deleted, Permission.WRITE_EVALS, effect="destroys")
def delete_eval_set(context: Context, given: _OfSet) -> Page:
    """Delete an eval set and all its versions. This cannot be undone. The runs that replayed it stay."""
    sets.delete_set(context, given.name)
    return Page.of(Deleted(deleted=given.name))


class _AppendCases(_OfSet):
    cases: _AsCreated


@tool("Append cases to an eval set", models.Appended, Permission.WRITE_EVALS, effect="adds")
def append_eval_cases(context: Context, given: _AppendCases) -> Page:
    """Add cases to the end of an eval set. A case whose id the set already has is left as it is."""
    return Page.of(sets.append_cases(context, given.name, models.NewCases(cases=given.cases)))


class _EditCases(_OfSet):
    version: models.Name = Field(description="The version that you read.")
    add: _AsCreated = Field(default=[])
    change: _AsCreated = Field(default=[])
    remove: list[models.CaseId] = Field(default=[], description="Ids.")


@tool("Edit an eval set's cases", models.EvalSetSummary, Permission.WRITE_EVALS, effect="destroys")
def edit_eval_cases(context: Context, given: _EditCases) -> Page:
    """Add, change and remove cases as one new version. Refused if one of them changed after `version`.

    A changed case is replaced whole, so read it uncut first: see `left_out`. Also needs the scope evals:read.
    """
    edits = checked(models.CaseEdits, {name: getattr(given, name) for name in models.CaseEdits.model_fields})
    return Page.of(sets.edit_cases(context, given.name, edits))


class _AppendFromTraces(_OfSet):
    start: Annotated[models.Name, Field(alias="from")] = "now-7d"
    end: Annotated[models.Name, Field(alias="to")] = "now"
    trace_ids: list[str] = Field([], max_length=1000, description="Just these, in place of a search.")
    agent: models.Name | None = Field(None, description="By default the set's.")
    operation: models.Name = "invoke_agent"
    filters: list[dict[str, JsonValue]] = Field(
        [], description='Conditions on that span, like {"field": "duration", "op": "gt", "value": "5s"}.'
    )
    failing_evaluator: models.Name | None = Field(None, description="Only traces that this one failed.")
    sample: int = Field(50, ge=1, le=1000)
    expected_tools: bool = Field(False, description="Expect the tool calls that the trace made.")
    reference_from_answer: bool = Field(False, description="Take the trace's answer as the reference.")
    expected: dict[str, JsonValue] | None = Field(None, description="Checks for each new case.")
    tags: models.Tags = Field(default=[])


@tool(
    "Append cases from traces",
    models.AddedFromTraces,
    Permission.WRITE_EVALS,
    effect="adds",
    repeatable=False,
)
def append_eval_cases_from_traces(context: Context, given: _AppendFromTraces) -> Page:
    """Turn an agent's newest traces into cases of an eval set, for example those that failed in production.

    A case's input is the trace's last user message. Traces that the set has cases from are skipped, so a
    second call adds the next `sample`. Also needs the scope traces:read.
    """
    asked = {name: value for name, value in given if name in models.FromTraces.model_fields}
    searched = {} if given.trace_ids else {"range": {"from": given.start, "to": given.end}}
    wanted = checked(models.FromTraces, asked | searched)
    return Page.of(from_traces.append_from_traces(context, given.name, wanted))
