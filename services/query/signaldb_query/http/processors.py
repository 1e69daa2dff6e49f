"""Processors."""

from typing import Annotated

import anyio
from fastapi import Depends, Response
from fastapi.concurrency import run_in_threadpool

from signaldb_core.errors import Unavailable
from signaldb_core.models import processors as models
from signaldb_query.http.guard import api_router, needs
from signaldb_query.operations import processors
from signaldb_query.operations.context import Context
from signaldb_store.accounts.authenticator import FRESH_SECONDS

router = api_router("processors")

Reader = Annotated[Context, Depends(needs(processors.READ))]
Editor = Annotated[Context, Depends(needs(processors.WRITE))]


@router.get("/processors")
def list_processors(context: Reader) -> models.ProcessorList:
    """In the order in which they run."""
    return processors.list_processors(context)


@router.post("/processors", status_code=201)
async def create_processor(
    context: Editor, spec: models.ProcessorSpec, response: Response
) -> models.Processor:
    created = await run_in_threadpool(processors.create_processor, context, spec)
    await _reach_acceptors(context)
    response.headers["Location"] = f"/api/v1/processors/{created.name}"
    return created


@router.post("/processors:validate")
def validate_processor(context: Reader, wanted: models.StatementsToValidate) -> models.Validation:
    """Answers 200 either way: the statements are valid if there are no `errors`."""
    return processors.validate_statements(context, wanted)


@router.post("/processors:test")
def test_processors(context: Reader, test: models.ProcessorTest) -> models.ProcessorTestResult:
    """Runs processors on an OTLP/JSON export, and stores nothing."""
    return processors.try_processors(context, test)


@router.get("/processors/{name}")
def get_processor(context: Reader, name: str) -> models.Processor:
    return processors.get_processor(context, name)


@router.put("/processors/{name}")
async def replace_processor(context: Editor, name: str, spec: models.ProcessorSpec) -> models.Processor:
    """Never creates one."""
    replaced = await run_in_threadpool(processors.replace_processor, context, name, spec)
    await _reach_acceptors(context)
    return replaced


@router.delete("/processors/{name}", status_code=204)
def delete_processor(context: Editor, name: str) -> None:
    processors.delete_processor(context, name)


async def _reach_acceptors(context: Context) -> None:
    """In an outage, acceptors go on with what they last read. So a change must first reach them."""
    if not context.service.is_one_of_many:
        return
    await anyio.sleep(FRESH_SECONDS)
    try:
        await run_in_threadpool(context.store.processors.of, context.dataset_key.tenant)
    except Unavailable:
        raise Unavailable(
            "the processor is saved, but the database went down before every acceptor was sure to have read "
            "it: it applies within 30 seconds of the database's return"
        ) from None
