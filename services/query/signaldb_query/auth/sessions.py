"""A browser's cookie, and the proof that a form is our own.

The cookie holds a random token and never a key. A browser gets one before it signs in, so that the
sign-in form is protected too, and a new one whenever it does sign in.
"""

import hmac

from starlette.requests import Request
from starlette.responses import Response

from signaldb_core.errors import Forbidden
from signaldb_core.times import SECOND
from signaldb_store.accounts.sign_ins import LONGEST_NS, new_token, session_of

COOKIE = "signaldb_session"
_GUEST = "guest."


def token_of(request: Request) -> str:
    return request.cookies.get(COOKIE, "")


def guest_token() -> str:
    return _GUEST + new_token()


def was_signed_in(request: Request) -> bool:
    return not (token_of(request) or _GUEST).startswith(_GUEST)


def is_secure(request: Request) -> bool:
    """Behind a proxy that ends TLS, only the headers or the server's public address tell."""
    schemes = (
        request.url.scheme,
        request.app.state.service.public_url or "",
        *(request.headers.get(name, "") for name in ("x-forwarded-proto", "origin")),
    )
    return any(scheme.startswith("https") for scheme in schemes)


def set_token(request: Request, response: Response, token: str) -> None:
    response.set_cookie(
        COOKIE, token, LONGEST_NS // SECOND, secure=is_secure(request), httponly=True, samesite="lax"
    )


def form_token(token: str) -> str:
    """Adding a tenant leaves it as it is, so the forms in other tabs keep working."""
    return hmac.new(session_of(token).encode(), b"signaldb form", "sha256").hexdigest()


def is_from_own_page(request: Request) -> bool:
    """By the browser's word. Over plain HTTP it sends only `Origin`."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    return request.headers.get("origin", "").partition("://")[2] == request.headers.get("host")


def check_form(request: Request, sent: str) -> None:
    token = token_of(request)
    own_site = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (token and own_site and hmac.compare_digest(sent.encode(), form_token(token).encode())):
        raise Forbidden("this form is out of date, or came from another site: reload the page and try again")
