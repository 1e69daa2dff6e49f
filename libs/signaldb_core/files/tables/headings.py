"""Which of a table's columns are read, and as what."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from signaldb_core.errors import Problem
from signaldb_core.files.options import EXPORT_MARK, MAX_COLUMNS, MAX_SCORE_COLUMNS, ReadOptions
from signaldb_core.files.problems import MAX_LISTED, invalid, quoted, refusal
from signaldb_core.files.tables import ragas
from signaldb_core.files.tables.cells import ATTRIBUTES, EXPORT_COLUMNS, KINDS, OF_THE_TRIAL
from signaldb_core.text import clean

# Read as `verdict`, where there is none.
PASSED = "passed"

# In a wide table, these apply to the whole row.
SHARED = ("case_id", "trial", "trace_id", "span_id", "set_version", "case_subset", "error", *OF_THE_TRIAL)
# Keeps an evaluator that is called `score` or `input` apart from the column of that name.
SCORE_PREFIX = "score:"
# A column of Ragas's table that holds a metric of the user's own, or something else. Its cells will tell.
OTHER_PREFIX = "other:"
# Columns that may tell one system's rows from another's.
SYSTEM_PREFIX = "system:"
SYSTEMS = {
    name: SYSTEM_PREFIX + name
    for name in (
        *("system", "model", "variant", "agent", "version", "provider", "experiment", "arm", "llm"),
        *("system_name", "model_name", "model_id", "agent_name", "experiment_name"),
        *("agent_version", "model_version", "prompt_version", "prompt_id", "prompt_name"),
    )
}
# What may tell a wide table's cases apart where it has no `case_id`.
QUESTION, REFERENCE, INDEX = "question", "reference", "index"
QUESTIONS = {"user_input": QUESTION, "question": QUESTION}

_LONG = {name: name for name in (*KINDS, EXPORT_MARK)} | ATTRIBUTES
_WIDE = {theirs: ours for theirs, ours in _LONG.items() if ours in SHARED}
# Each is read only if no other heading gives the same column.
_WIDE_STAND_INS = {
    **dict.fromkeys(("id", "question_id"), "case_id"),
    **QUESTIONS,
    **dict.fromkeys(("reference", "ground_truth"), REFERENCE),
}
_RAGAS_STAND_INS = dict.fromkeys(("response", "answer"), "output")
_INDEX_HEADINGS = ("", "unnamed:_0", "Unnamed: 0", "index")

# The columns whose loss could change a decision, without their punctuation.
_DECIDING = {
    name.replace("_", ""): name
    for name in (
        *("score", "label", "error", "trial", "verdict", "direction", "task_error", "category"),
        *("latency_ms", "cost_usd", "tokens_in", "tokens_out", "scale_min", "scale_max"),
        "case_subset",
    )
}


def heading_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", name).strip().lower())


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """How a table with some header is read."""

    columns: list[tuple[int, str]]  # The position of each column that we read, and our name for it.
    required: dict[str, str]  # Our name for each column that it must have, and the file's.
    is_wide: bool = False
    is_ragas: bool = False
    is_guessed: bool = False  # Its score columns were not named by the user.

    @property
    def missing(self) -> list[str]:
        found = {name for _, name in self.columns}
        return [theirs for ours, theirs in self.required.items() if ours not in found]

    def check(self, names: Sequence[str]) -> None:
        """Refuse a header that lacks, repeats or misspells a column."""
        seen = ", ".join(quoted(name) for name in names[:8]) + (", …" if len(names) > 8 else "")
        missing = f"required column is missing; the header has {seen}"
        if not self.is_wide:
            missing += ". For a table with a column for each evaluator, give --case-column and --score-column"
        elif self.missing == ["case_id"]:
            missing += ". Name the column of case ids with --case-column"
        counts = Counter(name for _, name in self.columns)
        problems = [Problem(column=clean(name), reason=missing) for name in self.missing]
        problems += [
            Problem(
                column=clean(name.partition(":")[2] or name),
                reason="the header has this column more than once",
            )
            for name, times in counts.items()
            if times > 1 and not name.endswith(":")
        ]
        if problems:
            raise invalid(problems[:MAX_LISTED], len(problems))
        if sum(name.startswith((SCORE_PREFIX, OTHER_PREFIX)) for name in counts) > MAX_SCORE_COLUMNS:
            raise refusal(f"more than {MAX_SCORE_COLUMNS:,} score columns")
        read = {at for at, name in self.columns if not name.startswith(OTHER_PREFIX)}
        unwanted = set(_DECIDING.values()) - set(SHARED) if self.is_wide else ()
        if EXPORT_MARK not in counts:
            refuse_misspelt((name for at, name in enumerate(names) if at not in read), {*counts, *unwanted})


def layout_of(
    names: Sequence[str], options: ReadOptions, *, key: Callable[[str], str] = heading_key, guess: bool = True
) -> Layout:
    """`key` gives the spelling in which headings are compared. Without `guess`, none is taken for Ragas's."""
    if len(names) > MAX_COLUMNS:
        raise refusal(f"more than {MAX_COLUMNS:,} columns")
    keys = list(map(key, names))
    ours = {_LONG.get(each) for each in keys}
    is_long = "name" in ours and not ours.isdisjoint(("case_id", "score", "label", "verdict", "error"))
    is_ragas = guess and not is_long and ragas.is_table(set(map(heading_key, names)))
    is_wide = is_ragas or bool(options.score_columns)

    wanted = dict(_WIDE if is_wide else _LONG)
    if options.case_column:
        wanted = {theirs: ours for theirs, ours in wanted.items() if ours != "case_id"}
        wanted[key(options.case_column)] = "case_id"
    scores = {key(name): SCORE_PREFIX + name for name in options.score_columns}
    wanted = scores | wanted | {theirs: ours for theirs, ours in scores.items() if theirs in _WIDE}
    found = {at: wanted[each] for at, each in enumerate(keys) if each in wanted}
    stand_ins = _WIDE_STAND_INS | (_RAGAS_STAND_INS if is_ragas else {}) if is_wide else {PASSED: "verdict"}
    stand_ins |= SYSTEMS
    if EXPORT_MARK in found.values():
        stand_ins = {name: name for name in EXPORT_COLUMNS}
    for theirs, name in stand_ins.items():
        if theirs in keys and name not in found.values() and not (name == "case_id" and options.case_column):
            found.setdefault(keys.index(theirs), name)
    if is_wide and keys and keys[0] in _INDEX_HEADINGS:
        found.setdefault(0, INDEX)
    if is_guessed := is_ragas and not options.score_columns:
        for at, name in enumerate(names):
            if ragas.direction_of(heading := heading_key(name)):
                found.setdefault(at, SCORE_PREFIX + heading)
            elif heading and heading not in ragas.SAMPLE_COLUMNS:
                found.setdefault(at, OTHER_PREFIX + name.strip())

    required = {} if is_wide else {"name": "name"}
    tells_cases = is_ragas or not {QUESTION, INDEX}.isdisjoint(found.values())
    if options.case_column or not tells_cases:
        required = {"case_id": options.case_column or "case_id"} | required
    required |= {name: name.removeprefix(SCORE_PREFIX) for name in scores.values()}
    return Layout(
        columns=sorted(found.items()),
        required=required,
        is_wide=is_wide,
        is_ragas=is_ragas,
        is_guessed=is_guessed,
    )


def refuse_misspelt(ignored: Iterable[str], present: Collection[str]) -> None:
    """A heading that was meant to be `verdict` must not be ignored like any other."""
    absent = {plain: name for plain, name in _DECIDING.items() if name not in present}
    for heading in ignored:
        written = re.sub(r"[\W_]+", "", heading[:40].lower())
        for plain, name in absent.items():
            if _is_a_slip_for(written, plain):
                reason = f"is this `{name}`? Spell it so to have it read, or rename it to have it ignored"
                raise invalid([Problem(column=clean(heading[:100]), reason=reason)])


def _is_a_slip_for(written: str, word: str) -> bool:
    """Two letters swapped, or one left out. In a long word, also one added or changed."""
    if abs(len(written) - len(word)) > 1:
        return False
    at = next((at for at, pair in enumerate(zip(written, word, strict=False)) if pair[0] != pair[1]), None)
    is_long = len(word) > 5
    if at is None:
        return is_long or len(written) <= len(word)
    swapped = word[:at] + word[at : at + 2][::-1] + word[at + 2 :]
    if written == swapped or (at > 0 and written[at:] == word[at + 1 :]):
        return True
    return is_long and written[at + 1 :] in (word[at:], word[at + 1 :])
