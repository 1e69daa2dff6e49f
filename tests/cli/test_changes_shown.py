"""Crashes, unset directions, shares of trials and moved ids, in the terminal and in a gate's reports."""

import pytest

from support import moved_runs
from support.moved_runs import put_pair

pytestmark = pytest.mark.parametrize("engine", ["duckdb", "postgres"])


@pytest.fixture
def shown(cli, tenant, tmp_path):
    """Stores a pair of runs, and gives its comparison, its Markdown report and its JUnit report."""

    def show(runs):
        put_pair(tenant, runs)
        reports = tmp_path / "gate.md", tmp_path / "gate.xml"
        cli("evals", "gate", "old", "new", "--markdown", reports[0], "--junit", reports[1])
        return cli("evals", "compare", "old", "new").words, *(each.read_text() for each in reports)

    return show


@pytest.mark.lengthy
def test_a_crash_is_a_failed_trial_beside_every_change(cli, shown):
    terminal, markdown, junit = shown(moved_runs.crashing())
    assert "▼ Correct 80.0% → 30.0% 0 → 7 -50.0 pt" in terminal
    assert "| Correct pass rate | 80.0% | 30.0% (7 crashes) | 🔴 **-50.0 pt**" in markdown
    for each in (terminal, markdown, junit):
        assert "pass 1.000 → crashed" in each and "mean score" not in each.lower()

    agents = cli("evals", "agents").words
    assert "pass rate 80.0% → 30.0%, counting 7 crashes as failed" in agents
    assert "Correct 3 0 7 – 80.0% → 30.0% worse" in agents
    assert "Correct higher 13 0 7 0.846 84.6%" in cli("evals", "evaluators").words
    run = cli("evals", "close", "new").words
    assert "Pass rate 30.0%, counting 7 crashes as failed" in run
    assert "Correct 3 0 7 1.000 100.0% 43.9% to 100.0% 30.0%" in run


def test_only_a_graded_mean_is_shown_beside_crashes_and_with_their_count(shown):
    terminal, markdown, _ = shown(moved_runs.crashing_trials())
    means = terminal.partition("Mean score")[2].partition("\n\n")[0]
    assert "Helpful 0.800 → 0.900 0 → 14" in means and "Correct" not in means
    assert "| Helpful mean score | 0.800 | 0.900 (14 crashes) |" in markdown
    assert "Correct pass 1.000 → fail (33.3% of trials pass, 2 crashes)" in terminal


@pytest.mark.lengthy
@pytest.mark.parametrize("order", [1, -1], ids=["rise", "fall"])
def test_a_move_without_a_direction_is_neither_better_nor_worse(cli, shown, order):
    terminal, markdown, _ = shown(moved_runs.more_toxic()[::order])
    assert "? Moved by more than noise, but its direction is not set: Toxicity" in terminal
    assert f"? Toxicity {0.8 * order:+.3f} (direction not set)" in terminal
    assert not any(word in terminal for word in ("Better", "Worse", "worse", "▲ T", "▼ T", "Pass rate"))
    assert "Toxicity mean score (direction not set)" in markdown and not {"🔴", "🟢"} & set(markdown)
    scores = " → ".join(["0.070", "0.870"][::order])
    case = cli("evals", "case", "new", "case-00", "--baseline", "old").words
    assert "case-00 · chat · moved" in case and f"? Toxicity {scores} (direction not set)" in case
    assert "– direction not set" in cli("evals", "agents").words

    cli("evals", "evaluators", "set", "Toxicity", "--direction", "lower")
    headline = f"{'Worse' if order > 0 else 'Better'} by more than noise: Toxicity"
    assert headline in cli("evals", "compare", "old", "new").words


@pytest.mark.lengthy
def test_a_pass_rate_from_labels_needs_no_direction(shown):
    old, new = moved_runs.more_toxic()
    terminal, _, _ = shown(
        [[row | {"label": label} for row in rows] for rows, label in ((old, "pass"), (new, "fail"))]
    )
    assert "▼ Toxicity 100.0% → 0.0%" in terminal and "▼ Toxicity pass 0.070 → fail 0.870" in terminal
    assert "? Toxicity (direction not set) 0.070 → 0.870" in terminal


def test_a_crash_is_worse_whichever_way_the_score_runs(shown):
    old, _ = moved_runs.more_toxic()[::-1]
    terminal, _, _ = shown((old, [moved_runs.crash(0), *old[1:]]))
    assert "▼ Toxicity pass 0.870 → crashed" in terminal


@pytest.mark.lengthy
def test_a_case_that_passes_fewer_of_its_trials_says_so(shown):
    for each in shown(moved_runs.flakier()):
        assert "pass → pass (66.7% of trials pass)" in each


@pytest.mark.lengthy
def test_a_case_that_was_paired_by_its_input_names_its_id_in_the_baseline(cli, shown):
    for each in shown(moved_runs.shuffled()):
        assert "was case-00 in the baseline" in each.replace("`", "")
    assert "was case-00 in the baseline" in cli("evals", "case", "new", "case-01", "--baseline", "old").words
    assert "case-01 case-00 fail regression" in cli("evals", "cases", "new", "--baseline", "old").words
