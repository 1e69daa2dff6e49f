"""Structured logs on standard error that never hold a key, a password or a payload."""

import json
import logging
import re
import sys
import traceback
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

from signaldb_core.errors import CannotStart, Unavailable
from signaldb_server.settings import Settings

_HIDDEN = "***"
_SECRET_SHAPES = re.compile(
    r"(?<=://)[^/\s@]*:[^\s]*(?=@)|(?<=Bearer )\S+|(?<=password=)[^&\s]+|\b(?:sk|inv)-[\w-]{16,}"
)
_URL_PASSWORD = re.compile(r"://[^:/@]*:(.+)@|password=([^&\s]+)")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logs(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(settings, as_text=as_text))
    # Libraries stay at warnings: below that, some log statements, headers and bodies.
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    for package in ("acceptor", "ingest", "query", "server", "store", "web", "writer"):
        logging.getLogger(f"signaldb_{package}").setLevel(level)


class LogFormatter(logging.Formatter):
    """Writes a record as one line of JSON or text, without the secrets in it."""

    def __init__(self, settings: Settings, *, as_text: bool) -> None:
        super().__init__()
        self._as_text = as_text
        passwords = ["".join(groups) for groups in _URL_PASSWORD.findall(settings.database_url or "")]
        secrets = {
            settings.admin_key,
            settings.cluster_key,
            settings.oidc.client_secret,
            *passwords,
            *map(unquote, passwords),
        }
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage().strip()
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info and record.exc_info[1]:
            fields |= _describe(record.exc_info[1])
            if not record.name.startswith("signaldb_"):  # gRPC and asyncio append the error's text.
                message = re.split("[:\n]", message)[0]
        message = str(self._hide(message))
        fields = {name: self._hide(value) for name, value in fields.items()}
        if self._as_text:
            pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items())
            return " ".join([time, level, " ".join(message.split()), *pairs])
        return json.dumps({"time": time, "level": level, "logger": record.name, "message": message, **fields})

    def _hide(self, value: object) -> object:
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, list | tuple):
            return [self._hide(item) for item in value]
        text = str(value)
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        return _SECRET_SHAPES.sub(_HIDDEN, text)


def _describe(error: BaseException) -> dict[str, object]:
    """Most exceptions quote the value that they choked on, so only their kind and place are logged."""
    kind = type(error).__name__
    if isinstance(error, Unavailable | CannotStart | OSError):
        return {"error": f"{kind}: {error}"}
    stack = traceback.extract_tb(error.__traceback__)[-12:]
    places = [f"{'/'.join(Path(f.filename).parts[-2:])}:{f.lineno} in {f.name}" for f in stack]
    cause = {"cause": type(error.__cause__).__name__} if error.__cause__ else {}
    return {"error": kind, **cause, "stack": places}
