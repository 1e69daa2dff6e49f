"""Which words of an answer are new, and which are gone."""

import re
from itertools import groupby

from signaldb_core.traces.trajectory import align

# Aligning takes time and memory by the square of the length.
MAX_WORDS = 3000

# A number, word or sign, with the space after it. Chinese and Japanese have no spaces, so go by character.
_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_CJK}]\s*|\$?\d+(?:[.,:]\d+)+\s*|[^\s{_CJK}.,;:!?\"()\[\]{{}}]+\s*|\S\s*|\s+")

Piece = tuple[bool, str]  # Whether it changed, and its text.


def word_diff(before: str, after: str) -> tuple[list[Piece], list[Piece]] | None:
    """Each text in pieces that join up to it again. None if either is too long."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    if max(len(old), len(new)) > MAX_WORDS:
        return None
    edits = [edit for edit, _ in align([word.strip() for word in old], [word.strip() for word in new])]
    return (
        _pieces(old, [edit != "same" for edit in edits if edit != "added"]),
        _pieces(new, [edit != "same" for edit in edits if edit != "removed"]),
    )


def _pieces(words: list[str], changed: list[bool]) -> list[Piece]:
    pieces = []
    for is_changed, run in groupby(zip(changed, words, strict=True), key=lambda each: each[0]):
        text = "".join(word for _, word in run)
        marked = text.rstrip() if is_changed else text
        pieces += [(is_changed, marked), (False, text[len(marked) :])]
    return [piece for piece in pieces if piece[1]]
