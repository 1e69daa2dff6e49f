"""`admin eval-sets`: changing stored sets. These take a tenant's key, not the admin key."""

import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from signaldb_cli import output, views
from signaldb_cli.commands.eval_sets import Name
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_core.models.eval_sets import EvalSetSpec, EvalSetSummary

commands = typer.Typer(help="Create and change eval sets. Needs an API key with evals:write.")

_FILE = typer.Option(
    "--file", "-f", metavar="FILE", help="A set as YAML or JSON, or JSONL cases; - for stdin."
)
Agent = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="The agent that the set tests.")]
Description = Annotated[str | None, typer.Option("--description", metavar="TEXT", help="What it is for.")]

_FILTER = re.compile(r"([^<>=!~]+)(>=|<=|!=|==|=|>|<|~)(.*)", re.DOTALL)
_OPERATORS = {"=": "eq", "==": "eq", "!=": "ne", ">": "gt", ">=": "gte", "<": "lt", "<=": "lte", "~": "regex"}
# Not `007` or `1.10`, which are ids and versions.
_TYPED = re.compile(r'true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]*[1-9])?|".*"', re.DOTALL)


@commands.command()
def create(
    ctx: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="By default as the file says.")] = None,
    file: Annotated[Path | None, _FILE] = None,
    agent: Agent = None,
    description: Description = None,
    hide_references: bool = switch("--hide-references", "From all who lack evals:write."),
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Create a set from a file, or an empty one. NAME and flags win over the file."""
    flags = _given(name=name, agent=agent, description=description, hide_references=hide_references or None)
    spec = _spec((_read(file, encoding) if file else {}) | flags)
    _show_saved(connect(ctx).create_eval_set(spec), as_json)


@commands.command()
def replace(
    ctx: typer.Context,
    name: Name,
    file: Annotated[Path, _FILE],
    agent: Agent = None,
    description: Description = None,
    if_version: str | None = flag("HASH", "Refuse unless this is the set's current version."),
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Replace a set with a file. Its earlier versions stay readable."""
    client, fields = connect(ctx), _read(file, encoding)
    if not fields:
        raise BadData(f"{file} holds no `cases`: to empty the set, write an empty list of them")
    if fields.get("name", name) != name:
        raise BadData(f"{file} holds the set {str(fields['name'])[:128]!r}, not {name!r}")
    if "agent" not in fields and agent is None:
        # The file holds only cases, so the rest stays.
        stored = client.eval_cases(name, limit=0)
        fields = _given(agent=stored.agent, description=stored.description) | fields
    spec = _spec(fields | _given(name=name, agent=agent, description=description))
    _show_saved(client.replace_eval_set(spec, if_version=if_version), as_json)


@commands.command()
def append(
    ctx: typer.Context,
    name: Name,
    file: Annotated[Path, _FILE],
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Add a file's cases. One whose id the set already has is left as it is."""
    from signaldb_core.files.eval_sets import checked
    from signaldb_core.models.eval_sets import NewCases

    new = checked(NewCases, _given(cases=_read(file, encoding).get("cases")))
    added = connect(ctx).append_eval_cases(name, new.cases)
    output.show(added, views.eval_sets.show_added, as_json)
    output.warn(*added.warnings)


@commands.command()
def edit(
    ctx: typer.Context,
    name: Name,
    version: Annotated[str, typer.Option("--version", metavar="HASH", help="The version that you read.")],
    file: Annotated[Path | None, _FILE] = None,
    remove: list[str] | None = flag("CASE", "A case to take out. Repeatable."),
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Change the cases that a file names, and add its others. Refused if one changed after --version."""
    from signaldb_core.files.eval_sets import checked
    from signaldb_core.models.eval_sets import CaseEdits, NewCases

    cases = checked(NewCases, _given(cases=_read(file, encoding).get("cases"))).cases if file else []
    client = connect(ctx)
    seen = {case.id: case for case in client.eval_set(name, version=version).cases}
    # A case keeps its source, and one that the file leaves as it was is no edit.
    kept = [case.model_copy(update={"source": seen[case.id].source}) for case in cases if case.id in seen]
    edits = {
        "add": [case for case in cases if case.id not in seen],
        "change": [case for case in kept if case.model_dump_json() != seen[case.id].model_dump_json()],
        "remove": remove or [],
    }
    if cases and not any(edits.values()):
        _show_saved(client.eval_cases(name, limit=0), as_json)
    else:
        _show_saved(client.edit_eval_cases(name, checked(CaseEdits, {"version": version, **edits})), as_json)


@commands.command()
def add_traces(
    ctx: typer.Context,
    name: Name,
    traces: options.TraceIds = None,
    range: str = flag("DURATION", "How far back to look.", default="7d"),
    agent: str | None = flag("NAME", "By default the set's."),
    operation: str = flag("NAME", "The span's operation.", default="invoke_agent"),
    failing_evaluator: str | None = flag("NAME", "Only traces that this evaluator fails."),
    sample: int = flag("N", "Add at most this many.", default=50, min=1, max=1000),
    expected_tools: bool = switch("--expected-tools", "Copy the tool calls."),
    reference_from_answer: bool = switch("--reference-from-answer", "Copy the answer as the reference."),
    expected: str | None = flag("JSON", 'Checks for each new case, like {"must_contain": ["refund"]}.'),
    tags: list[str] | None = flag("TEXT", "For each new case. Repeatable.", "--tag"),
    filters: list[str] | None = flag(
        "CONDITION",
        "On the span: tier=gold, 'duration>2s', or a Query IR predicate as JSON. Repeatable.",
        "--filter",
    ),
    as_json: options.Json = False,
) -> None:
    """Add a case for each chosen trace, or each of the newest matching ones."""
    from signaldb_core.files.eval_sets import checked
    from signaldb_core.models.eval_sets import FromTraces

    fields = _given(
        range=None if traces else {"from": f"now-{range.removeprefix('now-')}", "to": "now"},
        trace_ids=options.trace_ids(traces),
        agent=agent,
        operation=operation,
        failing_evaluator=failing_evaluator,
        sample=sample,
        expected_tools=expected_tools,
        reference_from_answer=reference_from_answer,
        expected=_expected(expected) if expected else None,
        tags=tags,
        filters=[_predicate(each.strip()) for each in filters or ()],
    )
    added = connect(ctx).append_eval_cases_from_traces(name, checked(FromTraces, fields))
    output.show(added, views.eval_sets.show_added, as_json)
    output.warn(*added.warnings)


@commands.command()
def save_regressions(
    ctx: typer.Context,
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=options.REFERENCES)],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Likewise.")],
    name: str | None = flag("NAME", "By default regressions-MMDD."),
    description: Description = None,
    evaluator: str | None = flag("NAME", "Only where it got worse."),
    category: str | None = flag("NAME", "Only this category or tag."),
    agent: options.Agent = None,
    set: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Copy the cases that regressed between two runs into a new set."""
    from signaldb_core.files.eval_sets import checked
    from signaldb_core.models.eval_sets import FromRegressions

    sides = _given(baseline=baseline, candidate=candidate, agent=agent, set=set)
    new = _given(name=name, description=description, evaluator=evaluator, category=category)
    saved = connect(ctx).save_regressions(checked(FromRegressions, sides | new))
    _show_saved(saved, as_json)
    if saved.skipped_ids:
        output.warn(
            f"left out, as the replayed set does not hold them: {views.eval_sets.some_ids(saved.skipped_ids)}"
        )


@commands.command()
def remove(
    ctx: typer.Context,
    name: Name,
    case_ids: Annotated[list[str], typer.Argument(metavar="CASE...", help="The cases' ids.")],
) -> None:
    """Take cases out of a set. Its earlier versions keep them."""
    connect(ctx).remove_eval_cases(name, case_ids)
    output.line(f"Removed from {name}: {views.eval_sets.some_ids(case_ids)}")


@commands.command()
def hide_references(
    ctx: typer.Context,
    name: Name,
    off: bool = switch("--off", "Show them again."),
    as_json: options.Json = False,
) -> None:
    """Hide what a set's cases expect from all who lack evals:write. They can then not run it."""
    _show_saved(connect(ctx).hide_references(name, not off), as_json)


@commands.command()
def delete(ctx: typer.Context, name: Name, yes: options.Yes = False) -> None:
    """Delete a set and all its versions. Its runs stay."""
    # Scripts written for SignalDB give no --yes.
    options.confirm(f"delete the eval set {name} and all its versions", yes or not sys.stdin.isatty())
    connect(ctx).delete_eval_set(name)
    output.line(f"Deleted the eval set {name}.")


def _show_saved(saved: "EvalSetSummary", as_json: bool) -> None:
    output.show(saved, views.eval_sets.show_saved, as_json)
    output.warn(*saved.warnings)


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _read(file: Path, encoding: str | None) -> dict[str, Any]:
    from signaldb_core.files.eval_sets import read_set_file

    return read_set_file(results_files.read_bytes(file), file.name, encoding=encoding)


def _spec(fields: dict[str, Any]) -> "EvalSetSpec":
    from signaldb_core.files.eval_sets import checked
    from signaldb_core.models.eval_sets import EvalSetSpec

    if missing := [flag for field, flag in (("name", "NAME"), ("agent", "--agent")) if field not in fields]:
        raise BadData(f"a set needs a name and an agent: give {' and '.join(missing)}, here or in the file")
    return checked(EvalSetSpec, fields)


def _expected(written: str) -> object:
    try:
        return json.loads(written)
    except (ValueError, RecursionError) as error:
        raise BadData(f"--expected is not valid JSON: {error}") from None


def _predicate(written: str) -> object:
    try:
        if written.startswith("{"):
            return json.loads(written)
        if parts := _FILTER.fullmatch(written):
            field, operator, value = (part.strip() for part in parts.groups())
            typed = operator != "~" and _TYPED.fullmatch(value)
            return {
                "field": field,
                "op": _OPERATORS[operator],
                "value": json.loads(value) if typed else value,
            }
    except (ValueError, RecursionError) as error:
        raise BadData(f"--filter {written[:80]!r} is not valid JSON: {error}") from None
    raise BadData(f"--filter {written[:80]!r} needs a field, one of {' '.join(_OPERATORS)}, and a value")
