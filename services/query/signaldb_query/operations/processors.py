"""Managing and trying out a tenant's processors."""

import json
from collections.abc import Sequence

import anyio
import orjson
from anyio import to_thread
from pydantic import ValidationError

from signaldb_core.errors import Forbidden, Invalid, Problem, TooLarge, Unavailable
from signaldb_core.models import processors as models
from signaldb_core.models.base import StatementError
from signaldb_core.text import clean
from signaldb_core.times import to_datetime
from signaldb_ingest.processors.chain import Chain, load
from signaldb_ingest.processors.ottl.compiler import compile_statement
from signaldb_ingest.processors.ottl.differences import refuse_differences
from signaldb_ingest.processors.ottl.syntax import BadStatement
from signaldb_ingest.processors.trial import try_out
from signaldb_query.operations.context import Context, Permission
from signaldb_store.accounts.authenticator import FRESH_SECONDS
from signaldb_store.processors import StoredProcessor, applying_to, not_found


class BadStatements(Invalid):
    """A processor's OTTL statements do not compile. It says where each one fails."""

    def __init__(self, processor: str, errors: list[StatementError]) -> None:
        problems = [
            Problem(column=f"statements.{each.statement}", reason=f"column {each.column}: {each.message}")
            for each in errors
        ]
        total = f" ({len(errors)} problems in all)" if errors[1:] else ""
        where = f"statement {errors[0].statement} of the processor {processor}"
        super().__init__(f"{where}, {problems[0].reason}{total}", details=problems)
        self.errors = errors


def list_processors(context: Context) -> models.ProcessorList:
    """In the order in which they run. A confined key sees those that apply to its datasets."""
    context.require(Permission.READ_PROCESSORS)
    found = [_answer(context, each) for each in _visible(context)]
    found.sort(key=lambda each: (bool(each.redact), bool(each.dataset), each.priority, each.name))
    return models.ProcessorList(processors=found)


def get_processor(context: Context, name: str) -> models.Processor:
    context.require(Permission.READ_PROCESSORS)
    for each in _visible(context):
        if each.name == name:
            return _answer(context, each)
    raise not_found(name)


def create_processor(context: Context, spec: models.ProcessorSpec) -> models.Processor:
    _check_change(context, spec)
    return _answer(
        context,
        context.store.processors.create(context.dataset_key.tenant, spec, by=context.actor),
        changed=True,
    )


def replace_processor(context: Context, name: str, spec: models.ProcessorSpec) -> models.Processor:
    """Never creates one."""
    _check_change(context, spec)
    if spec.name != name:
        raise Invalid(f"the body names the processor {spec.name}, not {name[:80]}: it cannot be renamed")
    stored = context.store.processors.replace(
        context.dataset_key.tenant, spec, context.principal.dataset_ids, by=context.actor
    )
    return _answer(context, stored, changed=True)


def delete_processor(context: Context, name: str) -> None:
    context.require(Permission.WRITE_PROCESSORS)
    context.store.processors.delete(
        context.dataset_key.tenant, name, context.principal.dataset_ids, by=context.actor
    )


async def reach_acceptors(context: Context) -> None:
    """In an outage, acceptors go on with what they last read. So a change must first reach them."""
    context.require(Permission.WRITE_PROCESSORS)
    if not context.service.is_one_of_many:
        return
    await anyio.sleep(FRESH_SECONDS)
    try:
        await to_thread.run_sync(context.store.processors.of, context.dataset_key.tenant)
    except Unavailable:
        raise Unavailable(
            "the processor is saved, but the database went down before every acceptor was sure to have read "
            "it: it applies within 30 seconds of the database's return"
        ) from None


def validate_statements(context: Context, wanted: models.StatementsToValidate) -> models.Validation:
    context.require(Permission.READ_PROCESSORS)
    return models.Validation(errors=_errors(wanted.statements, wanted.signal))


def try_processors(context: Context, test: models.ProcessorTest) -> models.ProcessorTestResult:
    """Stores nothing."""
    context.require(Permission.READ_PROCESSORS)
    if test.signal == "metrics":
        raise Invalid("this server stores logs and traces, not metrics, so metrics processors never run")
    # The standard encoder, since a payload may hold NaN or half an emoji.
    body = clean(json.dumps(test.payload, ensure_ascii=False, separators=(",", ":"))).encode()
    if len(body) > models.MAX_PAYLOAD_BYTES:
        raise TooLarge(f"the payload is over the limit of {models.MAX_PAYLOAD_BYTES >> 20} MiB")
    dataset_id = test.dataset or context.principal.dataset_id
    _check_reach(context, dataset_id)
    if dataset_id not in {each.id for each in context.store.accounts.datasets(context.principal.tenant_id)}:
        raise Invalid(f"there is no dataset {dataset_id}")
    if test.processors is None:
        return try_out(chain_of(context, dataset_id), test.signal, body)
    if sum(len(spec.statements) for spec in test.processors) > models.MAX_STATEMENTS:
        raise Invalid(f"a test may have {models.MAX_STATEMENTS} statements in all")
    if sum(len(spec.redact.fields) for spec in test.processors if spec.redact) > models.MAX_FIELDS:
        raise Invalid(f"a test may have {models.MAX_FIELDS} named fields in all")
    for spec in test.processors:
        _check_statements(spec)
    # One that is not enabled yet runs too, since trying it out comes first.
    chain = Chain(spec for spec in test.processors if not test.dataset or spec.dataset in (None, dataset_id))
    return try_out(chain, test.signal, body)


def chain_of(context: Context, dataset_id: str) -> Chain:
    """Read from the store, so that a change made a moment ago in another process applies."""
    return load(applying_to(context.store.processors.of(context.dataset_key.tenant), dataset_id))


def _visible(context: Context) -> list[StoredProcessor]:
    confined = context.principal.dataset_ids
    stored = context.store.processors.of(context.dataset_key.tenant)
    return [each for each in stored if confined is None or each.dataset_id in (None, *confined)]


def _check_change(context: Context, spec: models.ProcessorSpec) -> None:
    context.require(Permission.WRITE_PROCESSORS)
    _check_reach(context, spec.dataset)
    _check_statements(spec)


def _check_reach(context: Context, dataset_id: str | None) -> None:
    if (confined := context.principal.dataset_ids) is not None and dataset_id not in confined:
        raise Forbidden(f"this API key is confined, so `dataset` must be one of {', '.join(confined)}")


def _check_statements(spec: models.ProcessorSpec) -> None:
    if errors := _errors(spec.statements, spec.signal):
        raise BadStatements(spec.name, errors)


def _errors(statements: Sequence[str], signal: str) -> list[StatementError]:
    errors = []
    for index, text in enumerate(statements):
        try:
            compile_statement(text, signal)
            refuse_differences(text)
        except BadStatement as error:
            errors.append(StatementError(statement=index, column=error.column, message=str(error)))
    return errors


def _answer(context: Context, stored: StoredProcessor, *, changed: bool = False) -> models.Processor:
    try:
        Chain([models.ProcessorSpec.model_validate_json(stored.spec)])
        runs = True
    except (ValidationError, BadStatement):
        runs = False
    return models.Processor(
        **orjson.loads(stored.spec),
        tenant_id=context.principal.tenant_id,
        created_at=to_datetime(stored.created_ns),
        updated_at=to_datetime(stored.updated_ns),
        status="ok" if runs else "invalid",
        applies_within_seconds=models.APPLIES_WITHIN_SECONDS if changed else None,
    )
