"""`evals rank` beside `evals compare`, on files and on stored runs, and its memory.

    python benchmarks/ranking.py [--runs 50] [--cases 10000] [--database-url URL]

Times are of the whole command, and the server remembers no earlier answer. Exits 1 when ranking 24 runs
of 500 cases takes over 3 times as long as comparing two, or the large runs need 1 GiB.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from server_process import ServerProcess, scratch_folder, serving
from targets import Targets, seconds

MAX_RATIO, MAX_MIB = 3, 1024
EVALUATORS = ("Correctness", "Safety", "Tone")


def write_runs(folder: Path, runs: int, cases: int) -> list[Path]:
    """As the harness writes them. The best runs are close, which makes the noise floor do all its work."""
    dice, files = np.random.default_rng(cases), []
    hardness, words = dice.normal(0, 1.5, cases), dice.bytes(200 * cases).hex()
    for run in range(runs):
        chance = 1 / (1 + np.exp(hardness - 1 + (run / runs) ** 2))
        scores = [
            *(dice.random((2, cases)) < chance).astype(float).tolist(),
            dice.beta(1 + 4 * chance, 2).tolist(),
        ]
        costs = dice.lognormal(dice.normal(-4, 1), 0.4, cases).tolist()
        files.append(folder / f"run-{cases}-{run}.jsonl")
        with files[-1].open("w") as file:
            for case, cost in enumerate(costs):
                text = words[400 * case : 400 * case + 400]
                trial = {"input": text, "output": text[::-1], "cost_usd": cost, "latency_ms": cost * 1e5}
                for at, name in enumerate(EVALUATORS):
                    row = {"case_id": f"case-{case}", "name": name, "score": round(scores[at][case], 3)}
                    row["explanation"] = f"The answer to case {case} earns that for {name}."
                    print(json.dumps(row if at else row | trial), file=file)
    return files


def store(server: ServerProcess, headers: dict[str, str], files: list[Path]) -> list[str]:
    for file in files:
        run = {"agent": "a", "set": "s", "version": file.stem, "run_id": file.stem, "format": "jsonl"}
        server.api.post(
            "/evals/results", params=run, content=file.read_bytes(), headers=headers
        ).raise_for_status()
    return [file.stem for file in files]


def command(*words: object, env: dict[str, str] | None = None) -> int:
    """Gives its peak memory. A child inherits its parent's peak, so a small process starts it."""
    starter = (
        "import resource, subprocess, sys"
        "; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)"
        "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    given = [
        sys.executable,
        "-S",
        "-c",
        starter,
        sys.executable,
        "-m",
        "signaldb_cli",
        "evals",
        *map(str, words),
    ]
    peak = subprocess.run(given, check=True, stdout=subprocess.PIPE, env={**os.environ, **(env or {})}).stdout
    return int(peak) * (1 if sys.platform == "darwin" else 1024)


def ratio(what: str, runs: list[str], rounds: int, env: dict[str, str], before: Callable[[], None]) -> float:
    def timed(*words: str) -> float:
        before()
        return seconds(lambda: command(*words, env=env))

    # The first two, whose comparison has no history to read.
    times = [(timed("compare", *runs[:2]), timed("rank", *runs)) for _ in range(rounds)]
    compare, rank = map(statistics.median, zip(*times, strict=True))
    print(f"{what}: comparing two {compare * 1000:.0f} ms, ranking {len(runs)} {rank * 1000:.0f} ms")
    return float(rank / compare)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--database-url")
    options, targets = parser.parse_args(), Targets()
    with scratch_folder() as folder, serving(options.database_url) as server:
        small, headers = write_runs(Path(folder), 24, 500), server.new_tenant()
        env = {
            "SIGNALDB_URL": str(server.api.base_url).partition("/api/")[0],
            "SIGNALDB_API_KEY": headers["authorization"].removeprefix("Bearer "),
        }
        on_files = ratio("Files of 500 cases", list(map(str, small)), options.rounds, {}, lambda: None)
        targets.at_most("ranking files", on_files, MAX_RATIO)
        run_ids = store(server, headers, small)
        stored = ratio(
            "Stored runs of 500 cases", run_ids, options.rounds, env, lambda: server.forget_lineups(headers)
        )
        targets.at_most("ranking stored runs", stored, MAX_RATIO)

        print(f"{options.runs} runs of {options.cases:,} cases by {len(EVALUATORS)} evaluators:")
        large = write_runs(Path(folder), options.runs, options.cases)
        targets.memory("the command's memory, on files", command("rank", *large), MAX_MIB)
        run_ids = store(server, headers, large)
        server.peak_bytes = server.memory_bytes()
        print(f"  after the uploads, the server holds {server.peak_bytes >> 20} MiB")
        print(f"  the server ranks them in {seconds(lambda: command('rank', *run_ids, env=env)):.1f} s")
        targets.memory("the server's memory", server.peak_bytes, MAX_MIB)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
