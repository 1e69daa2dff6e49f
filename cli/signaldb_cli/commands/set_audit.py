"""`evals audit`."""

from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from signaldb_cli import output, views
from signaldb_cli.checks.gating import read_policy_file
from signaldb_cli.checks.sides import POLICY_IS_FOR_FILES, as_side, connected_for
from signaldb_cli.commands.harness import cases_named
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.groups import with_flag_groups
from signaldb_cli.flags.options import flag
from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_core.set_audit.report import AuditedCases

commands = typer.Typer()

_WHAT = "An eval set's name, for its newest runs; or up to 100 runs or results files."
_SHOWN = 10


@commands.command()
@with_flag_groups
def audit(
    ctx: typer.Context,
    given: Annotated[list[str] | None, typer.Argument(metavar="SET | RUN_OR_FILE...", help=_WHAT)] = None,
    *,
    cases: str | None = flag("CASES", "For files: the cases that they ran, as a file or set:NAME."),
    evaluator: str | None = flag("NAME", "Only this one's verdicts. By default a pass needs all."),
    kind: Literal["unsolved", "solved_by_all", "negative", "flaky", "duplicates", "giveaways"] | None = flag(
        None, "List only these leads."
    ),
    agent: options.Agent = None,
    set: options.Set = None,
    version: str | None = flag("HASH", "The stored set's version; by default the current one."),
    runs: int | None = flag("N", "How many of the set's newest runs; by default 50.", min=1),
    limit: int | None = flag("N", f"Leads of each kind; by default {_SHOWN}, and with --json all.", min=0),
    offset: options.Offset = 0,
    as_json: options.Json = False,
    policy: Path | None = flag("FILE", "For files: a gate policy with evaluators' settings."),
    reading: results_files.ReadingFlags,
) -> None:
    """Find the cases that may be faults of an eval set. Each is a lead, and it exits 0 whatever it finds."""
    from signaldb_core.models.eval_sets import MAX_CASES
    from signaldb_core.models.set_audit import MAX_AUDITED_RUNS

    sides, client = list(map(as_side, given or ())), cache(lambda: connect(ctx))
    files = sum(isinstance(side, Path) for side in sides)
    limit = _SHOWN if limit is None and not as_json else limit
    if files or cases:
        from signaldb_cli.checks.many_runs import local_runs
        from signaldb_core.set_audit.report import audit_set

        if version or runs:
            raise BadData(
                "--version and --runs apply to a stored set; with files, give --cases set:NAME@VERSION"
            )
        each = reading.for_each_system()
        if len(sides) + files * (len(each) - 1) > MAX_AUDITED_RUNS:
            raise BadData(f"an audit takes at most {MAX_AUDITED_RUNS} runs")
        audited = _cases(ctx, cases, reading.encoding) if cases else None
        rules = read_policy_file(policy) if policy else None
        loading = local_runs(sides, client, agent=agent, set=set, reading=each, policy=rules)
        with loading if sides else nullcontext() as source:
            found = audit_set(source, audited, evaluator=evaluator, how_to_give_cases="It needs --cases.")
        found = found.page(kind, limit, offset)
    else:
        named = list(map(str, sides))
        if policy:
            raise BadData(POLICY_IS_FOR_FILES)
        if not (named or set):
            raise BadData("name an eval set, or give its runs or results files")
        server = connected_for(named[0], client) if named else client()
        if set is None and len(named) == 1 and not named[0].startswith(("id:", "latest:", "@")):
            set = named.pop().removeprefix("set:")
        found = server.audit_eval_set(
            set or server.run(named[0], agent=agent).set or _no_set(named[0]),
            version=version,
            agent=agent,
            runs=runs,
            named_runs=named,
            evaluator=evaluator,
            kind=kind,
            limit=MAX_CASES if limit is None else limit,
            offset=offset,
        )
    output.show(found, lambda found: views.set_audit.show_audit(found, offset), as_json)


def _no_set(reference: str) -> str:
    raise BadData(f"the run {reference!r} names no eval set: export the runs, and audit the files")


def _cases(ctx: typer.Context, source: str, encoding: str | None) -> "AuditedCases":
    from signaldb_core.set_audit.report import AuditedCases, examine_cases

    cases = cases_named(ctx, source, encoding)
    case_ids = [case.id for case in cases]
    return AuditedCases(
        name=cases.name, version=cases.version, case_ids=case_ids, findings=examine_cases(list(cases))
    )
