"""A plugin that writes down what pytest itself calls failed, skipped or run again."""

import json
from pathlib import Path


def pytest_terminal_summary(terminalreporter):
    found = {
        outcome: sorted({report.nodeid for report in terminalreporter.stats.get(outcome, ())})
        for outcome in ("passed", "failed", "error", "rerun")
    }
    Path("theirs.json").write_text(json.dumps(found))
