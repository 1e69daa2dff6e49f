"""Processors, and what checking and trying them found."""

from collections.abc import Sequence
from typing import Any

from pydantic import RootModel
from rich.cells import cell_len

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_cli.tables import Field, facts, number, table
from signaldb_core.models.processors import Processor, ProcessorList, ProcessorTestResult, Validation
from signaldb_core.present.formatting import count


def show_processors(found: ProcessorList) -> None:
    if not found.processors:
        output.line("No processors: records are stored as they are sent.")
        output.suggest("To remove secrets first", "admin", "processors", "redact")
        return
    table(
        [
            Field("Processor", each.name),
            Field("Signal", each.signal),
            Field("Dataset", each.dataset or ("all", FAINT)),
            number("Priority", ("last", FAINT) if each.redact else str(each.priority)),
            Field("Does", "redacts" if each.redact else count(len(each.statements), "statement"), spare=1),
            Field("State", _state(each)),
            Field("Description", each.description or "", spare=2),
        ]
        for each in found.processors
    )


def show_processor(processor: Processor) -> None:
    redact = processor.redact
    output.line((processor.name, STRONG))
    facts(
        [
            ("Description", processor.description),
            ("State", _state(processor)),
            ("Signal", processor.signal),
            ("Dataset", processor.dataset or ("all", FAINT)),
            ("Priority", None if redact else str(processor.priority)),
            ("On an error", None if redact else processor.error_mode),
            ("Finds", ", ".join(redact.kinds) if redact else None),
            ("Fields", ", ".join(redact.fields) if redact else None),
        ],
        margin="  ",
    )
    for index, statement in enumerate(processor.statements):
        output.line((f"  {index}  ", FAINT), statement)


def show_saved(processor: Processor) -> None:
    show_processor(processor)
    within = f"within {processor.applies_within_seconds} seconds"
    output.prose(f"Saved. It takes effect {within}; what is already stored stays as it is.")


def show_validation(validation: Validation, statements: Sequence[str]) -> None:
    if not validation.errors:
        output.line(("Valid.", GOOD))
    for error in validation.errors:
        text, column = statements[error.statement], error.column or 1
        output.prose((f"statement {error.statement}, column {column}: ", BAD), error.message)
        start = max(column - 60, 0)
        output.line("  ", text[start : column + 40])
        output.line("  ", " " * cell_len(output.text(text[start : column - 1]).plain), ("^", BAD))


def show_test(result: ProcessorTestResult) -> None:
    output.print_json(RootModel[dict[str, Any]](result.payload))
    if not result.statements:
        output.note("No processor applies to this export.")
    for each in result.statements:
        failed = f", failed on {each.errors}: {each.first_error}" if each.errors else ""
        matched = f"{each.processor}, statement {each.index}: matched {count(each.matched, 'record')}"
        output.note(matched, (failed, CAUTION))


def _state(processor: Processor) -> Part:
    if processor.status != "ok":
        return processor.status, BAD
    return ("on", GOOD) if processor.enabled else ("off", CAUTION)
