"""Atheris on our parsers. SIGNALDB_TEST_FUZZ_SECONDS sets the time that each gets in the slow run."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest

from fuzz import parsers
from support.programs import missing

SECONDS = os.environ.get("SIGNALDB_TEST_FUZZ_SECONDS", "60")


@pytest.mark.slow
@pytest.mark.parametrize("parser", parsers.SEEDS)
def test_a_parser_reads_or_refuses_any_bytes_in_bounded_time_and_memory(parser, tmp_path):
    if not importlib.util.find_spec("atheris"):
        missing("Atheris is not installed: install the `soak` extra")
    command = [sys.executable, "-m", "fuzz.run", parser.__name__, tmp_path / "corpus"]
    command += [f"-max_total_time={SECONDS}", "-timeout=30", "-rss_limit_mb=1536", "-max_len=400000"]
    command += [f"-artifact_prefix={tmp_path}/", "-print_final_stats=1"]
    env = os.environ | {"TMPDIR": str(tmp_path)}  # libFuzzer ends the process without cleaning up.
    run = subprocess.run(command, cwd=parsers.ROOT / "tests", env=env, capture_output=True)
    output = (run.stdout + run.stderr[-3000:]).decode(errors="replace")
    assert run.returncode == 0, f"the input is in {tmp_path}:\n{output}"
    print(re.search(r"Done \d+ runs.*", output)[0])
