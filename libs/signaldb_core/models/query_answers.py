"""What a Query IR document is answered with."""

from typing import Any, Literal

from signaldb_core.models.base import Answer, Omittable


class QueryWindow(Answer):
    """The time range that was searched, in epoch nanoseconds."""

    start_ns: int
    end_ns: int


class QueryColumn(Answer):
    """One column of the answer's rows."""

    name: str
    # string, int64, float64, bool, timestamp_ns, map<string,string> or mixed.
    type: str


class Series(Answer):
    """One group's values over time."""

    labels: dict[str, str]
    points: list[tuple[int, Any]]


class QueryWarning(Answer):
    """A likely mistake in a document that ran all the same."""

    code: str
    message: str
    field: Omittable[str | None] = None
    suggestions: Omittable[list[str]] = []


class QueryAnswer(Answer):
    """Rows or series, as the document asked."""

    result: Literal["rows", "table", "series"]
    window: QueryWindow
    columns: Omittable[list[QueryColumn]] = []
    rows: Omittable[list[list[Any]]] = []
    series: Omittable[list[Series]] = []
    step_ns: Omittable[int | None] = None
    warnings: Omittable[list[QueryWarning]] = []
