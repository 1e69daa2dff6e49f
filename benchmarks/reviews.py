"""Time a comparison of two stored runs with 1,000 reviews, against the same runs in a tenant with none.

Half of the reviews correct the judge, and most carry over to the baseline. The server runs in this process,
so that runs that it has scored lately can be timed apart from those that it has not.
"""

import argparse
import random
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

from targets import Targets, in_turns

from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store.derived.recent import Recent

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.tenant import Tenant

EVALUATORS = ("Correctness", "Tone", "Safety", "Brevity", "Grounding")
SIDES = {"baseline": "baseline", "candidate": "candidate"}


def results(run_id: str, cases: int) -> list[dict[str, object]]:
    """A fifth of the answers are the run's own."""
    rng = random.Random(run_id)
    return [
        {"run_id": run_id, "agent": "triage", "set": "golden", "case_id": f"case-{case}", "name": name}
        | {"score": float(rng.random() > 0.05), "input": f"Question {case}?"}
        | {"output": f"Answer {case}. " * 20 + run_id * (case % 5 == 0)}
        for case, name in product(range(cases), EVALUATORS)
    ]


def compare(tenant: Tenant) -> None:
    tenant.get("/evals/compare", **SIDES)


def gate(tenant: Tenant) -> None:
    tenant.http.post("/evals/gate", json=SIDES | {"record": False}).raise_for_status()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="an empty Postgres database to use instead of DuckDB")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--reviews", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=15)
    options, targets = parser.parse_args(), Targets()
    ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Settings(data_dir=Path(folder), database_url=options.database_url, **ports)) as server,
    ):
        tenants, model = [Tenant(server), Tenant(server)], server.store.read_model
        for tenant, run_id in product(tenants, SIDES):
            tenant.put(results(run_id, options.cases))
        chosen = random.Random(0).sample(results("candidate", options.cases), options.reviews)
        reviews = [
            {"run": "candidate", "case": row["case_id"], "evaluator": row["name"]}
            | {"verdict": "pass" if row["score"] == at % 2 else "fail"}
            for at, row in enumerate(chosen)
        ]
        tenants[1].http.post("/evals/reviews", json={"reviews": reviews}).raise_for_status()
        compare(tenants[0])
        if tenants[1].get("/evals/compare", **SIDES)["candidate"]["reviews"]["reviewed"] != options.reviews:
            raise SystemExit("not all of the reviews count")
        for kept, work in product((0, 64), (compare, gate)):
            model.lineups, model.lists, model.reviewed.recent = (Recent(1 << 30, kept) for _ in range(3))
            plain, reviewed = in_turns(*(partial(work, each) for each in tenants), rounds=options.rounds)
            title = work.__name__.capitalize() + ", scored lately" * bool(kept)
            print(f"{title}: {plain * 1000:,.0f} ms without reviews, {reviewed * 1000:,.0f} ms with")
            if work is compare:
                targets.at_most(f"a comparison with {options.reviews:,} reviews", reviewed / plain, 1.3)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
