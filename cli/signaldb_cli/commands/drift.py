"""`evals drift`: has production moved away from a golden run, or from its own past?"""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from signaldb_cli import output, views
from signaldb_cli.checks.sides import as_side
from signaldb_cli.flags import harness_options, options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData
from signaldb_core.files.options import ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa

commands = typer.Typer()

_OF_OUTPUTS = ("threshold", "max_share", "embedder", "encoding", "system", "set")
_OF_SCORES = ("evaluator", "start", "end", "min_change")


@commands.command()
def drift(
    ctx: typer.Context,
    golden: str | None = flag("RUN", "A results file, or a stored run, with good outputs."),
    current: Path | None = flag("FILE", "Production JSONL: `output`, with `id` or `input`."),
    threshold: float = flag("NUMBER", "A case less alike than this has drifted.", default=0.6),
    max_share: float = flag("SHARE", "The share of cases that may have drifted.", default=0.1),
    embedder: harness_options.Embedder = None,
    encoding: results_files.Encoding = None,
    system: str | None = flag("NAME", "If the golden file holds several systems or sheets."),
    agent: options.Agent = None,
    set: options.Set = None,
    evaluator: str | None = flag("NAME", "Only this evaluator."),
    start: options.Start = "now-1d",
    end: options.End = "now",
    min_change: float | None = flag(
        "SHARE", "The least worsening that counts, of the scale. By default each monitor's: 0.05."
    ),
    as_json: bool = switch("--json", "Print the findings as JSON."),
) -> None:
    """Compare --current outputs with a --golden run's, or production scores with their monitors' references.

    Exits 0 for stable, 1 for drift and 3 for inconclusive.
    """
    if (golden is None) != (current is None):
        raise BadData("--golden and --current go together")
    for param in ctx.command.params:
        if param.name in (_OF_SCORES if current else _OF_OUTPUTS) and ctx.params[param.name] != param.default:
            raise BadData(
                f"{param.opts[0]} {'does not go with' if current else 'needs'} --golden and --current"
            )
    if golden is not None and current is not None:
        from signaldb_harness.drift.outputs import output_drift

        found = output_drift(
            _golden(ctx, golden, agent, set, system),
            current,
            threshold=threshold,
            max_share=max_share,
            embedder=harness_options.embedder_of(embedder),
            encoding=encoding,
        )
    else:
        from signaldb_harness.drift.scores import score_drift

        found = score_drift(
            connect(ctx), agent=agent, evaluator=evaluator, start=start, end=end, min_change=min_change
        )
    output.show(found, views.drift.show_drift, as_json)
    raise typer.Exit(found.exit_code)


def _golden(
    ctx: typer.Context, golden: str, agent: str | None, set: str | None, system: str | None
) -> "pa.Table":
    import pyarrow.parquet

    if isinstance(side := as_side(golden), Path):
        return results_files.read_file(side, ReadOptions(system=system)).results
    if system is not None:
        raise BadData("a stored run is one system's results: --system is for a file")
    client, export = connect(ctx), io.BytesIO()
    client.export_run(client.run(side, agent=agent, set=set).run_id, export, format="parquet")
    return pyarrow.parquet.read_table(export, columns=["case_id", "input", "output"])
