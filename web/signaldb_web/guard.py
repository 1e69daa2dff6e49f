"""What every page checks before it runs, and what it shows when something is refused."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from signaldb_core.errors import BadData, Forbidden, SignalDBError, Unauthorized
from signaldb_core.files.options import MAX_FILE_BYTES
from signaldb_core.remedies import reworded
from signaldb_query.auth import sessions
from signaldb_query.auth.sign_ins import signed_in
from signaldb_query.http.bodies import read_body
from signaldb_query.http.guard import service_of
from signaldb_query.http.refusals import let_go, retry_headers
from signaldb_query.operations.context import Permission
from signaldb_web.page_request import SCRIPT_HEADER, PageRequest, address, redirect
from signaldb_web.rendering import HEADERS, render

MAX_FORM_BYTES = 1 << 20
MAX_PARAMETER_CHARACTERS = 1000

_WITHOUT_FIELDS = {", or name its encoding with --encoding or the content type's charset": ""}

View = Callable[[PageRequest], Response]
Endpoint = Callable[[Request], Awaitable[Response]]

_log = logging.getLogger(__name__)


def as_page(view: View, needs: Permission | None = None) -> Endpoint:
    async def handle(request: Request) -> Response:
        response = await _in_turn(view, await run_in_threadpool(_admit, request, needs))
        # Exports too: a shared cache does not take a cookie as a sign that an answer is private.
        response.headers.update(HEADERS)
        return response

    return answering(handle)


def as_form(view: View) -> Endpoint:
    async def handle(request: Request) -> Response:
        page = await run_in_threadpool(_admit, request)
        return await _in_turn(view, replace(page, form=await read_form(request)))

    return answering(handle)


def as_file(view: View, terms: Mapping[str, str] = _WITHOUT_FIELDS) -> Endpoint:
    """A script sends the file as the body, and the form's other fields in the URL.

    `terms` are the dialog's words for the flags that a refusal may name.
    """

    async def handle(request: Request) -> Response:
        page = await run_in_threadpool(_admit, request)
        sessions.check_form(request, request.headers.get(SCRIPT_HEADER, ""))
        page.context.require(Permission.WRITE_EVALS)
        page = replace(page, file=await read_body(request, MAX_FILE_BYTES, page.context.principal))
        try:
            return await _in_turn(view, page)
        except BadData as error:
            raise reworded(error, terms) from None

    return answering(handle)


async def _in_turn(view: View, page: PageRequest) -> Response:
    kind = f"{view.__module__}.{view.__name__}"
    return await page.context.service.lanes.run(page.context.principal, kind, lambda: view(page))


async def read_form(request: Request) -> dict[str, str]:
    page: PageRequest | None = getattr(request.state, "page", None)
    body = await read_body(request, MAX_FORM_BYTES, page.context.principal if page else None)
    fields = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    sessions.check_form(request, fields.get("csrf", ""))
    if any("\0" in value for value in fields.values()):
        raise BadData("a field holds a NUL character")
    return fields


def answering(handle: Endpoint) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        try:
            return await handle(request)
        except SignalDBError as error:
            let_go(error)
            response = _refusal(request, error)
            response.headers.update(retry_headers(error))
            return response
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception:
            _log.exception("a page failed")
            return _refusal(request, SignalDBError("the server failed unexpectedly; its log has the details"))

    return endpoint


class _OtherTenant(Unauthorized):
    """The URL names a tenant that the browser is not signed in to."""


def _admit(request: Request, needs: Permission | None = None) -> PageRequest:
    service, asked = service_of(request), request.query_params
    if not (sign_ins := signed_in(service, sessions.token_of(request))):
        raise Unauthorized("your sign-in has ended: reload the page to sign in again")
    sign_in = next((each for each in sign_ins if asked.get("tenant") in (None, each.tenant.id)), None)
    if sign_in is None:
        raise _OtherTenant("you are not signed in to this tenant: reload the page to sign in")
    if not (datasets := sign_in.datasets):
        raise Forbidden("the datasets that this API key may use have all been deleted")
    # The default dataset comes first, so that a refusal of the one that was asked for can offer the others.
    for dataset in dict.fromkeys((datasets[0], asked.get("dataset") or datasets[0])):
        context = sign_in.context(service, dataset)
        page = PageRequest(request=request, context=context, sign_in=sign_in, sign_ins=sign_ins)
        request.state.page = page
    for name, value in (*asked.multi_items(), *request.path_params.items()):
        if "\0" in value or len(value) > MAX_PARAMETER_CHARACTERS:
            raise BadData(f"`{name[:40]}` holds a NUL, or over {MAX_PARAMETER_CHARACTERS:,} characters")
    if needs:
        context.require(needs)
    return page


def _refusal(request: Request, error: SignalDBError) -> Response:
    if SCRIPT_HEADER in request.headers:
        # A dialog's answer to bad input is its list of problems. Browsers log any 4xx as a broken page.
        status = 200 if error.status in (400, 409, 413, 422) else error.status
        return render(request, "parts/problems.html", {"error": error}, status)
    if isinstance(error, Unauthorized):
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else None
        ended = "ended" if sessions.was_signed_in(request) else None
        why = "tenant" if isinstance(error, _OtherTenant) else ended
        return redirect(request, address("/sign-in", {"next": wanted, "why": why}))
    page: PageRequest | None = getattr(request.state, "page", None)
    if page:
        return page.render("refusal.html", status=error.status, error=error)
    return render(request, "refusal.html", {"error": error, "page": None}, error.status)
