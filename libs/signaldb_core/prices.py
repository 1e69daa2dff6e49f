"""What model calls cost, by the price table that genai-prices ships. The network is never used.

genai-prices takes a second to load, so it is imported only when there is a call to price.
"""

from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from signaldb_core import arrays
from signaldb_core.arrays import Floats
from signaldb_core.times import to_datetime

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

# Looking a model up is slow. A run with more than this has the rest, by name, left without a price.
MAX_MODELS = 100


def source() -> str:
    import genai_prices

    return f"genai-prices {genai_prices.__version__}"


def estimate(calls: pa.Table) -> Floats:
    """Each span's cost in US dollars; unknown for a model that the table lacks."""
    cost = np.full(calls.num_rows, np.nan)
    models, model = arrays.encode(calls, "model")
    if not models:
        return cost
    providers, provider = arrays.encode(calls, "provider")
    tokens_in, tokens_out = (
        np.maximum(arrays.ints(calls, name, 0), 0) for name in ("tokens_in", "tokens_out")
    )
    # Noon of the first day, so that off-peak hours cannot make one run look cheaper than another.
    day = to_datetime(int(arrays.ints(calls, "start_ns", 0).min())).replace(hour=12, minute=0)
    named = np.flatnonzero(model >= 0)
    keys, pair = arrays.group(model[named] * (len(providers) + 1) + provider[named] + 1)
    for index in range(min(len(keys), MAX_MODELS)):
        rows = named[pair == index]
        if price := _price(models[model[rows[0]]], [*providers, None][provider[rows[0]]], day):
            cost[rows] = _charge(price, tokens_in[rows], tokens_out[rows])
    return cost


def _price(model: str, provider: str | None, moment: datetime) -> "ModelPrice | None":
    from genai_prices import Usage, calc_price

    # A gateway or proxy names itself as the provider, and the model's name alone still finds the price.
    for provider_id in dict.fromkeys((provider, None)):
        try:
            return calc_price(
                Usage(), model, provider_id=provider_id, genai_request_timestamp=moment
            ).model_price
        except LookupError:
            continue
    return None


def _charge(price: "ModelPrice", tokens_in: arrays.Ints, tokens_out: arrays.Ints) -> Floats:
    """The library's arithmetic, which takes a third of a millisecond a call, for all calls at once."""
    from genai_prices.types import TieredPrices

    cost = np.zeros(len(tokens_in))
    for rate, count, per in (
        (price.input_mtok, tokens_in, 1e6),
        (price.output_mtok, tokens_out, 1e6),
        (price.requests_kcount, 1, 1e3),
    ):
        rates = np.full(len(cost), float(rate.base if isinstance(rate, TieredPrices) else rate or 0))
        for tier in rate.tiers if isinstance(rate, TieredPrices) else ():
            rates[tokens_in > tier.start] = float(tier.price)
        cost += rates * count / per
    return cost
