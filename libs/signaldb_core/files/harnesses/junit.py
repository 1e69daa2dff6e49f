"""JUnit XML, from pytest or any other runner. Each test is a case, judged by the evaluator `test`."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from signaldb_core.errors import Problem
from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.trials import Report, Score, Trial, crash, said
from signaldb_core.files.options import MIB
from signaldb_core.files.problems import invalid, quoted, refusal

_EVALUATOR = "test"
_MAX_DEPTH = 100
_MAX_ATTRIBUTE_NAMES = 10_000
_ELEMENTS_PER_ROW = 10
_ATTRIBUTE = re.compile(rb"""=[\s\0]*["']""")
# How pytest reports a broken fixture. Other runners use `error` for a crash in the test itself.
_FIXTURE_FAILED = re.compile(r'failed on (?:setup|teardown) with "?')
# pytest escapes what is not ASCII in a test's parameters, and the backslash itself.
_ESCAPE = re.compile(r"\\(\\|x[89a-f][0-9a-f]|u[0-9a-f]{4}|U000[0-9a-f]{5})")


class _Builder(ElementTree.TreeBuilder):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows, self._room, self._depth = rows, _ELEMENTS_PER_ROW * rows, 0
        self._names: set[str] = set()
        self._unfinished = 0

    def expect(self, piece: bytes) -> None:
        """The parser shows an element only once it holds all its attributes, so count them on their way."""
        if self._unfinished > max(self._rows, MIB // 4):
            raise refusal("the XML holds too many attributes")
        self._unfinished += len(_ATTRIBUTE.findall(piece))

    def doctype(self, *_: object) -> None:
        raise refusal("XML with a DOCTYPE is not read, since its entities could expand without limit")

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self._depth += 1
        self._room -= 1
        self._unfinished = 0
        self._names.update(attributes)
        if len(self._names) > _MAX_ATTRIBUTE_NAMES:
            raise refusal("the XML holds too many attributes")
        if self._depth > _MAX_DEPTH:
            raise refusal(f"the XML is nested more than {_MAX_DEPTH} levels deep")
        if self._room < 0:
            raise refusal("the XML holds too many elements")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)


def read(content: Content) -> Report:
    root = _parse(content)
    if root.tag not in ("testsuites", "testsuite"):
        raise refusal(f"not JUnit XML: its root element is {quoted(root.tag)}")
    suites = list(root.iter("testsuite"))
    properties = _properties(suites[0]) if suites else {}
    skipped = sum(map(_is_skipped, root.iter("testcase")))
    by_pytest = [
        suite for suite in suites if root.get("name") == "pytest tests" or suite.get("name") == "pytest"
    ]
    reruns = sum(map(_drop_reruns, by_pytest))
    left_out = {
        "tests left out because they were skipped": skipped,
        "attempts left out because pytest ran them again": reruns,
    }
    return Report(
        trials=_trials([root] if root.tag == "testsuites" else [], suites),
        agent=said(properties, "agent"),
        version=said(properties, "version"),
        set=properties.get("set") or (suites[0] if len(suites) == 1 else root).get("name"),
        warnings=[f"{what}: {count:,}" for what, count in left_out.items() if count],
    )


def _parse(content: Content) -> Element:
    # XML names its own encoding, unless the user does.
    data, encoding = (content.text, "utf-8") if content.options.encoding else (content.data, None)
    builder = _Builder(content.limits.rows)
    parser = ElementTree.XMLParser(target=builder, encoding=encoding)
    data = data.lstrip()
    try:
        # The parser goes on through the piece that it was given, even after the builder has refused it.
        for start in range(0, len(data), MIB):
            builder.expect(piece := data[start : start + MIB])
            parser.feed(piece)
        root: Element = parser.close()
    except ElementTree.ParseError as error:
        reason = f"not valid XML, or truncated: {str(error).partition(':')[0]}"
        raise invalid([Problem(row=error.position[0], reason=reason)]) from None
    except (LookupError, ValueError):
        raise refusal("the XML names an encoding that its parser lacks: give it with --encoding") from None
    return root


def _is_skipped(test: Element) -> bool:
    # GoogleTest and CTest mark a disabled test only by its status.
    disabled = test.get("status") in ("notrun", "disabled") and not _went_wrong(test)
    return disabled or test.find("skipped") is not None


def _went_wrong(test: Element) -> bool:
    return any(child.tag in ("failure", "error") for child in test)


def _drop_reruns(suite: Element) -> int:
    """pytest writes a failed attempt that a plugin runs again just as it writes a pass."""
    last = {(test.get("classname"), test.get("name")): test for test in suite.iterfind("testcase")}
    reruns = {
        test
        for test in suite.iterfind("testcase")
        if test is not last[test.get("classname"), test.get("name")]
        and not (_went_wrong(test) or _is_skipped(test))
    }
    suite[:] = [child for child in suite if child not in reruns]
    return len(reruns)


def _properties(element: Element) -> dict[str, str]:
    return {
        found.get("name", ""): found.get("value") or found.text or ""
        for found in element.iterfind("properties/property")
    }


def _trials(roots: list[Element], suites: list[Element]) -> Iterator[Trial]:
    repeats: Counter[str] = Counter()
    for suite in (*roots, *suites):
        previous = None
        for test in suite.iterfind("testcase"):
            name = test.get("name", "")
            if name.endswith("]"):
                name = _ESCAPE.sub(lambda match: chr(int(match[1][1:], 16)) if match[1][1:] else "\\", name)
            case_id = "::".join(filter(None, (test.get("classname") or suite.get("name"), name)))
            # pytest writes a second element for a failed test whose teardown fails too.
            is_echo = case_id == previous and _message(test.find("error")).startswith("failed on teardown")
            previous = case_id
            if not is_echo and not _is_skipped(test):
                yield _trial(test, case_id, repeats[case_id])
                repeats[case_id] += 1


def _trial(test: Element, case_id: str, number: int) -> Trial:
    properties = _properties(test)
    failure, error = test.find("failure"), test.find("error")
    trial = Trial(
        case_id=case_id,
        trial=number,
        trace_id=properties.get("trace_id"),
        span_id=properties.get("span_id"),
        category=properties.get("category"),
        latency_ms=properties.get("latency_ms") or _milliseconds(test.get("time", "")),
        tokens_in=properties.get("tokens_in"),
        tokens_out=properties.get("tokens_out"),
        cost_usd=properties.get("cost_usd"),
        input=properties.get("input"),
        output=properties.get("output"),
    )
    if error is None or failure is not None:
        passed = failure is None
        trial.scores = [
            Score(
                name=_EVALUATOR, score=properties.get("score"), passed=passed, explanation=_message(failure)
            )
        ]
    elif fixture := _FIXTURE_FAILED.match(_message(error)):
        trial.scores = [crash(_message(error)[fixture.end() :].removesuffix('"'), _EVALUATOR)]
    else:
        trial.task_error = _message(error)
    return trial


def _message(element: Element | None) -> str:
    return "" if element is None else element.get("message") or element.text or element.get("type") or ""


def _milliseconds(seconds: str) -> object:
    try:
        return round(float(seconds) * 1000, 6)
    except ValueError:
        return seconds  # Reported like any other bad latency.
