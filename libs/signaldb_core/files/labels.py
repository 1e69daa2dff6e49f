"""A table of people's labels, which is read as a results file is."""

from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_core.files.tables.table import ResultsFile
from signaldb_core.models.base import Verdict
from signaldb_core.models.reviews import MAX_NOTE_CHARACTERS, MAX_REVIEWS, NewReview
from signaldb_core.scoring.pass_rule import DEFAULT_RULE, VERDICT_NAMES

_TABLES = ("csv", "jsonl", "xlsx")


def reviews_in(file: ResultsFile, run_id: str) -> list[NewReview]:
    """One for each row that has a label. Only one column is read, as another may hold the judge's scores."""
    if file.format not in _TABLES or file.run_state or file.agent:
        raise BadData("it holds a harness's or an export's results. Labels are a table: CSV, JSONL or xlsx")
    column = next((name for name in ("verdict", "label", "score") if name in file.columns), None)
    rows = [row for row in file.results.to_pylist() if row.get(column) is not None and row.get("name")]
    if column is None or not rows:
        raise BadData("it holds no labels: give `pass` or `fail` in a column named `verdict`")
    if len(rows) > MAX_REVIEWS:
        raise BadData(f"it holds {len(rows):,} labels, and one file may hold {MAX_REVIEWS:,}")
    reviews = []
    for row in rows:
        said, note, case = row[column], row.get("explanation"), quoted(row["case_id"])
        if not (verdict := _verdict(said)):
            raise BadData(f"the {column} of the case {case} is {quoted(said)}: give pass or fail, or 1 or 0")
        if len(note or "") > MAX_NOTE_CHARACTERS:
            raise BadData(f"the explanation of the case {case} is over {MAX_NOTE_CHARACTERS:,} characters")
        about = {"case": row["case_id"], "evaluator": row["name"], "trial": row.get("trial")}
        reviews.append(NewReview(run=run_id, verdict=verdict, note=note, **about))
    return reviews


def _verdict(said: str | float) -> Verdict | None:
    word = {1: "pass", "1": "pass", 0: "fail", "0": "fail"}.get(said, str(said))
    return VERDICT_NAMES[DEFAULT_RULE.label_verdict(word)]
