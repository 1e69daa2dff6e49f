"""The columns that results, logs and spans have from decoding to the store.

A table may leave out a column that is null throughout; `complete` puts it back.
Text is valid UTF-8 without NUL, floats are finite, times are nanoseconds since the epoch, and ids are
lower-case hex. Columns named `*attributes` hold a JSON object, or null for none.
"""

from collections.abc import Iterable

import pyarrow as pa

_TEXT, _INT, _SMALL, _FLOAT = pa.string(), pa.int64(), pa.int32(), pa.float64()

# Values of a result's `kind`.
SCORE, TASK_ERROR = 0, 1

# The `error` of a result that a file left empty or NaN. If both runs have it, nothing was lost.
NO_SCORE = "no_score"
# The error, or task error, that stands in for a result which was rejected on its way in.
REJECTED = "rejected_at_ingest"

# The resource and scope that records came from. Records name theirs by `origin`, unique in the batch.
ORIGINS = pa.schema(
    [
        ("origin", _SMALL),
        ("service_name", _TEXT),
        ("resource_attributes", _TEXT),
        ("resource_schema_url", _TEXT),
        ("scope_name", _TEXT),
        ("scope_version", _TEXT),
        ("scope_attributes", _TEXT),
        ("scope_schema_url", _TEXT),
    ]
)

LOGS = pa.schema(
    [
        ("time_ns", _INT),  # Never null: the observed time, then the arrival, stands in.
        ("observed_ns", _INT),  # Null when equal to `time_ns`.
        ("origin", _SMALL),
        ("trace_id", _TEXT),
        ("span_id", _TEXT),
        ("trace_flags", _SMALL),
        ("event_name", _TEXT),
        ("severity_number", _SMALL),
        ("severity_text", _TEXT),
        ("body", _TEXT),  # A body that is not text is kept as JSON.
        ("attributes", _TEXT),
    ]
)

# A result is a log record whose known attributes have moved from `attributes` to columns.
RESULTS = pa.schema(
    [
        *(field for field in LOGS if field.name != "event_name"),
        ("kind", _SMALL),  # Never null. A task error has `task_error`, and no `name`.
        ("source", _TEXT),  # log, span_event, span or upload.
        ("run_id", _TEXT),  # Null for a production result.
        ("agent", _TEXT),
        ("version", _TEXT),
        ("set", _TEXT),
        ("set_version", _TEXT),
        ("case_subset", _TEXT),  # How its run's cases were chosen, if the run left some of its set out.
        ("case_id", _TEXT),
        ("trial", _INT),
        ("name", _TEXT),  # The evaluator.
        ("evaluator", _TEXT),  # Its implementation and version.
        ("score", _FLOAT),
        ("label", _TEXT),
        ("verdict", _TEXT),  # The harness's own: pass or fail.
        ("error", _TEXT),  # The evaluator's own failure. Never empty.
        ("explanation", _TEXT),
        ("direction", _TEXT),  # higher, lower or neutral, as the harness sent it.
        ("scale_min", _FLOAT),
        ("scale_max", _FLOAT),
        # What the evaluator itself used. It is never added to the agent's.
        ("judge_tokens", _INT),
        ("judge_cost_usd", _FLOAT),
        # These describe the case's trial, so they count once however many results repeat them.
        ("latency_ms", _FLOAT),
        ("tokens_in", _INT),
        ("tokens_out", _INT),
        ("cost_usd", _FLOAT),
        ("category", _TEXT),
        ("tags", _TEXT),  # As `tags.tags_in` reads it.
        ("input", _TEXT),
        ("output", _TEXT),
        ("task_error", _TEXT),
        # The hashes under which a harness keeps the whole input and output, in a store of the user's own.
        ("input_ref", _TEXT),
        ("output_ref", _TEXT),
    ]
)

# Set on a result that awaits a span for its identity: how far its `identity.Search` has come.
SEARCH = pa.schema(
    [
        ("awaited_span_id", _TEXT),
        ("ranks", _SMALL),
        ("climbed", _SMALL),
        ("only_in_trial", pa.bool_()),  # True or null. It is dropped unless the awaited span is a trial.
    ]
)
SENT_RESULTS = pa.schema([*RESULTS, *SEARCH])

# A span's `role` in a harness: one try at a case, the agent's part in it, an evaluator's, or an answer
# that the harness took from its cache.
ROLES = TRIAL, TASK, JUDGE, CACHED = "trial", "task", "judge", "cached"

# As they were sent: `tokens.tokens_of` says what they mean.
TOKEN_DETAILS = pa.schema(
    [
        # Set, if only to 0, on every span with `tokens_in`, except those that format 1 stored.
        ("cache_read_tokens", _INT),
        ("cache_write_tokens", _INT),
        ("cache_write_1h_tokens", _INT),
        ("total_tokens", _INT),
    ]
)

# What trajectories, latency, tokens and cost are worked out from. From `operation` on, these are
# copies of attributes, which `attributes` still holds.
SPAN_OUTLINES = pa.schema(
    [
        ("trace_id", _TEXT),
        ("span_id", _TEXT),
        ("parent_span_id", _TEXT),
        ("name", _TEXT),
        ("start_ns", _INT),
        ("end_ns", _INT),
        ("status_code", _SMALL),
        ("role", _TEXT),
        ("operation", _TEXT),
        ("tool_name", _TEXT),
        ("provider", _TEXT),
        ("model", _TEXT),
        ("tokens_in", _INT),
        ("tokens_out", _INT),
        ("cost_usd", _FLOAT),
        *TOKEN_DETAILS,
    ]
)

SPANS = pa.schema(
    [
        *SPAN_OUTLINES,
        ("origin", _SMALL),
        ("kind", _SMALL),
        ("status_message", _TEXT),
        ("trace_state", _TEXT),
        ("trace_flags", _SMALL),
        ("attributes", _TEXT),
        ("events", _TEXT),  # JSON: [{name, time_ns, attributes}]
        ("links", _TEXT),  # JSON: [{trace_id, span_id, attributes}]
        ("claims", _TEXT),  # JSON: `identity.Claims`, for the results below it.
    ]
)

# What the pass rule and a comparison read. `batch` tells one request's results from another's; a file
# has none.
SCORING = pa.schema(
    [
        *(
            RESULTS.field(name)
            for name in (
                *("time_ns", "trace_id", "span_id", "kind", "source", "case_id", "trial", "name"),
                *("evaluator", "score", "label", "verdict", "error", "direction", "scale_min", "scale_max"),
                *("latency_ms", "tokens_in", "tokens_out", "cost_usd", "category", "task_error"),
                *("judge_tokens", "judge_cost_usd", "tags"),
            )
        ),
        ("batch", _INT),
    ]
)

# Never stored with a result: what people's reviews say of it, as a `scoring.reviews.Mark`.
REVIEW = "review"

NO_ROWS = pa.table({})


def complete(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return exactly the schema's columns, with nulls for those that the table left out."""
    present = set(table.column_names)
    return pa.Table.from_arrays(
        [table[f.name] if f.name in present else pa.nulls(table.num_rows, f.type) for f in schema],
        schema=schema,
    )


def subset(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Those of these columns that the table has."""
    present = set(table.column_names)
    return table.select([name for name in names if name in present])


def stack(tables: Iterable[pa.Table]) -> pa.Table:
    """Join tables end to end, whichever columns each left out."""
    filled = [table for table in tables if table.num_rows]
    return pa.concat_tables(filled, promote_options="default") if filled else NO_ROWS
