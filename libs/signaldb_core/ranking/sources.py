"""Many runs, wherever they are kept. They are read one by one, so that memory does not grow with them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from signaldb_core.compare.pairing import Pairing
from signaldb_core.errors import BadData
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.scoring.pass_rule import Observed
from signaldb_core.scoring.run_data import RunData
from signaldb_core.stability.history import CaseContent
from signaldb_core.variants import params_of, split_version


@dataclass(frozen=True, kw_only=True)
class Entrant:
    """What must be known of every run before the first can be scored."""

    name: str
    observed: Mapping[str, Observed]
    uncovered: bool = False  # It lacks some cases of the stored set that it replayed.


class RunSource(Protocol):
    """Runs in the order of their names, which differ. `at` is a place among them."""

    @property
    def entrants(self) -> Sequence[Entrant]: ...

    @property
    def settings(self) -> Mapping[str, EvaluatorSettings]: ...

    def load(self) -> Iterator[RunData]: ...

    def pairing(self, at: int, reference: int) -> Pairing:
        """From the ids of one run's cases to the reference's."""

    def has_same_inputs(self, at: int, reference: int) -> bool:
        """A quick look, which may be False for runs that have."""

    def content(self, at: int, case_ids: Collection[str]) -> CaseContent:
        """At least for these of its cases."""


def paired_content(source: RunSource, at: int, own_ids: list[str], shared_ids: list[str]) -> CaseContent:
    """With its inputs under the ids that the runs share."""
    found, ids = source.content(at, own_ids), zip(own_ids, shared_ids, strict=True)
    return replace(found, inputs={case: found.inputs[own] for own, case in ids if own in found.inputs})


def distinct_names(choices: Sequence[Sequence[str | None]]) -> list[str]:
    """Each run offers names, the best first, and last one that is its alone.

    All take the first kind that tells them apart. Failing that, a run takes its first that no other offers.
    """
    for names in list(zip(*choices, strict=True))[:-1]:
        if len(set(names) - {None}) == len(names):
            return list(names)
    offers = Counter(name for own in choices for name in set(own))
    found = [next((name for name in own if name and offers[name] == 1), own[-1] or "") for own in choices]
    if twice := [name for name, runs in Counter(found).items() if runs > 1]:
        raise BadData(f"two of the runs are both called {twice[0]}: rename the file")
    return found


def names_for_runs(runs: Sequence[tuple[str, str | None, str | None]]) -> list[list[str | None]]:
    """What runs offer to `distinct_names`, given each one's id, agent and version.

    Variants of one version offer first the parameters in which they differ.
    """
    params = [params_of(version) for _, _, version in runs]
    same = [pair for pair in params[0].items() if all(pair in own.items() for own in params)] if runs else []
    of_one_version = len({split_version(version)[0] for _, _, version in runs}) == 1
    labels = (
        ",".join(f"{name}={value}" for name, value in own.items() if (name, value) not in same)
        for own in params
    )
    return [
        [
            label if label and of_one_version else version,
            agent,
            agent and version and f"{agent} {version}",
            run_id,
        ]
        for label, (run_id, agent, version) in zip(labels, runs, strict=True)
    ]
