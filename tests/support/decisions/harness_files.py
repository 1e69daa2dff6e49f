"""A run as each harness would save it. The shapes follow the harnesses' real files, not our readers."""

import hashlib
import io
import json
import zipfile
from itertools import takewhile
from xml.etree import ElementTree

from support.decisions.runs import (
    CORRECT,
    CRASH,
    JUDGE_ERROR,
    LATENCY_MS,
    MODEL,
    TOKENS_IN,
    TOKENS_OUT,
    TONE,
    passes,
)
from support.files import jsonl


def _json(document):
    return json.dumps(document).encode()


def _status(score):
    return "error" if score is None else "pass" if passes(score) else "fail"


def _inspect_header(run):
    ids = run.cases
    return {
        "version": 2,
        "status": "success",
        "eval": {
            "task": "triage",
            "model": f"openai/{MODEL}",
            "dataset": {"samples": len(ids), "sample_ids": ids, "shuffled": False},
            "config": {"epochs": run.repeats, "epochs_reducer": ["mean"], "fail_on_error": False},
            "scorers": [{"name": name, "options": {}, "metadata": {}} for name in run.evaluators],
        },
        "results": {
            "total_samples": len(ids) * run.repeats,
            "completed_samples": sum(not (each.crashed or each.judge_failed) for each in run.trials),
            "scores": [{"name": name, "scorer": name, "reducer": "mean"} for name in run.evaluators],
        },
    }


def _inspect_sample(trial):
    """Scorers run in turn, and the first that raises ends the sample. Cached tokens are beside the input."""
    scored = dict(takewhile(lambda item: item[1] is not None, trial.scores.items()))
    usage = {
        "input_tokens": TOKENS_IN - trial.cached_tokens,
        "input_tokens_cache_read": trial.cached_tokens,
        "output_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT,
        "total_cost": trial.cost,
    }
    spans = [("solvers", "solvers")]
    if not trial.crashed:
        spans += [
            ("scorers", "scorers"),
            *((name, "scorer") for name in list(trial.scores)[: len(scored) + 1]),
        ]
    sample = {
        "id": trial.case,
        "epoch": trial.number + 1,
        "input": trial.question,
        "target": "Done",
        "output": {"model": MODEL, "choices": [], "completion": "" if trial.crashed else trial.answer},
        "scores": {
            name: {"value": "IC"[int(score)] if name == CORRECT else score, "history": []}
            for name, score in scored.items()
        },
        "metadata": {},
        "events": [{"event": "span_begin", "id": name, "name": name, "type": kind} for name, kind in spans],
        "model_usage": {} if trial.crashed else {f"openai/{MODEL}": usage},
        "total_time": LATENCY_MS / 1000,
        "working_time": LATENCY_MS / 1000,
    }
    if trial.crashed or trial.judge_failed:
        message = CRASH if trial.crashed else JUDGE_ERROR
        line = "state = await plan(state, generate)" if trial.crashed else "score_result = await scorer("
        frame = 'File "inspect_ai/_eval/task/run.py", line 3822, in _task_run_sample_attempt'
        traceback = f"Traceback (most recent call last):\n  {frame}\n    {line}\n{message}\n"
        sample["error"] = {"message": message, "traceback": traceback, "traceback_ansi": traceback}
    return sample


def inspect_json(run):
    return _json(_inspect_header(run) | {"samples": [_inspect_sample(trial) for trial in run.trials]})


def inspect_eval(run):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        for sample in map(_inspect_sample, run.trials):
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", _json(sample))
        archive.writestr("header.json", _json(_inspect_header(run)))
    return saved.getvalue()


def _promptfoo_row(run, trial):
    """A grader that fails scores 0, and says so in its metadata."""
    index = run.planned.index(trial.case)
    assertions = {
        name: {"type": "llm-rubric", "value": f"Is {name}", "metric": name} for name in run.evaluators
    }
    components = [
        {"pass": passes(score), "score": score or 0, "reason": "graded", "assertion": assertions[name]}
        | ({"reason": JUDGE_ERROR, "metadata": {"graderError": True}} if score is None else {})
        for name, score in trial.scores.items()
    ]
    row = {
        "promptIdx": 0,
        "testIdx": index * run.repeats + trial.number,
        "repeatGroupId": f"test-{index}-vars-0",
        "repeatIndex": trial.number,
        "provider": {"id": f"openai:{MODEL}", "label": ""},
        "prompt": {"raw": trial.question, "label": "{{question}}"},
        "vars": {"question": trial.question},
        "testCase": {
            "description": trial.case,
            "vars": {"question": trial.question},
            "assert": list(assertions.values()),
            "options": {},
            "metadata": {},
        },
        "success": trial.passed,
    }
    if trial.crashed:
        failed = {"error": CRASH, "failureReason": 2, "response": None, "gradingResult": None}
        return row | failed | {"score": 0, "namedScores": {}, "cost": 0, "latencyMs": 0}
    named = {name: score or 0 for name, score in trial.scores.items()}
    score = sum(named.values()) / len(named)
    usage = {"prompt": TOKENS_IN, "completion": TOKENS_OUT, "total": TOKENS_IN + TOKENS_OUT, "cached": 0}
    usage["completionDetails"] = {"cacheReadInputTokens": trial.cached_tokens}
    reason = next((each["reason"] for each in components if not each["pass"]), "All assertions passed")
    grading = {"pass": trial.passed, "score": score, "reason": reason, "namedScores": named}
    return row | {
        **({} if trial.passed else {"error": reason}),
        "failureReason": int(not trial.passed),
        "response": {"output": trial.answer, "cost": trial.cost, "cached": False, "tokenUsage": usage},
        "gradingResult": grading | {"componentResults": components},
        "score": score,
        "namedScores": named,
        "tokenUsage": usage,
        "cost": trial.cost,
        "latencyMs": LATENCY_MS,
    }


def promptfoo_json(run):
    results = {"version": 3, "prompts": [], "results": [_promptfoo_row(run, trial) for trial in run.trials]}
    options = {"repeat": run.repeats, "cache": False}
    config = {"description": "triage"}
    return _json({"evalId": run.name, "results": results, "config": config, "runtimeOptions": options})


def promptfoo_jsonl(run):
    return jsonl(*(_promptfoo_row(run, trial) for trial in run.trials))


def junit(run):
    """From pytest, where a crash is a failure and a judge is a fixture."""
    root = ElementTree.Element("testsuites", name="pytest tests")
    suite = ElementTree.SubElement(root, "testsuite", name="pytest", tests=str(len(run.trials)))
    for trial in run.trials:
        name = f"test_answer[{trial.case}]"
        test = ElementTree.SubElement(suite, "testcase", classname="test_triage", name=name, time="0.200")
        if trial.judge_failed:
            ElementTree.SubElement(test, "error", message=f'failed on setup with "{JUDGE_ERROR}"')
        elif trial.crashed:
            ElementTree.SubElement(test, "failure", message=CRASH)
        else:
            properties = ElementTree.SubElement(test, "properties")
            for key, value in (trial.scores | {"cost_usd": trial.cost}).items():
                ElementTree.SubElement(properties, "property", name=key, value=str(value))
            if not trial.passed:
                ElementTree.SubElement(test, "failure", message="AssertionError: assert 'Done' in answer")
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def pydantic_evals(run):
    def source(name):
        return {"name": name, "source": {"name": name, "arguments": None}, "evaluator_version": None}

    def results(trial, name, kind):
        score = trial.scores.get(name)
        return {} if score is None else {name: source(name) | {"value": kind(score), "reason": None}}

    report = {"name": run.name, "cases": [], "failures": [], "analyses": [], "dataset_name": "triage"}
    for trial in run.trials:
        case = {"name": trial.case, "source_case_name": None, "inputs": trial.question, "metadata": None}
        case |= {"expected_output": "Done", "trace_id": run.random_id(16).hex()}
        case["span_id"] = run.random_id(8, trial.case, trial.number).hex()
        if run.repeats > 1:
            case |= {
                "name": f"{trial.case} [{trial.number + 1}/{run.repeats}]",
                "source_case_name": trial.case,
            }
        if trial.crashed:
            report["failures"].append(case | {"error_message": CRASH, "error_stacktrace": "Traceback"})
            continue
        tokens = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
        failure = {
            "error_message": JUDGE_ERROR,
            "error_stacktrace": "Traceback",
            "error_type": "TimeoutError",
        }
        case |= {
            "output": trial.answer,
            "metrics": {
                "requests": 1,
                **tokens,
                "cache_read_tokens": trial.cached_tokens,
                "cost": trial.cost,
            },
            "attributes": {},
            "assertions": results(trial, CORRECT, bool),
            "scores": results(trial, TONE, float),
            "labels": {},
            "task_duration": LATENCY_MS / 1000,
            "total_duration": LATENCY_MS / 1000,
            "evaluator_failures": [source(name) | failure for name, v in trial.scores.items() if v is None],
        }
        report["cases"].append(case)
    return _json(report)


def strands(run):
    """Parallel lists, with an item for each evaluator and case. Whatever raised scores 0."""
    report = {"cases": [], "scores": [], "test_passes": [], "reasons": [], "detailed_results": []}
    for name in run.evaluators:
        for trial in run.trials:
            score = trial.scores.get(name)
            error = f"An error occurred: {CRASH}" if trial.crashed else f"Evaluator error: {JUDGE_ERROR}"
            detail = {"score": score, "test_pass": passes(score), "reason": "graded", "label": None}
            case = {"name": trial.case, "input": trial.question, "evaluator": name, "evaluator_type": name}
            report["cases"].append(case | {"actual_output": None if trial.crashed else trial.answer})
            report["scores"].append(score or 0.0)
            report["test_passes"].append(passes(score))
            report["reasons"].append(error if score is None else "graded")
            report["detailed_results"].append([] if score is None else [detail])
    return _json({"overall_score": sum(report["scores"]) / len(report["scores"])} | report)


def _beetle_result(trial):
    return {
        "case_id": trial.case,
        "trial": trial.number,
        "status": _status(None if trial.crashed or trial.judge_failed else trial.passed),
        "scores": [
            {"name": name, "value": v, "status": _status(v), "reason": JUDGE_ERROR if v is None else "graded"}
            for name, v in trial.scores.items()
        ],
        "output": None if trial.crashed else trial.answer,
        "error": CRASH if trial.crashed else None,
        "duration_ms": LATENCY_MS,
        "retries": 0,
    }


def beetle_report(run):
    evaluators = [{"name": name, "score_range": [0, 1], "higher_is_better": True} for name in run.evaluators]
    manifest = {"run_id": run.name, "beetle_version": "0.1.0", "suite_hash": "27" * 32}
    manifest |= {"case_count": len(run.cases), "repeat": run.repeats, "evaluators": evaluators}
    results = [_beetle_result(trial) for trial in run.trials]
    return _json({"schema_version": 1, "manifest": manifest, "results": results, "summaries": []})


def beetle_cases(run):
    return jsonl(*map(_beetle_result, run.trials))


def evalbeacon(run):
    """Its checks give the status, and its one judge gives 1 to 5. Whatever raised is the case's error."""
    results = []
    for trial in run.trials:
        result = {"id": trial.case, "category": None, "trace_id": None, "latency_ms": LATENCY_MS}
        if trial.crashed or trial.judge_failed:
            results.append(result | {"status": "error", "reasons": [CRASH if trial.crashed else JUDGE_ERROR]})
            continue
        result |= {"status": _status(trial.passed), "reasons": [] if trial.passed else ["missing 'Done'"]}
        result |= {"output": trial.answer, "tokens_in": TOKENS_IN, "tokens_out": TOKENS_OUT}
        result |= {"cost_usd": trial.cost, "cost_basis": "estimate"}
        if tone := trial.scores.get(TONE):
            result["judge"] = {"score": round(1 + 4 * tone), "min_score": 3, "passed": passes(tone)}
        results.append(result)
    versions = {"model": MODEL, "dataset_version": "sha256:0123456789ab", "evaluator_version": "1"}
    about = {"schema_version": "1.0", "run_id": run.name, "name": run.name, "config": versions, **versions}
    return _json(about | {"results": results, "summary": {"cases": len(results)}})


def deepeval(run):
    """Unnamed cases are numbered in their order, so those after a dropped one take other names."""
    cases = []
    for order, trial in enumerate(sorted(run.trials, key=lambda trial: run.planned.index(trial.case))):
        metrics = [
            {"name": name, "threshold": 0.5, "success": passes(score), "strictMode": False}
            | ({"error": JUDGE_ERROR} if score is None else {"score": score, "reason": "graded"})
            for name, score in trial.scores.items()
        ]
        case = {"name": f"test_case_{order}", "input": trial.question, "actualOutput": trial.answer}
        case |= {"success": trial.passed, "metricsData": metrics, "tokenCost": trial.cost}
        cases.append(case | {"runDuration": 10.0, "evaluationCost": 0.03, "order": order})
    passed = sum(trial.passed for trial in run.trials)
    totals = {"testPassed": passed, "testFailed": len(cases) - passed}
    return _json({"testRunData": {"testCases": cases, "conversationalTestCases": [], **totals}})


def lm_eval(run):
    metrics = {CORRECT: "exact_match", TONE: "f1"}
    return jsonl(
        *(
            {
                "doc_id": run.planned.index(trial.case),
                "doc": {"question": trial.question, "answer": "Done"},
                "target": "Done",
                "arguments": {"gen_args_0": {"arg_0": trial.question, "arg_1": {"do_sample": False}}},
                "resps": [[trial.answer]],
                "filtered_resps": [trial.answer],
                "filter": "none",
                "metrics": [metrics[name] for name in trial.scores],
                "doc_hash": hashlib.sha256(trial.question.encode()).hexdigest(),
                **{metrics[name]: score for name, score in trial.scores.items()},
            }
            for trial in run.trials
        )
    )


def swe_bench(run):
    """An agent that crashed leaves an empty patch, and tests that could not run are an error."""
    ids = {
        "submitted": run.cases,
        "completed": [each.case for each in run.trials if not (each.crashed or each.judge_failed)],
        "resolved": [each.case for each in run.trials if each.passed],
        "unresolved": [each.case for each in run.trials if each.scores.get(CORRECT) == 0],
        "empty_patch": [each.case for each in run.trials if each.crashed],
        "error": [each.case for each in run.trials if each.judge_failed],
    }
    return _json(
        {"total_instances": len(run.planned)}
        | {f"{kind}_instances": len(cases) for kind, cases in ids.items()}
        | {f"{kind}_ids": sorted(cases) for kind, cases in ids.items()}
        | {"incomplete_ids": sorted(set(run.planned) - set(run.cases)), "schema_version": 2}
    )
