"""A live check: a few cases on a provider's model, with a key that is used once. Nothing of it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from signaldb_core.cases.case import Case
from signaldb_core.models.base import Answer

# The OpenAI-compatible endpoints that are known by name.
PROVIDERS = {
    "openai": "https://api.openai.com/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai/",
    "deepseek": "https://api.deepseek.com",
    "anthropic": "https://api.anthropic.com/v1/",
}

MAX_LIVE_CASES = 10
DEFAULT_TOKENS, MAX_TOKENS = 1024, 4096  # Of each answer.
# For all calls together. With the checks that stays under the minute after which proxies give up.
LIVE_SECONDS = 45.0

# For someone who only wants to see a model answer: each input, and a term that its answer must contain.
FIRST_CASES = {
    "What is the capital of France? Answer in one word.": "Paris",
    "What is 17 + 25? Answer with the number only.": "42",
    "Orders can be returned within 30 days. How many days do I have to return an order?": "30",
}

LiveOutcome = Literal["pass", "fail", "error", "unchecked"]


@dataclass(frozen=True, slots=True)
class Credentials:
    """Where a provider is, and the key for it, which is empty for none."""

    url: str
    key: str = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class LiveRequest:
    """What to ask, and of which model."""

    model: str
    cases: Sequence[Case]
    system: str | None = None
    max_tokens: int = DEFAULT_TOKENS
    seconds: float = LIVE_SECONDS


class ModelList(Answer):
    """The models that a provider lists for a key."""

    models: list[str]


class LiveVerdict(Answer):
    """One check's word on one answer."""

    name: str
    passed: bool | None = Field(description="Null if the check could not tell.")
    explanation: str | None


class LiveCase(Answer):
    """One case, and what became of it."""

    id: str
    input: str
    output: str | None = None
    outcome: LiveOutcome = Field(description="`unchecked` if none failed, but not all checks could be made.")
    error: str | None = None
    checks: list[LiveVerdict] = []
    not_checked: list[str] = Field(default=[], description="Its checks that need `evals run`.")
    cut: bool = Field(default=False, description="The answer ran into the limit on tokens.")
    latency_ms: float | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost_usd: float | None = None


class LiveCheck(Answer):
    """Totals are of the cases that were answered, and null unless each of those states its own."""

    model: str
    cases: list[LiveCase]
    passed: int
    tokens: int | None
    cost_usd: float | None
    left_out: int = Field(default=0, description="The further cases of the set or file.")
