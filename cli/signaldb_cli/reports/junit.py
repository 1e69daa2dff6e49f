"""A gate as JUnit XML: one test for the decision, and one for each reason.

Regressed cases are not tests of their own, or noise would turn a passing gate's report red.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from signaldb_cli.output import harmless
from signaldb_cli.reports import content
from signaldb_cli.views.changes import movement, paired_with
from signaldb_cli.views.runs import subject
from signaldb_core.models.comparison import CaseChange
from signaldb_core.models.gate import Decision, Gate
from signaldb_core.present.formatting import UNKNOWN
from signaldb_core.present.moves import stability_words

_NOT_XML = dict.fromkeys((*range(0xD800, 0xE000), 0xFFFE, 0xFFFF), 0xFFFD)
_LISTED_REGRESSIONS = 10


def as_junit(answer: Gate) -> str:
    comparison = answer.comparison
    name = _text(f"Eval gate: {subject(comparison.candidate)}" if comparison else "Eval gate")
    suite = Element("testsuite", name=name)
    properties = SubElement(suite, "properties")
    facts = {"decision": answer.decision, "schema_version": answer.schema_version, "link": answer.link}
    if comparison:
        facts |= {"baseline": comparison.baseline.run_id, "candidate": comparison.candidate.run_id}
    for key, value in facts.items():
        if value:
            SubElement(properties, "property", name=key, value=_text(value))

    headline = f"{answer.decision}: {content.meaning(answer)}"
    _add_test(suite, "decision", answer.decision, headline, _overview(answer))
    cases = [*comparison.regressions, *comparison.unjudged] if comparison else []
    changes, seen = {case.case_id: case for case in cases}, Counter[str]()
    for reason in answer.reasons:
        seen[reason.gate] += 1
        lines = [reason.detail]
        for case_id in reason.cases:
            lines += _case(changes[case_id]) if case_id in changes else [case_id]
        if (rest := reason.total_cases - len(reason.cases)) > 0:
            lines.append(f"and {rest:,} more")
        title = reason.gate + (f" ({seen[reason.gate]})" if seen[reason.gate] > 1 else "")
        _add_test(suite, title, reason.decision, reason.detail, lines)

    paths = {"tests": "testcase", "failures": "testcase/failure", "errors": "testcase/error"}
    totals = {key: str(len(suite.findall(path))) for key, path in paths.items()}
    suite.attrib |= totals | {"skipped": "0", "time": "0"}
    root = Element("testsuites", totals)
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_test(suite: Element, name: str, decision: Decision, message: str, lines: Iterable[str]) -> None:
    test = SubElement(suite, "testcase", classname=suite.attrib["name"], name=_text(name), time="0")
    if decision == "pass":
        body = SubElement(test, "system-out")
    else:
        body = SubElement(test, "error" if decision == "error" else "failure")
        body.attrib = {"type": decision, "message": _text(message)}
    body.text = "\n".join(map(_text, lines))


def _overview(answer: Gate) -> Iterator[str]:
    yield from (f"{reason.gate}: {reason.detail}" for reason in answer.reasons[: content.MAX_REASONS])
    yield from (f"Note: {note}" for note in answer.notes)
    if answer.link:
        yield answer.link
    if regressions := content.worst_regressions(answer, _LISTED_REGRESSIONS):
        yield from ("", "Worst regressions:")
    for case in regressions:
        yield from _case(case)


def _case(case: CaseChange) -> Iterator[str]:
    yield ", ".join(filter(None, (case.case_id, paired_with(case), stability_words(case))))
    if crash := content.crash(case):
        yield f"  {crash}"
    for change in case.evaluators:
        if change.change != "better":
            why = f": {change.explanation}" if change.explanation else ""
            yield f"  {change.name} {movement(change)}{why}"
    if case.baseline_trace_id or case.candidate_trace_id:
        yield f"  trace {case.baseline_trace_id or UNKNOWN} → {case.candidate_trace_id or UNKNOWN}"


def _text(line: str) -> str:
    # GitLab and Jenkins read [[ATTACHMENT|path]] as a file to publish.
    return harmless(line).translate(_NOT_XML).replace("[[ATTACHMENT|", "[[ATTACHMENT¦")
