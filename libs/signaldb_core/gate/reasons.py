"""What the gate's checks have in common."""

import numpy as np

from signaldb_core.compare.alignment import Alignment
from signaldb_core.models.gate import Decision, Reason
from signaldb_core.records.arrays import Ints

# For lost cases, latency and cost, which at 5% each would use up the chance of a false alarm.
SURE_P = 0.01
# A large change needs a review when its own p is under this, however many other tests there are.
REVIEW_OWN_P = 0.15


def p_is(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def reason(pair: Alignment, decision: Decision, gate: str, detail: str, cases: Ints | None = None) -> Reason:
    cases = np.zeros(0, dtype=np.int64) if cases is None else cases
    return Reason(
        gate=gate,
        decision=decision,
        detail=detail,
        cases=pair.ids(cases),
        total_cases=len(cases),
    )
