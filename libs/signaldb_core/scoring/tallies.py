"""Counts by agent, version and evaluator, for many runs or hours of production in one pass.

A *subject* is one run or one hour. Its results fall into *parts*, one for each agent and version, and a
*tally* is one evaluator's share of a part. Overviews add tallies up.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.lazy import lazy
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.records import arrays, columns
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.records.names import with_composed_ids
from signaldb_core.scoring import doubts
from signaldb_core.scoring.cells import Cells, Rows, judges_most
from signaldb_core.scoring.pass_rule import (
    DIRECTIONS,
    FAIL,
    NO_VERDICT,
    PASS,
    Rule,
    rule_for,
    sent_directions,
    sent_scales,
    usable_scores,
)
from signaldb_core.scoring.reviews import CORRECTED
from signaldb_core.scoring.trial_verdicts import WHOLE_TRIAL, with_trial_verdicts_applied

# For each tally. Overviews only show the most common label, and a few of the rest.
_MAX_TEXTS = 20
# For each part of an hour. One that lists this many may have more.
MAX_CATEGORIES = 200

_TEXT, _INT, _FLOAT, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()

# What an evaluator's settings can change. A *live* verdict is one on a trial that did not crash.
BY_RULE = pa.schema(
    [
        *((name, _INT) for name in ("passes", "fails", "live_passes", "live_verdicts")),
        *((name, _INT) for name in ("judged_trials", "passed_trials", "trials")),
        *((name, _FLAG) for name in ("direction_in_doubt", "pass_rate_in_doubt")),
    ]
)
# A row without a `name` is the part as a whole. It has `VERDICT_COUNTS`, `live_trials` and `separable`.
# `first_ns` is always the part's.
TALLIES = pa.schema(
    [
        *((name, _INT) for name in ("subject", "part")),
        *((name, _TEXT) for name in ("agent", "version", "name")),
        *((name, _INT) for name in ("first_ns", "last_ns", "results", "errors", "scored", "labelled")),
        *((name, _INT) for name in ("task_errors", "live_trials", "corrected")),
        ("mean", _FLOAT),
        *((name, _TEXT) for name in ("labels", "implementations", "span_types")),  # JSON.
        ("categories", _TEXT),  # Of a part in production: JSON, with the results of each spelling.
        # What `pass_rule.rule_for` takes, from all of the evaluator's results in the subject.
        ("direction", _TEXT),
        *((name, _FLOAT) for name in ("scale_min", "scale_max", "lowest", "highest")),
        # An evaluator's results and the crashes are enough to work out its verdicts' counts anew.
        ("separable", _FLAG),
        *BY_RULE,
    ]
)
# The columns of a part that make its `VerdictCounts`.
VERDICT_COUNTS = ("live_passes", "live_verdicts", "judged_trials", "task_errors")


def as_production(results: pa.Table) -> pa.Table:
    """In production each trace is one trial."""
    results = results.drop_columns(["case_id", "trial"]).append_column("case_id", results["trace_id"])
    return results.append_column("trial", pa.array(np.zeros(results.num_rows, dtype=np.int64)))


def tally(
    results: pa.Table, settings: Mapping[str, EvaluatorSettings], spans: pa.Table = columns.NO_ROWS
) -> pa.Table:
    """As `TALLIES`. `results` are `columns.SCORING` with a `subject`.

    In production they also have `agent` and `version`. Each subject gets the figures that it would get alone.
    `spans` only give the `span_types`.
    """
    if not results.num_rows:
        return TALLIES.empty_table()
    stack = _Stack(results, settings)
    return pa.concat_tables([stack.parts(), stack.tallies(stack.descriptions(spans))])


def retally(
    before: pa.Table, changed: Flags, results: pa.Table, settings: Mapping[str, EvaluatorSettings]
) -> tuple[pa.Table, Ints]:
    """Whole subjects' `TALLIES` after a change to the settings of the `changed` ones' evaluators.

    `results` are just those evaluators' and the crashes. Also gives the subjects for which that is not
    enough, and whose rows are therefore wrong.
    """
    subject, named = arrays.ints(before, "subject", 0), arrays.present(before, "name")
    if not results.num_rows:
        return before, np.unique(subject)
    stack = _Stack(results, settings)
    fresh = pa.concat_tables([stack.parts(), stack.tallies({})])
    at = _positions(before, fresh)
    old = {name: arrays.ints(before, name, 0) for name in (*BY_RULE.names, "results", "task_errors")}
    found = {name: np.append(arrays.ints(fresh, name, 0), -1)[at] for name in old}
    new = {name: np.where(changed, found[name], values) for name, values in old.items()}
    new["trials"] = new["judged_trials"] + old["task_errors"] * (new["passes"] + new["fails"] > 0)

    keys, part = arrays.group(subject * (before.num_rows + 1) + arrays.ints(before, "part", 0))

    def in_part(values: Ints | Flags) -> Ints:
        return np.bincount(part, values, len(keys)).astype(np.int64)[part]

    for name in ("live_passes", "live_verdicts"):
        new[name] = np.where(named, new[name], old[name] + in_part(new[name] - old[name]))
    # The trials that have any verdict are known if one evaluator judges them all, or if none lost or gained.
    live = in_part(arrays.ints(before, "live_trials", 0))
    covered = in_part(named & (new["judged_trials"] == live)) > 0
    new["judged_trials"] = np.where(~named & covered, live, new["judged_trials"])
    answered = old["results"] - arrays.ints(before, "errors", 0)
    same = (old["passes"] + old["fails"] == answered) & (new["passes"] + new["fails"] == answered)
    wrong = changed & ((found["results"] != old["results"]) | ~(covered | same))
    wrong |= ~named & (arrays.ints(before, "separable", 0) == 0)
    wrong |= ~named & (np.maximum(found["task_errors"], 0) != old["task_errors"])  # A crash has come since.
    for field in BY_RULE:
        values = pa.array(new[field.name], mask=np.asarray(before[field.name].is_null())).cast(field.type)
        before = before.set_column(before.column_names.index(field.name), field.name, values)
    return before, np.unique(subject[wrong])


def _positions(wanted: pa.Table, among: pa.Table) -> Ints:
    """Where each tally stands in the other table, or -1."""
    names = ["subject", "agent", "version", "name"]
    both = pa.concat_tables([wanted.select(names), among.select(names)])
    key = np.unique(arrays.ints(both, "subject", 0), return_inverse=True)[1]
    for name in names[1:]:
        texts, text = arrays.encode(both, name)
        key = arrays.group(key * (len(texts) + 1) + text + 1)[1]
    place = np.full(len(key), -1)
    place[key[wanted.num_rows :]] = np.arange(among.num_rows)
    return place[key[: wanted.num_rows]]


class _Stack:
    """Many subjects scored as one run, in which each has cases of its own.

    A *whole* is one agent in one subject: its parts share their trials' crashes and their doubts.
    """

    def __init__(self, results: pa.Table, settings: Mapping[str, EvaluatorSettings]) -> None:
        results, self._tangled = _with_trial_verdicts(with_composed_ids(results.combine_chunks()))
        self._subjects, subject = np.unique(arrays.ints(results, "subject", 0), return_inverse=True)
        self._agents, agent = arrays.encode(results, "agent")
        self._names, name = arrays.encode(results, "name")
        self._wholes, whole = arrays.group(subject * (len(self._agents) + 1) + agent + 1)
        self._uses, use = arrays.group(subject * (len(self._names) + 1) + name + 1)
        named_use = np.where(name >= 0, use, -1)
        self._directions = sent_directions(results, named_use, len(self._uses))
        self._scales = sent_scales(results, named_use, len(self._uses))
        self._seen = arrays.bounds(named_use, len(self._uses), usable_scores(results))

        # An evaluator's verdicts depend on its subject only through the direction that was sent there.
        # A corrected score also depends on the scale, so a use that has reviews gets a rule of its own.
        ways, reviewed = len(DIRECTIONS) + 1, arrays.present(results, columns.REVIEW)
        key = (name + 1) * ways + self._directions[use] + 1
        if reviewed.any():
            is_own = (arrays.tally(use, len(self._uses), reviewed) > 0)[use]
            key = np.where(is_own, (len(self._names) + 1) * ways + use, key)
            self._tangled = np.union1d(self._tangled, self._subjects[subject[reviewed]])
        variants, variant = arrays.group(key)
        uses, names = (_of_groups(variant, len(variants), each).tolist() for each in (use, name))
        self._rules: dict[str, Rule] = {
            str(at): self._rule(settings.get(self._names[own]), uses[at])
            for at, own in enumerate(names)
            if own >= 0
        }
        renamed = {"name": pa.array(variant, mask=name < 0).cast(_TEXT)}
        if len(self._wholes) > 1:
            cases, case = arrays.encode(results, "case_id")
            renamed["case_id"] = pa.array(whole * len(cases) + case, mask=case < 0).cast(_TEXT)
        added = renamed | {"whole": whole, "use": use, "own_name": name}
        kept = {each: results[each] for each in results.column_names}
        self._rows = rows = Rows(pa.table(kept | added), self._rules)
        self._cells = cells = Cells(rows)
        self._whole, self._use, self._name = (arrays.ints(rows.table, each, 0) for each in list(added)[-3:])

        # A trace counts under the version of its earliest result that has one, as a run does.
        self._versions, self._version = arrays.encode(rows.table, "version")
        self._unit_version = rows.earliest(self._version, rows.case, rows.units)
        self._unit_whole = _of_groups(rows.case, rows.units, self._whole)
        self._parts, self._unit_part = arrays.group(
            self._unit_whole * (len(self._versions) + 1) + self._unit_version + 1
        )
        self._part_whole = self._parts // (len(self._versions) + 1)
        self._part = self._unit_part[rows.case]

        # An *evaluation* is one evaluator in one whole.
        self._cell_name = _of_groups(cells.of_row, len(cells.name), self._name[cells.row])
        self._evaluations, self._cell_evaluation = arrays.group(
            self._unit_whole[cells.case] * len(self._names) + self._cell_name
        )
        shared_keys, shared = self._shared_crashes()
        self._keys, of_key = arrays.group(
            np.concatenate([self._unit_part[cells.case] * len(self._names) + self._cell_name, shared_keys])
        )
        self._cell_tally = of_key[: len(cells.name)]
        self._crashes = _sums(of_key, len(self._keys), np.concatenate([cells.crashes, shared]))
        self._tally = self._cell_tally[cells.of_row]  # Of each of `cells.row`.

    def _rule(self, settings: EvaluatorSettings | None, use: int) -> Rule:
        scale, seen = ((float(low[use]), float(high[use])) for low, high in (self._scales, self._seen))
        return rule_for(
            settings,
            direction=(*DIRECTIONS, None)[self._directions[use]],
            scale=scale if scale[0] < scale[1] else None,
            seen=seen if seen[0] <= seen[1] else None,
        )

    def _shared_crashes(self) -> tuple[Ints, Ints]:
        """As `cells.crashes_by_evaluator`: the tallies that get the cases that only ever crashed."""
        rows, names = self._rows, len(self._names)
        has_cell = np.bincount(self._cells.case, minlength=rows.units) > 0
        loose = _sums(self._unit_part, len(self._parts), rows.crashes * ~has_cell)
        whole, name = np.divmod(self._evaluations, max(names, 1))
        cases = arrays.tally(self._unit_whole, len(self._wholes), has_cell)
        usual = judges_most(np.bincount(self._cell_evaluation), cases[whole])
        parts = np.flatnonzero(loose)
        part, evaluation = arrays.matches(self._part_whole[parts], whole[usual])
        return parts[part] * names + name[usual][evaluation], loose[parts[part]]

    @lazy
    def _live(self) -> Flags:
        live: Flags = (self._rows.verdict != NO_VERDICT) & self._rows.survived
        return live

    def parts(self) -> pa.Table:
        rows, size = self._rows, len(self._parts)
        trial_part = self._unit_part[rows.trial_case]
        judged = arrays.tally(rows.trial, rows.trials, self._live) > 0
        return self._table(
            np.arange(size),
            {
                "task_errors": arrays.tally(trial_part, size, rows.trial_crashed),
                "live_trials": arrays.tally(trial_part, size, ~rows.trial_crashed),
                "live_passes": arrays.tally(self._part, size, self._live & (rows.verdict == PASS)),
                "live_verdicts": arrays.tally(self._part, size, self._live),
                "judged_trials": arrays.tally(trial_part, size, judged),
                "separable": self._separable(),
                "categories": self._categories(),
            },
        )

    def _categories(self) -> pa.Array:
        if "agent" not in self._rows.table.column_names:
            return pa.nulls(len(self._parts), _TEXT)
        texts, codes = arrays.encode(self._rows.table, "category")
        found = _commonest(texts, codes, self._part, len(self._parts), MAX_CATEGORIES)
        return pa.array([orjson.dumps(own) if own else None for own in found], _TEXT)

    def _separable(self) -> Flags:
        """False where one evaluator's results decide another's trial, verdict or version."""
        rows, cells = self._rows, self._cells
        guessed = rows.stated_trial < 0
        traced = arrays.present(rows.table, "trace_id")
        mixed = (cells.count(guessed & traced) > 0) & (cells.count(guessed & ~traced) > 0)
        tangled = (rows.crashes > 0) | (arrays.tally(cells.case, rows.units, mixed) > 0)
        tangled &= arrays.tally(rows.case, rows.units, guessed) > 0
        tangled &= np.bincount(rows.trial_case, minlength=rows.units) > 1
        tangled |= (rows.crashes > 0) & (np.bincount(self._part_whole) > 1)[self._unit_whole]
        tangled |= arrays.tally(rows.case, rows.units, self._version != self._unit_version[rows.case]) > 0
        subject = self._subjects[self._wholes[self._part_whole] // (len(self._agents) + 1)]
        tangled |= np.isin(subject, self._tangled)[self._unit_part]
        separable: Flags = arrays.tally(self._unit_part, len(self._parts), tangled) == 0
        return separable

    def tallies(self, descriptions: dict[str, Any]) -> pa.Table:
        rows, cells, size = self._rows, self._cells, len(self._keys)
        part, name = np.divmod(self._keys, max(len(self._names), 1))
        evaluation = np.searchsorted(self._evaluations, self._part_whole[part] * len(self._names) + name)
        has_verdict = arrays.tally(self._cell_evaluation, len(self._evaluations), cells.has_verdict) > 0
        judged = _sums(self._cell_tally, size, cells.passes + cells.fails)
        in_doubt, by_default = self._doubts()
        return self._table(
            part,
            descriptions
            | {
                "name": _texts(self._names, name),
                "results": np.bincount(self._tally, minlength=size),
                "task_errors": self._crashes,
                "passes": self._count(rows.verdict == PASS),
                "fails": self._count(rows.verdict == FAIL),
                "live_passes": self._count(self._live & (rows.verdict == PASS)),
                "live_verdicts": self._count(self._live),
                "judged_trials": judged,
                "passed_trials": _sums(self._cell_tally, size, cells.passes),
                "trials": judged + self._crashes * has_verdict[evaluation],
                "direction_in_doubt": in_doubt[evaluation],
                "pass_rate_in_doubt": (in_doubt & by_default)[evaluation],
            },
        )

    def descriptions(self, spans: pa.Table) -> dict[str, Any]:
        """The columns of each tally that no setting changes."""
        rows, own, size = self._rows, self._cells.row, len(self._keys)
        part, name = np.divmod(self._keys, max(len(self._names), 1))
        subject = self._wholes[self._part_whole[part]] // (len(self._agents) + 1)
        use = np.searchsorted(self._uses, subject * (len(self._names) + 1) + name + 1)
        last_ns = np.zeros(size, dtype=np.int64)
        np.maximum.at(last_ns, self._tally, rows.time_ns[own])
        labels, label = arrays.encode(rows.table, "label")
        label = np.where(arrays.present(rows.table, "error"), -1, label)
        corrected = np.zeros(len(label), dtype=np.bool_)
        if reviews := rows.reviews:
            corrected[reviews.row] = reviews.outcome == CORRECTED
        numbers = {
            "mean": arrays.exact_means(self._tally, size, rows.score[own]),
            "scale_min": self._scales[0][use],
            "scale_max": self._scales[1][use],
            "lowest": self._seen[0][use],
            "highest": self._seen[1][use],
        }
        return {column: pa.array(values, from_pandas=True) for column, values in numbers.items()} | {
            "last_ns": last_ns,
            "errors": self._count(rows.errored),
            "scored": self._count(~np.isnan(rows.score)),
            "corrected": self._count(corrected),
            "labelled": self._count(label >= 0),
            "labels": self._most_common(labels, label, counted=True),
            "implementations": self._most_common(*arrays.encode(rows.table, "evaluator")),
            "span_types": self._most_common(*_span_types(rows.table, spans)),
            "direction": _texts(list(DIRECTIONS), self._directions[use]),
        }

    def _doubts(self) -> tuple[Flags, Flags]:
        """For each evaluation, whether its direction is in doubt, and if a verdict rests on a default."""
        rows, own, size = self._rows, self._cells.row, len(self._evaluations)
        evaluation = self._cell_evaluation[self._cells.of_row]
        variant = _of_groups(evaluation, size, rows.name[own])
        rules = [self._rules[each] for each in rows.names]
        names = [self._names[at] for at in _of_groups(rows.name[own], len(rules), self._name[own]).tolist()]
        unsure = np.array([*map(doubts.answers_in_doubt, names, rules)], np.bool_)[variant]
        if unsure.any():
            unsure &= arrays.tally(evaluation, size, rows.yes_or_no[own]) > 0
        assumed = np.array([rule.direction_assumed for rule in rules], np.bool_)[variant]
        scores = np.where(assumed[evaluation], rows.judge_score[own], np.nan)
        stated = np.where(rows.stated, rows.judge_verdict, NO_VERDICT)[own]
        by_scores = doubts.directions_in_doubt(names, variant, evaluation, scores, stated)
        bare = (rows.judge_verdict != NO_VERDICT) & ~rows.stated
        return unsure | by_scores, unsure | (arrays.tally(evaluation, size, bare[own]) > 0)

    def _count(self, rows: Flags) -> Ints:
        return arrays.tally(self._tally, len(self._keys), rows[self._cells.row])

    def _most_common(self, texts: list[str], codes: Ints, *, counted: bool = False) -> pa.Array:
        """As JSON for each tally: a list of texts, or an object with their counts."""
        if not texts:
            return pa.nulls(len(self._keys), _TEXT)
        found = _commonest(texts, codes[self._cells.row], self._tally, len(self._keys), _MAX_TEXTS)
        return pa.array(
            [orjson.dumps(own if counted else sorted(own)) if own else None for own in found], _TEXT
        )

    def _table(self, part: Ints, values: dict[str, Any]) -> pa.Table:
        subject, agent = np.divmod(self._wholes[self._part_whole], len(self._agents) + 1)
        first_ns = np.full(len(self._parts), np.iinfo(np.int64).max)
        np.minimum.at(first_ns, self._part, self._rows.time_ns)
        keys = {
            "first_ns": first_ns[part],
            "subject": self._subjects[subject[part]],
            "part": part - np.searchsorted(subject, subject[part]),
            "agent": _texts(self._agents, agent[part] - 1),
            "version": _texts(self._versions, self._parts[part] % (len(self._versions) + 1) - 1),
        }
        return columns.complete(pa.table(keys | values), TALLIES)


def _commonest(texts: list[str], codes: Ints, groups: Ints, size: int, most: int) -> list[dict[str, int]]:
    """Each group's texts with their counts, the most common first."""
    pairs, counts = np.unique((groups * len(texts) + codes)[codes >= 0], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    found: list[dict[str, int]] = [{} for _ in range(size)]
    for pair, count in zip(pairs[order].tolist(), counts[order].tolist(), strict=True):
        if len(own := found[pair // len(texts)]) < most:
            own[texts[pair % len(texts)][:256]] = count
    return found


def _with_trial_verdicts(results: pa.Table) -> tuple[pa.Table, Ints]:
    """Applied within each subject, as two may judge one span. Also gives the subjects that had any."""
    has_one = pc.equal(results["evaluator"], WHOLE_TRIAL)
    subjects = np.unique(arrays.ints(results.select(["subject"]).filter(has_one), "subject", 0))
    results = results.append_column("judged_span_id", results["span_id"])
    if len(subjects):
        apart = pc.binary_join_element_wise(results["subject"].cast(_TEXT), results["span_id"], "/")
        results = with_trial_verdicts_applied(results.drop_columns("span_id").append_column("span_id", apart))
    return results, subjects


def _span_types(results: pa.Table, spans: pa.Table) -> tuple[list[str], Ints]:
    """The operation of the span that each result scores."""
    if not spans.num_rows:
        return [], np.full(results.num_rows, -1)
    operations, operation = arrays.encode(spans, "operation")
    judged = pc.binary_join_element_wise(results["trace_id"], results["judged_span_id"], "")
    stored = pc.binary_join_element_wise(spans["trace_id"], spans["span_id"], "")
    return operations, arrays.pick(operation, pc.index_in(judged, stored).fill_null(-1).to_numpy())


def _of_groups(groups: Ints, size: int, values: Ints) -> Ints:
    """Each group's value, where its members all have the same."""
    found = np.zeros(size, dtype=np.int64)
    found[groups] = values
    return found


def _sums(groups: Ints, size: int, values: Ints) -> Ints:
    return np.bincount(groups, values, size).astype(np.int64)


def _texts(texts: list[str], codes: Ints) -> pa.Array:
    return pa.array(texts, _TEXT).take(pa.array(codes, mask=codes < 0))
