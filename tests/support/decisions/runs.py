"""A plain model of a run, which every format's writer starts from."""

import random
from dataclasses import dataclass, field, replace

CORRECT, TONE = "correct", "tone"
CRASH, JUDGE_ERROR = "RuntimeError: provider unavailable", "TimeoutError: judge timed out"
MODEL, TOKENS_IN, TOKENS_OUT, LATENCY_MS = "gpt-4o", 10_000, 100, 200
_TOPICS = ("a refund", "the warranty", "an invoice", "Größe 日本", 'the "gold" plan, monthly')


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One try at one case. An evaluator whose score is None failed, and a crashed trial has no scores."""

    case: str
    question: str
    number: int = 0
    scores: dict[str, float | None] = field(default_factory=dict)
    crashed: bool = False
    cached_tokens: int = 9_900
    stated_cost: float | None = None

    @property
    def answer(self):
        return f"Done: {self.question}" if self.scores.get(CORRECT) else "Sorry, I cannot help."

    @property
    def passed(self):
        return not self.crashed and all(map(passes, self.scores.values()))

    @property
    def judge_failed(self):
        return None in self.scores.values()

    @property
    def cost(self):
        """At the model's list prices: $2.50 a million tokens in, half that from the cache, and $10 out."""
        listed = (2.5 * TOKENS_IN - 1.25 * self.cached_tokens + 10 * TOKENS_OUT) / 1e6
        return listed if self.stated_cost is None else self.stated_cost


@dataclass(frozen=True, kw_only=True)
class Run:
    name: str
    trials: list[Trial]
    evaluators: tuple[str, ...]
    repeats: int
    planned: list[str]  # The whole suite's cases, whether or not they ran.

    @property
    def cases(self):
        return list(dict.fromkeys(trial.case for trial in self.trials))

    def changed(self, change, cases=None):
        """With `change(trial)` in place of each trial of these cases, or of all. None drops the trial."""
        trials = (change(each) if cases is None or each.case in cases else each for each in self.trials)
        return replace(self, trials=[trial for trial in trials if trial])

    def random_id(self, size, *of):
        """A trace's or a span's id, the same each time that it is asked for."""
        return random.Random(repr((self.name, *of))).randbytes(size)


def passes(score):
    return score is not None and score >= 0.5


def good_run(chance, *, evaluators=(CORRECT, TONE), repeats=1, name="baseline"):
    """20 to 30 cases, of which two always fail."""
    trials, cases = [], [f"case-{index}" for index in range(chance.randint(20, 30))]
    hard = chance.sample(cases, 2)
    for index, case in enumerate(cases):
        question = f"Ask about {chance.choice(_TOPICS)} for order {100 + index}"
        for number in range(repeats):
            scores = {CORRECT: float(case not in hard), TONE: chance.choice([0.8, 0.9])}
            scores = {each: scores[each] for each in evaluators}
            trials.append(Trial(case=case, question=question, number=number, scores=scores))
    return Run(name=name, trials=trials, evaluators=tuple(evaluators), repeats=repeats, planned=cases)


def run_again(run, chance, name="candidate"):
    """The same agent's next run: one case breaks, one mends, and the trials end in another order."""
    by_score = {trial.scores[CORRECT]: trial.case for trial in chance.sample(run.trials, len(run.trials))}
    flipped = run.changed(
        lambda trial: replace(trial, scores=trial.scores | {CORRECT: 1 - trial.scores[CORRECT]}),
        by_score.values(),
    )
    return replace(flipped, name=name, trials=chance.sample(flipped.trials, len(flipped.trials)))
