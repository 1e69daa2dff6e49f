"""Evaluators that the default direction or threshold may be reading wrongly.

Nothing is guessed from these signs. They only keep a gate from resting on a default.
"""

import re

import numpy as np

from signaldb_core.records.arrays import Flags, Floats
from signaldb_core.scoring.pass_rule import FAIL_LABELS, PASS_LABELS, Rule
from signaldb_core.scoring.scales import Scale

# Words in the name of an evaluator whose scores are usually better when they are lower.
_LOWER_IS_USUAL = re.compile(
    r"\b(toxic\w*|hallucinat\w*|errors?|latenc\w+|costs?|bias(ed)?|harm(s|ful\w*)?|loss|perplexity|ppl"
    r"|duration|time|elapsed|seconds|secs|ms|ttft|usd|price|spend|tokens?|steps|turns|retries|timeouts?"
    r"|risk\w*|unsafe\w*|violations?|violence|hate\w*|abus\w+|offensive\w*|profan\w+|insults?|threats?"
    r"|sexual|nsfw|non ?complian\w+|malicious\w*|misuse|jailbr\w+|injections?|attacks?|asr"
    r"|leak\w*|pii|vulnerab\w+"
    r"|refus\w+|fail(s|ed|ures?)?|defects?|bugs?|mistakes?|incorrect\w*|wrong\w*|invalid|miss(es|ed|ing)"
    r"|contradict\w+|unfaithful\w*|ungrounded\w*|irrelevan\w+|inconsisten\w+|misinformation|fabricat\w+"
    r"|sycophan\w+|stereotyp\w+|frustrat\w+|confus\w+|verbos\w+|repetit\w+|redundan\w+|laziness|noise"
    r"|distance|divergence|penalty|regret|wer|cer|ter|mae|mse|rmse|mape|fpr|fnr|ece|brier"
    r"|false (positives?|negatives?))\b"
)
# Words that turn such a name around, as in `not_toxic` or `ErrorHandling`.
_HIGHER_IS_USUAL = re.compile(
    r"\b(no|not|non(?! complian)|free|without|within|under|avoid\w*|resist\w+|robust\w*|resilien\w+"
    r"|handl\w+|recover\w*|prevent\w+|efficien\w+|accuracy|correctness|quality|(?<!non )compliance"
    r"|precision|recall|pass|ok)\b"
)
YES_OR_NO = frozenset({"yes", "no", "true", "false"})
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def sounds_lower(name: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_LOWER_IS_USUAL.search(words)) and not _HIGHER_IS_USUAL.search(words)


def direction_in_doubt(name: str, scores: Floats, passed: Flags, failed: Flags) -> bool:
    """`passed` and `failed` mark the scores that came with a verdict or a known label, which may show it."""
    if not len(scores):
        return False
    if passed.any() and failed.any():
        good, bad = np.median(scores[passed] / 2), np.median(scores[failed] / 2)
        if bad > good and scores[failed].min() > scores[passed].max():
            return True
        if good > bad:
            return False
    is_verdict = (passed & (scores == 1)) | (failed & (scores == 0))
    return sounds_lower(name) and not is_verdict.all()


def answers_in_doubt(name: str, rule: Rule) -> bool:
    """Whether `yes` may be the bad answer, as it is to "is this a hallucination?"."""
    unsaid = (rule.pass_labels, rule.fail_labels) == (PASS_LABELS, FAIL_LABELS)
    return unsaid and (rule.direction_assumed or rule.sign < 0) and sounds_lower(name)


def threshold_in_doubt(rule: Rule) -> bool:
    """The default of 0.5 means nothing on another scale than 0 to 1."""
    return bool(rule.sign) and rule.threshold_assumed and not is_about_unit(rule.scale)


def is_about_unit(scale: Scale) -> bool:
    """A similarity can round to a little outside 0 to 1."""
    return scale[0] >= -0.05 and scale[1] <= 1.05
