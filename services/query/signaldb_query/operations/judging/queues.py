"""Drawing, listing and deleting review queues."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from signaldb_core.errors import BadData, NotFound
from signaldb_core.judging import populations, samples
from signaldb_core.judging.samples import Item, Unit
from signaldb_core.models.judging import NewQueue, Queue, QueuedAnswer, QueueList, QueueProgress
from signaldb_core.models.runs import as_reference
from signaldb_core.present.formatting import shortened
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import rules_for, verdicts
from signaldb_core.scoring.tallies import as_production
from signaldb_core.times import MAX_NS, parse_window, to_datetime
from signaldb_query.operations.comparisons import comparisons
from signaldb_query.operations.comparisons.comparisons import StoredSide
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.reviews.targets import check_has_verdicts
from signaldb_query.operations.runs.references import Lookup
from signaldb_store.queues import Authors, Contents, QueueTurns, StoredQueue
from signaldb_store.read.runs import StoredRun


class _Population(NamedTuple):
    runs: Sequence[StoredRun]
    judged: int
    units: list[Unit]


def create_queue(context: Context, wanted: NewQueue) -> Queue:
    context.require(Permission.REVIEW)
    context.require(Permission.READ_RESULTS)
    find = _of_runs if wanted.run else _of_chosen if wanted.trace_ids else _of_production
    runs, judged, population = find(context, wanted)
    random, numbers = np.random.default_rng(wanted.seed), [run.run for run in runs]
    if wanted.kind == "regressions":
        design, units = None, population[: wanted.sample]
    elif wanted.kind == "chosen":  # Without a design, no corrected figure takes them for a sample.
        design, units = None, [population[at] for at in random.permutation(len(population))]
    else:
        design = samples.design_of(population)
        earlier = context.store.queues.random_of(context.dataset_key, numbers[-1:]) if runs else []
        alike = (each.contents for each in earlier if each.evaluator == wanted.evaluator)
        taken = {unit for each in alike if each.design == design for unit in each.units}
        units = samples.draw(population, wanted.sample, taken, random)
    queue = StoredQueue(
        name=wanted.name,
        kind=wanted.kind,
        evaluator=wanted.evaluator,
        run=numbers[-1] if runs else None,
        baseline=numbers[0] if runs[1:] else None,
        created_ns=time.time_ns(),
        contents=Contents(
            run_ids={run.run: run.run_id for run in runs},
            reviewers=wanted.reviewers,
            created_by=context.actor.name,
            judged=judged,
            design=design,
            units=units,
            # Else people could tell which run an answer is from.
            items=[unit.items[at] for unit in units for at in random.permutation(len(unit.items))],
        ),
        turns=QueueTurns(),
    )
    context.store.queues.create(context.dataset_key, queue, context.actor)
    made = _described(context, queue)
    if left_out := sorted(set(wanted.trace_ids) - {item.trace for item in made.items}):
        lack = f"no answer that {wanted.evaluator!r} judged"
        made.warnings = [f"{len(left_out):,} of the traces, such as {left_out[0]}, have {lack}"]
    return made


def _of_runs(context: Context, wanted: NewQueue) -> _Population:
    name, lookup = wanted.evaluator, Lookup(agent=wanted.agent, set=wanted.set)
    sides = comparisons.load(context, wanted.baseline or None, wanted.run or "", lookup, with_spans=False)
    new = _judged(sides.candidate, name)
    units = populations.answers(new)
    if sides.baseline is None:
        return _Population([sides.candidate.stored], len(units), units)
    old = _judged(sides.baseline, name)
    judged = len(units) + len(populations.answers(old))
    if wanted.kind == "random":
        units, lack = populations.pairs(old, new), f"no case has a verdict of {name!r} in both runs"
    else:
        units = populations.regressions(old, new, sides.pair.case_ids("regressions", name))
        lack = f"no case regressed by a verdict or score of {name!r}"
    if not units:
        raise BadData(f"there is nothing to review: {lack}")
    return _Population([sides.baseline.stored, sides.candidate.stored], judged, units)


def _judged(side: StoredSide, name: str) -> populations.Judged:
    check_evaluator(side, name)
    if not (found := populations.judged_in(side, side.stored.run, name)):
        raise BadData(
            f"there is nothing to review: {name!r} gave no case of {side.stored.run_id!r} a verdict"
        )
    return found


def check_evaluator(side: StoredSide, name: str) -> None:
    if name not in (names := side.scored.rows.names):
        has = shortened(", ".join(names), 300) or "none"
        raise NotFound(f"the run {side.stored.run_id!r} has no evaluator {name[:256]!r}; it has {has}")


def _of_production(context: Context, wanted: NewQueue) -> _Population:
    context.require(Permission.READ_TRACES)
    context.catch_up()
    store, start, end = context.store, wanted.start or "now-7d", wanted.end or "now"
    window = parse_window(start, end, time.time_ns())
    results = store.queues.production(context.dataset_key, wanted.evaluator, wanted.agent, window)
    rules = rules_for([results], store.evaluators.settings(context.dataset_key))
    if not (units := populations.traces(results, verdicts(results, rules).astype(np.int64))):
        raise BadData(
            f"there is nothing to review: {wanted.evaluator[:256]!r} gave no production trace a verdict"
            f" between {start} and {end}"
        )
    return _Population([], len(units), units)


def _of_chosen(context: Context, wanted: NewQueue) -> _Population:
    """Also those on which the evaluator failed, since a review then gives the verdict."""
    context.require(Permission.READ_TRACES)
    context.catch_up()
    store, name = context.store, wanted.evaluator
    results = store.scored_traces.results(context.dataset_key, set(wanted.trace_ids), (0, MAX_NS), 1)
    rules = rules_for([results], store.evaluators.settings(context.dataset_key))
    check_has_verdicts(name, rules.get(name))
    if not (units := populations.chosen_traces(Rows(as_production(results), rules), name)):
        raise BadData(f"there is nothing to review: {name[:256]!r} judged none of these production traces")
    return _Population([], len(units), units)


def get_queue(context: Context, name: str) -> Queue:
    context.require(Permission.READ_RESULTS)
    return _described(context, context.store.queues.get(context.dataset_key, name))


def list_queues(context: Context, *, limit: int = 50, offset: int = 0) -> QueueList:
    context.require(Permission.READ_RESULTS)
    stored, dataset_key = context.store.queues, context.dataset_key
    found, total = stored.page(dataset_key, limit, offset)
    return QueueList(
        queues=[progress(each, stored.authors(dataset_key, each)) for each in found], total=total
    )


def delete_queue(context: Context, name: str) -> None:
    """Its reviews stay, but no longer count as a random sample."""
    context.require(Permission.WRITE_EVALS)
    context.store.queues.delete(context.dataset_key, name, context.actor)


def progress(queue: StoredQueue, authors: Authors) -> QueueProgress:
    contents = queue.contents
    left = {item for item in contents.items if len(authors.get(item, ())) < contents.reviewers}
    return QueueProgress(
        name=queue.name,
        kind=queue.kind,
        evaluator=queue.evaluator,
        run=contents.run_ids.get(queue.run or 0),
        baseline=contents.run_ids.get(queue.baseline or 0),
        reviewers=contents.reviewers,
        total=len(contents.items),
        done=len(contents.items) - len(left),
        skipped=len(left & queue.skipped),
        created_at=to_datetime(queue.created_ns),
        created_by=contents.created_by,
    )


def named(queue: StoredQueue, item: Item) -> QueuedAnswer:
    if not item.run:
        return QueuedAnswer(trace=item.subject, evaluator=queue.evaluator)
    run = as_reference(queue.contents.run_ids[item.run])
    return QueuedAnswer(run=run, case=item.subject, trial=item.trial, evaluator=queue.evaluator)


def _described(context: Context, queue: StoredQueue) -> Queue:
    told = progress(queue, context.store.queues.authors(context.dataset_key, queue))
    return Queue(**dict(told), items=[named(queue, item) for item in queue.contents.items])
