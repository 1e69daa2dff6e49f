"""Recognise a results file, and hand it to its reader."""

from signaldb_core.errors import BadData
from signaldb_core.files import harnesses
from signaldb_core.files.content import Content
from signaldb_core.files.options import (
    EXPORT_MARK,
    FORMATS,
    HARNESS_FORMATS,
    LOCAL_LIMITS,
    FileLimits,
    ReadOptions,
)
from signaldb_core.files.problems import refusal
from signaldb_core.files.tables import delimited, jsonl, spreadsheet, totals, wide, workbook
from signaldb_core.files.tables.headings import layout_of
from signaldb_core.files.tables.systems import keep_one_system
from signaldb_core.files.tables.table import ResultsFile, check, listed

# These would otherwise be blamed on their encoding.
_NOT_READ = {
    b"\x1f\x8b\x08": "compressed with gzip: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard: unpack it first",
    b"PAR1\x15": "Parquet: save it as CSV or JSONL first",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file: save it as CSV, or as .xlsx with no password",
}


def read_results(
    data: bytes,
    options: ReadOptions | None = None,
    *,
    hint: str | None = None,
    limits: FileLimits = LOCAL_LIMITS,
) -> ResultsFile:
    """Read and check a whole file. `hint` is the table format that its name or content type suggests.

    Raises:
        BadData: With a `Problem` for each of the first 100 faults.
    """
    content = Content(data, options or ReadOptions(), limits)
    return read_as(recognise(content, hint) or ("jsonl" if content.starts_with(b"{") else "csv"), content)


def recognise(content: Content, hint: str | None) -> str | None:
    """The format that the user named, else the one that the content shows, else the hint."""
    for mark, what in _NOT_READ.items():
        if content.data.startswith(mark):
            raise refusal(f"it is {what}")
    if content.options.format:
        return content.options.format
    if content.is_zip:
        return "xlsx" if workbook.is_workbook(content) else "inspect"
    if content.starts_with(b"<?xml", b"<testsuite", b"<!"):
        return "junit"
    if first := content.first_object:
        is_table = content.records or hint or _is_from_ragas(content)
        return harnesses.writer_of(first) or ("jsonl" if is_table else None)
    if not content.starts_with(b"{", b"["):
        return hint or ("csv" if _is_from_ragas(content) else None)
    try:
        document = content.document
    except BadData:
        if hint:
            return hint  # Its reader lists every bad line.
        raise
    if harness := harnesses.writer_of(document) or hint:
        return harness
    raise refusal(
        f"this JSON is in no format that we know ({', '.join(FORMATS)}); in jsonl, each line is one object"
    )


def _is_from_ragas(content: Content) -> bool:
    if content.first_object:
        return layout_of(list(content.first_object), content.options, key=str).is_ragas
    try:
        return delimited.find_header(content.text, content.options).is_ragas
    except BadData:
        return False


def read_as(format: str, content: Content) -> ResultsFile:
    options = content.options
    if options.instance_ids and format != "swe-bench":
        raise BadData(f"instance ids apply to SWE-bench's files, and this file's format is {format}")
    if format not in HARNESS_FORMATS:
        return _read_table(format, content)
    if options.case_column or options.score_columns:
        raise BadData(
            f"case and score columns apply to csv and jsonl or xlsx, and this file's format is {format}"
        )
    return harnesses.read(format, content)


def _read_table(format: str, content: Content) -> ResultsFile:
    options, limits = content.options, content.limits
    if format == "ragas":
        format = "xlsx" if content.is_zip else "jsonl" if content.first_object else "csv"
    if format == "xlsx":
        cells = workbook.read_cells(content)
    elif format == "csv":
        cells = delimited.read_cells(content.text, options, limits)
    else:
        cells = jsonl.read_cells(content.json_lines, content.first_object, options, limits)
    if format != "xlsx":
        keep_one_system(cells, options.system)
    if is_wide := bool(options.score_columns or cells.is_ragas):
        wide.choose_scores(cells)
    if format != "jsonl":
        spreadsheet.respell_numbers(cells)
    if is_wide:
        cells, format = wide.lengthen(cells, limits), format if options.score_columns else "ragas"
    else:
        if options.case_column and "case_id" in cells.columns:
            cells.columns["case_id"] = wide.fitted_case_ids(listed(cells.columns["case_id"]))
        if EXPORT_MARK not in cells.columns:
            spreadsheet.respell_names(cells)
            if format != "jsonl":
                totals.leave_out_of_long(cells)
    return check(cells, format, limits)
