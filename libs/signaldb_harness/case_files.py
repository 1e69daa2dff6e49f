"""Cases from a file, or from an eval set on a server."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData, Forbidden, Problem
from signaldb_core.files import json_text
from signaldb_core.files.content import Content
from signaldb_core.files.options import LOCAL_LIMITS, ReadOptions
from signaldb_core.files.problems import quoted
from signaldb_core.models.eval_sets import EvalSet
from signaldb_harness.cases import CaseOrigin, Cases, repeated_ids

if TYPE_CHECKING:
    from signaldb_client import Client

MAX_FILE_BYTES = 1 << 30

_FIELDS = tuple(field.name for field in dataclasses.fields(Case))
_SET_FIELDS = {field.alias or name for name, field in EvalSet.model_fields.items()}
_TOKENS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[^\s"]')

Row = tuple[int, dict[str, Any] | Problem]


def load_cases(file: str | os.PathLike[str], *, encoding: str | None = None) -> Cases:
    """Read JSONL, or a `.json` file that holds a list of cases or an object with `cases`.

    Raises:
        BadData: With the line and cause of each fault.
    """
    path, origin = Path(file), CaseOrigin(os.fspath(file))
    about: dict[str, Any] = {}
    text = read_text(path, encoding)
    if path.suffix.lower() == ".json" or re.match(rb"\s*\[", text):
        about, rows = _document(text, origin)
    else:
        rows = json_text.objects(text, LOCAL_LIMITS)
    found, lines, problems = [], [], []
    for line, row in rows:
        try:
            if isinstance(row, Problem):
                raise BadData(row.reason)
            found.append(_case(row))
            lines.append(line)
        except BadData as error:
            problems.append(Problem(row=line, reason=str(error)))
    name = re.sub(r"[^a-z0-9._-]+", "-", str(about.get("name") or path.stem).lower()).strip("._-")[:128]
    cases = Cases(found, name=name or "cases", agent=str(about.get("agent") or "") or None)
    cases._origin = CaseOrigin(origin.file, lines)
    if problems := sorted([*problems, *repeated_ids(cases)], key=lambda problem: problem.row or 0):
        raise origin.refusal(problems)
    if not found:
        raise origin.refusal([Problem(reason="it holds no case")])
    return cases


def stored_cases(client: "Client", name: str, *, version: str | None = None) -> Cases:
    """An eval set from the server: by default its current version."""
    stored = client.eval_set(name, version=version)
    if any(case.reference_hidden for case in stored.cases):
        raise Forbidden(
            f"the eval set {name} hides its references and checks from this key, so nothing could judge its"
            " cases: run it with a key that has the scope evals:write"
        )
    # The name is the caller's, not the server's, since it names the results file.
    cases = Cases((case.as_case() for case in stored.cases), name=name, agent=stored.agent)
    cases._version = stored.version
    return cases


def read_text(path: Path, encoding: str | None) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadData(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB")
    try:
        return Content(path.read_bytes(), ReadOptions(encoding=encoding), LOCAL_LIMITS).text
    except BadData as error:
        raise BadData(f"{path}: {error}") from None


def _case(row: dict[str, Any]) -> Case:
    if row.get("reference_hidden"):
        raise BadData(
            "this case was exported without its reference and checks, which its set hides:"
            " export it with a key that has the scope evals:write"
        )
    if unknown := [name for name in row if name not in _FIELDS]:
        raise BadData(f"unknown field {quoted(unknown[0])}: a case has only {', '.join(_FIELDS)}")
    fields = {name: value for name, value in row.items() if value is not None}
    if "input" not in fields:
        raise BadData("`input` is required")
    return Case(**json_text.shallow(fields))


def _document(text: bytes, origin: CaseOrigin) -> tuple[dict[str, Any], Iterator[Row]]:
    try:
        document = json_text.parse(text)
    except json_text.BadJson as error:
        hint = "; name a file with one case on each line .jsonl" if "Extra data" in str(error) else ""
        raise origin.refusal([Problem(row=error.line, reason=f"{error}{hint}")]) from None
    about = document if isinstance(document, dict) else {"cases": document}
    if not isinstance(about.get("cases"), list):
        raise origin.refusal([Problem(reason="it must be a list of cases, or an object with `cases`")])
    if unknown := [name for name in about if name not in _SET_FIELDS]:
        reason = f"unknown field {quoted(unknown[0])}: a set has name, agent, description and cases"
        raise origin.refusal([Problem(reason=reason)])
    rows = zip(_item_lines(text, 2 if about is document else 1), about["cases"], strict=False)
    return about, (
        (line, row if isinstance(row, dict) else Problem(reason="not a JSON object")) for line, row in rows
    )


def _item_lines(text: bytes, depth_of_list: int) -> list[int]:
    """The line that each case starts on in valid JSON, which the parser does not say."""
    lines: list[int] = []
    depth, line, counted = 0, 1, 0
    is_cases, item_is_next = depth_of_list == 1, False
    for token in _TOKENS.finditer(text):
        mark = token[0]
        if item_is_next and mark != b"]":
            line, counted = line + text.count(b"\n", counted, token.start()), token.start()
            lines.append(line)
        depth += (mark in b"[{") - (mark in b"]}")
        if depth == 1 < depth_of_list and mark.startswith(b'"'):
            is_cases = json_text.parse(mark) == "cases"
        item_is_next = is_cases and depth == depth_of_list and mark in b"[,"
        if item_is_next and mark == b"[":
            lines.clear()  # Of a key that is given twice, the parser keeps the last.
    return lines
