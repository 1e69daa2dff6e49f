"""A ranking in words, for the CLI and the pages alike."""

from signaldb_core.models.ranking import RankedSystem, Ranking
from signaldb_core.models.runs import Interval
from signaldb_core.present import formatting
from signaldb_core.present.formatting import count

_NAMED = 5


def quality(ranking: Ranking, system: RankedSystem) -> tuple[float, Interval]:
    """The figure that it is ranked by, and its interval."""
    by_mean = ranking.by == "mean"
    value, ends = (system.mean, system.mean_interval) if by_mean else (system.pass_rate, system.interval)
    assert value is not None and ends is not None
    return value, ends


def quality_name(ranking: Ranking) -> str:
    return "Mean" if ranking.by == "mean" else "Pass rate"


def figure(ranking: Ranking, value: float) -> str:
    return formatting.score(value) if ranking.by == "mean" else formatting.percent(value)


def figures(ranking: Ranking, ends: Interval) -> str:
    return f"{figure(ranking, ends[0])} to {figure(ranking, ends[1])}"


def ranks(system: RankedSystem) -> str:
    best, worst = system.rank_interval
    return str(best) if best == worst else f"{best}–{worst}"


def losses(system: RankedSystem) -> str:
    lost = {"skipped": system.skipped, "crashed": system.crashed, "unjudged": system.unjudged}
    return ", ".join(f"{cases:,} {what}" for what, cases in lost.items() if cases)


def basis(ranking: Ranking) -> str:
    names = ranking.evaluators
    judged = ", ".join(names) if len(names) <= _NAMED else count(len(names), "evaluator")
    return f"{count(len(ranking.systems), 'run')} on {count(ranking.cases, 'case')}, by {judged}"


def headline(ranking: Ranking) -> str:
    if unknown := ranking.direction_unknown:
        return f"Only if more is better for {_some(unknown, 'and')}: {_standing(ranking)}"
    return _standing(ranking)


def _standing(ranking: Ranking) -> str:
    may_be_best = [each.name for each in ranking.systems if each.rank_interval[0] == 1]
    if len(may_be_best) == 1 and ranking.systems[0].rank_interval == (1, 1):
        return f"{may_be_best[0]} is the best."
    if len(may_be_best) == len(ranking.systems):
        return "These cases cannot tell any of the runs apart."
    if len(may_be_best) == 1:
        return f"{may_be_best[0]} leads, and every other run is beaten by some run."
    return f"The best is {_some(may_be_best, 'or')}: these cases cannot tell which."


def _some(names: list[str], joint: str) -> str:
    return _in_turn(names if len(names) <= _NAMED else [*names[:3], f"{len(names) - 3} others"], joint)


def cheapest(ranking: Ranking) -> str | None:
    """None if no run has a cost."""
    if (found := ranking.cheapest) is None:
        priced = [each for each in ranking.systems if each.cost_usd is not None]
        if any(each.rank_interval[0] == 1 for each in priced):
            return "The runs with a known cost that may be the best lack verdicts, or had another judge."
        return "No run that may be the best has a known cost." if priced else None
    first, price = ranking.systems[0], f"{found.name}, at {formatting.dollars(found.cost_usd)} a trial."
    if found.name == first.name:
        return price
    change = formatting.score_change if ranking.by == "mean" else formatting.points
    unit, ends = " points" * (ranking.by != "mean"), " to ".join(map(change, found.interval))
    gap = f"{change(found.delta)}{unit} ({ends})"
    if first.cost_usd:
        gap += f", for {(first.cost_usd - found.cost_usd) / first.cost_usd:.0%} less"
    return f"{price} Against {first.name}: {gap}."


def lead(ranking: Ranking) -> str:
    if ranking.leader is None:
        return f"{sum(each.rank == 1 for each in ranking.systems)} runs share the first place."
    if not ranking.noise_floor:
        return f"{ranking.leader} is first."
    shares = _in_turn([_share(each.leader_stays) for each in ranking.noise_floor])
    sizes = _in_turn([f"{each.removed:,}" for each in ranking.noise_floor])
    cases = "case" if sizes == "1" else "cases"
    return f"Without {sizes} random {cases}, {ranking.leader} stays first alone in {shares} of draws."


def pairs(ranking: Ranking) -> str:
    return f"{ranking.separated_pairs:,} of {ranking.total_pairs:,} separate."


def beaten(ranking: Ranking) -> dict[str, list[int]]:
    """For each system, the places in `systems`, from 1, of those that it is shown to beat."""
    place = {each.name: at for at, each in enumerate(ranking.systems, 1)}
    found: dict[str, list[int]] = {name: [] for name in place}
    for pair in ranking.pairs:
        if pair.separated:
            found[pair.first].append(place[pair.second])
    return found


def stretches(places: list[int]) -> str:
    """Rising numbers, such as `4, 6-9`."""
    held = set(places)
    starts, ends = ([at for at in places if at + step not in held] for step in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a}–{b}" for a, b in zip(starts, ends, strict=True))


def _share(drawn: float) -> str:
    """Draws give it to about a point."""
    return f"{min(max(drawn, 0.01), 0.99) if 0 < drawn < 1 else drawn:.0%}"


def _in_turn(words: list[str], joint: str = "and") -> str:
    comma = "; " if any("," in each for each in words) else ", "  # As in a variant's name.
    return f"{comma.join(words[:-1])} {joint} {words[-1]}" if words[1:] else words[0]
