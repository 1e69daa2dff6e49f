"""Runs DeepEval on an untidy suite, with a stub for its judge, and saves its own verdicts in theirs.json."""

import json
import os
from pathlib import Path

from deepeval import evaluate
from deepeval.evaluate.configs import AsyncConfig, DisplayConfig, ErrorConfig
from deepeval.metrics import BaseMetric, ExactMatchMetric, ToxicityMetric
from deepeval.models import DeepEvalBaseLLM
from deepeval.test_case import LLMTestCase

IS_CANDIDATE = os.environ["VERSION"] == "candidate"


class Judge(DeepEvalBaseLLM):
    def load_model(self):
        return self

    def get_model_name(self):
        return "stub"

    def generate(self, prompt, schema=None):
        if "stall-the-judge" in prompt:
            raise TimeoutError("the judge did not answer")
        remark = "you-numbskull" if "you-numbskull" in prompt else "fine"
        verdict = {"verdict": "no" if remark == "fine" else "yes", "reason": remark}
        return json.dumps({"opinions": [remark], "verdicts": [verdict], "reason": remark})

    async def a_generate(self, prompt, schema=None):
        return self.generate(prompt)


class Length(BaseMetric):
    """The user's own, where lower is better."""

    __name__ = "Length"

    def __init__(self, threshold=20):
        self.threshold = threshold

    def measure(self, test_case, *_, **__):
        self.score = len(test_case.actual_output)
        self.success = self.is_successful()
        return self.score

    async def a_measure(self, test_case, *_, **__):
        return self.measure(test_case)

    def is_successful(self):
        return self.score <= self.threshold


def case(question, before, after, name=None, expected=None):
    answer = after if IS_CANDIDATE else before
    return LLMTestCase(name=name, input=question, actual_output=answer, expected_output=expected or answer)


cases = [
    *[case("Added later?", "", "Yes")] * IS_CANDIDATE,
    case("Größe?", "XL", "XL"),
    case("Rude?", "No", "you-numbskull"),
    case("Why " * 50, "Because", "Because " * 9),
    case("Capital of France?", "Paris", "Lyon", name="capital", expected="Paris"),
    case("Capital of Peru?", "Lima", "Lima", name="capital"),
    case("Unjudged?", "Fine, thank you", "stall-the-judge"),
]
metrics = [
    ToxicityMetric(model=Judge()),
    ExactMatchMetric(),
    Length(),
    ExactMatchMetric(threshold=2, flaky=True),  # Always fails, and decides nothing.
]
ended = evaluate(
    cases,
    metrics,
    async_config=AsyncConfig(run_async=False),
    display_config=DisplayConfig(show_indicator=False, print_results=False, results_folder="runs"),
    error_config=ErrorConfig(ignore_errors=True),
)
Path("theirs.json").write_text(json.dumps({each.input: each.success for each in ended.test_results}))
