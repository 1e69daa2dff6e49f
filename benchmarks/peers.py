"""Time Phoenix, MLflow and this server on the same data, one after the other, each on its default store.

Each gets four senders, bodies that were encoded beforehand, and a small round first that is not counted.

Spans       The same OTLP/HTTP exports of 512, from the first send until the product's own count has them all.
Scores      Likewise, each with its label and explanation. We take OTLP exports of 512. Phoenix takes span
            annotations, 512 a request, on spans stored beforehand. MLflow's largest batch is one trace with
            its five assessments; its run metrics come in larger ones, but hold no case or explanation.
Comparison  From two stored runs to every case and evaluator that went from pass to fail, which is checked;
            the median of five. We answer one request, with statistics. The peers' REST APIs have no such
            call, so both runs are read at once and matched here: Phoenix's as experiment downloads (stored
            beforehand), and MLflow's by trace search in its largest pages.

The peers run with telemetry off, in a network namespace that has only loopback. That takes Linux, `unshare`
and `ip`. Install each in a virtual environment of its own:

    pip install arize-phoenix 'opentelemetry-sdk<1.46'
    pip install mlflow
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import peers_mlflow
import peers_phoenix
import seeded
from peers_common import SENDERS, Cell, Product, Score, Scores, await_count, isolate, newly_failing
from senders import over_http, send_all
from server_process import ServerProcess, serving
from targets import Targets, median_seconds, seconds

SIZE = 512
# Two runs of so many cases fill whole exports.
CASE_STEP = 256


class Ours:
    def __init__(self, server: ServerProcess) -> None:
        self._server, self._headers = server, server.new_tenant()

    def prepare_spans(self, exports: list[bytes]) -> Callable[[], object]:
        return self._sending("traces", exports)

    def count_spans(self) -> int:
        return self._count("traces")

    def prepare_scores(self, scores: Scores) -> Callable[[], object]:
        return self._sending("logs", scores.exports)

    def count_scores(self) -> int:
        return self._count("logs")

    def prepare_comparison(self, scores: Scores) -> Callable[[], set[Cell]]:
        def compare() -> set[Cell]:
            runs = {"baseline": scores.baseline, "candidate": scores.candidate}
            return {
                (case["case_id"], change["name"])
                for case in self._server.get("/evals/compare", self._headers, limit=10_000, **runs)[
                    "regressions"
                ]
                for change in case["evaluators"]
                if (change["baseline"]["verdict"], change["candidate"]["verdict"]) == ("pass", "fail")
            }

        return compare

    def _sending(self, signal: str, exports: list[bytes]) -> Callable[[], object]:
        return partial(
            send_all, over_http(self._server.otlp_http_url, signal, self._headers), exports, SENDERS
        )

    def _count(self, source: str) -> int:
        document = {"irVersion": 4, "from": source, "range": {"from": "now-1d", "to": "now+1d"}}
        document |= {"result": "table", "pipeline": [{"aggregate": {"aggs": [{"fn": "count", "as": "n"}]}}]}
        answer = self._server.api.post("/query", json=document, headers=self._headers)
        return sum(row[0] for row in answer.raise_for_status().json()["rows"])


@contextmanager
def ours() -> Iterator[Ours]:
    with serving() as server:
        yield Ours(server)


def two_runs(cases: int, seed: int) -> Scores:
    exports = list(seeded.result_exports(2 * cases * len(seeded.EVALUATORS) // SIZE, SIZE, seed, cases))
    rows = [
        Score(
            run=row["signaldb.eval.run_id"],
            case=row["signaldb.eval.case_id"],
            trace_id=row["trace_id"],
            span_id=row["span_id"],
            name=row["gen_ai.evaluation.name"],
            value=row["gen_ai.evaluation.score.value"],
            label=row["gen_ai.evaluation.score.label"],
            explanation=row["gen_ai.evaluation.explanation"],
        )
        for export in exports
        for row in seeded.plain_walk(export, "logs")
    ]
    return Scores(seeded.run_id(0, seed), seeded.run_id(1, seed), exports, rows)


def rate(send: Callable[[], object], count: Callable[[], int], records: int) -> float:
    wanted = count() + records
    return records / seconds(lambda: (send(), await_count(count, wanted)))


def comparison_seconds(product: Product, scores: Scores) -> float:
    compare = product.prepare_comparison(scores)
    labels = (
        {(score.case, score.name): score.label for score in scores.rows if score.run == run}
        for run in (scores.baseline, scores.candidate)
    )
    if (found := compare()) != (wanted := newly_failing(*labels)):
        raise SystemExit(f"the comparison is wrong in {len(found ^ wanted):,} of {len(wanted):,} cells")
    return median_seconds(compare, 5)


@dataclass(frozen=True)
class Figures:
    scores: float
    spans: float
    comparison: float


def measure(product: Product, scores: Scores, spans: list[bytes]) -> Figures:
    few = two_runs(CASE_STEP, seed=1)
    few = Scores(few.baseline, few.candidate, few.exports[:1], few.rows[:SIZE])
    rate(product.prepare_scores(few), product.count_scores, SIZE)
    rate(product.prepare_spans(list(seeded.span_exports(SENDERS, 16, 2))), product.count_spans, SENDERS * 16)
    return Figures(
        scores=rate(product.prepare_scores(scores), product.count_scores, len(scores.rows)),
        spans=rate(product.prepare_spans(spans), product.count_spans, len(spans) * SIZE),
        comparison=comparison_seconds(product, scores),
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--phoenix", type=Path, metavar="DIR", help="the environment that holds Phoenix")
    parser.add_argument("--mlflow", type=Path, metavar="DIR", help="the environment that holds MLflow")
    parser.add_argument("--cases", type=int, default=1024, help=f"in each run; a multiple of {CASE_STEP}")
    parser.add_argument("--span-requests", type=int, default=8, help=f"of {SIZE} spans")
    options = parser.parse_args()
    peers = {
        name: partial(module.serving, folder.resolve())
        for name, module, folder in (
            ("Phoenix", peers_phoenix, options.phoenix),
            ("MLflow", peers_mlflow, options.mlflow),
        )
        if folder
    }
    if not peers:
        parser.error("give --phoenix, --mlflow or both")
    if options.cases % CASE_STEP or not 0 < options.cases <= 10_000:
        parser.error(f"--cases must be a multiple of {CASE_STEP}, up to 10,000")
    isolate()

    # The spans have trace ids of their own, so that no product has more to join than another.
    scores, spans = two_runs(options.cases, seed=0), list(seeded.span_exports(options.span_requests, SIZE, 3))
    print(
        f"{len(scores.rows):,} scores in two runs of {options.cases:,} cases, and {len(spans) * SIZE:,} spans"
    )
    print(f"  {'':10}{'scores a second':>18}{'spans a second':>18}{'comparison':>15}", flush=True)
    figures = []
    for name, start in ({"signaldb": ours} | peers).items():
        with start() as product:
            figures.append(found := measure(product, scores, spans))
        print(
            f"  {name:10}{found.scores:>18,.0f}{found.spans:>18,.0f}{found.comparison * 1000:>12,.0f} ms",
            flush=True,
        )

    (own, *theirs), targets = figures, Targets()
    targets.at_least("scores, against the faster peer", own.scores / max(f.scores for f in theirs), 30)
    targets.at_least("spans, against the faster peer", own.spans / max(f.spans for f in theirs), 20)
    fastest = min(f.comparison for f in theirs)
    targets.at_least("comparison, against the faster peer", fastest / own.comparison, 15)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
