"""How alike two texts are: by their words, or by an embedder's vectors."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_harness.evaluators import base
from signaldb_harness.evaluators.checks import TextCheck
from signaldb_harness.execution.event_loop import settled
from signaldb_harness.models.pacing import pacer_for
from signaldb_harness.values import Score

Embedder = Callable[[str], Sequence[float]]

DEFAULT_SIMILARITY = 0.6

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character counts.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# `\w` leaves out the vowel signs of Indic scripts, which would cut their words apart.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")


def words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def similarity(first: str, second: str, embedder: Embedder | None = None) -> float:
    """The cosine, from 0 to 1."""
    if first.strip() == second.strip():
        return 1.0
    if not first.strip() or not second.strip():
        return 0.0
    if embedder is None:
        left, right = words(first), words(second)
        product: float = sum(count * right[word] for word, count in left.items())
        lengths = math.hypot(*left.values()) * math.hypot(*right.values())
    else:
        one, other = _vector(embedder, first), _vector(embedder, second)
        lengths = math.hypot(*one) * math.hypot(*other)
        if len(one) != len(other) or not 0 < lengths < math.inf:
            raise BadData("the embedder must give finite vectors of one length that are not all zeros")
        product = math.fsum(a * b for a, b in zip(one, other, strict=True))
    # Rounded, so that a limit is met exactly.
    return min(max(round(product / lengths, 12), 0.0), 1.0) if lengths else 0.0


def _vector(embedder: Embedder, text: str) -> list[float]:
    pacer = pacer_for(type(embedder).__qualname__, str(getattr(embedder, "__qualname__", "")))
    return list(map(float, pacer.call(lambda: settled(embedder(text)))))


class Similar(TextCheck):
    """The output is at least `min` alike to `text`, by default the case's reference."""

    name = "similar_to"

    def __init__(
        self,
        text: str | None = None,
        *,
        min: float = DEFAULT_SIMILARITY,
        embedder: Embedder | None = None,
        name: str | None = None,
    ) -> None:
        if not base.is_number(min) or not 0 < min <= 1:
            raise BadData("`min` of similar_to must be a number above 0, and at most 1")
        self._text = None if text is None else base.text(text, self.name)
        self._min, self._embedder = min, embedder
        super().__init__(name)
        self.version = f"{self.version}+{'embedder' if embedder else 'words'}"

    def accept(self, case: Case) -> None:
        if self._text is None and not (isinstance(case.reference, str) and case.reference.strip()):
            raise BadData(f"{self.name} needs a text to compare with, in `expected` or `reference`")

    def evaluate_text(self, case: Case, answer: str) -> Score:
        value = similarity(answer, self._text or case.reference, self._embedder)
        why = None if value >= self._min else f"Similarity {value:.3g} is below {self._min:g}"
        return Score(value, passed=why is None, explanation=why)
