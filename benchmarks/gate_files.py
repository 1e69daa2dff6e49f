"""Gating two results files, beside reading their lines with `json.loads`.

    python benchmarks/gate_files.py [--cases 10000]

The gate's time covers reading both files, checking them, the gate and its JSON. Start-up is left out.
Exits 1 when it takes over 1.5 times as long as `json.loads`, or a gate alone needs 500 MiB.
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from targets import Targets

from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.files.reading import read_results
from signaldb_core.gate.decision import gate
from signaldb_core.models.gate import Policy
from signaldb_core.scoring.run_data import RunData

MAX_RATIO, MAX_MIB, ROUNDS = 1.5, 500, 7
EVALUATORS = ("Correctness", "Safety", "Tone", "ToolTrajectory", "Groundedness")


def write(path: Path, cases: int, seed: int, ability: float, full: bool) -> None:
    rng = random.Random(seed)
    with path.open("w") as file:
        for case in range(cases):
            trial = {
                "trace_id": f"{rng.getrandbits(128):032x}",
                "category": f"topic-{case % 12}",
                "latency_ms": round(rng.lognormvariate(7, 0.5)),
                "cost_usd": round(rng.lognormvariate(-5, 0.4), 6),
            }
            for index, name in enumerate(EVALUATORS):
                score = (
                    float(rng.random() < ability) if index < 2 else round(rng.betavariate(9 * ability, 2), 3)
                )
                row = {"case_id": f"case-{case}", "name": name, "score": score}
                if full:
                    row |= trial | {"explanation": f"The answer to case {case} earns {score} for {name}."}
                file.write(json.dumps(row) + "\n")


def plain_read(paths: list[Path]) -> object:
    return [[json.loads(line) for line in path.read_text().splitlines()] for path in paths]


def run_gate(paths: list[Path]) -> str:
    runs = [
        RunData.of_file(path.name, read_results(path.read_bytes(), hint="jsonl").results) for path in paths
    ]
    return gate(Lineup(runs=line_up(runs)), Policy()).model_dump_json()


def peak_mib(paths: list[Path]) -> float:
    run_gate(paths)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def seconds(job: Callable[[list[Path]], object], paths: list[Path]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    _kept = job(paths)  # Freeing the rows is not part of reading them.
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", type=int, default=10_000)
    cases, targets = parser.parse_args().cases, Targets()
    print(f"Two files of {cases:,} cases by {len(EVALUATORS)} evaluators; the best of {ROUNDS} rounds.")
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for shape, full in (
            ("scores only", False),
            ("with traces, categories, usage and explanations", True),
        ):
            paths = [Path(folder, f"{side}-{full}.jsonl") for side in ("baseline", "candidate")]
            write(paths[0], cases, 1, 0.90, full)
            write(paths[1], cases, 2, 0.87, full)
            # In a process of its own, started while this one is small: a child inherits its parent's peak.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                files[shape] = paths, pool.submit(peak_mib, paths).result()
        for shape, (paths, peak) in files.items():
            decision = json.loads(run_gate(paths))["decision"]
            rounds = [(*seconds(plain_read, paths), *seconds(run_gate, paths)) for _ in range(ROUNDS)]
            plain, plain_cpu, gate, gate_cpu = (min(times) for times in zip(*rounds, strict=True))
            print(f"{shape}: json.loads {plain * 1000:.0f} ms, gate {gate * 1000:.0f} ms ({decision})")
            targets.at_most("time", gate / plain, MAX_RATIO)
            targets.at_most("CPU time", gate_cpu / plain_cpu, MAX_RATIO)
            targets.at_most("memory", peak, MAX_MIB, " MiB")
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
