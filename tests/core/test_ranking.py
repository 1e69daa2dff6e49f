"""The ranking of many runs."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_core.errors import BadData
from signaldb_core.present import ranking as words
from signaldb_core.ranking.sources import distinct_names, names_for_runs
from signaldb_core.stats import ranks
from support.rankings import by_name, differences, ranked
from support.scored import case, compared, crashes, scores


def passing(count, of=20, **columns):
    return scores([1] * count + [0] * (of - count), **columns)


@pytest.mark.parametrize(
    ("before", "after", "terms"),
    [
        (passing(20), passing(15), {}),  # Only the mid-p separates these.
        (passing(20), passing(16), {}),
        (passing(18), passing(10, of=17) + crashes([17, 18, 19]), {}),
        (passing(18, trial=0) + passing(12, trial=1), passing(9, trial=0) + passing(14, trial=1), {}),
        (scores([n / 40 for n in range(40)]), scores([n**2 / 1600 for n in range(40)]), {"by": "mean"}),
    ],
)
def test_a_pair_agrees_with_its_comparison(before, after, terms):
    ranking = ranked({"a": before, "b": scores([]) + [row | {"cost_usd": 1} for row in after]}, **terms)
    [pair], [evaluator] = ranking.pairs, compared(before, after).evaluators
    stats = getattr(evaluator.stats, ranking.by)
    assert (-pair.delta, pair.p_value, pair.p_adjusted) == pytest.approx((stats.delta, *[stats.p_value] * 2))
    assert pair.separated == stats.significant
    assert ranking.systems[1].pass_rate == pytest.approx(evaluator.candidate.trial_pass_rate)
    assert (
        ranking.cheapest is None
        if pair.separated
        else ranking.cheapest.interval == pytest.approx(stats.interval)
    )


def test_repeats_narrow_nothing_and_equal_runs_share_a_rank():
    def repeated(rows):
        return [row | {"trial": trial} for row in rows for trial in range(3)]

    runs = {"a": passing(14), "b": passing(14), "c": passing(10)}
    once, thrice = ranked(runs), ranked({name: repeated(rows) for name, rows in runs.items()})
    assert once == thrice and by_name(once, "rank") == {"a": 1, "b": 1, "c": 3}
    assert (once.leader, once.noise_floor, words.lead(once)) == (None, [], "2 runs share the first place.")


def test_a_mean_follows_its_direction_and_a_lost_score_is_the_worst():
    runs = {"quick": scores([2] * 9 + ["timeout"]), "slow": scores([3] * 10)}
    ranking = ranked(runs, {"Correctness": {"direction": "lower", "scale": (0, 20)}}, by="mean")
    assert by_name(ranking, "mean") == pytest.approx({"slow": 3, "quick": 3.8})
    assert (ranking.leader, ranking.pairs[0].delta) == ("slow", pytest.approx(-0.8))
    with pytest.raises(BadData, match="no scale"):
        ranked(runs, by="mean")


def test_an_unknown_cost_is_null_and_never_on_the_frontier():
    runs = {
        "unknown": passing(19),
        "mostly-unknown": passing(1, of=1, cost_usd=0) + passing(18, of=19, first=1),
        "dear": passing(18, cost_usd=2, latency_ms=7),
        "as-good": passing(18, cost_usd=1),
        "free": passing(2, cost_usd=0),
    }
    ranking = ranked(runs)
    assert list(map(by_name(ranking, "cost_usd").get, runs)) == [None, None, 2, 1, 0]
    assert list(map(by_name(ranking, "latency_ms").get, runs)) == [None, None, 7, None, None]
    assert [each.name for each in ranking.systems if each.frontier] == ["as-good", "free"]
    assert ranking.cheapest.name == "as-good" and "1 of mostly-unknown" in ranking.warnings[0]


def test_the_noise_floor_is_the_chance_that_the_deciding_case_stays():
    ranking = ranked({"a": passing(51, of=100), "b": passing(50, of=100)})
    found = {each.removed: each.leader_stays for each in ranking.noise_floor}
    assert found == pytest.approx({2: 0.98, 10: 0.9, 20: 0.8}, abs=0.015)


SPOILINGS = ("skip", "crash", "error", "drop the evaluator", "drop the trial")


@pytest.mark.lengthy
@given(
    st.integers(0, 10**6),
    st.integers(2, 5),
    st.sampled_from(SPOILINGS),
    st.sampled_from([1, 3]),
    st.booleans(),
)
def test_no_run_rises_by_losing_hard_cases_and_the_others_stay_as_they_were(
    seed, count, how, trials, versioned
):
    dice = random.Random(seed)
    more = {"set_version": "v1"} if versioned else {}
    runs = {
        f"run-{run}": [
            row
            for name in ("A", "B")
            for trial in range(trials)
            for row in scores([int(dice.random() < 0.6) for _ in range(12)], name, trial=trial, **more)
        ]
        for run in range(count)
    }
    # The first case is kept, or there would be nothing to share.
    failed = [row for row in runs["run-0"] if not row["score"] and row["case_id"] != case(0)]
    chosen = dice.sample(failed, dice.randint(min(1, len(failed)), len(failed)))
    keys = {
        "skip": ["case_id"],
        "drop the evaluator": ["case_id", "name"],
        "error": ["case_id", "name", "trial"],
    }
    key = keys.get(how, ["case_id", "trial"])
    spoilt = []
    for row in runs["run-0"]:
        if not any(all(row[name] == each[name] for name in key) for each in chosen):
            spoilt.append(row)
        elif how == "crash":
            spoilt += crashes([int(row["case_id"][-4:])], trial=row["trial"])
        elif how == "error":
            spoilt.append(row | {"score": None, "error": "timeout"})

    before, after = ranked(runs), ranked(runs | {"run-0": spoilt})
    was, now = by_name(before, "pass_rate"), by_name(after, "pass_rate")
    assert now.pop("run-0") <= was.pop("run-0") + 1e-12 and now == was
    assert by_name(after, "rank")["run-0"] >= by_name(before, "rank")["run-0"]
    assert [name for name, each in by_name(after, "name").items() if name in now] == list(was)
    assert words.losses(next(each for each in after.systems if each.name == "run-0")) or not chosen
    assert (
        how == "crash"
        or not chosen
        or {name for _, names in differences(after) for name in names} == {"run-0"}
    )


def test_a_gap_in_the_trials_fails_though_no_other_run_repeats():
    rows = passing(10, of=10, trial=2) + passing(5, of=5, trial=0) + passing(5, of=5, trial=1)
    assert by_name(ranked({"a": rows, "b": passing(8, of=10)}), "pass_rate") == pytest.approx(
        {"a": 2 / 3, "b": 0.8}
    )


def test_counts_that_outgrow_a_byte_stay_whole():
    for trials in (127, 128, 300):
        runs = {"a": [], "b": passing(1, of=2)}
        for trial in range(trials):
            runs["a"] += passing(2 if trial else 1, of=2, trial=trial)
        assert by_name(ranked(runs), "pass_rate") == pytest.approx({"a": 1 - 0.5 / trials, "b": 0.5})


@pytest.mark.parametrize("missing", [[], scores(["timeout"] * 36, "Links", first=4)], ids=["skip", "error"])
def test_no_run_is_beaten_for_its_missing_verdicts_nor_named_the_cheapest_by_them(missing):
    runs = {
        "big": passing(36, of=40, cost_usd=1) + passing(4, of=4, name="Links") + missing,
        "small": passing(24, of=40, cost_usd=2) + passing(40, of=40, name="Links"),
        "bad": passing(2, of=40, cost_usd=3) + passing(40, of=40, name="Links"),
    }
    ranking = ranked(runs)
    assert by_name(ranking, "rank_interval") == {"small": (1, 2), "big": (1, 3), "bad": (2, 3)}
    assert words.headline(ranking).startswith("The best is small or big")
    assert "ranks would rise: big from 3 to 1" in ranking.warnings[0] and ranking.cheapest.name == "small"
    runs["small"] = [row | {"cost_usd": None} for row in runs["small"]]
    assert "lack verdicts" in words.cheapest(ranked(runs))


@pytest.mark.parametrize(
    "lost",
    [[], crashes(range(10, 40)), passing(30, of=30, first=10, trial=0)],
    ids=["skipped", "crashed", "lost trials"],
)
def test_a_run_is_beaten_for_the_answers_that_it_never_gave(lost):
    def twice(cases):
        return passing(cases, of=cases, trial=0) + passing(cases, of=cases, trial=1)

    ranking = ranked({"whole": twice(40), "short": twice(10) + lost})
    assert by_name(ranking, "rank_interval") == {"whole": (1, 1), "short": (2, 2)}


def test_a_run_that_repeats_most_cannot_drop_a_case_s_last_trials():
    def repeated(cases):
        return passing(10, of=10, trial=0) + passing(cases, of=cases, trial=1)

    dropped = ranked({"a": repeated(6), "b": passing(9, of=10)})
    assert by_name(dropped, "pass_rate") == {"b": 0.9, "a": 0.8} and by_name(dropped, "unjudged")["a"] == 4
    # Neither a few cases that were run again, nor a plan that all the runs have, is a loss.
    for runs in ({"a": repeated(3), "b": passing(10, of=10)}, {"a": repeated(6), "b": repeated(6)}):
        assert by_name(ranked(runs), "pass_rate") == {"a": 1, "b": 1}


def test_the_headline_says_when_it_guesses_a_direction():
    runs = {
        name: scores([top * n / 20 for n in range(20)], "toxicity") for name, top in (("a", 0.1), ("b", 1))
    }
    guessed = ranked(runs, by="mean")
    assert words.headline(guessed) == "Only if more is better for toxicity: b is the best."
    assert "in the policy" in guessed.warnings[0]
    assert words.headline(ranked(runs, {"toxicity": {"direction": "lower"}}, by="mean")) == "a is the best."


def test_names_with_commas_stay_apart_in_the_headline():
    runs = dict.fromkeys(("m=a,p=1", "m=a,p=2", "m=b,p=1"), passing(20)) | {"none": passing(0)}
    assert words.headline(ranked(runs)).startswith("The best is m=a,p=1; m=a,p=2 or m=b,p=1:")


def test_a_crash_on_all_of_an_evaluator_s_cases_does_not_remove_it():
    whole = passing(9, of=9) + scores([1], "Regex", first=9)
    ranking = ranked({"a": whole, "b": passing(9, of=9) + crashes([9])})
    assert by_name(ranking, "pass_rate") == {"a": 1, "b": 0.9} and not ranking.differences


def test_cases_of_a_few_runs_are_left_out_unless_the_others_are_known_to_have_skipped_them():
    runs = {"a": passing(12), "b": passing(11), "padded": passing(10) + passing(30, of=30, first=20)}
    ranking = ranked(runs)
    assert (ranking.cases, ranking.cases_left_out, ranking.leader) == (20, 30, "a")
    assert differences(ranking) == [("cases", ["padded"])] and "a from 1 to 2" in ranking.warnings[0]
    assert ranked(runs, cases_in="any").leader == "padded"
    for mark in ({"set_version": "v1"}, {"case_subset": "--sample 20"}):
        marked = ranked({name: [row | mark for row in rows] for name, rows in runs.items()})
        assert by_name(marked, "skipped") == {"a": 30, "b": 30, "padded": 0}


def test_only_on_request_do_the_cases_of_every_run_decide():
    runs = {"a": passing(15), "b": passing(14), "choosy": passing(5, of=5)}
    assert by_name(ranked(runs), "rank")["choosy"] == 3
    every = ranked(runs, cases_in="every")
    assert every.cases == 5 and "choosy from 1 to 3" in every.warnings[0]


def test_versions_of_a_set_share_the_cases_that_both_hold_unedited():
    def version(name, rows, edited=None):
        inputs = {edited: "another question"}
        return [
            row | {"set_version": name, "input": inputs.get(row["case_id"], row["case_id"])} for row in rows
        ]

    new = version("v2", passing(15, of=25), case(3))
    runs = {"a": new, "b": new, "old": version("v1", passing(16))}
    ranking = ranked(runs)
    assert (ranking.cases, ranking.leader) == (19, "old")
    assert differences(ranking) == [("set_version", ["old"]), ("cases", ["a", "b"])]
    assert "edited: 1 case (case-0003)" in ranking.differences[0].detail
    # A run that says it left cases out cannot show what its version lacks.
    assert ranked(runs | {"old": [row | {"case_subset": "stopped"} for row in runs["old"]]}).cases == 24


def test_an_evaluator_that_differs_is_left_out_and_alone_separates_only_like_judges():
    def run(judged, version):
        return passing(10, name="Exact") + passing(judged, name="Judge", evaluator=version)

    runs = {"a": run(0, "j1"), "b": run(15, "j1"), "kind": run(20, "j2")}
    ranking = ranked(runs)
    assert (ranking.evaluators, differences(ranking), ranking.leader) == (
        ["Exact"],
        [("judge", ["kind"])],
        None,
    )
    alone = ranked(
        {name: [row | {"cost_usd": 1} for row in rows] for name, rows in runs.items()}, evaluator="Judge"
    )
    assert by_name(alone, "rank_interval") == {"kind": (1, 3), "b": (1, 2), "a": (2, 3)}
    assert [each.p_value is None for each in alone.pairs] == [True, True, False]

    lacking = ranked(runs | {"kind": passing(10, name="Exact")})
    assert lacking.evaluators == ["Exact"] and "Judge did not judge kind" in lacking.differences[0].detail


def test_another_judge_on_a_few_cases_takes_only_those_from_its_evaluator():
    def run(judged, last="j1"):
        rest = passing(0, of=1, first=19, name="Judge", evaluator=last)
        return passing(20, name="Format") + passing(judged, of=19, name="Judge", evaluator="j1") + rest

    ranking = ranked({"a": run(18), "b": run(6, "j2"), "c": run(16)})
    assert by_name(ranking, "pass_rate") == pytest.approx({"a": 0.975, "c": 0.925, "b": 0.675})
    assert differences(ranking) == [("judge", ["b"])] and "on 1 case" in ranking.differences[0].detail


def test_no_run_is_shown_to_lead_by_another_judge_on_its_worst_cases():
    usual = passing(90, of=100, evaluator="j1")
    gamed = scores([0] * 45, evaluator="j2") + scores([1] * 55, first=45, evaluator="j1")
    ranking = ranked({"usual": usual, "gamed": gamed})
    assert (ranking.cases, ranking.cases_left_out, ranking.separated_pairs) == (55, 45, 0)
    assert "ranks would fall: gamed from 1 to 2" in ranking.warnings[0]


def test_runs_that_declare_different_scales_are_never_told_apart():
    runs = {
        "a": scores([4] * 20, scale_min=1, scale_max=5),
        "b": scores([79, 80] * 10, scale_min=0, scale_max=100),
        "c": scores([10, 11] * 10, scale_min=0, scale_max=100),
    }
    ranking = ranked(runs, by="mean")
    assert [(each.first, each.second) for each in ranking.pairs if each.separated] == [("b", "c")]
    assert differences(ranking) == [("judge", ["a"])] and "1 to 5 in a" in ranking.differences[0].detail


def test_other_inputs_under_the_same_ids_are_named_unless_they_are_a_new_prompt():
    def run(asked):
        return [row | {"input": asked(at)} for at, row in enumerate(passing(15))]

    runs = {
        "a": run(lambda at: f"question {at}"),
        "b": run(lambda at: f"question {at}"),
        "eased": run(lambda at: f"question {at}" + ", with a hint" * (at > 16)),
        "prompted": run(lambda at: f"Be brief: question {at}"),
    }
    ranking = ranked(runs)
    assert (ranking.cases, differences(ranking)) == (20, [("cases", ["eased"])])
    assert ranking.differences[0].detail.startswith("The inputs of 3 cases (case-0017")
    runs["1st"] = runs.pop("eased")
    assert differences(ranked(runs)) == [("cases", ["1st"])]


def test_shuffled_ids_are_paired_by_their_inputs():
    def run(order):
        return [
            {"case_id": case(at), "name": "E", "score": n % 2, "input": f"q{n}"} for at, n in enumerate(order)
        ]

    ranking = ranked({"a": run(range(10)), "b": run(reversed(range(10)))}, limit=10)
    assert all(len(set(each.values)) == 1 for each in ranking.grid) and "paired by" in ranking.warnings[0]
    assert (ranking.grid[0].case_id, ranking.grid[0].own_ids) == (case(0), {"b": case(9)})


@pytest.mark.parametrize(
    ("other", "terms", "said"),
    [
        (passing(3, first=50), {}, "no case of a, b is among"),
        (passing(3, first=50), {"cases_in": "every"}, "share no case"),
        (passing(3, name="Tone"), {}, "no evaluator judged all"),
        (passing(3), {"evaluator": "Tone"}, "choose from Correctness"),
        (passing(3) + passing(3, name="Tone"), {"by": "mean"}, "needs one evaluator"),
        ([{"name": "Correctness", "score": 1}], {}, "no case of"),
    ],
)
def test_runs_that_cannot_be_ranked_are_refused(other, terms, said):
    with pytest.raises(BadData, match=said):
        ranked({"a": passing(5), "b": other}, **terms)


def test_a_run_is_named_by_what_tells_it_apart():
    def names(*runs):
        return distinct_names(names_for_runs([(f"id{at}", *run) for at, run in enumerate(runs)]))

    assert names(("x", "1[m=a,t=0]"), ("x", "1[m=b,t=0]"), ("x", "1[t=0]")) == ["m=a", "m=b", "1[t=0]"]
    assert names(("x", "1[m=a]"), ("x", "2[m=b]")) == ["1[m=a]", "2[m=b]"]
    assert names(("x", "dev"), ("y", "dev")) == ["x", "y"]
    assert names(("x", "1"), ("x", "1"), ("x", "2"), (None, None)) == ["id0", "id1", "2", "id3"]


# Each system's skill, the number of cases, the trials of each, and whether they are graded.
SIMULATED = {
    "2 equal": ([0] * 2, 200, 1, False),
    "2 equal, 12 cases": ([0] * 2, 12, 1, False),
    "3 equal, 30 cases": ([0] * 3, 30, 1, False),
    "24 equal": ([0] * 24, 500, 1, False),
    "12 nearly equal": (np.arange(12) * 0.02, 200, 1, False),
    "3 tiers of 4": ([0, 1, 2] * 4, 200, 1, False),
    "6 equal, 5 trials": ([0] * 6, 100, 5, False),
    "6 equal, 3 trials, 15 cases": ([0] * 6, 15, 3, False),
    "6 equal, graded, 25 cases": ([0] * 6, 25, 1, True),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SIMULATED)
def test_all_rank_intervals_hold_together(name):
    """Equal systems get an order all the same, as if by a hair: any separation of two is then an error."""
    skills, cases, trials, graded = SIMULATED[name]
    dice, size, held, separated = np.random.default_rng(21), len(skills), 0, 0
    skills, rounds = np.array(skills, float), 1000 if size > 12 else 4000
    for _ in range(rounds):
        # Cases differ in how hard they are, and each system has its own strengths.
        ease = skills[:, None] + dice.normal(0.5, 1.5, cases) + dice.normal(0, 0.7, (size, cases))
        chance = 1 / (1 + np.exp(-ease))
        values = dice.beta(4 * chance, 4 * (1 - chance)) if graded else dice.binomial(trials, chance) / trials
        tests = ranks.pair_tests(values, np.ones((size, size), bool))
        best, worst = tests.rank_intervals()
        first, last = 1 + (skills > skills[:, None]).sum(axis=1), (skills >= skills[:, None]).sum(axis=1)
        held += ((best <= first) & (last <= worst)).all()
        separated += tests.better.sum()
    print(f"{name}: held in {held / rounds:.1%}; {separated / rounds:.2f} pairs separate")
    assert held / rounds >= 0.95 and (separated > 30 * rounds or "tiers" not in name)
