"""Time a comparison of two stored runs with its `changes` and without, for five evaluators and with spans.

The server runs in this process, so that `changes` can be left out. The read model is built beforehand, as the
writer's job would have. Runs that the server has scored lately are timed apart from those that it has not.
"""

import argparse
import random
import sys
import tempfile
from contextlib import nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from targets import Targets, in_turns

from signaldb_core.compare.lineup import Lineup
from signaldb_core.models.changes import Changes
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store.derived.recent import Recent

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import planted
from support.tenant import Tenant

CANDIDATES = {"unchanged": None, "a tool is dropped": "tool_dropped", "like explanations": "explanation"}
_NO_CHANGES = SimpleNamespace(report=lambda *_: Changes())


def put(tenant: Tenant, run_id: str, cause: str | None, cases: int) -> None:
    made, rng = planted.run(run_id, 0, cause, cases=cases), random.Random(run_id)
    judged = [row for row in made.results if "name" in row]
    for name in ("Tone", "Safety", "Brevity", "Grounding"):
        made.results.extend(row | {"name": name, "score": float(rng.random() > 0.02)} for row in judged)
    planted.put(tenant, run_id, made)


def compare(tenant: Tenant, candidate: str, *, with_changes: bool) -> list[str]:
    with nullcontext() if with_changes else mock.patch.object(Lineup, "changes", _NO_CHANGES):
        found = tenant.get("/evals/compare", baseline="baseline", candidate=candidate)
    return [cause["kind"] for cause in found["changes"]["causes"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="an empty Postgres database to use instead of DuckDB")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=15)
    options, targets = parser.parse_args(), Targets()
    ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Settings(data_dir=Path(folder), database_url=options.database_url, **ports)) as server,
    ):
        tenant = Tenant(server)
        for run_id, cause in {"baseline": None, **CANDIDATES}.items():
            put(tenant, run_id, cause, options.cases)
        for run_id, cause in CANDIDATES.items():
            if cause and compare(tenant, run_id, with_changes=True)[:1] != [cause]:
                raise SystemExit(f"the planted cause was not found where {run_id}")
        for run_id, kept in product(CANDIDATES, (0, 1)):
            model = server.store.read_model
            model.lineups, model.lists = (Recent(most_bytes=1 << 30, most_entries=kept) for _ in range(2))
            works = (partial(compare, tenant, run_id, with_changes=each) for each in (False, True))
            without, whole = in_turns(*works, rounds=options.rounds)
            title = run_id.capitalize() + ", scored lately" * kept
            print(f"{title}: {without * 1000:,.0f} ms without, {whole * 1000:,.0f} ms with")
            targets.at_most("a comparison with its changes", whole / without, 1.5)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
