"""Exhaustive tests run in a quick form, unless pytest is given `--full`, as it is in CI."""

import re
from collections import defaultdict
from zlib import crc32

from hypothesis import settings

ENGINES = ("duckdb", "postgres")
# Each variant of a test that takes one of these costs a tenant or a database, and many statements.
COSTLY_FIXTURES = {"service", "duckdb_service", "database_url", "postgres_url", "signaldb"}
COSTLY_VARIANTS = 2


def examples(count):
    """For a property test's `max_examples`, or a loop's rounds. The quick form takes a quarter."""
    return count if settings.get_current_profile_name() == "full" else -(-count // 4)


def shared_jobs(store, full=False):
    """For the servers that tests share. Most of what the read model's job builds, no test would read.

    A read builds what it lacks, and the servers that tests start for themselves keep the job. Tests
    give the monitors their looks themselves, at times of their choosing: see `support.monitors`.
    """
    from signaldb_writer.jobs import catalog

    left_out = {"monitors"} if full else {"monitors", "read_model"}
    return [job for job in catalog.shared_jobs(store) if job.name not in left_out]


def left_out(items):
    """What only the full form runs: the `lengthy` tests, and some variants of the others."""
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        name, _, variant = item.nodeid.partition("[")
        if item.get_closest_marker("slow"):
            continue
        if item.get_closest_marker("lengthy"):
            yield item
        else:
            tests[name][re.sub("|".join(ENGINES), "", variant)].append(item)
    for name, by_scenario in tests.items():
        scenarios = list(by_scenario.values())
        first = scenarios[0][0]
        count = COSTLY_VARIANTS if COSTLY_FIXTURES & set(first.fixturenames) else len(scenarios)
        if marker := first.get_closest_marker("sampled"):
            [count] = marker.args
        if count < len(scenarios):
            kept = [scenarios[round(n * (len(scenarios) - 1) / max(count - 1, 1))] for n in range(count)]
            yield from (item for scenario in scenarios if scenario not in kept for item in scenario)
            scenarios = kept
        # The scenarios take the engines in turn.
        for turn, twins in enumerate(scenarios, crc32(name.encode())):
            yield from (item for item in twins if item is not twins[turn % len(twins)])
