"""A program written against a release keeps working."""

import pytest

from support.surface import RELEASED, breaks, surface


@pytest.fixture(scope="module")
def now():
    return surface()


@pytest.mark.lengthy
def test_nothing_released_is_gone_or_newly_required(now):
    assert breaks(set(RELEASED.read_text().splitlines()), now) == []


def test_what_is_new_is_on_the_list(now):
    missing = now - set(RELEASED.read_text().splitlines())
    assert not missing, "run `python -m support.surface` in tests/"


@pytest.mark.parametrize(
    "released",
    [
        "python signaldb_client.Client.compare baseline@1",
        "command signaldb-cli evals upload --fail-if",
        "route GET /api/v1/evals/compare query:tools",
        "json Comparison regressions",
        "tool compare_eval_runs tenant",
        "page /evals/compare",
        "setting writer.ingest_dedup_window",
    ],
)
def test_a_removal_is_noticed(now, released):
    assert breaks(now, now - {released}) == [f"gone: {released}"]


def test_only_a_new_thing_may_require_more(now):
    grown = now | {
        "command signaldb serve --owner !",
        "command signaldb new",
        "command signaldb new --owner !",
    }
    assert breaks(now, grown) == ["newly required: command signaldb serve --owner !"]
