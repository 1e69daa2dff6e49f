"""The tokens of model calls, in one meaning whichever way their sender counted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Floats
from signaldb_core.records.columns import TOKEN_DETAILS

COUNTS = ("tokens_in", "tokens_out", *TOKEN_DETAILS.names)


@dataclass(frozen=True, slots=True, kw_only=True)
class Tokens:
    """One entry per call. `input` includes the cached tokens, and `output` the model's thinking."""

    input: Floats  # NaN if it was not sent, as is `output`.
    output: Floats
    cache_read: Floats
    cache_write: Floats
    cache_write_1h: Floats  # The part of `cache_write` that is kept for an hour, at a higher price.


def tokens_of(calls: pa.Table) -> Tokens:
    """`calls` has any of the columns of `columns.SPAN_OUTLINES`."""
    return reconciled({name: amounts(calls, name) for name in COUNTS})


def reconciled(sent: Mapping[str, Floats]) -> Tokens:
    """`sent` has each of `COUNTS`.

    The semantic conventions and OpenAI count cached tokens as part of the input. Anthropic and Bedrock count
    them beside it, and some instrumentations pass that on, under the same names. The numbers tell which:
    the cached tokens do not fit in the input, or the total is the sum of all three.
    """
    sent_in, sent_out, total = (sent[name] for name in ("tokens_in", "tokens_out", "total_tokens"))
    read, write, write_1h = (
        np.nan_to_num(sent[f"cache_{name}_tokens"]) for name in ("read", "write", "write_1h")
    )
    write = np.maximum(write, write_1h)
    cached = read + write
    beside = (cached > sent_in) | (total == sent_in + cached + sent_out)
    tokens_in = np.where(beside, sent_in + cached, sent_in)
    # Gemini's thinking is billed as output, and shows only in the total.
    rest = total - tokens_in
    tokens_out = np.where(rest >= np.nan_to_num(sent_out), rest, sent_out)
    return Tokens(
        input=tokens_in, output=tokens_out, cache_read=read, cache_write=write, cache_write_1h=write_1h
    )


def amounts(table: pa.Table, column: str) -> Floats:
    """A column of counts, times or costs. A negative one is unknown."""
    values = arrays.floats(table, column)
    return np.where(values >= 0, values, np.nan)
