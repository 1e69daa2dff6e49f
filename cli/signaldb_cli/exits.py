"""Exit codes, and the one place where a failure becomes a line of text."""

import io
import os
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

import typer

from signaldb_cli.output import complain
from signaldb_core.errors import SignalDBError
from signaldb_core.remedies import not_installed

OK, TRIPPED, TROUBLE, INCONCLUSIVE = 0, 1, 2, 3
INTERRUPTED = 130
_GRACE_SECONDS = 10


def use_utf8() -> None:
    """Also flush each line, so that the two streams stay in order in a CI log."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)


def leave(code: int) -> NoReturn:
    """Python waits for every thread pool before it exits, and a hung agent's would hold up CI for ever."""
    last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [code])
    last_resort.daemon = True
    if threading.active_count() > 1:
        last_resort.start()
    sys.exit(code)


def guarded(command: Callable[[], int | None]) -> int:
    """Run a command. CI reads 1 as "the agent got worse", so nothing that goes wrong may end in it."""
    use_utf8()
    try:
        try:
            code = command() or OK
            sys.stdout.flush()
            return code
        except BrokenPipeError:
            raise
        except Exception as error:
            if os.environ.get("SIGNALDB_DEBUG"):
                sys.excepthook(type(error), error, error.__traceback__)
            report(error)
            return TROUBLE
    except KeyboardInterrupt:
        return INTERRUPTED
    except (OSError, SystemExit):
        # Nobody is reading any more; Typer and Rich say so by exiting with 1. This spares us the
        # interpreter's own complaint about what is still buffered.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return TROUBLE


def report(error: Exception) -> None:
    if isinstance(error, SignalDBError):
        complain(str(error))
        # A lone problem is already in the message.
        for problem in error.details if len(error.details) > 1 else ():
            place = [problem.row is not None and f"line {problem.row}", problem.column]
            complain(problem.reason, label="  " + (", ".join(part for part in place if part) or "problem"))
    elif isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        hint = f" See `{context.command_path} --help`." if context else ""
        complain(error.format_message().rstrip(".") + "." * (not error.format_message().endswith("?")) + hint)
    elif isinstance(error, typer.Abort):
        complain("cancelled; nothing was changed")
    else:
        complain(cause(error))


def cause(error: Exception) -> str:
    if isinstance(error, SignalDBError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return str(not_installed(error))
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    return f"unexpected {type(error).__name__}: {error}; set SIGNALDB_DEBUG=1 to see where"
