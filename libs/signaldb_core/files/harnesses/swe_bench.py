"""SWE-bench's run report, and the `results.json` of a submission to its leaderboard."""

from collections.abc import Iterator

from signaldb_core.errors import BadData, Problem
from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.shapes import Entries, Items, Shape, dig, require_version, shaped
from signaldb_core.files.harnesses.trials import FileReport, FileScore, FileTrial
from signaldb_core.files.instance_ids import read_instance_ids
from signaldb_core.files.problems import quoted, refusal
from signaldb_core.records.columns import NO_SCORE

_EVALUATOR = "resolved"


class _File(Shape):
    # Not SWE-bench's own: how the ids travel where there is no flag. A list, or the text of a file of them.
    instance_ids: Items[str] | str | None = None


class _RunReport(_File):
    resolved_ids: Items[str]
    unresolved_ids: Items[str]
    empty_patch_ids: Items[str] = []
    error_ids: Items[str] = []
    incomplete_ids: Items[str] = []
    infra_failure_ids: Items[str] = []
    failure_reasons: Entries[str] = {}
    resolved_instances: int | None = None
    unresolved_instances: int | None = None
    empty_patch_instances: int | None = None
    error_instances: int | None = None


class _Submission(_File):
    resolved: Items[str]
    no_generation: Items[str] = []
    no_logs: Items[str] = []
    generated: Items[str] = []  # In older submissions.


def read(content: Content) -> FileReport:
    document = content.document
    if dig(document, "resolved_ids") is None:
        submission = shaped(_Submission, document, "a SWE-bench report")
        return FileReport(trials=_of_submission(submission, _given_ids(submission, content)))
    require_version(document.get("schema_version"), 2, "a SWE-bench report")
    report = shaped(_RunReport, document, "a SWE-bench report")
    given = _given_ids(report, content)
    # These are the rest of the data set. A gate counts those that its baseline ran as missing.
    rest = 0 if given else len(report.incomplete_ids)
    warnings = [f"instances left out because no prediction was submitted: {rest:,}"] * bool(rest)
    return FileReport(trials=_of_run(report, given), warnings=warnings)


def _given_ids(file: _File, content: Content) -> list[str]:
    ids = content.options.instance_ids or file.instance_ids or ()
    return list(read_instance_ids(ids) if isinstance(ids, str) else dict.fromkeys(ids))


def _of_run(report: _RunReport, given: list[str]) -> Iterator[FileTrial]:
    for kind in ("resolved", "unresolved", "empty_patch", "error"):
        counted, listed = getattr(report, f"{kind}_instances"), len(getattr(report, f"{kind}_ids"))
        if counted not in (None, listed):
            raise refusal(f"`{kind}_instances` is {counted:,}, but `{kind}_ids` lists {listed:,}")
    # Later ones win, so that an instance in two lists never passes.
    trials = {id: _judged(id, True) for id in report.resolved_ids}
    trials |= {id: _judged(id, False, report.failure_reasons.get(id)) for id in report.unresolved_ids}
    trials |= {id: _judged(id, False, "The patch is empty") for id in report.empty_patch_ids}
    for id in report.error_ids:
        why = report.failure_reasons.get(id) or "the patch did not apply, or its tests did not finish"
        trials[id] = FileTrial(case_id=id, task_error=why)
    for id in trials.keys() & report.infra_failure_ids:
        trials[id] = _unjudged(id, "infrastructure_failure", report.failure_reasons.get(id))
    _require_among(list(trials), given)
    for id in given:
        trials.setdefault(id, _unjudged(id, NO_SCORE, "No prediction was submitted"))
    return (trials[id] for id in sorted(trials))


def _of_submission(submission: _Submission, given: list[str]) -> Iterator[FileTrial]:
    reasons = dict.fromkeys(submission.no_logs, "There are no logs of its tests")
    reasons |= dict.fromkeys(submission.no_generation, "No patch was generated")
    ids = given or (submission.generated and [*submission.generated, *reasons])
    if not ids:
        raise BadData(
            f"this SWE-bench leaderboard file lists only the {len(submission.resolved):,} resolved instances."
            " Give the full list of ids: with --instance-ids FILE, under Instance ids"
            " in the upload dialog, or as `instance_ids` in the file",
            details=[Problem(column="instance_ids", reason="required")],
        )
    _require_among([*submission.resolved, *reasons], ids)
    resolved = set(submission.resolved) - reasons.keys()
    return (_judged(id, id in resolved, reasons.get(id)) for id in sorted(set(ids)))


def _require_among(named: list[str], ids: list[str]) -> None:
    if ids and (others := sorted(set(named) - set(ids))):
        raise refusal(
            f"the instance ids lack {len(others):,} that the file names, such as {quoted(others[0])}:"
            " is it of another split?"
        )


def _judged(id: str, passed: bool, why: str | None = None) -> FileTrial:
    score = FileScore(name=_EVALUATOR, score=passed, passed=passed, explanation=why, direction="higher")
    return FileTrial(case_id=id, scores=[score])


def _unjudged(id: str, error: str, why: str | None) -> FileTrial:
    return FileTrial(case_id=id, scores=[FileScore(name=_EVALUATOR, error=error, explanation=why)])
