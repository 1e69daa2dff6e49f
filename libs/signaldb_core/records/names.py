"""When two spellings are the same case id, category or label."""

import string
import unicodedata
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

# What a model puts around a one-word answer. Signs are not among them: `A-` is not `A`.
_AROUND = string.whitespace + "\"'`*_“”‘’«»()[]"
_AFTER = _AROUND + ".!,;:。"


def composed(text: str) -> str:
    """One form for the ways in which Unicode can write an accent."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """The same for names that differ only in case, Unicode form or the spaces around them."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def bare_label(label: str) -> str:
    """`Fail.` and `**FAIL**` are `fail`."""
    return folded(label).lstrip(_AROUND).rstrip(_AFTER)


def with_composed_ids(results: pa.Table) -> pa.Table:
    if "case_id" not in results.column_names or results["case_id"].null_count == results.num_rows:
        return results
    is_ascii = pc.all(pc.string_is_ascii(results["case_id"])).as_py()
    return results if is_ascii else with_case_ids(results, composed)


def with_case_ids(results: pa.Table, rename: Callable[[str], str]) -> pa.Table:
    ids = pc.dictionary_encode(results["case_id"].combine_chunks())
    renamed = pa.array(map(rename, ids.dictionary.to_pylist()), pa.string()).take(ids.indices)
    return results.set_column(results.column_names.index("case_id"), "case_id", renamed)
