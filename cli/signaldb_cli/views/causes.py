"""What changed between two runs: the causes of regressions, then settings and tools."""

from collections.abc import Callable

from signaldb_cli import output
from signaldb_cli.output import BAD, FAINT, STRONG
from signaldb_core.models.changes import Cause
from signaldb_core.models.comparison import Comparison
from signaldb_core.present import changes as told

_DIFF_LINES = 8


def show_what_changed(comparison: Comparison, show_cases: Callable[[Cause], None]) -> None:
    if not told.has_news(comparison):
        return
    changes = comparison.changes
    output.line()
    output.line(("What changed", STRONG))
    for cause in changes.causes:
        output.prose((cause.summary, STRONG), lead=("  ▼ ", BAD))
        show_cases(cause)
    if words := told.no_cause(comparison):
        output.prose(words, lead="  ")
    for setting in changes.settings:
        output.prose(f"{told.setting_label(setting)}: {told.setting_values(setting)}", lead="  ")
        for line in setting.diff[:_DIFF_LINES]:
            output.prose(line[2:], lead=(f"    {line[:2]}", FAINT))
        if setting.diff[_DIFF_LINES:]:
            output.line(("    The rest is in --json.", FAINT))
    for tool in told.clear_tools(changes):
        output.prose(f"Tool {tool.name}: {told.tool_counts(tool)}", lead="  ")
    if changes.spans == "withheld":
        output.prose((told.WITHHELD, FAINT), lead="  ")
