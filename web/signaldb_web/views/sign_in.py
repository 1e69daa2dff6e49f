"""Exchanging an API key, a one-time link or a provider's word for a cookie."""

import re
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, unquote

import anyio
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from signaldb_core.errors import Forbidden, NotFound, RateLimited, SignalDBError, Unauthorized, Unavailable
from signaldb_core.lazy import lazy
from signaldb_query.auth import sessions, sign_ins
from signaldb_query.auth.failures import address_of
from signaldb_query.auth.sso_rules import SingleSignOn
from signaldb_query.http.guard import base_url, service_of
from signaldb_query.http.refusals import retry_headers
from signaldb_web.guard import read_form
from signaldb_web.page_request import address, redirect
from signaldb_web.rendering import render

if TYPE_CHECKING:
    from signaldb_query.auth.oidc import Provider

_T = TypeVar("_T")

_OWN_PAGE = re.compile(r"/(?:evals|settings)(?:[/?][!-~]*)?")
_SSO_PATH, _SSO_COOKIE, _SSO_SECONDS = "/sign-in/sso", "signaldb_sso", 600
_MAX_NEXT_IN_COOKIE = 3000
_REASONS = {
    "ended": "Your sign-in has ended. Sign in again to carry on where you were.",
    "tenant": "That page belongs to a tenant that you are not signed in to. Sign in to it.",
    "add": "Sign in with a key of another tenant. You stay signed in to the others.",
    "link": "That sign-in link was already used, or has expired. Sign in with the API key instead.",
    "out": "You are signed out.",
}


class ProviderCalls:
    """Calls the provider of single sign-on on a few threads, so that a slow one holds up nothing else."""

    def __init__(self, settings: SingleSignOn) -> None:
        self.settings, self._threads = settings, anyio.CapacityLimiter(8)

    @lazy
    def _provider(self) -> "Provider":
        from signaldb_query.auth.oidc import Provider  # It would slow the server's start.

        return Provider(self.settings)

    async def ask(self, call: Callable[["Provider"], _T]) -> _T:
        return await anyio.to_thread.run_sync(lambda: call(self._provider), limiter=self._threads)


async def show(request: Request) -> Response:
    return _form(request)


async def sign_in(request: Request) -> Response:
    key = (await read_form(request)).get("key", "").strip()
    try:
        token = await run_in_threadpool(
            sign_ins.with_key, service_of(request), key, sessions.token_of(request)
        )
    except (Unauthorized, Forbidden) as error:
        return _refused(request, error)
    return _enter(request, token)


async def follow_link(request: Request) -> Response:
    service, earlier = service_of(request), sessions.token_of(request)
    link = request.query_params.get("token", "")
    if token := await run_in_threadpool(sign_ins.with_link, service, link, earlier):
        return _enter(request, token)
    if await run_in_threadpool(sign_ins.signed_in, service, earlier):
        return redirect(request, _next(request))
    request.app.state.sign_in_failures.add(address_of(request))
    return redirect(request, address("/sign-in", {"next": _next(request), "why": "link"}))


async def show_invitation(request: Request) -> Response:
    """Changes nothing, as a chat or mail program may fetch the link before the person does."""
    link = request.query_params.get("token", "")
    try:
        tenant, member = await run_in_threadpool(sign_ins.invitation, service_of(request), link)
    except Unauthorized as error:
        return _refused(request, error)
    return _to_guest(request, "join.html", {"tenant": tenant, "member": member, "link": link})


async def accept_invitation(request: Request) -> Response:
    link = (await read_form(request)).get("token", "")
    try:
        token, key = await run_in_threadpool(
            sign_ins.with_invitation, service_of(request), link, sessions.token_of(request)
        )
    except Unauthorized as error:
        return _refused(request, error)
    response = render(request, "joined.html", {"page": None, "key": key})
    sessions.set_token(request, response, token)
    return response


async def begin_single_sign_on(request: Request) -> Response:
    attempt, back = secrets.token_urlsafe(32), _callback(request)
    try:
        url = await _provider_of(request).ask(lambda provider: provider.sign_in_url(attempt, back))
    except (Unauthorized, Unavailable) as error:
        return _form(request, error)
    response, then = redirect(request, url), quote(_next(request), safe="")
    response.set_cookie(
        _SSO_COOKIE,
        f"{attempt}.{then if len(then) <= _MAX_NEXT_IN_COOKIE else ''}",
        _SSO_SECONDS,
        path=_SSO_PATH,
        secure=sessions.is_secure(request),
        httponly=True,
        samesite="lax",
    )
    return response


async def end_single_sign_on(request: Request) -> Response:
    calls, back = _provider_of(request), _callback(request)
    attempt, _, then = request.cookies.get(_SSO_COOKIE, "").partition(".")
    try:
        person = await calls.ask(lambda provider: provider.identity(attempt, back, request.query_params))
        token = await run_in_threadpool(
            sign_ins.with_identity, service_of(request), calls.settings, person, sessions.token_of(request)
        )
    except (Unauthorized, Forbidden) as error:
        response = _refused(request, error)
    except Unavailable as error:
        response = _form(request, error)
    else:
        response = _enter(request, token, _own_page(unquote(then)))
    response.delete_cookie(_SSO_COOKIE, path=_SSO_PATH)
    return response


async def sign_out(request: Request) -> Response:
    # A tab from an earlier sign-in has a form token that is out of date, and must still be able to sign out.
    if not sessions.is_from_own_page(request):
        await read_form(request)
    await run_in_threadpool(sign_ins.sign_out, service_of(request), sessions.token_of(request))
    response = redirect(request, "/sign-in?why=out")
    response.delete_cookie(sessions.COOKIE)
    return response


def _provider_of(request: Request) -> ProviderCalls:
    calls: ProviderCalls | None = request.app.state.provider
    if calls is None:
        raise NotFound("this server has no single sign-on")
    return calls


def _callback(request: Request) -> str:
    return f"{base_url(request)}{_SSO_PATH}/callback"


def _enter(request: Request, token: str, then: str | None = None) -> Response:
    response = redirect(request, then or _next(request))
    sessions.set_token(request, response, token)
    return response


def _next(request: Request) -> str:
    return _own_page(request.query_params.get("next", ""))


def _own_page(wanted: str) -> str:
    return wanted if _OWN_PAGE.fullmatch(wanted) else "/evals"


def _refused(request: Request, error: SignalDBError) -> Response:
    try:
        request.app.state.sign_in_failures.add(address_of(request))
    except RateLimited as limited:
        return _form(request, limited)
    return _form(request, error)


def _form(request: Request, error: SignalDBError | None = None) -> Response:
    calls, then = request.app.state.provider, {"next": _next(request)}
    values = {
        "action": address("/sign-in", then),
        "provider": calls and calls.settings.name,
        # On the host that the provider leads back to, which must be the one that sets the cookie.
        "provider_url": (service_of(request).public_url or "") + address(_SSO_PATH, then),
        "reason": _REASONS.get(request.query_params.get("why", "")),
        "problem": error and str(error),
    }
    response = _to_guest(request, "sign_in.html", values, error.status if error else 200)
    response.headers.update(retry_headers(error) if error else {})
    return response


def _to_guest(request: Request, template: str, values: dict[str, object], status: int = 200) -> Response:
    """A page with a form for a browser that may have no cookie yet."""
    token = sessions.token_of(request) or sessions.guest_token()
    response = render(
        request, template, {"page": None, "form_token": sessions.form_token(token), **values}, status
    )
    if not sessions.token_of(request):
        sessions.set_token(request, response, token)
    return response
