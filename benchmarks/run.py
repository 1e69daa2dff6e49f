"""Run the benchmarks one after another, and list what each met or missed. Leave the machine otherwise idle.

Those that take a database run on DuckDB, and then on a throwaway Postgres with fsync on.
"""

import argparse
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
ON_BOTH_ENGINES = (
    "ingest",
    "ingest --transport grpc",
    "ingest --spans",
    "ingest --spans --transport grpc",
    "single_results",
    "monitor_ingest",
    "neighbours",
    "upload",
    "query_ir",
    "many_runs",
    "small_reads",
    "changes",
    "reviews",
    "trace_list",
    "ranking",
    "scale",
    "long_texts",
)
ON_THEIR_OWN = (
    "ingest --redact",
    "many_spans",
    "start",
    "compare_page",
    "scale --copy-to 100",
    "gate_files",
    "gate_power",
    "monitor_alerts",
    "set_audit",
    "harness",
)


def run(benchmark: str, *more: str, title: str = "") -> bool:
    name, *flags = benchmark.split()
    print(f"\n== {benchmark} {title}", flush=True)
    return subprocess.run([sys.executable, FOLDER / f"{name}.py", *flags, *more]).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help="such as ingest or scale; by default all")
    parser.add_argument("--engine", choices=["duckdb", "postgres"], help="by default both")
    parser.add_argument("--phoenix", metavar="DIR", help="an environment that holds arize-phoenix")
    parser.add_argument("--mlflow", metavar="DIR", help="an environment that holds mlflow")
    parser.add_argument("--beetle-python", metavar="FILE", help="an interpreter that has beetle-evals")
    options = parser.parse_args()
    names = {each.split()[0] for each in (*ON_BOTH_ENGINES, *ON_THEIR_OWN, "peers")}
    if unknown := set(options.only) - names:
        parser.error(f"there is no benchmark {min(unknown)}: choose from {', '.join(sorted(names))}")

    def chosen(benchmarks: tuple[str, ...]) -> list[str]:
        return [each for each in benchmarks if each.split()[0] in (options.only or names)]

    def passed_on(*flags: str) -> list[str]:
        given = {flag: getattr(options, flag.replace("-", "_")) for flag in flags}
        return [f"--{flag}={value}" for flag, value in given.items() if value]

    met = {}
    if options.engine != "postgres":
        for each in chosen(ON_BOTH_ENGINES + ON_THEIR_OWN):
            met[each] = run(each, *passed_on("beetle-python") if each == "harness" else ())
        if chosen(("peers",)) and (peers := passed_on("phoenix", "mlflow")):
            met["peers"] = run("peers", *peers)
    if options.engine != "duckdb" and chosen(ON_BOTH_ENGINES):
        sys.path.append(str(FOLDER.parent / "tests"))
        from support import postgres

        for each in chosen(ON_BOTH_ENGINES):
            with postgres.Cluster(
                durable=True
            ) as cluster:  # One each, so that none pays for another's vacuum.
                met[f"{each} on Postgres"] = run(each, "--database-url", cluster.url, title="on Postgres")

    print("\n== Summary")
    for each, outcome in met.items():
        print(f"  {'met   ' if outcome else 'MISSED'} {each}")
    return int(not all(met.values()))


if __name__ == "__main__":
    sys.exit(main())
