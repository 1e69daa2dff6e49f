"""A suite for the real pytest, whose candidate is worse in every way that it can report."""

import os

import pytest

WORSE = os.environ["VERSION"] == "candidate"
attempts = []


@pytest.fixture
def answer():
    if WORSE:
        raise ConnectionError("reset")


@pytest.fixture
def judge():
    if WORSE:
        raise TimeoutError


@pytest.fixture
def session():
    yield
    assert not WORSE


@pytest.mark.parametrize("word", ["größe", "refund"])
def test_answers(word, record_property):
    record_property("toxicity", 0.1)
    assert not WORSE or word == "refund"


class TestGerman:
    def test_answers(self):
        assert not WORSE


def test_agent_in_a_fixture(answer):
    assert answer is None


def test_judge_in_a_fixture(judge):
    assert judge is None


def test_teardown(session):
    assert session is None


def test_failure_and_teardown(session):
    assert not WORSE


@pytest.mark.flaky(reruns=1)
def test_flaky():
    attempts.append(1)
    assert not WORSE or len(attempts) > 1


@pytest.mark.flaky(reruns=2)
def test_never_recovers():
    assert not WORSE


def test_subtests(subtests):
    for number in range(3):
        with subtests.test(number=number):
            if number == 2:
                pytest.skip("not yet")
            assert not WORSE or number


@pytest.mark.xfail(WORSE, reason="known", strict=True)
def test_passes_against_expectation():
    assert attempts is not None


@pytest.mark.xfail(reason="known")
def test_known_fault():
    raise NotImplementedError
