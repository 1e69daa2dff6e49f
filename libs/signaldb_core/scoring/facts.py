"""What a whole run shows of an evaluator. With it, one case can be scored and compared by itself."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from signaldb_core.records import arrays
from signaldb_core.scoring import doubts
from signaldb_core.scoring.pass_rule import NO_VERDICT, Observed, Rule, observe
from signaldb_core.scoring.scored_run import ScoredRun

# The evaluators whose direction is in doubt, each with whether a verdict of its rests on a default.
Doubts = Mapping[str, bool]


class EvaluatorFacts(NamedTuple):
    """One evaluator in one run, under the rule that this run alone gives it."""

    observed: Observed
    signs: doubts.Signs | None  # None without scores, or with a direction.
    is_neutral: bool
    says_yes_or_no: bool
    has_bare_scores: bool  # Some verdicts were read off scores.


def facts_of(run: ScoredRun, observed: Mapping[str, Observed] | None = None) -> dict[str, EvaluatorFacts]:
    """`observed` saves looking again, where the run's rules came from it."""
    rows, found = run.rows, {}
    bare = (rows.judge_verdict != NO_VERDICT) & ~rows.stated
    says, has_bare = (
        (arrays.tally(rows.name, len(rows.names), where & (rows.name >= 0)) > 0).tolist()
        for where in (rows.yes_or_no, bare)
    )
    for at, (name, own) in enumerate((observed or observe(rows.table)).items()):
        rule = run.rule(name)
        unsigned = rule.direction_assumed and own.seen is not None
        signs = doubts.signs_of(name, *run.scores_and_verdicts(name)) if unsigned else None
        found[name] = EvaluatorFacts(own, signs, not rule.sign, says[at], has_bare[at])
    return found


def doubts_among(
    runs: Sequence[Mapping[str, EvaluatorFacts]], rules: Mapping[str, Rule], names: Sequence[str]
) -> Doubts | None:
    """What `direction_in_doubt` says of these evaluators. None if only their scores can tell: seldom."""
    found = {}
    for name in names:
        rule, facts = rules[name], [run[name] for run in runs if name in run]
        answers_in_doubt = doubts.answers_in_doubt(name, rule)
        if answers_in_doubt and any(each.is_neutral for each in facts):
            return None
        in_doubt: bool | None = answers_in_doubt and any(each.says_yes_or_no for each in facts)
        if in_doubt:
            found[name] = True
        elif rule.direction_assumed:
            in_doubt = doubts.direction_in_doubt(name, [each.signs for each in facts if each.signs])
            if in_doubt is None:
                return None
            if in_doubt:
                found[name] = any(each.has_bare_scores for each in facts)
    return found
