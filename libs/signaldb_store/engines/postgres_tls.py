"""Chooses the certificate authorities that a Postgres server is checked against."""

import os
import ssl
from collections.abc import Mapping


def trusted_roots(options: Mapping[str, object]) -> dict[str, str]:
    """Return the libpq options that let `verify-full` use this machine's authorities, if it has no others.

    Left alone, libpq wants a file in the home folder. Its `sslrootcert=system` is no way out, because
    psycopg's wheel brings an OpenSSL of its own, which looks in a folder that does not exist.
    """
    if options.get("service") or os.environ.get("PGSERVICE"):
        return {}  # A service file may name an authority, which must not be overridden.
    roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = options.get("sslmode") or os.environ.get("PGSSLMODE")
    if roots == "system":
        mode = mode or "verify-full"
    elif roots or os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):  # noqa: PTH110, PTH111
        return {}  # Unlike pathlib, os.path copes with a user who has no home folder.
    # Anyone can get a certificate from a public authority, so it proves nothing without the host's name.
    if mode != "verify-full":
        return {}
    # Every OpenSSL reads SSL_CERT_DIR, and `sslrootcert` cannot name a folder.
    bundle = None if os.environ.get("SSL_CERT_DIR") else ssl.get_default_verify_paths().cafile
    return {"sslmode": "verify-full", "sslrootcert": bundle or "system"}


def advice(cause: str) -> str:
    """What to do about a failure to connect, given libpq's message."""
    if "certificate verify failed" in cause or "root certificate file" in cause:
        return (
            "If a private authority signed the server's certificate, name that authority's PEM file with"
            " sslrootcert= in the database URL, or with secrets.databaseCa in the Helm chart"
        )
    return "Check the database URL"
