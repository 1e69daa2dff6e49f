"""How a results file is to be read. Quick to import, for commands that only list their flags."""

import codecs
from dataclasses import dataclass
from pathlib import PurePath

from signaldb_core.errors import BadData

MIB = 1 << 20
MAX_FILE_BYTES = 32 * MIB
MAX_COLUMNS = 16_384  # Of a table, and the keys of a line of JSONL.
MAX_SCORE_COLUMNS = 1000
MAX_INSTANCE_IDS = 100_000
# Marks the rows of an export, and gives the version of that format.
EXPORT_MARK, EXPORT_VERSION = "signaldb_export", 1

TABLE_FORMATS = ("csv", "jsonl")
HARNESS_FORMATS = (
    *("inspect", "promptfoo", "junit", "beetle", "evalbeacon", "pydantic-evals", "strands"),
    *("deepeval", "lm-eval", "swe-bench"),
)
# Ragas's results are a table, which may be saved in any of the formats before it.
FORMATS = (*TABLE_FORMATS, "xlsx", "ragas", *HARNESS_FORMATS)

MEDIA_TYPES = {
    "csv": ("text/csv", "text/tab-separated-values", "text/plain"),
    "jsonl": ("application/x-ndjson", "application/jsonl", "application/x-jsonlines"),
    "xlsx": ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",),
}

_EXTENSIONS = {".csv": "csv", ".tsv": "csv", ".txt": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
# Python offers these as codecs, but no file is saved in them, and punycode takes quadratic time.
_NOT_CHARSETS = {"idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}


@dataclass(frozen=True, slots=True, kw_only=True)
class FileLimits:
    """How much a file may hold. A server allows less than a local command."""

    rows: int
    # What an archive may inflate to, and how much text the results may hold.
    inflated_bytes: int
    text_bytes: int
    json_values: int | None = None  # In what is parsed at once: a document, a line or an archive's member.


UPLOAD_LIMITS = FileLimits(
    rows=100_000, inflated_bytes=128 * MIB, text_bytes=128 * MIB, json_values=2_000_000
)
LOCAL_LIMITS = FileLimits(rows=10_000_000, inflated_bytes=64 * 1024 * MIB, text_bytes=2000 * MIB)


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    """What a user may say about a file. The API, the CLI and MCP all take these."""

    format: str | None = None
    encoding: str | None = None
    case_column: str | None = None
    score_columns: tuple[str, ...] = ()
    system: str | None = None
    instance_ids: tuple[str, ...] = ()  # All of a SWE-bench run's instances, which its file may not list.

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise BadData(f"unknown format {self.format[:40]!r}: choose from {', '.join(FORMATS)}")
        if self.encoding is not None and not _is_charset(self.encoding):
            raise BadData(f"unknown encoding {self.encoding[:40]!r}: give one like utf-8, utf-16 or cp1252")
        if len(self.score_columns) > MAX_SCORE_COLUMNS:
            raise BadData(f"at most {MAX_SCORE_COLUMNS:,} score columns can be read")
        if len(self.instance_ids) > MAX_INSTANCE_IDS:
            raise BadData(f"at most {MAX_INSTANCE_IDS:,} instance ids can be given")


def _is_charset(name: str) -> bool:
    try:
        "a".encode(name)  # Refuses codecs such as zlib, which are not for text.
    except (LookupError, ValueError):
        return False
    return codecs.lookup(name).name not in _NOT_CHARSETS


def format_of_name(file_name: str) -> str | None:
    """The table format that a name suggests. Pass it as `hint`: a harness's JSONL is not ours."""
    return _EXTENSIONS.get(PurePath(file_name).suffix.lower())
