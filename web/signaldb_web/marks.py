"""The two marks that a list draws hundreds of times, which is too often for a template's macro."""

from functools import cache

from markupsafe import Markup

from signaldb_core.models.comparison import Cell
from signaldb_core.present.moves import NO_DIRECTION, cell_remark, cell_score, only_crashed

_SHAPES_AND_TONES = {
    "pass": ("pass", "good"),
    "fail": ("fail", "bad"),
    "failing": ("fail", "bad"),
    "worse": ("worse", "bad"),
    "better": ("better", "good"),
    "error": ("warn", "warn"),
    "unjudged": ("warn", "warn"),
    "crashed": ("fail", "bad"),
    NO_DIRECTION: ("ask", "warn"),
    None: ("none", "faint"),
}


@cache
def mark(kind: str | None) -> Markup:
    """A verdict or a change, by shape and name as well as by colour."""
    shape, tone = _SHAPES_AND_TONES[kind]
    svg = Markup('<svg class="icon {}" role="img" aria-label="{}"><use href="#i-{}"/></svg>')
    return svg.format(tone, kind or "no verdict", shape)


def cell(found: Cell | None) -> Markup:
    if found is None:
        return Markup('<span class="faint">no result</span>')
    kind = "crashed" if only_crashed(found) else found.verdict or ("error" if found.errors else None)
    shown = Markup('<span class="cell">%s%s</span>') % (mark(kind), cell_score(found) or kind or "no verdict")
    remark, tone = cell_remark(found), "hint warn" if found.errors or found.task_errors else "hint"
    remark = ", ".join(filter(None, (remark, None if found.review == "confirmed" else found.review)))
    return shown + Markup(' <span class="%s">(%s)</span>') % (tone, remark) if remark else shown
