"""Exchanging an API key, or a one-time link, for a cookie."""

import re

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from signaldb_core.access import READ_RESULTS
from signaldb_query.auth import sessions
from signaldb_query.http.guard import service_of
from signaldb_store import Store
from signaldb_store.accounts.tenants import hash_key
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


def sign_in_link(store: Store, api_key: str, then: str = "/evals") -> str:
    """A path that signs one browser in, once, and does not hold the key."""
    return address("/sign-in/link", {"token": store.sign_ins.make_link(hash_key(api_key)), "next": then})


async def show(request: Request) -> Response:
    return _form(request)


async def sign_in(request: Request) -> Response:
    store = service_of(request).store
    key_hash = hash_key((await read_form(request)).get("key", "").strip())
    grant = (await run_in_threadpool(store.accounts.grants, [key_hash])).get(key_hash)
    if grant is None:
        return _form(request, "This API key is unknown or was revoked. The admin key cannot sign in.", 401)
    if not set(READ_RESULTS) & set(grant.key.scopes):
        return _form(request, "This API key cannot read results: it needs the scope evals:read.", 403)
    return await _enter(request, key_hash)


async def follow_link(request: Request) -> Response:
    store = service_of(request).store
    if key_hash := await run_in_threadpool(store.sign_ins.use_link, request.query_params.get("token", "")):
        return await _enter(request, key_hash)
    if await run_in_threadpool(sessions.signed_in, store, sessions.token_of(request)):
        return redirect(request, _next(request))
    return redirect(request, address("/sign-in", {"next": _next(request), "why": "link"}))


async def sign_out(request: Request) -> Response:
    await read_form(request)
    await run_in_threadpool(service_of(request).store.sign_ins.end, sessions.token_of(request))
    response = redirect(request, "/sign-in?why=out")
    response.delete_cookie(sessions.COOKIE)
    return response


async def _enter(request: Request, key_hash: str) -> Response:
    sign_ins = service_of(request).store.sign_ins
    token = await run_in_threadpool(sign_ins.start, key_hash, sessions.token_of(request))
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
