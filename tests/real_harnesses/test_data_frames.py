"""The analysts' example, in the real pandas and Polars."""

import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from support.harness_installs import python_with, run

pytestmark = pytest.mark.slow

CHECKS = """
assert runs.groupby("version")["passed"].mean().to_dict() == {"v1": 1, "v2": 0.5}
assert (str(runs["time"].dtype), str(runs["score"].dtype)) == ("datetime64[us, UTC]", "float64")
assert (week["time"].dtype, week["passed"].dtype) == (pl.Datetime("us", "UTC"), pl.Boolean)
assert (week.height, week["passed"].mean(), week["score"].mean()) == (3, 0.5, 0.5)
"""


def test_the_documented_example_gives_the_servers_figures(tenant):
    frames = python_with("pandas==3.1.2", "polars==2.2.0", f"numpy=={version('numpy')}")
    [packages] = frames.parent.glob("lib/*/site-packages")
    results = [{"score": 1}, {"score": 0}, {"score": 1, "error": "timeout"}]
    results = [{"case_id": f"c{n}", "name": "Right", **each} for n, each in enumerate(results)]
    tenant.upload("a", results[:1], version="v1")
    tenant.upload("b", results, version="v2")
    tenant.put([{"agent": "triage", **each} for each in results])
    page = (Path(__file__).parents[2] / "docs" / "analysts.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    env = os.environ | tenant.env | {"PYTHONPATH": str(packages)}
    assert "Right" in run(sys.executable, "-c", example + CHECKS, env=env).stdout
