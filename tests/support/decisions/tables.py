"""A run as a table: with a row for each result, or a column for each evaluator."""

import csv
import io

from support.decisions.runs import CRASH, JUDGE_ERROR, LATENCY_MS, TOKENS_IN, TOKENS_OUT
from support.files import jsonl, xlsx


def _about(trial):
    about = {"case_id": trial.case, "trial": trial.number, "input": trial.question}
    if trial.crashed:
        return about | {"task_error": CRASH}
    usage = {"latency_ms": LATENCY_MS, "tokens_in": TOKENS_IN, "tokens_out": TOKENS_OUT}
    return about | usage | {"cost_usd": trial.cost, "output": trial.answer}


def _results(run):
    for trial in run.trials:
        if trial.crashed:
            yield _about(trial)
        for name, score in trial.scores.items():
            yield _about(trial) | {
                "name": name,
                "score": score,
                "error": JUDGE_ERROR if score is None else None,
            }


def _lines(rows):
    rows = list(rows)
    header = list(dict.fromkeys(key for row in rows for key in row))
    return [header, *([row.get(key) for key in header] for row in rows)]


def _csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(_lines(rows))
    return text.getvalue().encode()


def long_csv(run):
    return _csv(_results(run))


def long_jsonl(run):
    return jsonl(*_results(run))


def workbook(run):
    return xlsx(*_lines(_results(run)))


def wide_csv(run):
    """The sheet keeps its columns, so whatever has no score leaves an empty cell."""
    return _csv(_about(trial) | {"correct": None, "tone": None} | trial.scores for trial in run.trials)


def ragas_csv(run):
    """As `to_pandas().to_csv()` writes it. A metric that raised is NaN, which is an empty cell."""
    metrics = {"correct": "answer_correctness", "tone": "faithfulness"}
    return _csv(
        {
            "user_input": trial.question,
            "retrieved_contexts": "['Returns take 30 days.']",
            "response": trial.answer,
            "reference": "Done",
            **{metrics[name]: score for name, score in trial.scores.items()},
        }
        for trial in run.trials
    )
