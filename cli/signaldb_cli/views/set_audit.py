"""The audit of an eval set."""

from signaldb_cli import output
from signaldb_cli.output import FAINT, STRONG
from signaldb_cli.tables import facts
from signaldb_core.models.set_audit import LEAD_KINDS, SetAudit
from signaldb_core.present.formatting import count
from signaldb_core.present.set_audit import ADVICE, TITLES


def show_audit(found: SetAudit, offset: int) -> None:
    about = f"{count(found.cases, 'case')} over {count(len(found.runs), 'run')}"
    output.line(
        ("Audit" + f" of {found.set}" * bool(found.set), STRONG), f": {about}. Each is a lead, not proof."
    )
    output.line()
    facts(
        [
            (
                TITLES[kind],
                (f"Not checked. {why}", FAINT)
                if (why := found.not_checked.get(kind))
                else f"{found.counts[kind]:,}",
            )
            for kind in LEAD_KINDS
        ]
    )
    for kind in filter(found.leads, LEAD_KINDS):
        output.line()
        output.line((TITLES[kind], STRONG))
        output.line((ADVICE[kind], FAINT))
        facts([(lead.case_id, lead.evidence) for lead in found.leads(kind)])
        if (last := offset + len(found.leads(kind))) < found.counts[kind]:
            output.line((f"{found.counts[kind] - last:,} more: --kind {kind} --offset {last}", FAINT))
    output.warn(*found.warnings)
