"""The built-in checks of an answer's text, its tool calls and its error.

No explanation quotes the output: a shortened secret would slip past redaction.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from signaldb_core.cases.case import Case
from signaldb_core.cases.plain_data import plain
from signaldb_core.errors import BadData
from signaldb_harness.evaluators.base import BaseEvaluator, text, texts
from signaldb_harness.values import PASSED, SKIP, Output, Score, as_text, failed


def _listed(terms: Iterable[str]) -> str:
    return ", ".join(f'"{term}"' for term in terms)


def _composed(text: str) -> str:
    """An accent typed on one system must match the same accent from another."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _equal(wanted: Any, given: Any) -> bool:
    """As JSON sees them, since a file of cases has no tuples or models. At any depth, true is not 1."""
    if type(wanted) is not type(given) or hasattr(wanted, "tolist"):  # A class knows its own equality.
        wanted, given = _data(wanted), _data(given)
    if isinstance(wanted, dict) and isinstance(given, dict):
        return wanted.keys() == given.keys() and all(_equal(wanted[key], given[key]) for key in wanted)
    if isinstance(wanted, list | tuple) and isinstance(given, list | tuple):
        return len(wanted) == len(given) and all(map(_equal, wanted, given))
    return isinstance(wanted, bool) == isinstance(given, bool) and bool(wanted == given)


def _data(value: Any) -> Any:
    try:
        return value if isinstance(value, str | int | float | list | dict | None) else plain(value)
    except TypeError:
        return value


class TextCheck(BaseEvaluator):
    """Fails any other output: as text, the number 4200 would contain "42"."""

    def evaluate(self, case: Case, output: Output) -> object:
        if not isinstance(output.value, str):
            return failed(f"The output is {type(output.value).__name__}, not text")
        return self.evaluate_text(case, output.value)

    def evaluate_text(self, case: Case, answer: str) -> Score:
        raise NotImplementedError


class Exact(BaseEvaluator):
    """The output equals `value`, by default the case's reference. Text is trimmed first."""

    name = "exact"

    def __init__(self, value: Any = None, *, name: str | None = None) -> None:
        super().__init__(name)
        self._value = value

    def accept(self, case: Case) -> None:
        if self._value is None and case.reference is None:
            raise BadData(f"{self.name} needs the right answer, in `expected` or `reference`")

    def evaluate(self, case: Case, output: Output) -> object:
        wanted, given = case.reference if self._value is None else self._value, output.value
        if isinstance(wanted, str) and isinstance(given, str):
            same = _composed(wanted.strip()) == _composed(given.strip())
        else:
            same = _equal(wanted, given)
        if same:
            return PASSED
        kinds = type(wanted).__name__, type(given).__name__
        return failed(
            f"Expected {as_text(wanted)}" + (" as {}, not {}".format(*kinds) if len(set(kinds)) > 1 else "")
        )


class Contains(TextCheck):
    """Every term is in the output."""

    name = "must_contain"

    def __init__(
        self, terms: str | Sequence[str], *, match_case: bool = False, name: str | None = None
    ) -> None:
        self._match_case = match_case
        self._terms = {term: self._folded(term) for term in texts(terms, self.name)}
        super().__init__(name)

    def _folded(self, text: str) -> str:
        return _composed(text if self._match_case else text.casefold())

    def evaluate_text(self, case: Case, answer: str) -> Score:
        answer = self._folded(answer)
        missing = [term for term, folded in self._terms.items() if folded not in answer]
        return failed(f"The output lacks {_listed(missing)}") if missing else PASSED


class NotContains(Contains):
    """No term is in the output."""

    name = "must_not_contain"

    def evaluate_text(self, case: Case, answer: str) -> Score:
        answer = self._folded(answer)
        found = [term for term, folded in self._terms.items() if folded in answer]
        return failed(f"The output holds {_listed(found)}") if found else PASSED


class Regex(TextCheck):
    """The pattern, in Python's syntax, matches somewhere in the output."""

    name = "regex"

    def __init__(self, pattern: str, *, name: str | None = None) -> None:
        try:
            self._pattern = re.compile(text(pattern, self.name))
        except (re.error, OverflowError, RecursionError) as error:
            raise BadData(f"regex is not a valid pattern: {error}") from None
        super().__init__(name)

    def evaluate_text(self, case: Case, answer: str) -> Score:
        return PASSED if self._pattern.search(answer) else failed(f"No match for {self._pattern.pattern}")


class JsonFields(BaseEvaluator):
    """The output is a JSON object with these fields, or with these values. `a.b` is a field within `a`."""

    name = "json_fields"

    def __init__(self, fields: str | Sequence[str] | Mapping[str, Any], *, name: str | None = None) -> None:
        self._values = dict(fields) if isinstance(fields, Mapping) else {}
        self._fields = texts(list(fields) if isinstance(fields, Mapping) else fields, self.name)
        super().__init__(name)

    def evaluate(self, case: Case, output: Output) -> object:
        try:
            given = output.value
            document = json.loads(given if isinstance(given, str) else json.dumps(given, default=plain))
        except (ValueError, TypeError, RecursionError):
            return failed("The output is not JSON")
        if not isinstance(document, dict):
            return failed("The output is not a JSON object")
        found = {field: _member(document, field) for field in self._fields}
        if missing := [field for field, value in found.items() if value is SKIP]:
            return failed(f"The output lacks {_listed(missing)}")
        wrong = {field: wanted for field, wanted in self._values.items() if not _equal(wanted, found[field])}
        return failed(f"Expected {as_text(wrong)}") if wrong else PASSED


def _member(document: Any, field: str) -> object:
    for key in [field] if field in document else field.split("."):
        if not isinstance(document, dict) or key not in document:
            return SKIP
        document = document[key]
    return document


class ToolsCalled(BaseEvaluator):
    """The task called these tools, by default the case's `expected_tools`.

    With `match="in_order"` other calls may come between, and with `"any_order"` the order is free too.
    """

    name = "tool_calls"

    def __init__(
        self,
        tools: Sequence[str] | None = None,
        *,
        match: Literal["exact", "in_order", "any_order"] = "exact",
        name: str | None = None,
    ) -> None:
        if match not in ("exact", "in_order", "any_order"):
            raise BadData("`match` of tool_calls must be exact, in_order or any_order")
        self._tools = None if tools is None else texts(tools, self.name, allow_none=match == "exact")
        self._match = match
        super().__init__(name)

    def _reads_tool_calls(self, case: Case) -> bool:
        return self._tools is not None or bool(case.expected_tools)

    def evaluate(self, case: Case, output: Output) -> object:
        if not self._reads_tool_calls(case):
            return SKIP
        wanted = list(case.expected_tools if self._tools is None else self._tools)
        called = [call if isinstance(call, str) else call.name for call in output.tool_calls]
        if self._match == "in_order":
            rest = iter(called)
            holds = all(tool in rest for tool in wanted)
        else:
            holds = wanted == called if self._match == "exact" else Counter(wanted) <= Counter(called)
        if holds:
            return PASSED
        return failed(f"Expected {', '.join(wanted) or 'no call'}; called {', '.join(called) or 'none'}")


class ExpectedError(BaseEvaluator):
    """The task raises an error whose type or message holds the text. Any other error is a task error."""

    name = "error_contains"

    def __init__(self, containing: str, *, name: str | None = None) -> None:
        self._text = text(containing, self.name)
        super().__init__(name)

    def matches(self, error: str) -> bool:
        return _composed(self._text.casefold()) in _composed(error.casefold())

    def evaluate(self, case: Case, output: Output) -> object:
        return failed(f"Expected an error with {_listed([self._text])}, and the task answered")
