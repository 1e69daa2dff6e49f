"""One evaluator's verdicts in a run, beside people's."""

from typing import NamedTuple

import numpy as np

from signaldb_core.models.judging import Agreement, Confusion
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.judgements import Judgements
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS
from signaldb_core.stats import agreement


class Verdicts(NamedTuple):
    """An entry for each trial that the evaluator was given, by case and then by trial."""

    cases: list[str]
    trials: list[int]
    judge: Ints
    people: Ints  # None where reviewers differ.
    carried: Flags  # People saw the same answer elsewhere.
    disputed: int
    rows: Ints  # Each one's first result.
    versions: list[str | None]

    @property
    def pass_rate(self) -> float | None:
        return arrays.share(int((self.judge == PASS).sum()), int((self.judge != NO_VERDICT).sum()))

    @property
    def named_versions(self) -> list[str]:
        return sorted(set(filter(None, self.versions)))


def verdicts_of(rows: Rows, name: str) -> Verdicts:
    found = Judgements(rows)
    own = np.flatnonzero(found.name == arrays.position(rows.names, name))
    own = own[np.lexsort((found.trial[own], found.case[own]))]
    versions, version = arrays.encode(rows.table, "evaluator")
    return Verdicts(
        cases=[rows.cases[at] for at in found.case[own].tolist()],
        trials=found.trial[own].tolist(),
        judge=found.judge_verdict[own],
        people=np.where(found.disputed[own], NO_VERDICT, found.review[own]),
        carried=found.carried[own],
        disputed=int(found.disputed[own].sum()),
        rows=found.row[own],
        versions=[versions[at] if at >= 0 else None for at in version[found.row[own]].tolist()],
    )


def table_of(judge: Ints, people: Ints) -> Ints:
    """The confusion table of the answers that both gave a verdict."""
    both = (judge != NO_VERDICT) & (people != NO_VERDICT)
    return agreement.confusion(judge[both], people[both])


def agreement_in(table: Ints) -> Agreement:
    counts = table.tolist()
    return Agreement(
        reviewed=int(table.sum()),
        agreement=agreement.agreement(table),
        kappa=agreement.kappa(table),
        confusion=Confusion(
            both_pass=counts[PASS][PASS],
            both_fail=counts[FAIL][FAIL],
            only_judge_passes=counts[PASS][FAIL],
            only_people_pass=counts[FAIL][PASS],
        ),
    )
