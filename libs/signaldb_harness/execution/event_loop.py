"""Awaits users' coroutines from worker threads.

All share one loop, in every run, because an async client is bound to the loop that first used it.
"""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from signaldb_harness.execution.steps import on_cancel
from signaldb_harness.execution.workers import Outcome

_BLOCKED_SECONDS = 1.0
_MAX_THREADS = 4096
_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def settled(value: Any) -> Any:
    """The value itself, or what it gives once awaited."""
    if not hasattr(type(value), "__await__"):
        return value
    future = asyncio.run_coroutine_threadsafe(_outcome(value), _shared_loop())
    on_cancel(future.cancel)
    value, error = future.result()
    if error is not None:
        raise error
    return value


def replace_if_blocked() -> None:
    """After a timeout. A coroutine that blocks cannot be cancelled, and would time out all later ones."""
    global _loop
    if loop := _loop:
        answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        if not answered.wait(_BLOCKED_SECONDS):
            with _lock:
                _loop = None if _loop is loop else _loop


async def _outcome(awaitable: Awaitable[Any]) -> Outcome:
    try:
        return await awaitable, None
    except BaseException as error:  # SystemExit would end the loop for everyone.
        return None, error


def _shared_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            # With the usual few threads, `to_thread` would queue, and hung calls would soon hold them all.
            _loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
            threading.Thread(target=_loop.run_forever, name="signaldb-loop", daemon=True).start()
        return _loop
