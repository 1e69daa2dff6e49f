"""Processors."""

from typing import Annotated

from fastapi import Depends, Response

from signaldb_core.models import processors as models
from signaldb_query.http.guard import api_router, in_turn, needs
from signaldb_query.operations import processors
from signaldb_query.operations.context import Context, Permission

router = api_router("processors")

Reader = Annotated[Context, Depends(needs(Permission.READ_PROCESSORS))]
Editor = Annotated[Context, Depends(needs(Permission.WRITE_PROCESSORS))]


@router.get("/processors")
def list_processors(context: Reader) -> models.ProcessorList:
    """In the order in which they run."""
    return processors.list_processors(context)


@router.post("/processors", status_code=201)
async def create_processor(
    context: Editor, spec: models.ProcessorSpec, response: Response
) -> models.Processor:
    created = await in_turn(processors.create_processor, context, spec)
    await processors.reach_acceptors(context)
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
    replaced = await in_turn(processors.replace_processor, context, name, spec)
    await processors.reach_acceptors(context)
    return replaced


@router.delete("/processors/{name}", status_code=204)
def delete_processor(context: Editor, name: str) -> None:
    processors.delete_processor(context, name)
