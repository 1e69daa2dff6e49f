"""A gate's answer. The decision comes last, where a terminal or a CI log is read first."""

from signaldb_cli import output
from signaldb_cli.output import FAINT, STRONG
from signaldb_cli.reports import content
from signaldb_cli.views.comparison import show_cases, show_figures
from signaldb_cli.views.decisions import MARKS
from signaldb_core.models.gate import Gate
from signaldb_core.present.policies import policy_name

_LISTED_REGRESSIONS = 5


def show_gate(answer: Gate) -> None:
    if answer.comparison:
        show_figures(answer.comparison)
        worst = content.worst_regressions(answer, _LISTED_REGRESSIONS)
        show_cases(answer.comparison.model_copy(update={"regressions": worst}), order="worst")
        output.line()
    if answer.notes:
        output.line(("Notes", STRONG))
        for note in answer.notes:
            words, *commands = content.split_note(note)
            output.prose(words, lead=("  - ", FAINT))
            for command in commands:
                output.line("      ", command)
        output.line()
    if answer.policy_source:
        kept = ", and recorded" * answer.recorded
        output.prose((f"Decided under {policy_name(answer.policy_source)}{kept}.", FAINT))
    show_decision(answer)


def show_decision(answer: Gate) -> None:
    mark, colour = MARKS[answer.decision]
    output.prose(
        (f"Gate: {answer.decision.upper()}", f"{STRONG} {colour}"),
        f", {content.meaning(answer)}",
        (f" (exit {answer.exit_code})", FAINT),
        lead=(f"{mark} ", colour),
    )
    for reason in answer.reasons[: content.MAX_REASONS]:
        lead = output.text("  ", MARKS[reason.decision], " ")
        output.prose(reason.detail, (f" [{reason.gate}]", FAINT), lead=lead)
        if reason.cases:
            output.prose(content.named_cases(reason), lead=("    cases: ", FAINT))
    if rest := content.unlisted_reasons(answer):
        output.line("  ", (rest, FAINT))
    if answer.link:
        output.line(("Compare: ", FAINT), answer.link)


def note_decision(answer: Gate) -> None:
    """For when standard output holds JSON."""
    output.note((f"gate: {answer.decision}", MARKS[answer.decision][1]))
    for reason in answer.reasons[: content.MAX_REASONS]:
        output.note(f"  {reason.gate}: {reason.detail}")
