"""Why the verdicts of many runs may be misread, for a ranking and an audit alike."""

from typing import NamedTuple

from signaldb_core.compare import warnings
from signaldb_core.compare.lineup import LinedUpRun, Lineup
from signaldb_core.scoring.scored_run import ScoredRun, direction_in_doubt

# Files have no server to keep a setting.
HOW_TO_SET = "set it under [evaluators] in the policy, or"


class EvaluatorDoubt(NamedTuple):
    """A default that may not suit an evaluator."""

    of_direction: bool
    warning: str


def evaluator_doubts(scored: ScoredRun) -> dict[str, EvaluatorDoubt]:
    found = {}
    for name in scored.rows.names:
        low, high = scored.rule(name).scale
        if direction_in_doubt(name, scored):
            found[name] = EvaluatorDoubt(
                True,
                f"Scores are read as if more were better for {name}, but nothing says that it is. "
                f"If it is not, {HOW_TO_SET} run: {warnings.lower_is_better(name, scored)}",
            )
        elif scored.doubt(name) == "threshold":
            fix = warnings.settings_command(name, warnings.midpoint(low, high))
            found[name] = EvaluatorDoubt(
                False,
                f"{name} has a scale of {low:g} to {high:g}, but the default pass threshold of 0.5. "
                f"Check this value, then {HOW_TO_SET} run: {fix}",
            )
    return found


def run_doubts(lined_up: LinedUpRun) -> list[str]:
    """As sentences."""
    return [f"{each[0].upper()}{each[1:]}." for each in Lineup(runs=[lined_up]).doubts]
