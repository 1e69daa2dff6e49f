"""A second agent, tried with three models and two prompts. Dice stand in for the models."""

import json
import math
import random
from itertools import product

from signaldb_client import Client
from signaldb_core.variants import with_params
from signaldb_server.demo.cases import make_cases

_AGENT, _SET, _VERSION = "ticket-router", "intents-200", "v0.3.0"
# Each model's skill, its dollars for a million tokens, and its milliseconds.
_MODELS = {"small": (0.4, 0.15, 250), "medium": (2.2, 0.8, 500), "large": (2.5, 5.0, 1300)}
# What each prompt adds to the skill, and its tokens.
_PROMPTS = {"short": (0.0, 150), "examples": (1.0, 900)}


def try_variants(client: Client) -> list[str]:
    """Store a run for each combination, as `evals run --matrix` would, and give their ids."""
    cases, run_ids = make_cases(200, _SET), []
    for model, prompt in product(_MODELS, _PROMPTS):
        (skill, price, latency_ms), (gain, tokens) = _MODELS[model], _PROMPTS[prompt]
        run_id, rows = f"router-{model}-{prompt}", []
        dice = random.Random(run_id)
        for case in cases:
            hardness = random.Random(case.id).gauss(0, 1.5)
            is_right = dice.random() < 1 / (1 + math.exp(hardness - skill - gain))
            rows.append(
                {
                    "case_id": case.id,
                    "name": "RightIntent",
                    "verdict": "pass" if is_right else "fail",
                    "input": case.input,
                    "output": case.category if is_right else "other",
                    "cost_usd": price * (tokens + len(case.input) // 4) / 1e6,
                    "latency_ms": round((latency_ms + tokens / 5) * dice.lognormvariate(0, 0.2)),
                }
            )
        version = with_params(_VERSION, {"model": model, "prompt": prompt})
        content = "\n".join(map(json.dumps, rows)).encode()
        client.upload(content, agent=_AGENT, version=version, set=_SET, run_id=run_id, format="jsonl")
        run_ids.append(run_id)
    return run_ids
