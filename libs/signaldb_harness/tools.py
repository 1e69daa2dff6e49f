"""An agent's tools: noted for the checks, traced, and recorded or replayed."""

import copy
import functools
import inspect
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast, overload

from opentelemetry import trace

from signaldb_core import semconv
from signaldb_core.cases.plain_data import canonical, plain
from signaldb_core.errors import BadData, Problem, SignalDBError
from signaldb_core.files import json_text
from signaldb_core.files.options import LOCAL_LIMITS
from signaldb_harness.case_files import read_text
from signaldb_harness.execution.steps import CURRENT, Step, waiting
from signaldb_harness.payloads import Payloads, is_ref
from signaldb_harness.privacy import Privacy
from signaldb_harness.tracing import TRACER_NAME
from signaldb_harness.tracing.traces import current_trial, is_listening
from signaldb_harness.values import ToolCall, as_text

_Tool = TypeVar("_Tool", bound=Callable[..., Any])

_MARK, _VERSION = "signaldb_recording", 1
_LIVE = object()
# A thread that a task starts inherits no context, and must not reach a live tool in a replay either.
_active: list["Recording"] = []


class ReplayError(Exception):
    """A call was not recorded or cannot be, or its tool has side effects."""


@dataclass(frozen=True, slots=True)
class _Kept:
    """Stands for a result that is among the payloads."""

    ref: str


class Recording:
    """A JSONL file with one call on each line. Recording adds to it, and a later line wins.

    With `payloads`, a line has only the reference of its result.
    """

    def __init__(
        self, path: Path, replaying: bool, privacy: Privacy, payloads: Payloads | None = None
    ) -> None:
        self.path, self.replaying, self._privacy, self._payloads = path, replaying, privacy, payloads
        self._results: dict[str, Any] = {}
        # In a replay, an agent may pass on what an earlier result showed it: a redacted value.
        self._as_redacted: dict[str, set[str]] = {}
        self._lock = threading.Lock()
        self.stray_faults: list[Exception] = []  # In threads that belong to no trial.
        if replaying or path.exists():
            self._read()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recording, (self.path, self.replaying, self._privacy, self._payloads)

    @contextmanager
    def active(self) -> Iterator[None]:
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)

    def blame(self, step: Step, earlier_faults: int) -> None:
        """A stray fault may be that of any attempt which was under way, so none of them can be trusted."""
        if step.fault is None and len(self.stray_faults) > earlier_faults:
            step.fault = self.stray_faults[-1]

    def _read(self) -> None:
        text = read_text(self.path, None)
        for line, row in json_text.objects(text, LOCAL_LIMITS):
            if isinstance(row, Problem):
                raise BadData(f"{self.path}, line {line}: {row.reason}")
            has_result = "result" in row or is_ref(row.get("result_ref"))
            if row.get(_MARK) != _VERSION or not row.keys() >= {"key", "tool", "arguments"} or not has_result:
                raise BadData(f"{self.path}, line {line}: not a recorded tool call of version {_VERSION}")
            if "result" not in row and self.replaying and not self._payloads:
                raise BadData(f"{self.path}, line {line}: its result is a payload, so give --payloads")
            key = str(row["key"])
            self._results[key] = row["result"] if "result" in row else _Kept(row["result_ref"])
            self._as_redacted.setdefault(_key(ToolCall(row["tool"], row["arguments"])), set()).add(key)
        if not self.replaying and text and not text.endswith(b"\n"):
            self._append(b"\n")

    def replay(self, call: ToolCall, key: str) -> Any:
        if key not in self._results and len(meant := self._as_redacted.get(key, set())) == 1:
            (key,) = meant
        if key not in self._results:
            raise ReplayError(f"{self.path.name} has no call of {call.name} with {as_text(call.arguments)}")
        if not isinstance(result := self._results[key], _Kept):
            return copy.deepcopy(result)
        assert self._payloads
        try:
            with waiting():  # The store's time is not the agent's.
                return json.loads(self._payloads.get(result.ref))
        except (SignalDBError, ValueError, RecursionError) as error:
            raise ReplayError(f"the recorded result of {call.name} cannot be read: {error}") from None

    def record(self, call: ToolCall, key: str, result: object) -> None:
        arguments, result = (
            self._privacy.redactor.value(_as_data(x, call)) for x in (call.arguments, result)
        )
        if self._payloads:
            # In an outage, the result goes into the file itself.
            with waiting(), suppress(SignalDBError):
                result = _Kept(self._payloads.put(json.dumps(result)))
        with self._lock:
            if self._results.get(key, _LIVE) != result:
                self._results[key] = result
                row = {_MARK: _VERSION, "tool": call.name, "arguments": arguments}
                row |= {"result_ref": result.ref} if isinstance(result, _Kept) else {"result": result}
                self._append(json.dumps({**row, "key": key}).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        # One write, since isolated tasks share the file.
        with self.path.open("ab", buffering=0) as file:
            file.write(line)


def _as_data(value: object, call: ToolCall) -> Any:
    try:
        return json.loads(json.dumps(value, default=plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise ReplayError(f"a call of {call.name} cannot be recorded: {error}") from None


def _key(call: ToolCall) -> str:
    return sha256(canonical([call.name, _as_data(call.arguments, call)]).encode()).hexdigest()[:32]


@overload
def tool(function: _Tool, /) -> _Tool: ...
@overload
def tool(*, name: str | None = None, side_effects: bool = False) -> Callable[[_Tool], _Tool]: ...


def tool(function: Any = None, /, *, name: str | None = None, side_effects: bool = False) -> Any:
    """Mark a plain or async function as a tool. Outside a run it behaves as before.

    With `side_effects`, it is refused while a run records or replays.
    """
    if function is None:
        return functools.partial(tool, name=name, side_effects=side_effects)
    signature, called = inspect.signature(function), name or function.__name__

    def note(args: tuple[Any, ...], keywords: dict[str, Any]) -> ToolCall:
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        return ToolCall(called, {k: v for k, v in bound.arguments.items() if k not in ("self", "cls")})

    @functools.wraps(function)
    def plain_tool(*args: Any, **keywords: Any) -> Any:
        if CURRENT.get() is None and not is_listening():
            return function(*args, **keywords)
        with _calling(note(args, keywords), side_effects) as result:
            if result[0] is _LIVE:
                result[0] = function(*args, **keywords)
        return result[0]

    @functools.wraps(function)
    async def async_tool(*args: Any, **keywords: Any) -> Any:
        if CURRENT.get() is None and not is_listening():
            return await function(*args, **keywords)
        with _calling(note(args, keywords), side_effects) as result:
            if result[0] is _LIVE:
                result[0] = await function(*args, **keywords)
        return result[0]

    return cast(Any, async_tool if inspect.iscoroutinefunction(function) else plain_tool)


@contextmanager
def _calling(call: ToolCall, side_effects: bool) -> Iterator[list[Any]]:
    """Give a place for the result, which a replay has already filled."""
    step = CURRENT.get() or (trial.step if (trial := current_trial()) else None)
    recording = step.recording if step else next(reversed(_active), None)
    if step:
        step.tool_calls.append(call)
    attributes = {semconv.OPERATION_NAME: "execute_tool", semconv.TOOL_NAME: call.name}
    with trace.get_tracer(TRACER_NAME).start_as_current_span(
        f"execute_tool {call.name}", attributes=attributes
    ):
        try:
            if recording is None:
                yield [_LIVE]
            elif side_effects:
                raise ReplayError(f"{call.name} has side effects, so it is neither recorded nor replayed")
            elif recording.replaying:
                yield [recording.replay(call, _key(call))]
            else:
                # Taken first, since a tool may change its arguments.
                call, result = ToolCall(call.name, _as_data(call.arguments, call)), [_LIVE]
                yield result
                recording.record(call, _key(call), result[0])
        except ReplayError as error:
            if step:
                step.fault = step.fault or error
            elif recording:
                recording.stray_faults.append(error)
            raise
