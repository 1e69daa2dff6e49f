"""promptfoo's `--output` as JSON, or as JSONL, which has the same rows without the configuration."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.promptfoo.rows import Row, Test
from signaldb_core.files.harnesses.promptfoo.scores import errors_of, scores_of
from signaldb_core.files.harnesses.shapes import (
    Items,
    Shape,
    choose_system,
    dig,
    require_version,
    shaped,
    shaped_lines,
)
from signaldb_core.files.harnesses.trials import (
    CaseIds,
    FileReport,
    FileTrial,
    fingerprint,
    said,
    with_planned,
)
from signaldb_core.harness_facts import promptfoo_assertion_threw
from signaldb_core.traces import prices

ROW_KEYS = {"testCase", "promptIdx", "success"}

_ENDED_IN_ERROR = 2  # A `failureReason`.
# Variables that promptfoo or a provider sets while a test runs.
_SET_AT_RUN_TIME = re.compile(r"_conversation|__\w+|(?i:session_?ids?|conversation_?id)")
# As in `openai:chat:gpt-4o`. A script or a URL has a slash there.
_PROVIDER_AND_MODEL = re.compile(r"(\w+):(?:(?:chat|completion|converse|messages|responses):)?([^/].*)")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Results(Shape):
    version: int
    results: Items[Row]


class _Output(Shape):
    results: _Results
    config: Any = None


def read(content: Content) -> FileReport:
    if content.first_object.keys() >= ROW_KEYS:
        rows, config = list(shaped_lines(Row, content, "a promptfoo result")), None
    else:
        require_version(dig(content.document, "results", "version"), 3, "promptfoo output")
        output = shaped(_Output, content.document, "promptfoo output")
        rows, config = output.results.results, output.config
    system, rows = choose_system(_systems(rows), content.options.system)
    tags, description = dig(config, "tags"), dig(config, "description")
    repeat = None if config is None else dig(content.document, "runtimeOptions", "repeat")
    planned: dict[str, range] = {}
    return FileReport(
        trials=with_planned(_trials(rows, repeat, planned), lambda case: planned.get(case, range(0))),
        agent=said(tags, "agent") or description,
        version=said(tags, "version") or system,
        set=description,
    )


def _systems(rows: list[Row]) -> dict[str, list[Row]]:
    """A system is one prompt on one provider. It is named by whichever of those tell it from the others."""
    groups: defaultdict[tuple[int, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.prompt_idx, row.provider.label or row.provider.id].append(row)
    prompts = Counter(provider for _, provider in groups)
    systems: dict[str, list[Row]] = {}
    for (index, name), members in sorted(groups.items()):
        label = dig(members[0].prompt, "label")
        if prompts[name] > 1 and isinstance(label, str):
            name += " / " + " ".join(label[:60].split())
        while name in systems:
            name += f" #{index + 1}"
        systems[name] = members
    return systems


def _trials(rows: list[Row], repeat: object, planned: dict[str, range]) -> Iterator[FileTrial]:
    """Notes in `planned` the repeats of each case: the test's own number, else the run's `repeat`."""
    # Rows are written as tests finish, which is not the same in each run.
    rows = sorted(rows, key=lambda row: row.test_idx)
    stored = {name for row in rows if isinstance(name := dig(row.test_case.options, "storeOutputAs"), str)}
    ids = CaseIds()
    copies: defaultdict[str, dict[object, int]] = defaultdict(dict)
    seen: Counter[tuple[str, int | None]] = Counter()
    repeats: Counter[str] = Counter()
    for row in rows:
        test = row.test_case
        variables = _stable_variables(test, stored)
        name = str(test.description or dig(test.metadata, "testCaseId") or "").strip()
        checks = [[each.type, each.value, each.threshold, each.members] for each in test.assertions or ()]
        case_id = ids.of(name, {"vars": variables, "assert": checks})
        # What is left to tell a second test from a repeat: its number, or in older files all its variables.
        told_by = fingerprint(test.vars) if row.repeat_index is None else seen[case_id, row.repeat_index]
        seen[case_id, row.repeat_index] += 1
        if copy := copies[case_id].setdefault(told_by, len(copies[case_id])):
            case_id += f" #{copy + 1}"
        trial = _trial(row, case_id)
        trial.trial = repeats[case_id] if row.repeat_index is None else row.repeat_index
        trial.input = variables
        repeats[case_id] += 1
        stated = (n for n in (dig(test.options, "repeat"), repeat) if isinstance(n, int) and 0 < n < 2**31)
        planned[case_id] = range(next(stated, 0))
        yield trial
    if any(row.repeat_index is None for row in rows) and any(len(each) > 1 for each in copies.values()):
        planned.clear()  # Repeats without numbers may have been taken for other tests.


def _stable_variables(test: Test, stored: set[str]) -> Any:
    """The test's variables, without those that differ from run to run. `stored` hold earlier answers."""
    if not isinstance(test.vars, dict):
        return test.vars
    generates = bool(dig(test.options, "transformVars"))
    return {
        name: value
        for name, value in test.vars.items()
        if name not in stored
        and not _SET_AT_RUN_TIME.fullmatch(name)
        and not (generates and isinstance(value, str) and _UUID.fullmatch(value))
    }


def _trial(row: Row, case_id: str) -> FileTrial:
    usage = dig(row.response, "tokenUsage") or row.token_usage
    tokens_in, tokens_out = _tokens(usage)
    trial = FileTrial(
        case_id=case_id,
        trace_id=row.trace_id,
        category=dig(row.test_case.metadata, "category"),
        # A cache's speed is not the agent's.
        latency_ms=None if dig(row.response, "cached") else row.latency_ms,
        tokens_in=tokens_in,
        tokens_out=tokens_out,
        cost_usd=row.cost or _list_price(row, usage),  # An unknown cost is written as 0.
        output=dig(row.response, "output"),
    )
    if row.failure_reason != _ENDED_IN_ERROR and (row.grading_result is not None or not row.error):
        trial.scores, trial.passed = scores_of(row), row.success
    elif promptfoo_assertion_threw(row.error or "") or (
        trial.output is not None and not dig(row.response, "error")
    ):
        trial.scores = errors_of(row)
    else:
        trial.task_error, trial.latency_ms = row.error or "", None
    return trial


def _list_price(row: Row, usage: object) -> float | None:
    """Without a cost, a lost prompt cache would not show. An answer from promptfoo's cache made no call."""
    named = _PROVIDER_AND_MODEL.fullmatch(row.provider.id)
    if not named or not dig(usage, "prompt") or dig(row.response, "cached"):
        return None
    cached = (dig(usage, "completionDetails", f"cache{kind}InputTokens") for kind in ("Read", "Creation"))
    return prices.of_call(named[1], named[2], *_tokens(usage), *cached)


def _tokens(usage: object) -> tuple[object, object]:
    """In and out. What only the total holds, such as a model's thinking, counts as output."""
    prompt, completion, total = (dig(usage, key) or 0 for key in ("prompt", "completion", "total"))
    if isinstance(prompt, int) and isinstance(completion, int) and isinstance(total, int):
        completion = max(completion, total - prompt)
    # Unknown counts are written as 0.
    return (prompt, completion) if prompt or completion else (None, None)
