"""Asks an OpenID Connect provider who someone is: the code flow, with PKCE, state and nonce.

Authlib does the protocol. An attempt is one random secret in the browser's cookie, from which its state,
nonce and code verifier are derived, so that any process can finish what another began.
"""

import hmac
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.httpx_client import OAuth2Client
from joserfc.errors import JoseError

from signaldb_core.errors import Unauthorized, Unavailable
from signaldb_core.models.members import checked_email
from signaldb_core.text import clean
from signaldb_query.auth.sso_rules import SingleSignOn
from signaldb_store.accounts.members import Identity

_TIMEOUT_SECONDS = 10
_CLOCK_SKEW_SECONDS = 60
# How long the provider's endpoints and keys are remembered, and so how soon a withdrawn key stops counting.
_REMEMBER_SECONDS = 600
# Only signatures by the provider's own private key. That leaves out `none`, and shared secrets.
_ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "Ed25519"]
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_MAX_SUBJECT_CHARACTERS = 255  # As the specification says.

_log = logging.getLogger(__name__)


class _Client(OAuth2Mixin[httpx2.Response], OpenIDMixin, BaseApp[httpx2.Response]):
    client_cls = OAuth2Client


class Provider:
    """Safe to share between threads. Its calls block on the network."""

    def __init__(self, settings: SingleSignOn) -> None:
        self._settings = settings
        self._known: tuple[float, _Client] | None = None

    def sign_in_url(self, attempt: str, redirect_uri: str) -> str:
        """Where to send the browser."""
        derived = {name: _derived(attempt, name) for name in ("state", "nonce", "code_verifier")}
        with _as_refusals():
            return str(self._client().create_authorization_url(redirect_uri, **derived)["url"])

    def identity(self, attempt: str, redirect_uri: str, answer: Mapping[str, str]) -> Identity:
        """Who has signed in, given the parameters that the browser came back with."""
        if not (attempt and hmac.compare_digest(answer.get("state", "").encode(), _state(attempt))):
            raise Unauthorized("This sign-in was not begun in this browser, or took too long. Try again.")
        if answer.get("iss", self._settings.issuer) != self._settings.issuer:
            raise Unauthorized("The answer came from another issuer than the one that was asked.")
        if not answer.get("code"):
            raise Unauthorized("The provider did not sign you in.")
        with _as_refusals():
            client, verifier = self._client(), _derived(attempt, "code_verifier")
            token = client.fetch_access_token(redirect_uri, code=answer["code"], code_verifier=verifier)
            nonce = _derived(attempt, "nonce")
            if (claims := client.parse_id_token(token, nonce, leeway=_CLOCK_SKEW_SECONDS)) is None:
                raise Unauthorized("The provider sent no ID token.")
            sources: list[Mapping[str, Any]] = [claims]
            is_whole = {"email", "email_verified", self._settings.groups_claim} <= claims.keys()
            if not is_whole and client.server_metadata.get("userinfo_endpoint"):
                # With the claims, Authlib checks that the answer is about the same subject.
                sources.append(client.userinfo(token={**token, "userinfo": claims}))
        return self._person(sources)

    def _person(self, sources: list[Mapping[str, Any]]) -> Identity:
        claims = {name: value for source in reversed(sources) for name, value in source.items()}
        subject, name, groups = claims["sub"], claims.get("name"), claims.get(self._settings.groups_claim)
        if not (
            isinstance(subject, str) and subject.isprintable() and 0 < len(subject) <= _MAX_SUBJECT_CHARACTERS
        ):
            raise Unauthorized("The provider's ID token has no usable subject.")
        return Identity(
            issuer=self._settings.issuer,
            subject=subject,
            email=_verified_email(sources),
            name=clean(name)[:256] if isinstance(name, str) else None,
            groups=frozenset(
                each for each in (groups if isinstance(groups, list) else [groups]) if isinstance(each, str)
            ),
        )

    def _client(self) -> _Client:
        if self._known and time.monotonic() - self._known[0] < _REMEMBER_SECONDS:
            return self._known[1]
        settings = self._settings
        client = _Client(
            FrameworkIntegration("oidc"),
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(("openid", *settings.scopes))),
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_SECONDS,
            },
        )
        metadata = client.load_server_metadata()
        schemes = {"https", urlsplit(settings.issuer).scheme}
        for name in (*_ENDPOINTS, *metadata.keys() & {"userinfo_endpoint"}):
            if urlsplit(str(metadata.get(name))).scheme not in schemes:
                raise Unavailable(f"The provider's discovery document has no {name} that uses https.")
        metadata["id_token_signing_alg_values_supported"] = _ALGORITHMS
        methods = metadata.get("token_endpoint_auth_methods_supported") or ()
        if (
            settings.client_secret
            and "client_secret_post" in methods
            and "client_secret_basic" not in methods
        ):
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        self._known = time.monotonic(), client
        return client


def _derived(attempt: str, purpose: str) -> str:
    return hmac.new(attempt.encode(), purpose.encode(), "sha256").hexdigest()


def _state(attempt: str) -> bytes:
    return _derived(attempt, "state").encode()


def _verified_email(sources: list[Mapping[str, Any]]) -> str:
    """An address and the word that it is verified count only if they come together."""
    said = next((each for each in sources if each.get("email") and "email_verified" in each), {})
    # Amazon Cognito sends the word as text.
    if said.get("email_verified") is not True and said.get("email_verified") != "true":
        raise Unauthorized("The provider has not verified your e-mail address, or did not send it.")
    try:
        return checked_email(str(said["email"]))
    except ValueError:
        raise Unauthorized("What the provider sent as your e-mail address is not one.") from None


@contextmanager
def _as_refusals() -> Iterator[None]:
    """Names the fault, but never quotes a token."""
    try:
        yield
    except (AuthlibBaseError, JoseError) as error:
        cause = ": ".join(filter(None, (error.error, error.description)))[:300]
        _log.warning("single sign-on was refused", extra={"cause": cause})
        raise Unauthorized(f"The provider's answer was refused ({cause}).") from None
    except (httpx2.HTTPError, ValueError, TypeError, KeyError, AttributeError) as error:
        _log.warning("the provider of single sign-on gave no usable answer", exc_info=error)
        raise Unavailable(
            "The provider cannot be reached, or its answer cannot be read. Try again."
        ) from None
