"""A comparison's `changes` in words, the same for the terminal, reports and pages."""

from signaldb_core.models.changes import MIN_CASES, Cause, Changes, SettingChange, ToolChange
from signaldb_core.models.comparison import Comparison
from signaldb_core.present.formatting import count

SHOWN_TOOLS = 5
WITHHELD = "Tool calls and the agent's settings were not compared: the API key lacks the scope traces:read."

_LONG_TEXTS = ("system_prompt", "tool_definitions")


def summary_parts(cause: Cause) -> tuple[str, str, str]:
    """The words before its subject, the subject, and those after it. The last two may be empty."""
    before, found, after = cause.summary.partition(f"`{cause.subject}`")
    return before, found[1:-1], after


def no_cause(comparison: Comparison) -> str | None:
    """What to say where cases regressed and nothing explains it."""
    if comparison.changes.causes or not comparison.counts.regressions:
        return None
    if comparison.counts.regressions < MIN_CASES:
        return f"No cause stands out: it takes {MIN_CASES} regressed cases to tell one from chance."
    return "No cause stands out: nothing sets the regressed cases apart by more than chance."


def setting_label(setting: SettingChange) -> str:
    kind, _, evaluator = setting.name.partition(":")
    return f"Evaluator {evaluator}" if evaluator else kind.replace("_", " ").capitalize()


def setting_values(setting: SettingChange) -> str:
    """A long text's own change is in its `diff`."""
    return _values(setting) + (f" in {count(setting.cases, 'case')}" if setting.cases else "")


def _values(setting: SettingChange) -> str:
    if setting.name in _LONG_TEXTS and setting.baseline and setting.candidate:
        return "changed"
    if setting.name in _LONG_TEXTS:
        return f"only the {'baseline' if setting.baseline else 'candidate'} records it"
    return f"{setting.baseline or 'not recorded'} → {setting.candidate or 'not recorded'}"


def clear_tools(changes: Changes) -> list[ToolChange]:
    """Those whose change is more than noise, or that one of the runs never calls."""
    clear = [
        each for each in changes.tools if each.significant or not each.baseline_cases * each.candidate_cases
    ]
    return clear[:SHOWN_TOOLS]


def tool_counts(tool: ToolChange) -> str:
    return f"called in {tool.baseline_cases:,} → {count(tool.candidate_cases, 'case')}"


def has_news(comparison: Comparison) -> bool:
    changes = comparison.changes
    return bool(comparison.counts.regressions or changes.settings or clear_tools(changes))
