"""Evaluators that the default direction or threshold may be reading wrongly.

Nothing is guessed from these signs. They only keep a gate from resting on a default.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.scoring.pass_rule import FAIL, FAIL_LABELS, PASS, PASS_LABELS, Rule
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


class Signs(NamedTuple):
    """What one run's scores show of an evaluator's direction. Each figure is None for want of such scores.

    `passed` and `failed` scores are those that came with a verdict or a known label.
    """

    highest_passed: float | None
    lowest_failed: float | None
    usual_passed: float | None  # Half the median, which cannot overflow. Only if the name sounds lower.
    usual_failed: float | None
    are_verdicts: bool  # Each is a 1 that passed or a 0 that failed.


@lru_cache(maxsize=1024)
def sounds_lower(name: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_LOWER_IS_USUAL.search(words)) and not _HIGHER_IS_USUAL.search(words)


def signs_of(name: str, scores: Floats, stated: Ints) -> Signs:
    """`stated` has the verdict that came with each score, if any."""
    passed, failed, by_name = scores[stated == PASS], scores[stated == FAIL], sounds_lower(name)
    return Signs(
        highest_passed=float(passed.max()) if len(passed) else None,
        lowest_failed=float(failed.min()) if len(failed) else None,
        usual_passed=float(np.median(passed / 2)) if by_name and len(passed) else None,
        usual_failed=float(np.median(failed / 2)) if by_name and len(failed) else None,
        are_verdicts=int((passed == 1).sum() + (failed == 0).sum()) == len(scores),
    )


def direction_in_doubt(name: str, runs: Sequence[Signs]) -> bool | None:
    """None if only the signs of all their scores together can tell, which is never so for one run."""
    passed = [each.highest_passed for each in runs if each.highest_passed is not None]
    failed = [each.lowest_failed for each in runs if each.lowest_failed is not None]
    if passed and failed and min(failed) > max(passed):
        return True
    if not sounds_lower(name) or all(each.are_verdicts for each in runs):
        return False
    if not (passed and failed):
        return True
    # The median of all the runs' scores lies between their own medians.
    good = [each.usual_passed for each in runs if each.usual_passed is not None]
    bad = [each.usual_failed for each in runs if each.usual_failed is not None]
    if min(good) > max(bad):
        return False
    return True if max(good) <= min(bad) else None


def directions_in_doubt(names: Sequence[str], name: Ints, group: Ints, scores: Floats, stated: Ints) -> Flags:
    """`direction_in_doubt` of many groups of scores. `name` has each group's place in `names`."""
    size, known = len(name), ~np.isnan(scores)
    _, highest = arrays.bounds(np.where(stated == PASS, group, -1), size, scores)
    lowest, _ = arrays.bounds(np.where(stated == FAIL, group, -1), size, scores)
    # Most groups show neither sign, and need no closer look.
    suspect = (lowest > highest) | np.array([*map(sounds_lower, names)], np.bool_)[name]
    rows = np.flatnonzero(known & suspect[group])
    groups, member = arrays.group(group[rows])
    found = np.zeros(size, dtype=np.bool_)
    for at, own in zip(groups.tolist(), arrays.members(member, len(groups)), strict=True):
        found[at] = direction_in_doubt(
            names[name[at]], [signs_of(names[name[at]], scores[rows[own]], stated[rows[own]])]
        )
    return found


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
