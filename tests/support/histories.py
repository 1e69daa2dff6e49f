"""Small suites with a past, for the tests of flaky and broken cases."""

from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.gate.decision import gate
from signaldb_core.models.gate import Policy
from signaldb_core.models.stability import Rerun
from signaldb_core.stability.history import LoadedHistory, LoadedRun
from support.scored import case, local, scores, table

CASES = 100
FLAKY = 50  # It fails in every other run of `past`.


def run(*failing, cases=CASES, **columns):
    return scores([int(number not in failing) for number in range(cases)], **columns)


def past(runs=9, *failing, **columns):
    """Oldest first. The newest fails the flaky case."""
    return [run(*failing, *[FLAKY] * (age % 2), **columns) for age in range(runs, 0, -1)]


def fresh(outcomes, **columns):
    """By case number, the score of each trial."""
    return [
        row
        for number, own in outcomes.items()
        for trial, score in enumerate(own)
        for row in scores([score], first=number, trial=trial, **columns)
    ]


def rerun(outcomes, side="candidate", **columns):
    return Rerun(side=side, results=fresh(outcomes, **columns))


def lineup_with(earlier, baseline, candidate):
    def loaded(rows):
        return LoadedRun(table(rows), rows[0].get("set_version") if rows else None)

    runs = {f"run-{at}": loaded(rows) for at, rows in enumerate(earlier)}
    history = LoadedHistory(
        candidate=loaded(candidate),
        baseline=loaded(baseline),
        run_ids=list(runs)[::-1],
        load=runs.__getitem__,
    )
    return Lineup(runs=line_up(local(baseline, candidate)), history=history)


def gated_with(earlier, baseline, candidate, *reruns, **policy):
    return gate(lineup_with(earlier, baseline, candidate), Policy(**policy), reruns=reruns)


def marks(answer):
    """By case number, in the order in which the regressions are listed."""
    return {int(each.case_id[5:]): each.stability for each in answer.comparison.regressions}


def wanted(answer):
    return {int(each.case_id[5:]): (each.candidate, each.baseline) for each in answer.reruns.cases}


def ids(*numbers):
    return list(map(case, numbers))
