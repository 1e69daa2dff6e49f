"""People's reviews."""

from collections import Counter

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_cli.tables import Field, table
from signaldb_core.models.cases import CaseInRun
from signaldb_core.models.reviews import Review, ReviewList
from signaldb_core.present import formatting
from signaldb_core.present import reviews as words

_VERDICTS: dict[str | None, Part] = {"pass": ("pass", GOOD), "fail": ("fail", BAD), None: formatting.UNKNOWN}
_NOT_COUNTED = {
    "disputed": f"Another reviewer disagrees. {words.DISAGREEMENTS}",
    "overruled": "A settlement counts in its place, or another of your reviews of the same answer.",
}


def show_review(review: Review) -> None:
    judge = f"; the judge said {review.judge_verdict}" * bool(review.judge_verdict)
    output.line(f"Reviewed {review.evaluator} on {review.case}: ", _VERDICTS[review.verdict], judge, ".")
    reach = "wherever the case gets this answer" if review.carries_over else "only to this trial"
    output.note((f"Review {review.id}. It applies {reach}.", FAINT))
    if review.state in _NOT_COUNTED:
        output.warn(_NOT_COUNTED[review.state])


def show_uploaded(stored: ReviewList) -> None:
    differ = sum(each.judge_verdict not in (None, each.verdict) for each in stored.reviews)
    output.line(
        f"Stored {formatting.count(stored.total, 'review')}",
        f", {differ:,} against the judge" * bool(differ),
        ".",
    )
    for state, number in Counter(each.state for each in stored.reviews).items():
        if state in _NOT_COUNTED:
            output.warn(f"{formatting.count(number, 'review')}: {_NOT_COUNTED[state]}")


def show_reviews(found: ReviewList) -> None:
    if not found.reviews:
        output.line(f"No reviews to list: {found.total:,} match.")
        return
    table(
        [
            Field("Id", each.id),
            Field("Run", each.run or "production", spare=1),
            Field("Case", each.case or each.trace or ""),
            Field("Evaluator", each.evaluator),
            Field("Judge", _VERDICTS[each.judge_verdict], spare=2),
            Field("Review", _VERDICTS[each.verdict]),
            Field("State", _state(each)),
            Field("By", each.author_name),
            Field("At (UTC)", formatting.moment(each.created_at), spare=4),
            Field("Note", formatting.shortened(each.note or "", 60), spare=3),
        ]
        for each in found.reviews
    )
    if found.next_offset:
        output.note((f"Of {found.total:,}; see more with --offset {found.next_offset}.", FAINT))


def show_reviewed(side: CaseInRun) -> None:
    for each in side.reviewed:
        trial = f", trial {each.trial}" * bool(side.trials)
        output.line()
        output.line(
            (each.evaluator, STRONG),
            f" in {side.run_id}{trial} is {each.outcome}, and counts as ",
            _VERDICTS[each.verdict],
        )
        for review in each.reviews:
            note = f": {review.note}" * bool(review.note)
            output.prose(
                _VERDICTS[review.verdict], f" by {review.author_name} ", _state(review), note, lead="  "
            )


def _state(review: Review) -> Part:
    if review.state == "counts":
        return "settles" if review.settles else "counts"
    return review.state, CAUTION if review.state == "disputed" else FAINT
