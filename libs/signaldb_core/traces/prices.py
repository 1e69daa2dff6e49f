"""What model calls cost, by the price table that genai-prices ships. The network is never used.

genai-prices takes a second to load, so it is imported only when there is a call to price.
"""

import time
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Floats, Ints
from signaldb_core.records.attributes import amount
from signaldb_core.text import clean
from signaldb_core.times import to_datetime
from signaldb_core.traces.tokens import COUNTS, Tokens, reconciled, tokens_of

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

# Looking a model up is slow. In a run with more, the least used are left without a price.
MAX_MODELS = 100


def source() -> str:
    import genai_prices

    return f"genai-prices {genai_prices.__version__}"


def estimate(calls: pa.Table) -> Floats:
    """Each span's cost in US dollars; unknown for a model that the table lacks, or half of the usage."""
    cost = np.full(calls.num_rows, np.nan)
    models, model = arrays.encode(calls, "model")
    if not models:
        return cost
    providers, provider = arrays.encode(calls, "provider")
    tokens = tokens_of(calls)
    day = _noon(int(arrays.ints(calls, "start_ns", 0).min()))
    named = np.flatnonzero(model >= 0)
    keys, pair = arrays.group(model[named] * (len(providers) + 1) + provider[named] + 1)
    for index in np.argsort(-np.bincount(pair, minlength=len(keys)), kind="stable")[:MAX_MODELS]:
        rows = named[pair == index]
        if price := _price(models[model[rows[0]]], [*providers, None][provider[rows[0]]], day):
            cost[rows] = _charge(price, tokens, rows)
    return cost


def of_call(provider: str, model: str, *tokens: object) -> float | None:
    """At today's prices. `tokens` are those in, out, read from the prompt cache, and written to it."""
    counts = {name: np.array([amount(count) or 0.0]) for name, count in zip(COUNTS, tokens, strict=False)}
    price = _price(
        clean(model[:MAX_IDENTITY_BYTES]), clean(provider[:MAX_IDENTITY_BYTES]), _noon(time.time_ns())
    )
    used = reconciled(dict.fromkeys(COUNTS, np.full(1, np.nan)) | counts)
    return float(_charge(price, used, np.zeros(1, dtype=np.int64))[0]) if price else None


def _noon(time_ns: int) -> datetime:
    """So that off-peak hours cannot make one run look cheaper than another."""
    return to_datetime(time_ns).replace(hour=12, minute=0, second=0, microsecond=0)


@lru_cache(maxsize=4 * MAX_MODELS)
def _price(model: str, provider: str | None, moment: datetime) -> "ModelPrice | None":
    from genai_prices import Usage, calc_price

    # A gateway or proxy names itself as the provider, and the model's name alone still finds the price.
    # Routers put the maker before that name, as in `openai/gpt-4o`.
    guesses = ((model, provider), (model, None), (model.rpartition("/")[2], None))
    for name, provider_id in dict.fromkeys(guesses):
        with suppress(LookupError):
            found = calc_price(Usage(), name, provider_id=provider_id, genai_request_timestamp=moment)
            return found.model_price
    return None


def _charge(price: "ModelPrice", tokens: Tokens, rows: Ints) -> Floats:
    """The library's arithmetic, which takes a third of a millisecond a call, for all calls at once."""
    from genai_prices.types import TieredPrices

    tokens_in = tokens.input[rows]
    read, write, write_1h = tokens.cache_read[rows], tokens.cache_write[rows], tokens.cache_write_1h[rows]
    # A kind of token without a rate of its own costs what the wider kind does. A rate of 0 is a rate.
    read_rate = price.input_mtok if price.cache_read_mtok is None else price.cache_read_mtok
    write_rate = price.input_mtok if price.cache_write_mtok is None else price.cache_write_mtok
    write_1h_rate = write_rate if price.cache_write_1h_mtok is None else price.cache_write_1h_mtok
    cost = np.zeros(len(rows))
    for rate, count, per in (
        (price.input_mtok, tokens_in - read - write, 1e6),
        (read_rate, read, 1e6),
        (write_rate, write - write_1h, 1e6),
        (write_1h_rate, write_1h, 1e6),
        # An embedding model has no output to count or to price.
        (price.output_mtok, 0 if price.output_mtok is None else tokens.output[rows], 1e6),
        (price.requests_kcount, 1, 1e3),
    ):
        rates = np.full(len(cost), float(rate.base if isinstance(rate, TieredPrices) else rate or 0))
        for tier in rate.tiers if isinstance(rate, TieredPrices) else ():
            rates[tokens_in > tier.start] = float(tier.price)
        cost += rates * count / per
    return cost
