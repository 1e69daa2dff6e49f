"""Adding, listing and withdrawing reviews."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from signaldb_core.errors import BadData, Forbidden, NotFound
from signaldb_core.models.reviews import NewReview, Review, ReviewList
from signaldb_core.records.names import composed
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context, Permission
from signaldb_query.operations.reviews.described import described
from signaldb_query.operations.reviews.targets import RunTargets, Target, production_target
from signaldb_query.operations.runs.references import ANYWHERE, Lookup, find
from signaldb_store.reviews import ReviewFilter, StoredReview, new_id

# In one request, since each is read by itself.
MAX_RUNS, MAX_TRACES = 100, 1000


class QueueItem(NamedTuple):
    """The item of a review queue that a review answers."""

    queue: str
    item: int


def add_reviews(
    context: Context,
    new: Sequence[NewReview],
    *,
    settle: bool = False,
    items: Sequence[QueueItem | None] | None = None,
    also: Callable[[Any], None] | None = None,
) -> list[Review]:
    """All or none; one for each that was given. `also` is as in `Reviews.add`."""
    context.require(Permission.REVIEW)
    if settle and not context.can(Permission.WRITE_EVALS):
        raise Forbidden("only an editor settles a disagreement: it needs the scope evals:write")
    context.catch_up(DECISION_WAIT_SECONDS)
    find_target, actor = _finder(context, new), context.actor
    by_place: dict[object, StoredReview] = {}
    places = []
    for number, (each, item) in enumerate(zip(new, items or [None] * len(new), strict=True), 1):
        try:
            review = StoredReview(
                id=new_id(),
                verdict=each.verdict,
                note=(each.note or "").strip() or None,
                settles=settle,
                queue=item.queue if item else None,
                item=item.item if item else None,
                author=actor.id,
                author_name=actor.name,
                **find_target(each),
            )
            places.append(review.place)
            by_place.setdefault(review.place, review)
            if by_place.setdefault(review.topic, review).verdict != review.verdict:
                about = review.case_id or review.trace_id
                raise BadData(f"an earlier one gives the same answer to {about!r} the opposite verdict")
        except (BadData, NotFound) as error:
            if len(new) == 1:
                raise
            raise type(error)(f"review {number:,} of {len(new):,}: {error}. None was stored") from None
    distinct = [by_place[place] for place in dict.fromkeys(places)]
    stored = context.store.reviews.add(context.dataset_key, distinct, by=actor, also=also)
    told = dict(zip(dict.fromkeys(places), described(context, stored), strict=True))
    return [told[place] for place in places]


def _finder(context: Context, new: Sequence[NewReview]) -> Callable[[NewReview], Target]:
    cases = defaultdict(set)
    for each in new:
        if each.run and each.case:
            cases[each.run].add(each.case)
    if len(cases) > MAX_RUNS or sum(bool(each.trace) for each in new) > MAX_TRACES:
        raise BadData(f"one request may review {MAX_RUNS} runs and {MAX_TRACES:,} production traces")
    runs = {run_id: RunTargets(context, run_id, case_ids) for run_id, case_ids in cases.items()}

    def find_target(review: NewReview) -> Target:
        if review.trace:
            return production_target(context, review.trace.lower(), review.evaluator)
        return runs[review.run or ""].of(review)

    return find_target


def list_reviews(
    context: Context,
    *,
    run: str | None = None,
    lookup: Lookup = ANYWHERE,
    case: str | None = None,
    evaluator: str | None = None,
    trace: str | None = None,
    author: str | None = None,
    queue: str | None = None,
    disputed: bool = False,
    withdrawn: bool = False,
    limit: int = 50,
    offset: int = 0,
) -> ReviewList:
    """Newest first. A run's include those that carry over to it."""
    context.require(Permission.READ_RESULTS)
    context.catch_up()
    store, dataset_key = context.store, context.dataset_key
    stored = None if run is None else find(context, run, lookup)
    votes = store.read_model.reviewed.votes(dataset_key, [stored.stamp]).get(stored.run, {}) if stored else {}
    wanted = ReviewFilter(
        ids=store.reviews.disputed(dataset_key) if disputed else None,
        run=stored.run if stored else None,
        carried={each.id for own in votes.values() for each in own if stored and each.run != stored.run},
        case_id=case and composed(case),
        name=evaluator,
        trace_id=trace and trace.lower(),
        author=author,
        queue=queue,
        withdrawn=withdrawn,
    )
    page, total = (
        store.reviews.matching(dataset_key, wanted, limit, offset),
        store.reviews.count(dataset_key, wanted),
    )
    shown = offset + len(page)
    return ReviewList(
        reviews=described(context, page), total=total, next_offset=shown if shown < total else None
    )


def withdraw_review(context: Context, review_id: str) -> None:
    """An editor may withdraw anyone's. One that is withdrawn already stays as it is."""
    context.require(Permission.REVIEW)
    store, dataset_key = context.store, context.dataset_key
    if not (found := store.reviews.matching(dataset_key, ReviewFilter(ids=[review_id], withdrawn=True))):
        raise NotFound(f"there is no review {review_id[:60]!r} in the dataset {context.principal.dataset_id}")
    if (found[0].author != context.actor.id or found[0].settles) and not context.can(Permission.WRITE_EVALS):
        raise Forbidden("only an editor withdraws another's review, or a settlement: it needs evals:write")
    store.reviews.withdraw(dataset_key, found[0], by=context.actor)
