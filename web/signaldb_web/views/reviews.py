"""The forms that review a verdict on a case's page, and withdraw a review."""

import re

from pydantic import ValidationError
from starlette.responses import Response

from signaldb_core.errors import BadData
from signaldb_core.models.reviews import NewReview
from signaldb_query.operations.context import Permission
from signaldb_query.operations.reviews import reviews
from signaldb_web.page_request import PageRequest, redirect

_CASE_PAGE = re.compile(r"/evals/(run|compare)/case\?[!-~]*")


def add(page: PageRequest) -> Response:
    page.context.require(Permission.REVIEW)
    given = {name: page.required(name) for name in ("run", "case", "evaluator", "verdict")}
    try:
        review = NewReview.model_validate(given | {name: page.text(name) for name in ("trial", "note")})
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadData(f"`{fault['loc'][0]}`: {fault['msg']}") from None
    reviews.add_reviews(page.context, [review], settle=bool(page.text("settle")))
    return _back(page)


def withdraw(page: PageRequest) -> Response:
    page.context.require(Permission.REVIEW)
    reviews.withdraw_review(page.context, page.required("id"))
    return _back(page)


def _back(page: PageRequest) -> Response:
    back = page.text("back") or ""
    return redirect(page.request, back if _CASE_PAGE.fullmatch(back) else page.url("/evals/runs"))
