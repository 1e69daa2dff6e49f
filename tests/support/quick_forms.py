"""Exhaustive tests run in a quick form, unless pytest is given `--full`, as it is in CI."""

import re
from collections import defaultdict
from zlib import crc32

from hypothesis import settings

ENGINES = ("duckdb", "postgres")
# These test what is built on the API. Its SQL is tested on both engines elsewhere.
ABOVE_THE_API = {"cli", "client", "decisions", "harness", "mcp_tools", "pages", "test_captures.py"}


def examples(count):
    """For a property test's `max_examples`. The quick form takes a quarter."""
    return count if settings.get_current_profile_name() == "full" else -(-count // 4)


def shared_jobs(store):
    """For the servers that tests share. Most of what the read model's job builds, no test would read.

    A read builds what it lacks, and the servers that tests start for themselves keep the job.
    """
    from signaldb_writer.jobs import catalog

    return [job for job in catalog.shared_jobs(store) if job.name != "read_model"]


def left_out(items):
    """The variants of parametrized tests that only the full form runs. Every test keeps at least one."""
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        name, _, variant = item.nodeid.partition("[")
        if not item.get_closest_marker("slow"):
            tests[name][re.sub("|".join(ENGINES), "", variant)].append(item)
    for name, by_scenario in tests.items():
        scenarios = list(by_scenario.values())
        first = scenarios[0][0]
        if marker := first.get_closest_marker("sampled"):
            [count] = marker.args
            kept = [scenarios[round(n * (len(scenarios) - 1) / (count - 1))] for n in range(count)]
            yield from (item for scenario in scenarios if scenario not in kept for item in scenario)
            scenarios = kept
        if len(scenarios) > 1 or ABOVE_THE_API & {first.path.parent.name, first.path.name}:
            # The scenarios take the engines in turn.
            for turn, twins in enumerate(scenarios, crc32(name.encode())):
                yield from (item for item in twins if item is not twins[turn % len(twins)])
