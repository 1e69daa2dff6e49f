"""Review queues, and the judge's report."""

from pydantic import ValidationError
from starlette.responses import Response

from signaldb_core.errors import BadData
from signaldb_core.models.base import Verdict
from signaldb_core.models.judging import MAX_REVIEWERS, MAX_SAMPLE, NewQueue
from signaldb_query.operations.context import Permission
from signaldb_query.operations.judging import queues, report, reviewing
from signaldb_web.page_request import PAGE_SIZE, PageRequest
from signaldb_web.views.compare import lookup_of

_VERDICTS: dict[str, Verdict] = {"pass": "pass", "fail": "fail"}
_LIMITS = {"max_sample": MAX_SAMPLE, "max_reviewers": MAX_REVIEWERS}


def show_list(page: PageRequest) -> Response:
    found = queues.list_queues(page.context, limit=PAGE_SIZE, offset=page.number("offset"))
    return page.render("queues.html", found=found, **_LIMITS)


def create(page: PageRequest) -> Response:
    page.context.require(Permission.REVIEW)
    given: dict[str, object] = {name: page.required(name) for name in ("name", "evaluator")}
    given |= {
        name: page.text(name) for name in ("kind", "run", "baseline", "agent", "from") if page.text(name)
    }
    given |= {name: page.number(name) for name in ("sample", "reviewers") if page.text(name)}
    try:
        wanted = NewQueue.model_validate(given)
    except ValidationError as error:
        [first, *_] = error.errors()
        place = "".join(f"`{name}`: " for name in first["loc"])
        raise BadData(place + first["msg"].removeprefix("Value error, ")) from None
    return page.go("/evals/queue", name=queues.create_queue(page.context, wanted).name)


def delete(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    queues.delete_queue(page.context, page.required("name"))
    return page.go("/evals/queues")


def show(page: PageRequest) -> Response:
    page.context.require(Permission.REVIEW)
    name, answered = page.required("name"), page.number("answered")
    turn = reviewing.next_item(page.context, name)
    last = reviewing.own_review(page.context, name, answered) if answered else None
    # The judge's word on one answer to a case would hint at its word on the next.
    if last and turn.next and last.case_id and last.case_id == turn.next.item.case:
        last = None
    return page.render("queue.html", turn=turn, queue=turn.queue, last=last)


def answer(page: PageRequest) -> Response:
    page.context.require(Permission.REVIEW)
    name, position, said = page.required("name"), page.number("position"), page.required("verdict")
    if said not in _VERDICTS:
        raise BadData("`verdict` must be pass or fail")
    reviewing.answer_item(
        page.context, name, position, _VERDICTS[said], page.text("note"), drawn_at=page.text("drawn")
    )
    return page.go("/evals/queue", name=name, answered=position)


def skip(page: PageRequest) -> Response:
    """Without a position, it brings back what the person has skipped."""
    page.context.require(Permission.REVIEW)
    name, position = page.required("name"), page.number("position")
    reviewing.next_item(page.context, name, skip=position or None, again=not position)
    return page.go("/evals/queue", name=name)


def show_report(page: PageRequest) -> Response:
    found = report.judge_report(
        page.context,
        page.required("name"),
        page.text("run"),
        lookup_of(page),
        queue=page.text("queue"),
        limit=PAGE_SIZE,
        offset=page.number("offset"),
    )
    return page.render("judge.html", report=found)
