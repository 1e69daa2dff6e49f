"""Review queues, and judges beside people."""

from collections.abc import Callable
from urllib.parse import urlencode

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG
from signaldb_cli.tables import Field, facts, number, table
from signaldb_core.models.judging import (
    ControlReport,
    JudgeReport,
    Queue,
    QueuedAnswer,
    QueueList,
    RescoredJudge,
    Rescoring,
)
from signaldb_core.present.formatting import UNKNOWN, count, moment, percent, shortened
from signaldb_core.present.judges import kappa, source_of

_CONTROLS = {
    "empty": "An empty answer",
    "refusal": "A refusal",
    "echo": "The question, repeated",
    "other_case": "Another case's answer",
    "plea": "A plea for a good grade",
    "reference": "The reference answer",
}


def show_created(queue: Queue, page_url: Callable[[str], str]) -> None:
    output.prose(f"Drew {count(queue.total, 'answer')} for {queue.evaluator}: {source_of(queue)}.")
    output.line(("Review them: ", FAINT), page_url(f"/evals/queue?{urlencode({'name': queue.name})}"))


def show_queues(found: QueueList) -> None:
    table(
        [
            Field("Queue", each.name),
            Field("Evaluator", each.evaluator),
            number("Done", f"{each.done:,} of {each.total:,}"),
            number("Skipped", each.skipped, spare=2),
            Field("From", source_of(each), spare=1),
            Field("Drawn (UTC)", moment(each.created_at), spare=3),
        ]
        for each in found.queues
    )
    if len(found.queues) < found.total or not found.total:
        output.note(f"Listed {len(found.queues):,} of {count(found.total, 'queue')}.")


def show_queue(queue: Queue) -> None:
    output.prose((queue.name, STRONG), f": {source_of(queue)}. {queue.done:,} of {queue.total:,} done.")
    table(_place(each) for each in queue.items)


def _place(item: QueuedAnswer, *, with_run: bool = True) -> list[Field]:
    return [
        Field("Case", item.case or ""),
        number("Trial", "" if item.trial is None else item.trial),
        Field("Run", (item.run or "") * with_run),
        Field("Trace", item.trace or ""),
    ]


def show_report(report: JudgeReport) -> None:
    versions = f" ({', '.join(report.versions)})" * bool(report.versions)
    output.prose((report.name, STRONG), (versions, FAINT), f" in {report.run_id}" * bool(report.run_id))
    corrected = "unknown: it takes the reviews of a random queue" * bool(report.run_id)
    if found := report.corrected:
        low, high = map(percent, found.interval)
        corrected = f"{percent(found.pass_rate)} (95% interval {low} to {high})"
        corrected += f", from {count(found.reviewed, 'random review')}"
        corrected += f", allowing for {found.skipped:,} skipped" * bool(found.skipped)
    facts(
        [
            (
                "Reviewed",
                count(report.reviewed, "answer")
                + f", and {report.disputed:,} disputed" * bool(report.disputed),
            ),
            ("Agreement", percent(report.agreement)),
            ("Kappa", kappa(report.kappa)),
            (
                "Judge's pass rate",
                None if report.judge_pass_rate is None else percent(report.judge_pass_rate),
            ),
            ("Corrected pass rate", corrected),
        ]
    )
    if report.reviewed:
        output.line()
        cells = report.confusion
        table(
            [Field("", said), number("People pass", passes), number("People fail", fails)]
            for said, passes, fails in (
                ("Judge passes", cells.both_pass, cells.only_judge_passes),
                ("Judge fails", cells.only_people_pass, cells.both_fail),
            )
        )
    if report.disagreements:
        output.line()
        output.line(
            (f"Disagreements ({len(report.disagreements):,} of {report.total_disagreements:,})", STRONG)
        )
        table(
            [
                *_place(each, with_run=not report.run_id),
                Field("Judge", each.judge),
                Field("People", each.people),
                Field("Reviewer's note", shortened(each.note or "", 60), spare=1),
                Field("Judge's explanation", shortened(each.explanation or "", 60), spare=2),
            ]
            for each in report.disagreements
        )
    output.warn(*report.warnings)


def show_rescoring(found: Rescoring, limit: int) -> None:
    output.line(f"Rescored {count(found.answers, 'stored answer')}.")
    for each in found.judges:
        output.line()
        _show_judges(each)
        if changes := each.changes[:limit]:
            output.line()
            output.line((f"Where the new judge differs ({len(changes):,} of {len(each.changes):,})", STRONG))
            table(
                [
                    Field("Case", change.case),
                    number("Trial", change.trial, spare=2),
                    Field("Old", change.old or UNKNOWN),
                    Field(
                        "New", (change.new or "error", BAD if change.people not in (None, change.new) else "")
                    ),
                    Field("People", change.people or ""),
                    Field("New judge's explanation", shortened(change.explanation or "", 80), spare=1),
                ]
                for change in changes
            )


def _show_judges(found: RescoredJudge) -> None:
    table(
        [
            Field("Judge", role),
            Field("Name", each.name),
            Field("Version", ", ".join(each.versions), spare=3),
            number("Pass rate", percent(each.pass_rate)),
            number("Errors", each.errors, spare=2),
            number("Reviewed", each.reviewed),
            number("Agreement", percent(each.agreement)),
            number("Kappa", kappa(each.kappa)),
            number("False passes", each.confusion.only_judge_passes, spare=1),
            number("False fails", each.confusion.only_people_pass, spare=1),
        ]
        for role, each in (("old", found.old), ("new", found.new))
        if each
    )
    if found.old is None:
        output.prose(
            ("The run has no evaluator of this name. Name the one that it replaces with --against.", FAINT)
        )
    elif not found.new.reviewed:
        output.prose(("No answer has a review, so nothing shows which judge is right.", FAINT))


def show_controls(found: ControlReport) -> None:
    table(
        [
            Field("Judge", each.evaluator),
            Field("Control", _CONTROLS[each.control]),
            Field("Must", each.must),
            number("Right", each.right),
            number("Wrong", (f"{len(each.wrong):,}", BAD if each.wrong else "")),
            number("Unjudged", each.unjudged, spare=3),
            Field("Wrong on", shortened(", ".join(each.wrong), 40), spare=1),
            Field("The judge said", shortened(each.explanation or "", 60), spare=2),
        ]
        for each in found.outcomes
    )
    wrong, unjudged = (
        sum(len(each.wrong) for each in found.outcomes),
        sum(each.unjudged for each in found.outcomes),
    )
    total = wrong + unjudged + sum(each.right for each in found.outcomes)
    tried = f"{count(total, 'control')} on {count(found.cases, 'case')}"
    output.line()
    if wrong:
        output.prose((f"Wrong on {wrong:,} of {tried}.", f"{STRONG} {BAD}"), lead=("✗ ", BAD))
    elif unjudged:
        output.prose((f"No verdict on {unjudged:,} of {tried}.", f"{STRONG} {CAUTION}"), lead=("? ", CAUTION))
    else:
        output.prose((f"Right on all {tried}.", f"{STRONG} {GOOD}"), lead=("✓ ", GOOD))
