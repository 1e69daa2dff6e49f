"""Many runs, ranked."""

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_cli.tables import Field, facts, number, table
from signaldb_core.models.ranking import Loss, Ranking
from signaldb_core.present import formatting
from signaldb_core.present import ranking as words

_LOST = {"skipped": "-", "crashed": "!", "unjudged": "?"}


def show_ranking(ranking: Ranking, link: str | None = None) -> None:
    output.prose((words.headline(ranking), STRONG))
    output.prose((words.basis(ranking), FAINT))
    for difference in ranking.differences:
        output.prose(difference.detail, lead=("Differs: ", CAUTION))
    output.line()
    _show_systems(ranking)
    output.line()
    facts(
        [
            ("Cheapest of the best", words.cheapest(ranking)),
            ("Lead", words.lead(ranking)),
            ("Pairs", words.pairs(ranking)),
        ]
    )
    if ranking.grid:
        output.line()
        table(
            [
                Field("Case", case.case_id),
                Field("By #", output.joined(list(map(_mark, case.values, case.lost)), " ")),
            ]
            for case in ranking.grid
        )
        output.line(("✓ best  ✗ worst  1-9 tenths between  - skipped  ! crashed  ? unjudged", FAINT))
    if link:
        output.line()
        output.line(f"Ranking: {link}")
    output.warn(*ranking.warnings)


def _show_systems(ranking: Ranking) -> None:
    beaten, rows = words.beaten(ranking), []
    has_costs = any(each.cost_usd is not None for each in ranking.systems)
    has_times = any(each.latency_ms is not None for each in ranking.systems)
    for place, system in enumerate(ranking.systems, 1):
        value, ends = words.quality(ranking, system)
        style = STRONG if system.rank_interval[0] == 1 else ""
        rows.append(
            [
                Field("  # Run", output.text((f"{place:>3} ", FAINT), (system.name, style))),
                number("Rank", system.rank, spare=3),
                number("Could be", words.ranks(system)),
                number(words.quality_name(ranking), words.figure(ranking, value)),
                number("95% interval", (words.figures(ranking, ends), FAINT), spare=2),
                number("Cost", formatting.dollars(system.cost_usd) * has_costs),
                Field("", ("frontier" * system.frontier, GOOD)),
                number("Latency", formatting.duration(system.latency_ms) * has_times, spare=4),
                Field("Beats #", words.stretches(beaten[system.name]), spare=1),
                Field("Lost cases", (words.losses(system), CAUTION)),
            ]
        )
    table(rows)


def _mark(value: float, lost: Loss | None) -> Part:
    if lost and not value:
        return _LOST[lost], CAUTION
    return ("✓", GOOD) if value == 1 else ("✗", BAD) if not value else str(min(max(round(value * 10), 1), 9))
