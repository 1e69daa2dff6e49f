"""Recognise a results file, and hand it to its reader."""

from signaldb_core.errors import BadData
from signaldb_core.files import delimited, harnesses, jsonl, wide
from signaldb_core.files.content import Content
from signaldb_core.files.options import FORMATS, LOCAL_LIMITS, TABLE_FORMATS, Limits, ReadOptions
from signaldb_core.files.problems import refusal
from signaldb_core.files.table import ResultsFile, check

# These would otherwise be blamed on their encoding.
_NOT_READ = {
    b"\x1f\x8b\x08": "compressed with gzip: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard: unpack it first",
    b"PAR1\x15": "Parquet: save it as CSV or JSONL first",
    b"\xd0\xcf\x11\xe0": "an Office document: save it as CSV first",
}


def read_results(
    data: bytes, options: ReadOptions | None = None, *, hint: str | None = None, limits: Limits = LOCAL_LIMITS
) -> ResultsFile:
    """Read and check a whole file. `hint` is the table format that its name or content type suggests.

    Raises:
        BadData: With a `Problem` for each of the first 100 faults.
    """
    content = Content(data, options or ReadOptions(), limits)
    return read_as(recognise(content, hint) or ("jsonl" if content.starts_with(b"{") else "csv"), content)


def recognise(content: Content, hint: str | None) -> str | None:
    """The format that the user named, else the harness that wrote the file, else the hint."""
    for mark, what in _NOT_READ.items():
        if content.data.startswith(mark):
            raise refusal(f"it is {what}")
    if content.options.format:
        return content.options.format
    if content.is_zip:
        return "inspect"
    if content.starts_with(b"<?xml", b"<testsuite", b"<!"):
        return "junit"
    if content.first_object:
        return harnesses.writer_of(content.first_object) or ("jsonl" if content.records else hint)
    if not content.starts_with(b"{", b"["):
        return hint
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


def read_as(format: str, content: Content) -> ResultsFile:
    options, limits = content.options, content.limits
    if format not in TABLE_FORMATS:
        if options.case_column or options.score_columns:
            raise BadData(
                f"case and score columns apply to csv and jsonl, and this file's format is {format}"
            )
        return harnesses.read(format, content)
    if options.system is not None:
        raise BadData(f"a {format} file holds one system, so there is none to choose")
    if format == "csv":
        cells = delimited.read_cells(content.text, options, limits)
    else:
        cells = jsonl.read_cells(content.json_lines, content.first_object, options, limits)
    return check(wide.lengthen(cells, options, limits) if options.score_columns else cells, format, limits)
