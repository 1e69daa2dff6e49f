"""The live check. Its key comes only in a request's body, and no template is given it."""

from dataclasses import replace

from starlette.responses import Response

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_core.models import live as models
from signaldb_core.present import live as wording
from signaldb_core.text import without_key
from signaldb_query.operations import live
from signaldb_query.operations.eval_sets import sets
from signaldb_web.page_request import PageRequest

# What a typed case can ask of its answer.
_CHECKS = {
    "must_contain": "Contains",
    "must_not_contain": "Does not contain",
    "exact": "Is exactly",
    "similar_to": "Is similar to",
    "regex": "Matches the regex",
    "json_fields": "Is JSON with the fields",
}


def show(page: PageRequest) -> Response:
    providers = live.list_providers(page.context)
    stored = [each for each in sets.list_sets(page.context).items if each.case_count]
    return page.render("live.html", providers=providers, sets=stored, checks=_CHECKS, limits=models)


def list_models(page: PageRequest) -> Response:
    page, key = _without_key(page)
    names = live.list_models(page.context, page.text("provider") or "", key)
    return page.render("live/models.html", names=names)


def run(page: PageRequest) -> Response:
    page, key = _without_key(page)
    name = page.text("set")
    cases, left_out = live.first_cases(page.context, name) if name else (_typed(page), 0)
    request = models.LiveRequest(
        model=(page.text("model") or "").strip(),
        cases=cases,
        system=page.text("system"),
        max_tokens=page.number("max_tokens") if page.text("max_tokens") else models.DEFAULT_TOKENS,
    )
    found = live.check(page.context, page.text("provider") or "", key, request)
    found.left_out = left_out
    return page.render("live/results.html", found=found, live=wording)


def _without_key(page: PageRequest) -> tuple[PageRequest, str]:
    form = dict(page.form)
    key = form.pop("key", "").strip()
    # A refusal of another field may quote it.
    if any(without_key(value, key) != value for value in form.values()):
        raise BadData("the key is in another field too: take it out there")
    return replace(page, form=form), key


def _typed(page: PageRequest) -> list[Case]:
    cases = []
    for number in range(1, models.MAX_LIVE_CASES + 1):
        given, wanted = (page.text(f"{name}{number}") or "" for name in ("input", "expected"))
        check = page.choice(f"check{number}", list(_CHECKS))
        if given.strip():
            value = [each.strip() for each in wanted.split(",")] if check == "json_fields" else wanted
            cases.append(Case(given, {check: value} if wanted.strip() else None, id=str(number)))
    return cases
