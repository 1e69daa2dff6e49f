"""A live check."""

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG
from signaldb_core.models.live import LiveCheck, ModelList
from signaldb_core.present import formatting, live

_OUTCOMES = {
    "pass": ("pass", GOOD),
    "fail": ("FAIL", BAD),
    "error": ("no answer", CAUTION),
    "unchecked": ("unchecked", FAINT),
}
_SHOWN_CHARACTERS = 300


def show_models(found: ModelList) -> None:
    for name in found.models:
        output.line(name)
    if not found.models:
        output.note("The provider lists no models.")


def show_check(found: LiveCheck) -> None:
    for case in found.cases:
        took = [(formatting.duration(case.latency_ms), FAINT)] if case.latency_ms is not None else []
        output.line(output.joined([_OUTCOMES[case.outcome], (case.id, STRONG), *took]))
        output.prose(formatting.shortened(case.input, _SHOWN_CHARACTERS), lead=("  Asked  ", FAINT))
        if case.output:
            output.prose(formatting.shortened(case.output, _SHOWN_CHARACTERS), lead=("  Said   ", FAINT))
        for note in live.notes(case):
            output.prose((formatting.shortened(note, _SHOWN_CHARACTERS), CAUTION), lead=" " * 9)
    output.line()
    passed = f"{found.model} passed {found.passed} of {formatting.count(len(found.cases), 'case')}."
    output.prose((passed, STRONG), f" {live.usage(found)}.")
    output.prose((live.caveat(found), FAINT))
