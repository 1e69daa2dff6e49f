"""Results files: our own CSV and JSONL, and what other harnesses write."""

from typing import TYPE_CHECKING

from signaldb_core.files.options import FORMATS, MAX_FILE_BYTES, ReadOptions, format_of_name

if TYPE_CHECKING:
    from signaldb_core.files.reading import read_results
    from signaldb_core.files.tables.table import ResultsFile

__all__ = ["FORMATS", "MAX_FILE_BYTES", "ReadOptions", "ResultsFile", "format_of_name", "read_results"]


def __getattr__(name: str) -> object:
    # The readers import Arrow, which `--help` should not wait for.
    if name not in __all__:
        raise AttributeError(name)
    from signaldb_core.files import reading

    return getattr(reading, name)
