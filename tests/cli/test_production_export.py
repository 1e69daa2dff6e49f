"""`evals export --production`."""

import pyarrow.parquet
import pytest


def test_production_is_saved_as_parquet_with_its_filters(cli, tenant, tmp_path):
    tenant.put([{"agent": agent, "name": name, "score": 1} for agent in "ab" for name in "EF"])
    flags = ["--agent", "a", "--evaluator", "F", "--from", "now-1h"]
    ended = cli("evals", "export", "--production", *flags, "-o", tmp_path / "saved")
    assert ended.code == 0, ended.err
    table = pyarrow.parquet.read_table(tmp_path / "saved", columns=["agent", "name", "verdict"])
    assert table.to_pylist() == [{"agent": "a", "name": "F", "verdict": "pass"}]
    assert cli("evals", "export", "--production", "-o", tmp_path / "all.jsonl").code == 0
    assert len((tmp_path / "all.jsonl").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "name a run, or give --production"),
        (["a", "--production"], "but not both"),
        (["a", "--from", "now-1d"], "go with --production"),
        (["--production", "--set", "s"], "no eval set"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(bare_cli, flags, said):
    ended = bare_cli("evals", "export", *flags)
    assert ended.code == 2 and said in ended.err
