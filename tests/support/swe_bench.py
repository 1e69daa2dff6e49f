"""The 24 systems of SWE-bench Verified as runs. A test that asks for them skips without the data."""

import csv

from support.files import jsonl, public


def systems():
    """By name, each system's results as rows for `tenant.upload`."""
    outcomes, costs = (
        list(csv.DictReader(public(f"swe-bench/{name}.csv").read_text().splitlines()))
        for name in ("outcomes", "costs")
    )
    return {
        name: [
            {
                "case_id": row["instance_id"],
                "name": "resolved",
                "score": int(row[name]),
                "cost_usd": float(cost[name]),
            }
            for row, cost in zip(outcomes, costs, strict=True)
        ]
        for name in list(outcomes[0])[1:]
    }


def files(folder):
    """One results file for each system, named after it."""
    for name, rows in systems().items():
        (folder / f"{name}.jsonl").write_bytes(jsonl(*rows))
    return sorted(folder.glob("*.jsonl"))
