"""An agent and evaluators that act a run out, for `evals run`. The agent's usage is only in its spans."""

from opentelemetry import trace

from signaldb_harness import Score
from support.decisions.runs import CRASH, JUDGE_ERROR
from support.decisions.telemetry import model_call
from support.files import jsonl

_trials, _names = {}, []


def rehearse(run):
    """Makes `answer` and `evaluators` act this run, and gives its file of cases."""
    _trials.clear()
    _names[:] = run.evaluators
    for trial in run.trials:
        _trials.setdefault(trial.case, []).append(trial)
    return jsonl(*({"id": case, "input": trials[0].question} for case, trials in _trials.items()))


def answer(case):
    trial = _trials[case.id].pop()
    if trial.crashed:
        raise RuntimeError(CRASH)
    trace.get_tracer("agent").start_span("chat", attributes=model_call(trial)).end()
    return trial.scores


def evaluators():
    def evaluator(name):
        def judge(case, output):
            if output[name] is None:
                raise TimeoutError(JUDGE_ERROR)
            return Score(output[name])

        judge.name = name
        return judge

    return [evaluator(name) for name in _names]
