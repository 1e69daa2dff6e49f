"""Drawing answers at random within each of the judge's verdicts, and reading a sample off their reviews."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.pass_rule import NO_VERDICT
from signaldb_core.stats.agreement import CHANGES, VERDICTS, Sample, Stratum, allocate
from signaldb_core.stats.statistics import effective_cases


class Item(NamedTuple):
    """One answer to review: a trial of a case of a run, by its internal id; or with 0 for both, a trace."""

    run: int
    subject: str
    trial: int


class Unit(NamedTuple):
    """What is drawn: one answer, or a case's answers in the baseline and the candidate."""

    stratum: int  # The place of the judge's value in `VERDICTS` or `CHANGES`.
    items: tuple[Item, ...]


class Design(NamedTuple):
    """What a sample was drawn from. It is kept, so a sample outlives a change of the judge's threshold."""

    sizes: tuple[int, ...]  # Of the strata.
    cases: float


class Drawn(NamedTuple):
    """One queue's sample, in the order in which people get it."""

    design: Design
    units: Sequence[Unit]
    drawn_ns: int
    skipped: Collection[Item]


class Said(NamedTuple):
    """People's verdict on an answer, which is none if they differ, and when they last spoke."""

    verdict: int
    time_ns: int


def design_of(units: Sequence[Unit]) -> Design:
    strata = len(CHANGES if units[0].items[1:] else VERDICTS)
    return Design(
        tuple(np.bincount([each.stratum for each in units], minlength=strata).tolist()), _worth(units)
    )


def draw(
    units: Sequence[Unit], sample: int, taken: Collection[Unit], random: np.random.Generator
) -> list[Unit]:
    """In a random order. Those that earlier draws of the same design have `taken` are a last resort."""
    strata = defaultdict(list)
    for unit in sorted((units[at] for at in random.permutation(len(units))), key=taken.__contains__):
        strata[unit.stratum].append(unit)
    counts = allocate(design_of(units).sizes, sample)
    chosen = [unit for stratum, count in enumerate(counts) for unit in strata[stratum][:count]]
    return [chosen[at] for at in random.permutation(len(chosen))]


def sample_of(draws: Sequence[Drawn], said: Mapping[Item, Said]) -> Sample | None:
    """Draws of one design are pooled. Of several designs, that with the most reviews counts."""
    pooled: dict[Design, set[Unit]] = defaultdict(set)
    for each in draws:
        pooled[each.design].update(_reached(each, said))
    samples = (_tallied(design, units, said) for design, units in pooled.items())
    return max((each for each in samples if each.reviewed), key=lambda each: each.reviewed, default=None)


def _reached(drawn: Drawn, said: Mapping[Item, Said]) -> Sequence[Unit]:
    """The start of the queue that people have worked through, which is a random sample too.

    Someone may also choose to review an answer that happens to be queued. That does not count as getting
    there: not if it was before the draw, nor if most items ahead of it are untouched.
    """
    reach = touched = 0
    for place, unit in enumerate(drawn.units, 1):
        if all(item in said or item in drawn.skipped for item in unit.items):
            touched += 1
            is_new = any(item not in said or said[item].time_ns >= drawn.drawn_ns for item in unit.items)
            if is_new and 2 * touched >= place:
                reach = place
    return drawn.units if touched == len(drawn.units) else drawn.units[:reach]


def _tallied(design: Design, units: Collection[Unit], said: Mapping[Item, Said]) -> Sample:
    values = CHANGES if len(design.sizes) == len(CHANGES) else VERDICTS
    strata = []
    for stratum, size in enumerate(design.sizes):
        own = [unit for unit in units if unit.stratum == stratum]
        counts = Counter(_value(unit, said) for unit in own)
        reviewed = tuple(counts[value] for value in values)
        worth = _worth(own) / len(own) if own else 1.0
        strata.append(Stratum(size=size, reviewed=reviewed, skipped=counts[None], worth=worth))
    return Sample(values=values, strata=tuple(strata), cases=design.cases)


def _value(unit: Unit, said: Mapping[Item, Said]) -> int | None:
    known = [said[item].verdict for item in unit.items if item in said and said[item].verdict != NO_VERDICT]
    return known[-1] - sum(known[:-1]) if len(known) == len(unit.items) else None


def _worth(units: Collection[Unit]) -> float:
    """The case is the unit, so its trials are worth less than as many cases."""
    trials: Ints = np.array(list(Counter(unit.items[-1].subject for unit in units).values()))
    return effective_cases(trials)
