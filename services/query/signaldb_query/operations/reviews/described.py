"""Stored reviews as the API gives them."""

from collections.abc import Mapping, Sequence

import numpy as np
import orjson
import pyarrow as pa

from signaldb_core.models.reviews import Review, ReviewedJudgement
from signaldb_core.records import arrays
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.judgements import Judgements
from signaldb_core.scoring.pass_rule import VERDICT_NAMES
from signaldb_core.scoring.reviews import OUTCOMES
from signaldb_core.times import to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_store.derived.reviewed import Vote, marks_of
from signaldb_store.derived.stamps import Marks
from signaldb_store.read.runs import StoredRun
from signaldb_store.reviews import ReviewFilter, StoredReview

_EXPORTED = {"id", "run", "verdict", "note", "state", "settles", "author_name", "created_at"}


def described(context: Context, stored: Sequence[StoredReview]) -> list[Review]:
    may_read = context.can(Permission.READ_RESULTS)
    return [
        Review(
            id=each.id,
            run=each.run_id,
            case=each.case_id,
            trial=each.trial,
            trace=each.trace_id,
            evaluator=each.name,
            verdict=each.verdict,
            judge_verdict=each.judge_verdict if may_read else None,
            note=each.note,
            state=state,
            settles=each.settles,
            carries_over=each.answer is not None,
            author=each.author,
            author_name=each.author_name,
            created_at=to_datetime(each.created_ns),
            withdrawn_at=to_datetime(each.withdrawn_ns) if each.withdrawn_ns else None,
            withdrawn_by=each.withdrawn_by,
        )
        for each, state in zip(stored, context.store.reviews.states(context.dataset_key, stored), strict=True)
    ]


def reviewed_judgements(context: Context, run: StoredRun, rows: Rows) -> list[ReviewedJudgement]:
    """Of some of the run's results, which have their `record_id` and their marks."""
    if not rows.reviews:
        return []
    found, ids = Judgements(rows), arrays.ints(rows.table, "record_id", 0)
    marked = {(rows.trial[row], rows.name[row]): int(ids[row]) for row in rows.reviews.row.tolist()}
    votes = _votes(context, run)
    reviews = _in_full(context, {result: votes.get(result, []) for result in marked.values()})
    return [
        ReviewedJudgement(
            evaluator=rows.names[found.name[at]],
            trial=int(found.trial[at]),
            judge_verdict=VERDICT_NAMES[found.judge_verdict[at]],
            verdict=VERDICT_NAMES[found.review[at]],
            outcome=OUTCOMES[found.outcome[at]],
            reviews=reviews[marked[rows.trial[found.row[at]], found.name[at]]],
        )
        for at in np.flatnonzero(found.outcome >= 0).tolist()
    ]


def exported_marks(context: Context, run: StoredRun) -> Marks:
    """The run's marks, each with the `reviews` behind it."""
    votes = _votes(context, run)
    marks, reviews = marks_of(votes, run.run), _in_full(context, votes)
    texts = (
        orjson.loads(text)
        | {"reviews": [each.model_dump(mode="json", include=_EXPORTED) for each in reviews[key]]}
        for key, text in zip(marks.keys.to_pylist(), marks.texts.to_pylist(), strict=True)
    )
    return Marks(marks.digest, marks.keys, pa.array(map(orjson.dumps, texts), pa.string()))


def _votes(context: Context, run: StoredRun) -> Mapping[int, Sequence[Vote]]:
    reviewed, dataset_key = context.store.read_model.reviewed, context.dataset_key
    return (
        reviewed.votes(dataset_key, [run.stamp]).get(run.run, {}) if reviewed.last_change(dataset_key) else {}
    )


def _in_full(context: Context, votes: Mapping[int, Sequence[Vote]]) -> dict[int, list[Review]]:
    """Newest first."""
    if not (ids := {each.id for own in votes.values() for each in own}):
        return {result: [] for result in votes}
    stored = context.store.reviews.matching(context.dataset_key, ReviewFilter(ids=ids))
    by_id = {each.id: each for each in described(context, stored)}
    return {
        result: [
            by_id[each.id] for each in sorted(own, key=lambda vote: -vote.created_ns) if each.id in by_id
        ]
        for result, own in votes.items()
    }
