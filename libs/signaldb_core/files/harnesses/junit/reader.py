"""JUnit XML, from pytest or any other runner. Each test is a case, judged by the evaluator `test`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.junit.xml import parse
from signaldb_core.files.harnesses.trials import FileReport, FileScore, FileTrial, crash, fitted_id, said
from signaldb_core.files.problems import quoted, refusal
from signaldb_core.files.tables.cells import MAX_CASE_ID_BYTES, NUMBER
from signaldb_core.harness_facts import NOT_RUN

_EVALUATOR = "test"
_MAX_PATH = 8
_FAULTS = ("failure", "error")
# Surefire's other attempts at a test that passed in the end, and at one that never did.
_OTHER_ATTEMPTS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")
# A test's properties that describe its trial. Any other number is a score.
_TRIAL_PROPERTIES = frozenset(
    {"trace_id", "span_id", "category", "input", "output"}
    | {"latency_ms", "tokens", "tokens_in", "tokens_out", "cost_usd"}
)
# How pytest reports a broken fixture, which may have run the agent or a judge.
_FIXTURE_FAILED = re.compile(r'failed on (?:setup|teardown) with "?')
# How it reports a module that does not import, and its own crash. Either stands for any number of tests.
_RUN_BROKE_OFF = ("collection failure", "internal error")
_FUNCTION = re.compile(r"(?:\bdef|: in) (\w+)")
_JUDGE = re.compile(r"judge|grader|evaluator|scorer", re.IGNORECASE)
# pytest escapes what is not ASCII in a test's parameters, and the backslash itself.
_ESCAPE = re.compile(r"\\(\\|x[89a-f][0-9a-f]|u[0-9a-f]{4}|U000[0-9a-f]{5})")


def read(content: Content) -> FileReport:
    root, totals = parse(content)
    if root.tag not in ("testsuites", "testsuite"):
        raise refusal(f"not JUnit XML: its root element is {quoted(root.tag)}")
    suites = list(root.iter("testsuite"))
    _refuse_unnamed_failures(root, suites, totals)
    properties = dict(_properties(suites[0])) if suites else {}
    skipped = sum(map(_is_skipped, root.iter("testcase")))
    return FileReport(
        trials=_trials(root),
        agent=said(properties, "agent"),
        version=said(properties, "version"),
        set=properties.get("set") or (suites[0] if len(suites) == 1 else root).get("name"),
        warnings=[f"tests left out because they were skipped: {skipped:,}"] * bool(skipped),
    )


def _refuse_unnamed_failures(root: Element, suites: list[Element], totals: dict[str, int]) -> None:
    """Some failures are only in a runner's totals. Without them the run would pass for a better one."""
    for suite in (root, *(suite for suite in suites if suite.find("testsuite") is None)):
        counted = any(re.fullmatch("[1-9][0-9]*", suite.get(key, "")) for key in ("failures", "errors"))
        if counted and not any(each.tag in _OTHER_ATTEMPTS or _went_wrong(each) for each in suite.iter()):
            raise refusal(
                f"the suite {quoted(suite.get('name', ''))} counts failures, but none of its tests has one: "
                "see the runner's own output for what broke"
            )
    if totals.keys() >= {"fail", "suites"}:
        # Node writes a test that has subtests as it does a `describe`, without its outcome. Its totals count
        # only the test, which fails if a subtest does. So each `describe` may hide one that failed by itself.
        failed = {test for test in root.iter("testcase") if _went_wrong(test) and not _is_skipped(test)}
        tests = len(failed)
        for suite in reversed(suites):  # Inner ones first.
            if not failed.isdisjoint(suite):
                failed.add(suite)
        if totals["fail"] + totals.get("cancelled", 0) > max(len(failed) - totals["suites"], tests):
            raise refusal(
                "Node counts a failure that this report does not name, as when a test fails outside its "
                "subtests: move that check into a subtest, and group tests with either `describe` or subtests"
            )


def _is_skipped(test: Element) -> bool:
    skip = test.find("skipped")
    # pytest puts a skipped subtest beside a failed one. Only in Node's `todo` does a failure not count.
    if _went_wrong(test):
        return skip is not None and skip.get("type") == "todo"
    # GoogleTest and CTest mark a disabled test only by its status.
    return skip is not None or test.get("status") in ("notrun", "disabled")


def _went_wrong(test: Element) -> bool:
    return test.get("status") in ("fail", "failed") or any(child.tag in _FAULTS for child in test)


def _properties(element: Element) -> Iterator[tuple[str, str]]:
    for found in element.iterfind("properties/property"):
        yield found.get("name", ""), found.get("value") or found.text or ""


def _suites(suite: Element, path: tuple[str, ...]) -> Iterator[tuple[Element, tuple[str, ...]]]:
    """This suite and those inside it, each with the names that lead to it from the root."""
    yield suite, path
    if len(path) == _MAX_PATH:  # It is copied for every test.
        path = (fitted_id("::".join(path)) or "",)
    for inner in suite:
        if inner.tag in ("testsuite", "testsuites"):
            yield from _suites(inner, (*path, fitted_id(inner.get("name")) or ""))


def _trials(root: Element) -> Iterator[FileTrial]:
    repeats: Counter[str] = Counter()
    namesakes: Counter[str] = Counter()
    for suite, path in _suites(root, ()):
        if root.get("name") == "pytest tests" or suite.get("name") == "pytest":
            trials = _pytest_trials(suite)
        else:
            trials = _other_trials(suite, path, namesakes)
        for trial in trials:
            trial.trial = repeats[trial.case_id]
            repeats[trial.case_id] += 1
            yield trial
        for fault in suite:
            if fault.tag in _FAULTS:  # A hook failed, outside any test.
                name = "::".join(filter(None, path)) or suite.get("name") or suite.tag
                yield FileTrial(case_id=name, trial=0, task_error=NOT_RUN + _message(fault))


def _pytest_trials(suite: Element) -> Iterator[FileTrial]:
    """pytest's names are unique, so a test that comes again was run again."""
    title = fitted_id(suite.get("name"))
    attempts: defaultdict[str, list[Element]] = defaultdict(list)
    for test in suite.iterfind("testcase"):
        earlier = attempts[_case_id(test, [] if test.get("classname") else [title])]
        # It writes a second element for a failed test whose teardown fails too.
        in_teardown = _message(test.find("error")).startswith("failed on teardown")
        if not (in_teardown and earlier and _went_wrong(earlier[-1])):
            earlier.append(test)
    for case_id, tests in attempts.items():
        for test in tests:
            if _is_skipped(test):
                continue
            trial = _trial(test, case_id)
            # A failed attempt that a plugin runs again is written just like a pass.
            if test is not tests[-1] and not _went_wrong(test):
                trial.passed = False
                trial.scores = _scores(test, passed=False, explanation="it failed, and pytest ran it again")
            yield trial


def _other_trials(suite: Element, path: tuple[str, ...], namesakes: Counter[str]) -> Iterator[FileTrial]:
    """Other runners let different tests share a name, in different files and suites or even in one."""
    title = fitted_id(suite.get("name"))
    for test in suite.iterfind("testcase"):
        classname = test.get("classname", "")
        # These are in the id even where it is unique without them, or a new test could change it.
        places = [name for name in path if name not in classname] if classname or path else [title]
        file = re.split(r"[/\\]", test.get("file", ""))[-1]
        if not any(file.partition(".")[0] in name for name in (classname, *path)):
            places = [file, *places]
        case_id = _case_id(test, places)
        namesakes[case_id] += 1  # Skipped ones too, so that a skip does not renumber the rest.
        if namesakes[case_id] > 1:
            case_id += f" #{namesakes[case_id]}"
        for attempt in test:
            if attempt.tag in _OTHER_ATTEMPTS and attempt.tag.endswith("Error"):
                yield FileTrial(case_id=case_id, task_error=_message(attempt))
            elif attempt.tag in _OTHER_ATTEMPTS:
                failed = FileScore(name=_EVALUATOR, passed=False, explanation=_message(attempt))
                yield FileTrial(case_id=case_id, scores=[failed])
        if not _is_skipped(test):
            yield _trial(test, case_id)


def _case_id(test: Element, places: Sequence[str | None]) -> str:
    name = test.get("name", "")
    if name.endswith("]"):
        name = _ESCAPE.sub(lambda match: chr(int(match[1][1:], 16)) if match[1][1:] else "\\", name)
    whole = "::".join(filter(None, (*places, test.get("classname"), name)))
    return fitted_id(whole, MAX_CASE_ID_BYTES) or ""


def _trial(test: Element, case_id: str) -> FileTrial:
    properties = dict(_properties(test))
    failure, error = test.find("failure"), test.find("error")
    given: dict[str, Any] = {name: properties.get(name) for name in _TRIAL_PROPERTIES - {"tokens"}}
    trial = FileTrial(case_id=case_id, passed=not _went_wrong(test), **given)
    trial.latency_ms = trial.latency_ms or _milliseconds(test.get("time", ""))
    if trial.tokens_in is None and trial.tokens_out is None:
        trial.tokens_out = properties.get("tokens")
    if error is None or failure is not None:
        trial.scores = _scores(test, passed=not _went_wrong(test), explanation=_message(failure))
    elif (cause := _judges_fault(error)) is not None:
        trial.scores = [crash(cause, _EVALUATOR)]
    else:
        broke_off = error.get("message") in _RUN_BROKE_OFF
        trial.task_error = NOT_RUN * broke_off + _message(error)
    return trial


def _scores(test: Element, *, passed: bool, explanation: str) -> list[FileScore]:
    """The test's own result, which takes its first `score`, and one for each further number."""
    own = FileScore(name=_EVALUATOR, passed=passed, explanation=explanation)
    scores, uses = [own], Counter[str]()
    for name, value in _properties(test):
        uses[name] += 1
        if (name, uses[name]) == ("score", 1):
            own.score = value
        elif name.strip() and name not in _TRIAL_PROPERTIES and NUMBER.fullmatch(value.strip()):
            numbered = name if uses[name] == 1 else f"{name} #{uses[name]}"
            scores.append(FileScore(name=numbered, score=value, passed=passed))
    return scores


def _judges_fault(error: Element) -> str | None:
    """The error of a pytest fixture, if that or the fixture's name speaks of a judge."""
    if not (fixture := _FIXTURE_FAILED.match(_message(error))):
        return None
    cause, function = _message(error)[fixture.end() :].removesuffix('"'), _FUNCTION.search(error.text or "")
    return cause if _JUDGE.search(cause) or (function and _JUDGE.search(function[1])) else None


def _message(element: Element | None) -> str:
    return "" if element is None else element.get("message") or element.text or element.get("type") or ""


def _milliseconds(seconds: str) -> object:
    try:
        return round(float(seconds) * 1000, 6)
    except ValueError:
        return seconds  # Reported like any other bad latency.
