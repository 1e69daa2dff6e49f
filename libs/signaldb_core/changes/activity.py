"""What the agent did in each case of one run. It is small enough to keep, in place of the run's spans."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core import semconv
from signaldb_core.changes.setting_values import AgentSettings, Values
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.records.columns import CACHED, JUDGE, SPAN_OUTLINES, complete
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.usage import MODEL_CALLS, STATUS_ERROR, trial_of_spans
from signaldb_core.traces.span_tree import SpanTree

# Where a span's attributes say why a reply ended: the conventions' key, else a message or an older key.
ENDING_MARKS = (f'"{semconv.FINISH_REASONS}":', "finish_reason")
_CUT_OFF = (
    r"(?i)finish_reasons?\W{1,12}(?:finishreason\.)?"
    r"(?P<reason>length|max_tokens|max_output_tokens|model_length|content[_-]filter|safety|recitation)\b"
)


class Event(NamedTuple):
    """A tool was called, a tool's call failed, or a model's reply was cut off for the reason in `name`."""

    kind: Literal["call", "tool_error", "cut_off"]
    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Activity:
    """`event`, `case` and `trials` are columns: this event happened in so many trials of this case."""

    cases: list[str]
    traced: Ints  # For each case, the trials whose spans show what the agent did.
    events: list[Event]
    event: Ints
    case: Ints
    trials: Ints
    settings: AgentSettings


class AgentSpans:
    """The spans of a run that are the agent's own, and not an evaluator's."""

    def __init__(self, rows: Rows, spans: pa.Table) -> None:
        self._rows, self._tree = rows, SpanTree(complete(spans, SPAN_OUTLINES))
        self._spans = spans = self._tree.spans
        self._trial = trial = trial_of_spans(rows, self._tree)[0]
        own = (trial >= 0) & (rows.trial_case[trial] < len(rows.cases))
        own &= self._tree.nearest(arrays.equal_to(spans, "role", JUDGE)) < 0
        # An answer from a cache shows nothing of what the agent did for it.
        cached = arrays.tally(trial, rows.trials, own & arrays.equal_to(spans, "role", CACHED)) > 0
        self._own: Flags = own & ~cached[trial]
        operations, operation = arrays.encode(spans, "operation")

        def among(*names: str) -> Flags:
            wanted: Flags = np.array([*(each in names for each in operations), False])[operation]
            return self._own & wanted

        self._tools = among("execute_tool")
        self._calls = among(*MODEL_CALLS, "invoke_agent") | (
            self._own & (operation < 0) & arrays.present(spans, "model")
        )

    def case_of_calls(self, spans: pa.Table) -> Ints:
        """For each of these spans' ids, its case if it is one of the agent's model calls, else -1."""
        at = self._tree.find(spans, "span_id")
        return np.where((at >= 0) & self._calls[at], self._rows.trial_case[self._trial[at]], -1)

    def _used(self, column: str) -> list[str]:
        """The models or providers that the agent called."""
        return arrays.encode(self._spans.select([column]).filter(self._calls), column)[0]

    def activity(self, endings: pa.Table, values: Mapping[str, Values]) -> Activity:
        """`endings` is what `cut_off` gives, and `values` what a `ValueReader` does."""
        rows, spans = self._rows, self._spans
        tools, tool = arrays.encode(
            pa.table({"tool": pc.coalesce(spans["tool_name"], spans["name"])}), "tool"
        )
        reasons, reason = arrays.encode(endings, "reason")
        ended = self._tree.find(endings, "span_id")
        by_model = (ended >= 0) & self._calls[ended]
        called = np.flatnonzero(self._tools & (tool >= 0))
        failed = called[arrays.ints(spans, "status_code", 0)[called] == STATUS_ERROR]

        code = np.concatenate([tool[called], len(tools) + tool[failed], 2 * len(tools) + reason[by_model]])
        trial = self._trial[np.concatenate([called, failed, ended[by_model]])]
        code, trial = np.divmod(np.unique(code * rows.trials + trial), rows.trials)
        keys, trials = np.unique(code * rows.units + rows.trial_case[trial], return_counts=True)
        codes, event = np.unique(keys // rows.units, return_inverse=True)
        events = [
            *(Event("call", name) for name in tools),
            *(Event("tool_error", name) for name in tools),
            *(Event("cut_off", name) for name in reasons),
        ]
        traced = arrays.tally(self._trial, rows.trials, self._own) > 0
        return Activity(
            cases=rows.cases,
            traced=arrays.tally(rows.trial_case, rows.units, traced)[: len(rows.cases)],
            events=[events[at] for at in codes.tolist()],
            event=event,
            case=keys % rows.units,
            trials=trials,
            settings=AgentSettings(
                models=self._used("model"),
                providers=self._used("provider"),
                called=np.unique(rows.trial_case[self._trial[self._calls]]),
                values=values,
            ),
        )


def cut_off(spans: pa.Table) -> pa.Table:
    """The ids and `reason` of the spans whose `text`, a piece of their attributes, tells of a cut reply."""
    reason = pc.utf8_lower(pc.struct_field(pc.extract_regex(spans["text"], _CUT_OFF), "reason"))
    return spans.select(["trace_id", "span_id"]).append_column("reason", reason).drop_null()
