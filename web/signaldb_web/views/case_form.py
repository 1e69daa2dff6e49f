"""A case as the fields of a form, and back."""

import json
from typing import Any

from signaldb_core.errors import BadData
from signaldb_core.files import json_text
from signaldb_core.files.eval_sets import checked
from signaldb_core.models.eval_sets import EvalCase
from signaldb_web.page_request import PageRequest

# Each of these is text, unless the box beside it says that it is JSON.
_EITHER = ("input", "reference")
_JSON, _LINES = ("expected", "metadata"), ("expected_tools", "tags")
_FIELDS = (*_EITHER, *_JSON, *_LINES, "category")


def form_of(case: EvalCase | None) -> dict[str, str]:
    form = dict.fromkeys((*_FIELDS, *(f"{name}_is_json" for name in _EITHER)), "")
    for name, value in case.model_dump(include=set(_FIELDS), exclude_none=True).items() if case else ():
        if name in _LINES:
            form[name] = "\n".join(value)
        elif isinstance(value, str) and name not in _JSON:
            form[name] = value
        else:
            form[name], form[f"{name}_is_json"] = json.dumps(value, ensure_ascii=False, indent=2), "on"
    return form


def case_of(page: PageRequest, old: EvalCase | None) -> EvalCase:
    """A field that was not touched keeps its value, which a browser may not give back exactly."""
    shown = form_of(old)
    fields = old.model_dump() if old else {"id": page.form.get("id", "").strip() or None}
    for name in _FIELDS:
        text = _with_newlines(page.form.get(name, ""))
        is_json = name in _JSON or bool(page.form.get(f"{name}_is_json"))
        was_json = name in _JSON or bool(shown.get(f"{name}_is_json"))
        if old is None or (text, is_json) != (_with_newlines(shown[name]), was_json):
            fields[name] = field_value(name, text, is_json)
    return checked(EvalCase, {name: value for name, value in fields.items() if value is not None})


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def field_value(name: str, text: str, is_json: bool) -> Any:
    if not text.strip():
        return None
    if name in _LINES:
        return [line.strip() for line in text.split("\n") if line.strip()]
    if not is_json:
        return text.strip() if name == "category" else text
    try:
        return json_text.parse(text.encode())
    except json_text.BadJson as error:
        raise BadData(f"`{name}`, line {error.line or 1}: {error}") from None
