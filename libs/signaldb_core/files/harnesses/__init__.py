"""One reader for each harness's files. Each gives `Trial`s, which are checked like any table's rows."""

from signaldb_core.errors import BadData
from signaldb_core.files.content import Content
from signaldb_core.files.harnesses import (
    beetle,
    deepeval,
    evalbeacon,
    lm_eval,
    pydantic_evals,
    strands,
    swe_bench,
)
from signaldb_core.files.harnesses.inspect import reader as inspect
from signaldb_core.files.harnesses.junit import reader as junit
from signaldb_core.files.harnesses.promptfoo import reader as promptfoo
from signaldb_core.files.harnesses.trials import to_results
from signaldb_core.files.tables.table import ResultsFile

_READERS = {
    "inspect": inspect.read,
    "promptfoo": promptfoo.read,
    "junit": junit.read,
    "beetle": beetle.read,
    "evalbeacon": evalbeacon.read,
    "pydantic-evals": pydantic_evals.read,
    "strands": strands.read,
    "deepeval": deepeval.read,
    "lm-eval": lm_eval.read,
    "swe-bench": swe_bench.read,
}
_HOLD_SYSTEMS = ("promptfoo", "evalbeacon")

# The keys that give away a harness's document, or one line of its JSONL.
_SIGNATURES = (
    ("inspect", {"version", "status", "eval"}),
    ("promptfoo", {"evalId", "results"}),
    ("promptfoo", {"results", "config", "shareableUrl"}),
    ("promptfoo", promptfoo.ROW_KEYS),
    ("beetle", {"schema_version", "manifest", "results"}),
    ("beetle", beetle.ROW_KEYS),
    ("evalbeacon", {"schema_version", "dataset_version", "results"}),
    ("evalbeacon", {"schema_version", "baseline", "candidate", "gate"}),
    ("pydantic-evals", {"name", "cases", "failures"}),
    ("strands", {"scores", "cases", "test_passes"}),
    ("deepeval", {"testRunData"}),
    ("deepeval", {"testRunLink"}),
    ("deepeval", {"testCases"}),
    ("lm-eval", {"doc_id", "filter", "metrics"}),
    ("lm-eval", {"doc_id", "doc", "filtered_resps"}),
    ("lm-eval", lm_eval.SUMMARY_KEYS),
    ("swe-bench", {"resolved_ids", "unresolved_ids"}),
    ("swe-bench", {"resolved", "no_generation"}),
    ("swe-bench", {"resolved", "no_logs"}),
    ("swe-bench", {"resolved", "instance_ids"}),
)


def writer_of(document: object) -> str | None:
    # Our own rows may carry any other keys.
    if not isinstance(document, dict) or {"case_id", "name"} <= document.keys():
        return None
    return next((format for format, keys in _SIGNATURES if keys <= document.keys()), None)


def read(format: str, content: Content) -> ResultsFile:
    if content.options.system is not None and format not in _HOLD_SYSTEMS:
        raise BadData(f"this {format} file holds one system, so there is none to choose")
    return to_results(_READERS[format](content), format, content.limits)
