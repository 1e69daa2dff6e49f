"""What changed between two runs, and what the regressed cases share."""

from typing import Literal

from pydantic import Field

from signaldb_core.models.base import Answer, Omittable

# A cause has at least so many: fewer can all fall the same way by chance.
MIN_CASES = 5

# Of two that fit the same cases, the earlier is nearer the root: a tool's error stops later calls.
CauseKind = Literal[
    "tool_error",
    "cut_off",
    "crash",
    "tool_dropped",
    "tool_added",
    "new_cases",
    "category",
    "tag",
    "explanation",
]


class SettingChange(Answer):
    """A setting of the agent, of an evaluator or of the eval set that differs between the runs."""

    name: str = Field(
        description="`model`, `provider`, `temperature`, `top_p`, `max_tokens`, `system_prompt`, "
        "`tool_definitions`, `set_version`, or `evaluator:` and an evaluator's name."
    )
    baseline: str | None = Field(description="Shortened. Null if the run does not record it.")
    candidate: str | None
    cases: Omittable[int | None] = Field(default=None, description="If it differs in only some: how many.")
    diff: Omittable[list[str]] = Field(
        default=[], description="Of a long text: each sentence or line that went (`- `) or came (`+ `)."
    )


class ToolChange(Answer):
    """A tool that more or fewer cases call, among those whose spans both runs have."""

    name: str
    baseline_cases: int
    candidate_cases: int
    significant: bool = Field(default=False, description="The difference is more than noise.")


class Cause(Answer):
    """What regressed cases share and the others do not, by more than chance."""

    id: str = Field(description="As the `cause` of a case list, it gives all of its cases.")
    kind: CauseKind
    subject: str | None = Field(description="The tool, error, category, tag or evaluator in the summary.")
    summary: str
    cases: list[str] = Field(description="The first of them, largest drop first.")
    total_cases: int
    p_adjusted: float = Field(description="Across all that could have been a cause.")


class Changes(Answer):
    """Why a comparison came out as it did."""

    settings: list[SettingChange] = []
    tools: list[ToolChange] = Field(default=[], description="The largest difference first.")
    causes: list[Cause] = Field(default=[], description="The most telling first. Empty if none stands out.")
    spans: Literal["compared", "absent", "withheld"] = Field(
        default="absent",
        description="Tools and the agent's settings come from spans. `absent`: a run has none. "
        "`withheld`: the key lacks `traces:read`.",
    )
