"""Exchanging an API key, or a one-time link, for a cookie."""

import re

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from signaldb_core.errors import Forbidden, Unauthorized
from signaldb_query.auth import sessions, sign_ins
from signaldb_query.http.guard import service_of
from signaldb_web.guard import read_form
from signaldb_web.page_request import address, redirect
from signaldb_web.rendering import render

_OWN_PAGE = re.compile(r"/evals(?:[/?][!-~]*)?")
_REASONS = {
    "ended": "Your sign-in has ended, or its key was revoked. Sign in again to carry on where you were.",
    "tenant": "That page belongs to a tenant that you are not signed in to. Sign in with one of its keys.",
    "add": "Sign in with a key of another tenant. You stay signed in to the others.",
    "link": "That sign-in link was already used, or has expired. Sign in with the API key instead.",
    "out": "You are signed out.",
}


async def show(request: Request) -> Response:
    return _form(request)


async def sign_in(request: Request) -> Response:
    key = (await read_form(request)).get("key", "").strip()
    try:
        token = await run_in_threadpool(
            sign_ins.with_key, service_of(request), key, sessions.token_of(request)
        )
    except (Unauthorized, Forbidden) as error:
        return _form(request, str(error), error.status)
    return _enter(request, token)


async def follow_link(request: Request) -> Response:
    service, earlier = service_of(request), sessions.token_of(request)
    link = request.query_params.get("token", "")
    if token := await run_in_threadpool(sign_ins.with_link, service, link, earlier):
        return _enter(request, token)
    if await run_in_threadpool(sign_ins.signed_in, service, earlier):
        return redirect(request, _next(request))
    return redirect(request, address("/sign-in", {"next": _next(request), "why": "link"}))


async def sign_out(request: Request) -> Response:
    # A tab from an earlier sign-in has a form token that is out of date, and must still be able to sign out.
    if not sessions.is_from_own_page(request):
        await read_form(request)
    await run_in_threadpool(sign_ins.sign_out, service_of(request), sessions.token_of(request))
    response = redirect(request, "/sign-in?why=out")
    response.delete_cookie(sessions.COOKIE)
    return response


def _enter(request: Request, token: str) -> Response:
    response = redirect(request, _next(request))
    sessions.set_token(request, response, token)
    return response


def _next(request: Request) -> str:
    wanted = request.query_params.get("next", "")
    return wanted if _OWN_PAGE.fullmatch(wanted) else "/evals"


def _form(request: Request, problem: str | None = None, status: int = 200) -> Response:
    token = sessions.token_of(request) or sessions.guest_token()
    values = {
        "page": None,
        "action": address("/sign-in", {"next": _next(request)}),
        "form_token": sessions.form_token(token),
        "reason": _REASONS.get(request.query_params.get("why", "")),
        "problem": problem,
    }
    response = render(request, "sign_in.html", values, status)
    if not sessions.token_of(request):
        sessions.set_token(request, response, token)
    return response
