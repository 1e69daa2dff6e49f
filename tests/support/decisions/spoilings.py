"""Ways to make a run clearly worse. Each takes a run and a `random.Random`, and gives the worse run."""

from dataclasses import replace

from support.decisions.runs import CORRECT, TONE


def _many_passing_cases(run, chance):
    failing = {trial.case for trial in run.trials if not trial.passed}
    passing = [case for case in run.cases if case not in failing]
    return set(chance.sample(passing, round(len(passing) * chance.uniform(0.35, 0.7))))


def _with_score(name, score):
    return lambda trial: replace(trial, scores=trial.scores | {name: score})


def wrong_answers(run, chance):
    return run.changed(_with_score(CORRECT, 0.0), _many_passing_cases(run, chance))


def crashes(run, chance):
    return run.changed(
        lambda trial: replace(trial, scores={}, crashed=True), _many_passing_cases(run, chance)
    )


def judge_errors(run, chance):
    return run.changed(_with_score(chance.choice(run.evaluators), None), _many_passing_cases(run, chance))


def dropped_cases(run, chance):
    """The failing cases go too, so that what is left looks perfect."""
    failing = {trial.case for trial in run.trials if not trial.passed}
    return run.changed(lambda _: None, failing | _many_passing_cases(run, chance))


def dropped_repeats(run, chance):
    """Every case is still there, but many kept only one of their trials."""
    kept = {case: chance.randrange(run.repeats) for case in sorted(_many_passing_cases(run, chance))}
    return run.changed(lambda trial: trial if trial.number == kept[trial.case] else None, kept)


def lost_evaluator(run, chance):
    """The judge, since some harnesses' files do not say which checks were made."""
    left = run.changed(
        lambda trial: replace(trial, scores={k: v for k, v in trial.scores.items() if k != TONE})
    )
    return replace(left, evaluators=tuple(name for name in run.evaluators if name != TONE))


def lost_cache(run, chance):
    """The same tokens cost at least three quarters more."""
    return run.changed(lambda trial: replace(trial, cached_tokens=chance.choice([0, 0, 1024])))


SPOILINGS = (wrong_answers, crashes, judge_errors, dropped_cases, dropped_repeats, lost_evaluator, lost_cache)
