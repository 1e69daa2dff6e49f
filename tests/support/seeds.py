"""The seeds of a costly property test. CI leaves out the slow ones whose id has `soak_only`."""

import pytest


def seeds(*, quick, in_ci, soak):
    """How many seeds each form runs. A longer form includes the shorter one's."""
    names = {seed: f"{seed}" if seed < in_ci else f"soak_only_{seed}" for seed in range(quick, soak)}
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow, id=id) for seed, id in names.items())]
