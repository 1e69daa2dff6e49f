"""Fits an answer into a model's context: fewer items first, then shorter texts, then shorter inner lists."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, Field
from pydantic_core import to_json

from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.models.base import Answer, Omittable

DEFAULT_BYTES = 20_000
MAX_BYTES = 16 << 20

# No answer's own object has this many fields, so a larger one holds users' keys.
_MOST_FIELDS = 32
_MOST_NOTES = 8
_SHORTEST = 2
# These are the last to be cut, since an answer without them would look better than it is.
_VITAL = ("warnings", "notes", "reasons")
_FLAGS = ("has_more", "truncated", "regressions_truncated")


class Rest(Answer):
    """What every tool's answer may have besides its own fields."""

    next_offset: Omittable[int | None] = Field(default=None, description="The `offset` of the next page.")
    left_out: Omittable[list[str]] = Field(default=[], description="What else was cut to fit `max_bytes`.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    """A tool's answer, with what `fit` needs to know to cut it to size."""

    first: Callable[[int], BaseModel]  # The answer with only so many of its items.
    count: int = 0
    paths: Collection[str] = ()  # The lists that hold those items.
    offset: int = 0
    has_more: Callable[[int], bool] = lambda _: False
    at_least: int = 1  # Texts are shortened to show this many.
    left_out: Sequence[str] = ()

    @classmethod
    def of(
        cls, answer: BaseModel, *lists: str, offset: int = 0, more: bool = False, at_least: int = 1
    ) -> Self:
        """`more` says that items follow those in the answer's `lists`."""
        count = max((len(getattr(answer, name)) for name in lists), default=0)

        def first(shown: int) -> BaseModel:
            counters = {"returned": shown} | dict.fromkeys(_FLAGS, more or shown < count)
            known = {name: value for name, value in counters.items() if name in type(answer).model_fields}
            return answer.model_copy(update=known | {name: getattr(answer, name)[:shown] for name in lists})

        return cls(
            first=first,
            count=count,
            paths=lists,
            offset=offset,
            has_more=lambda shown: more or shown < count,
            at_least=at_least,
        )


@dataclass(slots=True)
class _Cut:
    text_bytes: int | None
    items: int | None
    spared: Collection[str]
    notes: dict[str, str] = field(default_factory=dict)

    def apply(self, value: Any, path: str = "") -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list):
            spared = path in self.spared or (path in _VITAL and self.items != _SHORTEST)
            kept = self._kept(value, None if spared else self.items, path)
            return [self.apply(each, f"{path}[]") for each in kept]
        if isinstance(value, dict):
            keys = self._kept(list(value), self.items and max(self.items, _MOST_FIELDS), path)
            return {key: self.apply(value[key], f"{path}.{key}".removeprefix(".")) for key in keys}
        return value

    def _kept(self, items: list[Any], most: int | None, path: str) -> list[Any]:
        if most is not None and len(items) > most:
            self.notes.setdefault(path, f"`{path[:100]}` shows {most} of {len(items):,}")
        return items[:most]

    def _text(self, text: str) -> str:
        if self.text_bytes is None or len(data := text.encode()) <= self.text_bytes:
            return text
        self.notes[""] = f"texts are cut after {self.text_bytes:,} bytes"
        kept = data[: self.text_bytes].decode(errors="ignore")
        return f"{kept}[… {len(text) - len(kept):,} more characters]"


def fit(page: Page, max_bytes: int) -> dict[str, Any]:
    """The most of the page that fits, under the gentlest cut that lets enough of it fit."""
    for text_bytes, items, wanted in _cuts(page, max_bytes):
        shown = min(wanted, page.count)
        if len(to_json(_render(page, shown, text_bytes, items))) <= max_bytes:
            break

    def too_large(count: int) -> bool:
        return len(to_json(_render(page, count, text_bytes, items))) > max_bytes

    # Doubling first, so that a page of huge items is never rendered whole.
    while shown < page.count and not too_large(more := min(2 * shown, page.count)):
        shown = more
    shown += bisect_left(range(shown + 1, min(2 * shown, page.count)), True, key=too_large)
    return _render(page, shown, text_bytes, items)


def _cuts(page: Page, max_bytes: int) -> Iterator[tuple[int | None, int | None, int]]:
    """The longest text, the longest inner list, and how many items must then fit. Ids are never cut."""
    yield None, None, page.at_least
    for share in (2, 4, 8, 16, 32, max_bytes):
        yield max(max_bytes // share, MAX_IDENTITY_BYTES), None, page.at_least
    for items in (None, 100, 32, 16, 12, 8, 6, 4, 3):
        yield MAX_IDENTITY_BYTES, items, min(page.at_least, 3)
    yield MAX_IDENTITY_BYTES, 3, 1
    yield MAX_IDENTITY_BYTES, _SHORTEST, 1


def _render(page: Page, shown: int, text_bytes: int | None, items: int | None) -> dict[str, Any]:
    cut = _Cut(text_bytes, items, page.paths)
    answer: dict[str, Any] = cut.apply(page.first(shown).model_dump(mode="json"))
    notes = [*page.left_out, *list(cut.notes.values())[:_MOST_NOTES]]
    rest = Rest(next_offset=page.offset + shown if page.has_more(shown) else None, left_out=notes)
    return answer | rest.model_dump()
