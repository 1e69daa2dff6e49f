"""A dataset's processors, compiled and in order, and their run over one request."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

from pydantic import ValidationError

from signaldb_core.errors import BadData, SignalDBError, Unavailable
from signaldb_core.models.ingests import PROCESSOR_FAILED
from signaldb_core.models.processors import ProcessorSpec
from signaldb_core.records.batch import Rejection
from signaldb_core.redaction.redactor import Redactor
from signaldb_ingest.limits import values_hidden
from signaldb_ingest.otlp.records import Log, Origin, SpanRecord
from signaldb_ingest.processors.ottl.compiler import Statement, compile_statement
from signaldb_ingest.processors.ottl.runtime import Budget, StatementFailure, Subject
from signaldb_ingest.processors.ottl.syntax import BadStatement

# A statement's failures are logged at most this often.
_LOG_SECONDS = 10.0
# Failed statements that one request names in ingest health.
_MAX_REPORTED = 10

_log = logging.getLogger("signaldb.processors")


class Propagated(BadData):
    """A statement failed, and its processor's `error_mode` refuses the request."""


@dataclass(slots=True, eq=False)
class ChainStep:
    """One statement of one processor."""

    spec: ProcessorSpec
    index: int
    statement: Statement
    logged_at: float = float("-inf")


class Chain:
    """Safe to share between threads. Raises `BadStatement`."""

    def __init__(self, specs: Iterable[ProcessorSpec]) -> None:
        ordered = sorted(specs, key=lambda spec: (spec.dataset is not None, spec.priority, spec.name))
        self.steps: dict[str, list[ChainStep]] = {"traces": [], "logs": [], "metrics": []}
        for spec in ordered:
            for index, text in enumerate(spec.statements):
                self.steps[spec.signal].append(ChainStep(spec, index, compile_statement(text, spec.signal)))
        self.redacting = [spec.name for spec in ordered if spec.redact]
        wanted = [spec.redact for spec in ordered if spec.redact]
        kinds, fields = {k for r in wanted for k in r.kinds}, {f for r in wanted for f in r.fields}
        self.redactor = Redactor(kinds=kinds, fields=sorted(fields)) if wanted else None
        self.is_empty = not ordered


@lru_cache(256)
def load(stored: tuple[str, ...]) -> Chain:
    """Compile a dataset's processors from their stored form. Raises `Unavailable`, so senders keep data."""
    try:
        return Chain(map(ProcessorSpec.model_validate_json, stored))
    except (ValidationError, BadStatement):
        raise Unavailable(
            "this server cannot run one of the dataset's processors, so it stores nothing: "
            "replace or delete the one that `signaldb-cli processors list` shows as invalid"
        ) from None


class Processing:
    """One request's run through a chain."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.matched: Counter[ChainStep] = Counter()
        self.errors: Counter[ChainStep] = Counter()
        self.first_errors: dict[ChainStep, str] = {}
        self._removals: Counter[ChainStep] = Counter()
        self.budget = Budget()

    def rewrites(self, *signals: str) -> bool:
        """Whether there are statements for these signals, or else for any that is stored."""
        return any(self.chain.steps[signal] for signal in signals or ("traces", "logs"))

    def apply(self, record: Log | SpanRecord, origin: Origin) -> Origin:
        """Rewrite the record in place. Its origin is shared, so one that is edited comes back as a copy."""
        subject = Subject(record, origin, self.budget)
        for step in self.chain.steps["traces" if isinstance(record, SpanRecord) else "logs"]:
            self.budget.step()
            try:
                if step.statement.applies(subject):
                    self.matched[step] += 1
                    step.statement.edit(_editable(subject, step, origin))
            except StatementFailure as failure:
                self._failed(step, failure)
                if step.statement.fail_safe(_editable(subject, step, origin)):
                    self._removals[step] += 1
        return subject.origin

    def rejections(self) -> tuple[Rejection, ...]:
        """For ingest health, whatever the `error_mode`: what the failed statements removed."""
        return tuple(
            Rejection(
                reason=PROCESSOR_FAILED,
                detail=f"statement {step.index} of the processor {step.spec.name} failed, so the value that "
                f"it might have changed was removed: {self.first_errors[step]}",
                count=count,
            )
            for step, count in self._removals.most_common(_MAX_REPORTED)
        )

    def _failed(self, step: ChainStep, failure: StatementFailure) -> None:
        if step.spec.error_mode == "propagate":
            raise Propagated(
                f"nothing was stored: statement {step.index} of the processor {step.spec.name} failed: "
                f"{failure}"
            )
        self.errors[step] += 1
        self.first_errors.setdefault(step, str(failure))

    @contextmanager
    def discreetly(self, tenant_id: str) -> Iterator["Processing"]:
        """Within this, no message quotes what was sent: a sample may be the very value to remove."""
        token = values_hidden.set(True)
        try:
            yield self
        except SignalDBError:
            raise
        except Exception as error:
            hidden = RuntimeError(f"{type(error).__name__}; its message is hidden, as it may quote a value")
            raise hidden.with_traceback(error.__traceback__) from None
        finally:
            values_hidden.reset(token)
        now = time.monotonic()
        for step, count in self.errors.items():
            if step.spec.error_mode == "ignore" and now >= step.logged_at + _LOG_SECONDS:
                step.logged_at = now
                _log.warning(
                    "statement %d of tenant %s's processor %s failed on %d of a request's records: %s",
                    *(step.index, tenant_id, step.spec.name, count, self.first_errors[step]),
                )


def _editable(subject: Subject, step: ChainStep, shared: Origin) -> Subject:
    if step.statement.edits_origin and subject.origin is shared:
        subject.origin = replace(
            shared, resource=dict(shared.resource), scope_attributes=dict(shared.scope_attributes)
        )
    return subject
