"""The judge's report: how one evaluator's verdicts stand beside people's."""

from collections.abc import Sequence

import numpy as np

from signaldb_core.errors import BadData
from signaldb_core.judging.samples import Item, Said
from signaldb_core.judging.verdicts import agreement_in, table_of, verdicts_of
from signaldb_core.models.judging import CorrectedRate, Disagreement, JudgeReport
from signaldb_core.models.runs import as_reference
from signaldb_core.records.arrays import Ints
from signaldb_core.records.names import composed
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS, VERDICT_NAMES
from signaldb_core.scoring.reviews import standing
from signaldb_core.stats import agreement
from signaldb_core.stats.agreement import Sample
from signaldb_core.text import excerpt
from signaldb_query.operations.comparisons import comparisons
from signaldb_query.operations.comparisons.comparisons import StoredSide
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import hiding
from signaldb_query.operations.judging.corrections import (
    drawn_from,
    judge_and_people,
    reviews_of,
    said_in,
    sample_in,
)
from signaldb_query.operations.judging.queues import check_evaluator
from signaldb_query.operations.runs.references import ANYWHERE, Lookup
from signaldb_store.reviews import StoredReview

_EXPLANATION_CHARACTERS = 500


def judge_report(
    context: Context,
    name: str,
    run: str | None = None,
    lookup: Lookup = ANYWHERE,
    *,
    queue: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> JudgeReport:
    context.require(Permission.READ_RESULTS)
    if run and queue:
        raise BadData("give a run or a queue, not both")
    page = slice(offset, offset + limit)
    return _of_run(context, name, run, lookup, page) if run else _of_reviews(context, name, queue, page)


def _of_run(context: Context, name: str, run: str, lookup: Lookup, page: slice) -> JudgeReport:
    sides = comparisons.load(context, None, run, lookup, with_spans=False)
    check_evaluator(side := sides.candidate, name)
    found, reviews = verdicts_of(side.scored.rows, name), reviews_of(context, name, side.stored.run)
    queues = context.store.queues.random_of(context.dataset_key, [side.stored.run])
    whole, outgrown = drawn_from(queues, name, [side])
    differing = _differing(found.judge, found.people)
    disagreements = [
        Disagreement.model_validate(
            _both(found.judge[at], found.people[at])
            | {"run": as_reference(side.stored.run_id), "case": found.cases[at], "trial": found.trials[at]}
            | {
                "evaluator": name,
                "note": _note(reviews.get(Item(side.stored.run, found.cases[at], found.trials[at]), [])),
            }
        )
        for at in differing[page]
    ]
    _explain(context, side, name, disagreements, found.rows[differing[page]])
    return JudgeReport(
        **dict(agreement_in(table_of(found.judge, found.people))),
        name=name,
        run_id=side.stored.run_id,
        versions=found.named_versions,
        judge_pass_rate=found.pass_rate,
        corrected=_corrected(sample_in(whole, said_in(side, name, reviews))),
        disputed=found.disputed,
        disagreements=disagreements,
        total_disagreements=len(differing),
        warnings=[
            *sides.doubts,
            *(
                f"the run has other verdicts than when the queue {each.name!r} was drawn,"
                " so that is no sample of it: draw another"
                for each in outgrown
            ),
        ],
    )


def _of_reviews(context: Context, name: str, queue: str | None, page: slice) -> JudgeReport:
    """The judge's verdicts are as they were at each review, so no run is read."""
    reviews, queues = reviews_of(context, name), []
    if queue:
        stored = context.store.queues.get(context.dataset_key, queue)
        if stored.evaluator != name:
            raise BadData(f"the queue {queue!r} is about {stored.evaluator!r}, not {name[:256]!r}")
        reviews = {item: reviews[item] for item in stored.contents.items if item in reviews}
        queues = [] if stored.baseline else [stored]
    else:
        newest = [own[0].judge for own in reviews.values()][:1]
        reviews = {item: own for item, own in reviews.items() if own[0].judge in newest}
    listed, (judge, people) = list(reviews.values()), judge_and_people(reviews)
    times = (own[0].created_ns for own in listed)
    sample = sample_in(queues, dict(zip(reviews, map(Said, people.tolist(), times), strict=True)))
    differing = _differing(judge, people)
    return JudgeReport(
        **dict(agreement_in(table_of(judge, people))),
        name=name,
        run_id=None,
        versions=sorted({own[0].judge for own in listed if own[0].judge}),
        judge_pass_rate=sample.by_judge if sample else None,
        corrected=_corrected(sample),
        disputed=int((people == NO_VERDICT).sum()),
        disagreements=[
            Disagreement.model_validate(
                _both(judge[at], people[at])
                | _place(listed[at][0])
                | {"evaluator": name, "note": _note(listed[at])}
            )
            for at in differing[page]
        ],
        total_disagreements=len(differing),
    )


def _differing(judge: Ints, people: Ints) -> list[int]:
    """What only the judge passes comes first, since a gate lets that through."""
    return [
        at for said in (PASS, FAIL) for at in np.flatnonzero((judge == said) & (people == 1 - said)).tolist()
    ]


def _both(judge: int, people: int) -> dict[str, object]:
    return {"judge": VERDICT_NAMES[int(judge)], "people": VERDICT_NAMES[int(people)]}


def _place(review: StoredReview) -> dict[str, object]:
    if review.run_id is None:
        return {"trace": review.trace_id}
    return {"run": as_reference(review.run_id), "case": review.case_id, "trial": review.trial}


def _note(reviews: Sequence[StoredReview]) -> str | None:
    return next((each.note for each in standing(reviews).counted if each.note), None) if reviews else None


def _explain(
    context: Context, side: StoredSide, name: str, listed: Sequence[Disagreement], rows: Ints
) -> None:
    if not listed:
        return
    keys = ["time_ns", "trial", "span_id"]
    case_ids = side.stored_ids({each.case or "" for each in listed})
    stored = hiding.readable_results(
        context, side.stored, case_ids, names=["case_id", "name", "explanation", *keys]
    )
    words = {
        (composed(row["case_id"]), *(row[key] for key in keys)): row["explanation"]
        for row in stored.to_pylist()
        if row["name"] == name and row["explanation"]
    }
    for each, row in zip(listed, side.results.select(keys).take(rows).to_pylist(), strict=True):
        if said := words.get((each.case, *row.values())):
            each.explanation = excerpt(said, _EXPLANATION_CHARACTERS)


def _corrected(sample: Sample | None) -> CorrectedRate | None:
    if sample is None:
        return None
    rate, interval = agreement.corrected(sample)
    return CorrectedRate(pass_rate=rate, interval=interval, reviewed=sample.reviewed, skipped=sample.skipped)
