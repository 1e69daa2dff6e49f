"""What reviews say of a judge, and what those of random queues say of whole runs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from signaldb_core.gate.judges import StoredTables
from signaldb_core.judging import populations
from signaldb_core.judging.samples import Drawn, Item, Said, sample_of
from signaldb_core.judging.verdicts import table_of, verdicts_of
from signaldb_core.models.comparison import CorrectedChange
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS
from signaldb_core.scoring.reviews import standing
from signaldb_core.stats import agreement
from signaldb_core.stats.agreement import Sample
from signaldb_query.operations.context import Context
from signaldb_store.queues import StoredQueue, item_of
from signaldb_store.reviews import ReviewFilter, StoredReview

if TYPE_CHECKING:
    from signaldb_query.operations.comparisons.comparisons import StoredSide

_BYTES_PER_CHANGE = 500
_CODES: Mapping[str | None, int] = {"pass": PASS, "fail": FAIL}

# Each answer's own reviews, newest first, and then those that carry over to it.
Reviews = dict[Item, list[StoredReview]]


def by_answer(reviews: Iterable[StoredReview]) -> Reviews:
    found, by_topic = defaultdict(list), defaultdict(list)
    for each in reviews:
        found[item_of(each.run, each.case_id, each.trial, each.trace_id)].append(each)
        by_topic[each.topic].append(each)
    for own in found.values():
        ids = {each.id for each in own}
        own += [each for each in by_topic[own[0].topic] if each.id not in ids]
    return dict(found)


def reviews_of(context: Context, name: str, run: int | None = None) -> Reviews:
    return by_answer(context.store.reviews.matching(context.dataset_key, ReviewFilter(run=run, name=name)))


def judge_and_people(reviews: Reviews) -> tuple[Ints, Ints]:
    """Their verdicts on each answer. The judge's is as it was at the newest review."""
    judge = [_CODES.get(own[0].judge_verdict, NO_VERDICT) for own in reviews.values()]
    people = [_CODES.get(standing(own).verdict, NO_VERDICT) for own in reviews.values()]
    return np.array(judge, dtype=np.int64), np.array(people, dtype=np.int64)


def stored_tables(context: Context) -> StoredTables:
    by_name = defaultdict(list)
    for each in context.store.reviews.matching(context.dataset_key, ReviewFilter()):
        by_name[each.name].append(each)
    grouped: dict[str, dict[str | None, Reviews]] = defaultdict(lambda: defaultdict(dict))
    for name, reviews in by_name.items():
        for item, own in by_answer(reviews).items():
            grouped[name][own[0].judge][item] = own
    return {
        name: {version: table_of(*judge_and_people(own)) for version, own in versions.items()}
        for name, versions in grouped.items()
    }


def said_in(side: "StoredSide", name: str, reviews: Reviews) -> dict[Item, Said]:
    """As the run counts them, with what was carried over or settled elsewhere."""
    found, sent_as = verdicts_of(side.scored.rows, name), populations.ids_as_sent(side)
    said = {item: Said(NO_VERDICT, own[0].created_ns) for item, own in reviews.items()}
    for at in np.flatnonzero(found.people != NO_VERDICT).tolist():
        item = Item(side.stored.run, sent_as.get(found.cases[at], found.cases[at]), found.trials[at])
        said[item] = Said(int(found.people[at]), said[item].time_ns if item in said else 0)
    return said


def sample_in(queues: Iterable[StoredQueue], said: Mapping[Item, Said]) -> Sample | None:
    draws = [
        Drawn(each.contents.design, each.contents.units, each.created_ns, each.skipped)
        for each in queues
        if each.contents.design
    ]
    return sample_of(draws, said)


def drawn_from(
    queues: Sequence[StoredQueue], name: str, sides: Sequence["StoredSide"]
) -> tuple[list[StoredQueue], list[StoredQueue]]:
    """The queues on exactly these runs: those drawn from all of their answers, and those that missed some."""
    numbers = [None, *(side.stored.run for side in sides)][-2:]
    if not (
        own := [each for each in queues if each.evaluator == name and [each.baseline, each.run] == numbers]
    ):
        return [], []
    judged = [populations.judged_in(side, side.stored.run, name) for side in sides]
    # Pairs are of whichever trials the runs had, so there the cases alone would not show that more have come.
    size = sum(len(populations.answers(each)) for each in judged)
    return [each for each in own if each.contents.judged == size], [
        each for each in own if each.contents.judged != size
    ]


def corrected_changes(
    context: Context, baseline: "StoredSide", candidate: "StoredSide", version: Hashable
) -> dict[str, CorrectedChange]:
    """By evaluator. `version` stands for the runs' results and reviews."""
    queues = context.store.queues.random_of(context.dataset_key, [baseline.stored.run, candidate.stored.run])

    def find() -> dict[str, CorrectedChange]:
        names = {each.evaluator for each in queues}
        found = {name: _change(context, queues, name, (baseline, candidate)) for name in names}
        return {name: change for name, change in found.items() if change}

    if not queues:
        return {}
    state = tuple((each.name, each.created_ns, frozenset(each.skipped)) for each in queues)
    return context.store.read_model.lists.get(
        (version, "corrected", state), find, lambda made: _BYTES_PER_CHANGE * (len(made) + 1)
    )


def _change(
    context: Context, queues: Sequence[StoredQueue], name: str, sides: Sequence["StoredSide"]
) -> CorrectedChange | None:
    """From pairs of answers, or from a sample of each run: whichever has more reviews."""
    before, after = (said_in(side, name, reviews_of(context, name, side.stored.run)) for side in sides)
    paired, old, new = (
        sample_in(drawn_from(queues, name, each)[0], before | after) for each in (sides, sides[:1], sides[1:])
    )
    if old and new and min(old.reviewed, new.reviewed) > (paired.reviewed if paired else 0):
        (delta, interval), reviewed = agreement.corrected_apart(old, new), old.reviewed + new.reviewed
    elif paired:
        (delta, interval), reviewed = agreement.corrected(paired), 2 * paired.reviewed
    else:
        return None
    return CorrectedChange(delta=delta, interval=interval, reviewed=reviewed)
