"""The reruns of `evals run --gate`: the gate names the flipped cases, and the harness runs them again."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from signaldb_cli import output
from signaldb_core.present.formatting import count, dollars
from signaldb_core.variants import params_of

if TYPE_CHECKING:
    from signaldb_core.models.gate import Gate
    from signaldb_core.models.stability import Rerun, RerunSide
    from signaldb_harness import Cases, Report

# One pass settles a flaky case, so the gate is asked again after a few trials.
_TRIALS_IN_A_ROUND = 2
# All of them go to the server in one request.
_MAX_RESULTS = 20_000


@dataclass(kw_only=True)
class Confirmation:
    """Reruns for one finished run. They go to the gate and into `FILE.reruns/`, and never into a run."""

    cases: "Cases"
    report: "Report"
    # `harness.run` as the run itself was made. It takes the cases, and keywords that differ.
    run: Callable[..., "Report"]
    baseline_task: str | None
    records_tools: bool
    _done: list["Report"] = field(default_factory=list)
    _baseline_params: Mapping[str, str] = field(default_factory=dict)

    def settle(self, gate: Callable[[Sequence["Rerun"]], "Gate"]) -> list["Rerun"]:
        """Rerun until `gate` wants no more. It keeps to the budget."""
        from signaldb_core.models.stability import MAX_RERUNS

        for earlier in (*self._folder.glob("candidate-*.jsonl"), *self._folder.glob("baseline-*.jsonl")):
            earlier.unlink()  # They belong to the results that this run has replaced.
        reruns: list[Rerun] = []
        while _is_open(answer := gate(reruns)) and len(reruns) + 2 * _TRIALS_IN_A_ROUND <= MAX_RERUNS:
            self._baseline_params = params_of(answer.comparison.baseline.version) if answer.comparison else {}
            rounds = list(self._wanted(answer))
            if not rounds:
                break
            reruns += filter(None, (self._rerun(*each) for each in rounds))
        self._sum_up()
        return reruns

    @property
    def _folder(self) -> Path:
        return self.report.file.with_name(f"{self.report.file.name}.reruns")

    def _wanted(self, answer: "Gate") -> Iterator[tuple["RerunSide", "Cases", int]]:
        from signaldb_core.records.names import composed

        own_ids = {composed(case.id): case.id for case in self.cases}
        wanted = [each for each in answer.reruns.cases if each.case_id in own_ids] if answer.reruns else []
        sides: list[RerunSide] = ["candidate", "baseline"] if self.baseline_task else ["candidate"]
        results_of_a_trial = max(len(trial.scores) or 1 for trial in self.report.trials)
        room = _MAX_RESULTS // results_of_a_trial - sum(len(report.trials) for report in self._done)
        for side in sides:
            trials = {each.case_id: min(getattr(each, side), _TRIALS_IN_A_ROUND) for each in wanted}
            for repeat in sorted(set(trials.values()) - {0}):
                ids = [own_ids[each] for each in trials if trials[each] == repeat][: max(room, 0) // repeat]
                room -= len(ids) * repeat
                if ids:
                    yield side, self.cases.only(ids, "reruns"), repeat

    def _rerun(self, side: "RerunSide", cases: "Cases", repeat: int) -> "Rerun | None":
        from signaldb_core.files.reading import read_results
        from signaldb_core.stability.reruns import rerun_of
        from signaldb_harness.execution.params import Untyped
        from signaldb_harness.execution.targets import Elsewhere

        differing: dict[str, Any] = {"repeat": repeat, "run_id": None, "trace": False}
        if side == "baseline":
            if not self.baseline_task:
                return None
            task = Elsewhere(self.baseline_task)
            differing |= {"task": task, "isolation": "process", "agent": self.report.agent, "version": side}
            differing["params"] = {name: Untyped(text) for name, text in self._baseline_params.items()}
        whose = " with the baseline's task" * (side == "baseline")
        output.note(
            f"Running {count(len(cases), 'flipped case')} again{whose}: {count(repeat, 'trial')} each"
        )
        out = self._folder / f"{side}-{len(self._done) + 1}.jsonl"
        with tempfile.TemporaryDirectory() as scratch:
            # Side effects stay refused, and the run's own recording stays as it is.
            recording: Mapping[str, Path] = {"record": Path(scratch, "calls")} if self.records_tools else {}
            self._done.append(report := self.run(cases, out=out, **differing, **recording))
        if side == "baseline" and all(trial.task_error for trial in report.trials):
            # It would make a broken case look flaky.
            output.warn(f"--baseline-task only crashes, so it is not used: {report.trials[0].task_error}")
            self.baseline_task = None
            return None
        results = read_results(report.file.read_bytes(), hint="jsonl").results
        # These are fresh, whatever latency the task reports.
        return rerun_of(results.select([name for name in results.column_names if name != "latency_ms"]), side)

    def _sum_up(self) -> None:
        trials = [trial for report in self._done for trial in report.trials]
        for warning in dict.fromkeys(each for report in self._done for each in report.warnings):
            if warning not in self.report.warnings:
                output.warn(f"in a rerun: {warning}")
        if trials:
            costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
            spent = f", for {dollars(sum(costs))} without judging" if len(costs) == len(trials) else ""
            cases = count(len({trial.case_id for trial in trials}), "case")
            output.note(f"Reruns: {count(len(trials), 'trial')} of {cases}{spent}, in {self._folder}")


def _is_open(answer: "Gate") -> bool:
    """Reruns cannot undo any other failure, so they would only cost."""
    return not any(
        reason.decision in ("fail", "error") and reason.gate != "broken_cases" for reason in answer.reasons
    )
