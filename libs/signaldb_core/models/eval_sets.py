"""Stored eval sets: the cases that a harness replays."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from signaldb_core.cases.case import (
    MAX_CASE_ID_BYTES,
    Case,
    check_names,
    checked_id,
    declares_checks,
    local_checks,
)
from signaldb_core.cases.plain_data import is_deeper
from signaldb_core.errors import BadData
from signaldb_core.limits import MAX_IDENTITY_BYTES, MAX_VALUE_BYTES
from signaldb_core.models.base import Answer, Link, Moment, Omittable, Request, Verdict
from signaldb_core.text import clean, fits

MAX_CASES = 10_000
MAX_SET_BYTES = 128 << 20
MAX_CASE_DEPTH = 100
MAX_TAGS = 100
MAX_TOOLS = 10_000
MAX_DESCRIPTION_BYTES = 16_384
SET_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,127}")
SET_NAME_RULE = "must be 1 to 128 of a-z, 0-9, `.`, `_` and `-`, starting with a letter or digit"
# In place of an evaluator's error, for a reader from whom the run's set hides its references.
WITHHELD = "withheld, as the eval set hides its references"

SourceKind = Literal["trace", "upload", "hand_written"]
HistoryFilter = Literal["all", "failing", "changed", "not_run"]


def _text(limit: int, *, blank: bool = False) -> AfterValidator:
    def check(text: str) -> str:
        if not fits(text := clean(text), limit):
            raise ValueError(f"must be at most {limit:,} bytes")
        if not blank and not text.strip():
            raise ValueError("must not be blank")
        return text

    return AfterValidator(check)


def _json_value(value: Any) -> Any:
    if isinstance(value, str):
        written = value = clean(value)
    elif is_deeper(value, MAX_CASE_DEPTH):
        raise ValueError(f"must be nested under {MAX_CASE_DEPTH} levels deep")
    else:
        try:
            written = clean(json.dumps(value, ensure_ascii=False, allow_nan=False))
        except (TypeError, ValueError):
            raise ValueError("must be plain JSON, without NaN or Infinity") from None
        value = json.loads(written)
    if not fits(written, MAX_VALUE_BYTES):
        raise ValueError(f"must be at most {MAX_VALUE_BYTES:,} bytes")
    return value


def _present(value: Any) -> Any:
    if value is None:
        raise ValueError("required")
    return value


def _known_checks(expected: Any) -> Any:
    try:
        check_names(expected)
    except BadData as error:
        raise ValueError(str(error)) from None
    return expected


def _set_name(name: str) -> str:
    if not SET_NAME.fullmatch(name):
        raise ValueError(SET_NAME_RULE)
    return name


def _trace_id(trace_id: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{32}", trace_id):
        raise ValueError("must be 32 hex digits")
    return trace_id.lower()


def _few_enough(cases: object) -> object:
    if isinstance(cases, list) and len(cases) > MAX_CASES:
        raise ValueError(f"a set holds at most {MAX_CASES:,} cases, and these are {len(cases):,}")
    return cases


def _each_once(cases: "list[EvalCase]") -> "list[EvalCase]":
    first: dict[str, int] = {}
    for index, case in enumerate(cases):
        if first.setdefault(case.id, index) != index:
            raise ValueError(f"the id {case.id!r} is given twice, at {first[case.id]} and {index}")
    return cases


SetName = Annotated[str, AfterValidator(_set_name)]
Name = Annotated[str, _text(MAX_IDENTITY_BYTES)]
Tags = Annotated[list[Name], Field(max_length=MAX_TAGS)]
Description = Annotated[str, _text(MAX_DESCRIPTION_BYTES, blank=True)]
CaseId = Annotated[str, _text(MAX_CASE_ID_BYTES)]
_Json = Annotated[Any, AfterValidator(_json_value)]
# Unlike an `Omittable`, it keeps an empty list, which may be the right answer.
_OptionalJson = Annotated[_Json, Field(exclude_if=lambda value: value is None)]


class CaseSource(Request):
    """Where a case came from."""

    kind: SourceKind = "hand_written"
    trace_id: Omittable[Annotated[str, AfterValidator(_trace_id)] | None] = None

    @model_validator(mode="after")
    def _names_its_trace(self) -> "CaseSource":
        if (self.kind == "trace") != (self.trace_id is not None):
            raise ValueError("the kind `trace` needs a `trace_id`, and no other kind takes one")
        return self


class EvalCase(Request):
    """One test input, and what is expected for it: a line of a cases file, within a server's limits."""

    id: CaseId = Field(default="", description="By default a hash of the input.")
    input: Annotated[_Json, AfterValidator(_present)] = Field(description="Text, or any JSON.")
    expected: Annotated[_OptionalJson, AfterValidator(_known_checks)] = Field(
        default=None, description='The right answer, or checks like {"must_contain": ["refund"]}.'
    )
    expected_tools: Annotated[list[Name], Field(max_length=MAX_TOOLS)] = []
    reference: _OptionalJson = None
    category: Omittable[Name | None] = None
    tags: Tags = []
    metadata: Annotated[dict[str, Any], AfterValidator(_json_value)] = Field(
        default={}, exclude_if=lambda value: not value
    )
    source: CaseSource = Field(default_factory=CaseSource)
    reference_hidden: Omittable[bool | None] = Field(
        default=None, description="Only in answers: what is expected has been left out."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: Any) -> Any:
        """Those of `Case`. Whatever it refuses is left for the fields, whose errors say where."""
        if not isinstance(given, dict):
            return given
        fields = dict(given)
        with suppress(BadData):
            if fields.get("id") is None:
                fields.pop("id", None)
                fields["id"] = Case(given.get("input")).id
            elif not isinstance(fields["id"], str):
                fields["id"] = checked_id(fields["id"])
        with suppress(BadData):
            if given.get("category") is None and given.get("metadata"):
                fields["category"] = Case("", id="?", metadata=given["metadata"]).category
        return fields

    def as_case(self) -> Case:
        """What the harness reads from this case's line in an export."""
        return Case(**json.loads(self.model_dump_json(exclude={"reference_hidden"})))

    @property
    def checks(self) -> dict[str, Any]:
        return self.expected if declares_checks(self.expected) else {}

    @property
    def local_checks(self) -> list[str]:
        """The harness refuses to run a stored case that has any."""
        return local_checks(self.expected)

    @property
    def answer(self) -> Any:
        """The right answer, from either field."""
        return self.expected if self.reference is None and not self.checks else self.reference

    @property
    def input_text(self) -> str:
        return value_text(self.input)

    @property
    def answer_text(self) -> str | None:
        return None if self.answer is None else value_text(self.answer)


def value_text(value: Any) -> str:
    """Text as it is, and any other value of a case as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


Cases = Annotated[list[EvalCase], BeforeValidator(_few_enough), AfterValidator(_each_once)]


class NewCases(Request):
    """Cases to add to a set."""

    cases: Cases


class CaseEdits(Request):
    """Changes to a set's cases, made together as one new version."""

    version: Name = Field(
        description="The version that you read. Refused if a case named here has changed since."
    )
    add: Cases = Field(default=[], description="They go at the end.")
    change: Cases = Field(default=[], description="Each takes the place of the case with its id.")
    remove: Annotated[list[CaseId], Field(max_length=MAX_CASES)] = []

    @model_validator(mode="after")
    def _names_each_once(self) -> "CaseEdits":
        named = Counter([*(case.id for case in (*self.add, *self.change)), *set(self.remove)])
        if not named:
            raise ValueError("give a case to `add`, `change` or `remove`")
        if twice := [case_id for case_id, times in named.items() if times > 1]:
            raise ValueError(f"the case {twice[0]!r} is in more than one of `add`, `change` and `remove`")
        return self


class EvalSetSpec(Request):
    """A whole set, to create or to replace."""

    name: SetName
    agent: Name
    description: Omittable[Description | None] = None
    hide_references: Omittable[bool | None] = Field(
        default=None, description="From all who lack `evals:write`. By default it stays as it is."
    )
    cases: Cases = []

    @model_validator(mode="before")
    @classmethod
    def _without_what_the_server_adds(cls, spec: Any) -> Any:
        """So that a set can be read, edited and sent back."""
        if not isinstance(spec, dict):
            return spec
        added = {field.alias or name for name, field in EvalSet.model_fields.items()} - set(cls.model_fields)
        return {name: value for name, value in spec.items() if name not in added}


class SetChanges(Request):
    """Settings of a set, which make no new version."""

    hide_references: bool = Field(description="From all who lack `evals:write`.")


class TimeRange(Request):
    """RFC 3339, epoch nanoseconds, or like `now-7d`."""

    start: Name = Field(alias="from")
    end: Name = Field(alias="to")


class FromTraces(Request):
    """Which traces to make cases of, and what to copy from them."""

    range: TimeRange | None = Field(default=None, description="Where to search, unless traces are chosen.")
    trace_ids: Omittable[
        Annotated[list[Annotated[str, AfterValidator(_trace_id)]], Field(max_length=1000)]
    ] = []
    agent: Name | None = Field(default=None, description="By default the set's.")
    operation: Name = "invoke_agent"
    filters: list[dict[str, JsonValue]] = Field(default=[], description="Query IR predicates on the span.")
    failing_evaluator: Name | None = None
    sample: int = Field(default=50, ge=1, le=1000, strict=True)
    expected_tools: bool = False
    reference_from_answer: bool = False
    expected: Annotated[_OptionalJson, AfterValidator(_known_checks)] = Field(
        default=None, description="For each new case: checks, or the right answer."
    )
    tags: Tags = []

    @model_validator(mode="after")
    def _can_be_done(self) -> "FromTraces":
        if refused := local_checks(self.expected):
            raise ValueError(f"`{refused[0]}`: a stored set may not run a command or read a file")
        if self.trace_ids and (self.range or self.filters or self.failing_evaluator):
            raise ValueError("chosen `trace_ids` take no `range`, `filters` or `failing_evaluator`")
        if not (self.trace_ids or self.range):
            raise ValueError("give a `range` to search, or `trace_ids`")
        return self


class FromRegressions(Request):
    """Two runs whose regressed cases are to become a set."""

    baseline: Annotated[str, _text(2 * MAX_IDENTITY_BYTES)]
    candidate: Annotated[str, _text(2 * MAX_IDENTITY_BYTES)]
    agent: Name | None = Field(default=None, description="Narrows `latest:` and `@pinned`, as `set` does.")
    set: Name | None = None
    name: SetName | None = Field(default=None, description="By default `regressions-MMDD`.")
    description: Description | None = None
    evaluator: Name | None = Field(default=None, description="Only the cases that this one finds worse.")
    category: Name | None = Field(default=None, description="Only the cases of this category or tag.")


class Sources(Answer):
    """How many of a set's cases came from each source."""

    trace: int
    upload: int
    hand_written: int


class EvalSetSummary(Answer):
    """A set without its cases."""

    name: str
    agent: str
    description: Omittable[str | None] = None
    hide_references: bool = Field(default=False, exclude_if=lambda value: not value)
    version: str = Field(description="A hash of the cases.")
    case_count: int
    sources: Sources
    created_at: Moment
    updated_at: Moment
    warnings: Omittable[list[str]] = Field(default=[], description="About the cases that were just stored.")
    links: dict[str, Link] = Field(alias="_links")


class EvalSet(EvalSetSummary):
    """One version of a set, with its cases."""

    tenant_id: str
    dataset: str
    cases: list[EvalCase]


class EvalSetPage(EvalSet):
    """A set with one page of its cases."""

    total_cases: int
    offset: int
    returned: int
    has_more: bool


class SavedRegressions(EvalSet):
    """The set that was made from a comparison's regressions."""

    skipped_ids: list[str] = Field(description="Regressed cases that the replayed set does not hold.")


class EvalSetList(Answer):
    """A dataset's sets, by name."""

    items: list[EvalSetSummary]
    links: dict[str, Link] = Field(alias="_links")


class Appended(Answer):
    """Which of the given cases were new to the set."""

    added: int
    already_present: int
    added_ids: list[str]
    already_present_ids: list[str]
    version: str
    warnings: Omittable[list[str]] = []


class AddedFromTraces(Answer):
    """How many traces matched, and which became cases."""

    matches: int
    already_present: int
    added: int
    added_ids: list[str]
    version: str
    warnings: Omittable[list[str]] = []


class SetVersion(Answer):
    """The counts are against the version before."""

    version: str
    created_at: Moment
    case_count: int
    added: int
    changed: int
    removed: int


class SetVersionList(Answer):
    """A page of a set's versions."""

    name: str
    total_versions: int
    offset: int
    has_more: bool
    versions: list[SetVersion] = Field(description="Newest first.")


class CaseOutcome(Answer):
    """How one case did in one run. The counts are of evaluators."""

    verdict: Verdict | None = Field(description="`fail` when any evaluator fails it, or the agent crashed.")
    evaluators: int
    passed: int
    failed: int
    crashed: bool


class SavedFrom(Answer):
    """The comparison whose regressions a set was made of."""

    set: str
    baseline: str
    candidate: str


class HistoryRun(Answer):
    """One run that replayed the set."""

    run_id: str
    agent: str | None
    version: str | None
    set_version: str | None
    started_at: Moment
    running: bool
    passed: int = Field(description="Of the set's cases, on every page.")
    failed: int


class CaseHistory(Answer):
    """How one case fared, run by run."""

    case: EvalCase
    outcomes: list[CaseOutcome | None] = Field(description="One for each run; null if it left the case out.")
    broke_in: str | None = Field(description="If the case is failing: the run in which it last broke.")
    broke_in_version: Omittable[str | None] = None
    last_passed_in: Omittable[str | None] = Field(default=None, description="The baseline for `broke_in`.")


class SetHistory(Answer):
    """A page of a set's cases, across the runs that replayed it."""

    name: str
    version: str
    agent: str | None = Field(default=None, description="Whose runs these are.")
    agents: list[str] = Field(default=[], description="All that have any.")
    saved_from: Omittable[SavedFrom | None] = Field(default=None, description="That set's runs count too.")
    total_runs: int
    run_offset: int = Field(default=0, description="How many newer runs are left out.")
    runs: list[HistoryRun] = Field(description="The last runs, oldest first.")
    total_cases: int
    offset: int
    returned: int
    has_more: bool
    cases: list[CaseHistory]
