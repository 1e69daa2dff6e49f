"""The findings of `doctor`."""

from collections.abc import Sequence

from signaldb_cli import output
from signaldb_cli.doctor.findings import Checkup
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG
from signaldb_core.models.ingests import RecentRejection
from signaldb_core.present.formatting import moment

_MARKS = {"ok": ("✓", GOOD), "warning": ("!", CAUTION), "problem": ("✗", BAD)}


def show_checkup(checkup: Checkup) -> None:
    size = max(len(each.check) for each in checkup.findings)
    for each in checkup.findings:
        output.prose(each.message, lead=output.text(_MARKS[each.status], f" {each.check:<{size}}  "))
    if checkup.ingest:
        _show_rejections(checkup.ingest.rejections)


def _show_rejections(newest_first: Sequence[RecentRejection]) -> None:
    kinds: dict[tuple[str, str], list[RecentRejection]] = {}
    for each in newest_first:
        kinds.setdefault((each.signal, each.reason), []).append(each)
    for (signal, reason), alike in kinds.items():
        total = sum(each.count for each in alike)
        output.line()
        output.line(
            (reason, STRONG), f" ({total:,})", (f"  {signal}, last at {moment(alike[0].time)} UTC", FAINT)
        )
        output.prose(alike[0].detail, lead="  ")
        if run_ids := sorted({run_id for each in alike for run_id in each.run_ids}):
            output.prose(", ".join(run_ids[:5]), lead="  Runs: ")
        if alike[0].remedy:
            output.prose(alike[0].remedy, lead="  To mend it: ")
