"""Runs the real Inspect with stub models. A sample's input lists what the agent does in each epoch."""

import sys

from inspect_ai import Epochs, Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import (
    MetadataEdit,
    ProvenanceData,
    edit_eval_log,
    invalidate_samples,
    read_eval_log,
    write_eval_log,
)
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, at_least, scorer
from inspect_ai.solver import solver

SAMPLES = {
    "always": "right right right",
    "twice": "wrong right right",
    "once": "right wrong wrong",
    "never": "wrong wrong wrong",
    "partly": "half half wrong",
    "crashes": "crash crash crash",
    "unjudged": "riddle riddle riddle",
}


def stub(**usage):
    def answer(messages, *_):
        output = ModelOutput.from_content("mockllm", messages[-1].text)
        output.usage = ModelUsage(**usage, total_tokens=sum(usage.values()))
        return output

    return get_model("mockllm/model", custom_outputs=answer, memoize=False)


@solver
def agent():
    async def solve(state, generate):
        state.user_prompt.text = state.input_text.split()[state.epoch - 1]
        if state.user_prompt.text == "crash":
            raise ConnectionError("reset")
        return await generate(state)

    return solve


@scorer(metrics=[accuracy()])
def graded():
    judge = stub(input_tokens=5000, output_tokens=5000)

    async def score(state, _target):
        verdict = (await judge.generate(state.output.completion)).completion
        return Score(value={"right": "C", "half": "P", "wrong": "I"}[verdict])

    return score


name, log_format = sys.argv[1:]
reducer = at_least(2, value=0.5) if name == "lenient" else name.split(",")
samples = [Sample(id=key, input=epochs) for key, epochs in SAMPLES.items()]
task = Task(samples, solver=agent(), scorer=graded(), epochs=Epochs(3, reducer), fail_on_error=False)
model = stub(input_tokens=10, input_tokens_cache_read=100, output_tokens=5)
[ran] = eval(task, model, log_format=log_format, display="none", metadata={"agent_version": "typo"})
log = read_eval_log(ran.location)
write_eval_log(log, f"run.{log_format}")
write_eval_log(log, "theirs.json")

by = ProvenanceData(author="reviewer", reason="the answer was leaked")
log = invalidate_samples(log, [sample.uuid for sample in log.samples if sample.id == "always"], by)
log = edit_eval_log(log, [MetadataEdit(metadata_set={"agent_version": "2"})], by)
write_eval_log(log, f"edited.{log_format}")
