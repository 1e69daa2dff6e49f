"""Rankings of runs that are given as rows."""

import io

from signaldb_cli.checks.local_side import LocalSide
from signaldb_cli.checks.many_runs import LocalRuns
from signaldb_core.files.tables.table import ResultsFile
from signaldb_core.ranking.outcomes import RankTerms
from signaldb_core.ranking.standings import Standings
from support.scored import settings_of, table


def ranked(runs, settings=None, limit=0, **terms):
    """`runs` has the rows of each, by name."""
    source = LocalRuns(io.BytesIO())
    for name in sorted(runs):
        source.add(
            name, LocalSide.of_file(name, ResultsFile(format="jsonl", results=table(runs[name]), columns=()))
        )
    source.settings = settings_of(settings)
    return Standings(source, RankTerms(**terms)).ranking(limit)


def by_name(ranking, field):
    return {each.name: getattr(each, field) for each in ranking.systems}


def differences(ranking):
    return [(each.kind, each.systems) for each in ranking.differences]
