"""One CUSUM: it learns a reference, gathers evidence of a fall, and then of a recovery.

An observation is a *loss* from 0 to 1, such as 1 for a failure. Evidence is a log-likelihood ratio, added up
over blocks of observations. docs/monitors.md gives the reasons for the constants.
"""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from signaldb_core.times import DAY

BLOCK = 20
FIRES_AT, RECOVERS_AT = 7.5, 5.0
# The most that one block's observations from one hour can add, so that no short burst fires it.
MOST_AT_ONCE = 2.0
# Nor does it count more loss than a real fall would often give it.
_MOST_DEVIATIONS = 1.0
# So many blocks in a row may be one burst, if one of them has this much more loss than counts. They then
# add that most between them.
BURST_BLOCKS, _BURST_LOSS = 3, 3.0
# So many in a row that were all cut short are an outage, and the last counts in full.
_OUTAGE_BLOCKS = 6

FIRST_BLOCKS, LAST_BLOCKS = 2, 500  # Of learning.
_GROWTH = 1.2  # The reference is looked at again each time that its blocks have grown by this.
# Standard errors from its mean to its bound. Early looks take more, as their variance is unsure.
_FIRST_ERRORS, _LAST_ERRORS = 2.8, 1.3
# The variance of blocks as a multiple of independent coins'. It is taken to be this until enough are seen.
_USUAL_DISPERSION, _USUAL_BLOCKS, _LEAST_DISPERSION = 1.6, 20, 0.5
_RECENT_BLOCKS = 10
# An improvement becomes the reference once it has lasted through a whole cycle of the traffic.
_LASTING_NS, _LASTING_BLOCKS = 7 * DAY, 10
_WORST_LOSS = 0.98  # A reference beyond this has no room to fall.


class Stretch(NamedTuple):
    """Consecutive observations. `traces` and `total` give their figure as users read it."""

    observations: int = 0
    loss: float = 0.0
    traces: int = 0
    total: float = 0.0
    first_ns: int = 0

    def then(self, later: "Stretch") -> "Stretch":
        if not self.observations:
            return later
        return Stretch(
            self.observations + later.observations,
            self.loss + later.loss,
            self.traces + later.traces,
            self.total + later.total,
            self.first_ns,
        )

    @property
    def figure(self) -> float | None:
        return self.total / self.traces if self.traces else None


_NOTHING = Stretch()


class LossSample(NamedTuple):
    """The blocks that a reference is learnt from, with bounded losses."""

    blocks: Stretch = _NOTHING
    squares: float = 0.0  # The sum of their squared losses,
    products: float = 0.0  # and of each one's loss times the one before.
    last_loss: float = 0.0

    def then(self, block: Stretch) -> "LossSample":
        loss = block.loss
        return LossSample(
            self.blocks.then(block), self.squares + loss**2, self.products + loss * self.last_loss, loss
        )

    @property
    def size(self) -> int:
        return self.blocks.observations // BLOCK

    @property
    def mean(self) -> float:
        return min(self.blocks.loss / self.blocks.observations, 1.0)

    @property
    def dispersion(self) -> float:
        size, usual_square = self.size, (BLOCK * self.mean) ** 2
        squares = max(self.squares - size * usual_square, 0.0)
        # A burst runs on into the next block, so neighbours' covariance counts too.
        squares += 2 * max(self.products - (size - 1) * usual_square, 0.0)
        of_coins = BLOCK * max(self.mean * (1 - self.mean), 0.01)
        found = (squares / of_coins + _USUAL_BLOCKS * _USUAL_DISPERSION) / (size - 1 + _USUAL_BLOCKS)
        return max(found, _LEAST_DISPERSION)


_NO_SAMPLE = LossSample()


class Weights(NamedTuple):
    """A block's evidence is `per_loss` times its loss, less `per_block`."""

    per_loss: float
    per_block: float

    @classmethod
    def between(cls, usual: float, worse: float, dispersion: float = 1.0) -> "Weights":
        """For telling a mean loss of `worse` from one of `usual`."""
        of_a_pass = math.log((1 - usual) / (1 - worse))
        return cls((math.log(worse / usual) + of_a_pass) / dispersion, BLOCK * of_a_pass / dispersion)


def climbed(evidence: float, step: float) -> float:
    """Good results cannot be saved up against a later fall."""
    return max(evidence + step, 0.0)


@dataclass(frozen=True, slots=True)
class ReferenceLevel:
    """A learnt reference, and the tests against it."""

    learnt_from: Stretch
    bound: float  # The most that its mean loss can plausibly be.
    dispersion: float
    falling: Weights
    recovering: Weights
    most_loss: float  # That counts in one block.

    @classmethod
    def at(cls, learnt_from: Stretch, bound: float, dispersion: float, min_change: float) -> "ReferenceLevel":
        # Against a reference of no failures at all, a handful would be proof.
        usual = min(max(bound, min(min_change, 0.05) / 2), _WORST_LOSS)
        # Evidence grows once the loss is about halfway to `worse`.
        worse = min(usual + 2 * min_change, usual + 0.9 * (1 - usual))
        falling = Weights.between(usual, worse, dispersion)
        # A recovery must get most of the way back, or a figure at that halfway point would flap.
        recovering = Weights.between(usual, (usual + worse) / 2, dispersion)
        most_loss = min(
            (MOST_AT_ONCE + falling.per_block) / falling.per_loss,
            BLOCK * worse + _MOST_DEVIATIONS * math.sqrt(BLOCK * worse * (1 - worse)),
        )
        return cls(learnt_from, bound, dispersion, falling, recovering, most_loss)

    @property
    def can_fall(self) -> bool:
        return self.bound <= _WORST_LOSS

    @property
    def usual_loss(self) -> float:
        return (self.learnt_from.loss + 1) / (self.learnt_from.observations + 2)

    def bounded(self, stretch: Stretch) -> float:
        """One hour's loss within a block. Its first observation counts in full."""
        of_others = max(self.most_loss - 1, 0) * (stretch.observations - 1) / (BLOCK - 1)
        return min(stretch.loss, 1 + of_others)


@dataclass(slots=True)
class Cusum:
    """The state of one figure in one slice. It is stored as JSON."""

    level: ReferenceLevel | None = None
    evidence: float = 0.0  # Of a fall or, while `firing`, of a recovery.
    firing: bool = False
    rise: Stretch = _NOTHING  # The blocks since there was last no evidence of a fall.
    block: Stretch = _NOTHING  # The unfinished one.
    bounded_loss: float = 0.0  # Its loss, with bursts cut short.
    cut_losses: list[float] = field(default_factory=list)  # What was cut from the last blocks, if from each.
    recent: list[Stretch] = field(default_factory=list)
    sample: LossSample = _NO_SAMPLE
    calm_sample: LossSample = _NO_SAMPLE  # As it was before `rise`, which may hold a fall.
    next_look: int = FIRST_BLOCKS
    gain: LossSample = _NO_SAMPLE  # The last blocks, while together they beat the reference.

    def add(self, stretch: Stretch, min_change: float, held_to: ReferenceLevel | None = None) -> None:
        """Take observations from one hour that fit in the block. With `held_to` it learns nothing itself."""
        level = self.level = held_to or self.level
        self.block = block = self.block.then(stretch)
        self.bounded_loss += level.bounded(stretch) if level else stretch.loss
        if block.observations < BLOCK:
            return
        loss, self.block, self.bounded_loss = self.bounded_loss, _NOTHING, 0.0
        self.recent = [*self.recent[1 - _RECENT_BLOCKS :], block]
        cut = block.loss - loss
        self.cut_losses = [*self.cut_losses[1 - _OUTAGE_BLOCKS :], cut] if cut > 1e-9 else []
        if 1 < len(self.cut_losses) <= BURST_BLOCKS and max(self.cut_losses) > _BURST_LOSS:
            self.rise = self.rise.then(block)
            return
        if level and level.can_fall:
            self._weigh(block, block.loss if len(self.cut_losses) == _OUTAGE_BLOCKS else loss, level)
        if not held_to and self.next_look <= LAST_BLOCKS:
            self._learn(block._replace(loss=loss), min_change)
        if level and not held_to:
            self._follow_gain(block._replace(loss=loss), level, min_change)

    def calm(self) -> None:
        self.evidence, self.firing, self.rise = 0.0, False, _NOTHING
        self.sample = self.calm_sample

    def relearnt(self, since_ns: int, min_change: float) -> "Cusum":
        """One that starts from the recent blocks that began after this time."""
        since_ns = max(since_ns, self.rise.first_ns if self.firing else 0)
        sample = reduce(
            LossSample.then, (each for each in self.recent if each.first_ns > since_ns), _NO_SAMPLE
        )
        fresh = Cusum(recent=self.recent, sample=sample, calm_sample=sample)
        if sample.size >= FIRST_BLOCKS:
            fresh._look(min_change)
        return fresh

    # Late results can move the evidence a little either way. These two leave room for that.
    @property
    def raises_alert(self) -> bool:
        return self.firing and self.evidence < RECOVERS_AT / 2

    @property
    def holds_alert(self) -> bool:
        return self.firing or self.evidence >= FIRES_AT / 2

    @property
    def suspect(self) -> Stretch:
        """The observations that may have come after a fall."""
        return self.rise.then(self.block)

    @property
    def surprise(self) -> float:
        """The log-likelihood ratio of `suspect` at its own mean. It compares slices of any size."""
        found = self.suspect
        if not (self.level and found.observations):
            return 0.0
        usual, mean = self.level.usual_loss, found.loss / found.observations
        if mean <= usual:
            return 0.0
        rest = (1 - mean) * math.log((1 - mean) / (1 - usual)) if mean < 1 else 0.0
        return found.observations * (mean * math.log(mean / usual) + rest)

    def _weigh(self, block: Stretch, loss: float, level: ReferenceLevel) -> None:
        self.rise = self.rise.then(block)
        if self.firing:
            step = level.recovering.per_block - level.recovering.per_loss * loss
            self.evidence = climbed(self.evidence, step)
            if self.evidence >= RECOVERS_AT:
                self.calm()
            return
        self.evidence = climbed(self.evidence, level.falling.per_loss * loss - level.falling.per_block)
        if self.evidence >= FIRES_AT:
            self.evidence, self.firing = 0.0, True
        elif not self.evidence:
            self.rise = _NOTHING

    def _learn(self, block: Stretch, min_change: float) -> None:
        self.sample = self.calm_sample if self.firing else self.sample.then(block)
        if not (self.firing or self.evidence):
            self.calm_sample = self.sample
            if self.sample.size >= self.next_look:
                self._look(min_change)

    def _follow_gain(self, block: Stretch, level: ReferenceLevel, min_change: float) -> None:
        """Or a fall from a better level to the first one would never be noticed."""
        gain = self.gain = self.gain.then(block)
        if gain.size < _LASTING_BLOCKS:
            return
        if self.firing or gain.mean > level.usual_loss - min_change:
            self.gain = _NO_SAMPLE
        elif block.first_ns - gain.blocks.first_ns >= _LASTING_NS and not self.evidence:
            count = gain.blocks.observations / gain.dispersion
            if _wilson_bound(gain.mean, count, _FIRST_ERRORS) < level.usual_loss:
                self.sample, self.calm_sample, self.gain = gain, gain, _NO_SAMPLE
                self._look(min_change)

    def _look(self, min_change: float) -> None:
        sample, learnt, dispersion = self.sample, self.sample.blocks, self.sample.dispersion
        self.next_look = max(min(math.ceil(sample.size * _GROWTH), LAST_BLOCKS), sample.size + 1)
        left = 1 - math.sqrt(min(sample.size / LAST_BLOCKS, 1))
        errors = _LAST_ERRORS + (_FIRST_ERRORS - _LAST_ERRORS) * left
        bound = _wilson_bound(sample.mean, learnt.observations / dispersion, errors)
        # The bound only ever tightens, so a fall cannot drag the reference down with it.
        if self.level and self.level.bound < bound:
            learnt, bound = self.level.learnt_from, self.level.bound
        self.level = ReferenceLevel.at(learnt, bound, dispersion, min_change)
        if not self.level.can_fall:  # What is broken from the start must not spoil its later reference.
            self.sample, self.calm_sample, self.next_look = _NO_SAMPLE, _NO_SAMPLE, FIRST_BLOCKS


def _wilson_bound(mean: float, count: float, standard_errors: float) -> float:
    spread = standard_errors**2 / count
    return (mean + spread / 2 + math.sqrt(spread * (mean * (1 - mean) + spread / 4))) / (1 + spread)
