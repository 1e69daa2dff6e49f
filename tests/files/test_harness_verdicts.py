"""The rule that every reader shares: the harness's verdict on a trial stands."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_core.errors import BadData
from signaldb_core.files.harnesses.trials import FileReport, FileScore, FileTrial, to_results
from signaldb_core.files.options import UPLOAD_LIMITS
from support.files import rows_of, scored


def file_of(*trials):
    return to_results(FileReport(trials=trials), "test", UPLOAD_LIMITS)


SCORES = st.builds(
    FileScore,
    name=st.sampled_from("abc"),
    score=st.floats(0, 1),
    label=st.sampled_from([None, "pass", "fail", "polite"]),
    passed=st.sampled_from([None, True, False]),
)


@given(st.lists(SCORES, max_size=3, unique_by=lambda score: score.name), st.booleans(), st.booleans())
def test_a_case_has_its_harnesss_verdict_whatever_its_scores(scores, shown, passed):
    scores += [FileScore(name="words", score=0, passed=False, direction="neutral")] * shown
    file = file_of(FileTrial(case_id="c", trial=0, scores=scores, passed=passed))
    assert scored(file).case_row("c").verdict == ("pass" if passed else "fail")


@pytest.mark.parametrize("passed", [True, False])
def test_a_failed_judge_stays_an_error_and_changes_no_other_verdict(passed):
    scores = [FileScore(name="a", score=1, passed=True), FileScore(name="judge", error="Timeout")]
    found = rows_of(file_of(FileTrial(case_id="c", scores=scores, passed=passed)))
    assert [(row.get("verdict"), row.get("error")) for row in found] == [("pass", None), (None, "Timeout")]


def test_a_trial_that_nothing_judged_is_lost_to_the_usual_evaluators():
    usual = [FileTrial(case_id=name, scores=[FileScore(name="usual", score=1)]) for name in "abc"]
    usual[0].scores.append(FileScore(name="rare", score=1))
    found = rows_of(file_of(FileTrial(case_id="silent"), *usual))
    assert [row for row in found if row["case_id"] == "silent"] == [
        {"case_id": "silent", "name": "usual", "error": "no_score"}
    ]


def test_a_file_without_any_score_is_refused():
    with pytest.raises(BadData, match="none of its trials has a score"):
        file_of(FileTrial(case_id="silent"))
