"""While a run lasts, a job that a step gives to a thread pool belongs to that step.

Python hands no context to a pool's threads. Their model and tool calls would count for no trial, and an
agent that moved its calls there would look cheaper.
"""

import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from signaldb_harness.execution.steps import CURRENT

_lock = threading.Lock()
_runs = 0
_plain_submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit


def _submit(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
    if CURRENT.get() is None:
        return _plain_submit(pool, job, *args, **keywords)
    return _plain_submit(pool, contextvars.copy_context().run, job, *args, **keywords)


@contextmanager
def passing_on_context() -> Iterator[None]:
    global _runs, _plain_submit
    with _lock:
        if not _runs:
            _plain_submit, ThreadPoolExecutor.submit = ThreadPoolExecutor.submit, _submit  # type: ignore[method-assign,assignment]
        _runs += 1
    try:
        yield
    finally:
        with _lock:
            # If a library has wrapped ours meanwhile, it stays in for good.
            if _runs > 1 or ThreadPoolExecutor.submit is _submit:
                _runs -= 1
            if not _runs:
                ThreadPoolExecutor.submit = _plain_submit  # type: ignore[method-assign]
