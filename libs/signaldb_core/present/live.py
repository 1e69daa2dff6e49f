"""A live check's results in words."""

from signaldb_core.models.live import LiveCase, LiveCheck
from signaldb_core.present import formatting


def usage(found: LiveCheck) -> str:
    tokens = "Tokens unknown" if found.tokens is None else formatting.count(found.tokens, "token")
    cost = "cost unknown" if found.cost_usd is None else f"about {formatting.dollars(found.cost_usd)}"
    return f"{tokens}, {cost}"


def notes(case: LiveCase) -> list[str]:
    """Why it did not simply pass."""
    said = [case.error[0].upper() + case.error[1:]] if case.error else []
    said += [f"{each.name}: {each.explanation}" for each in case.checks if not each.passed]
    if case.cut:
        said.append("The answer ran into the limit on tokens")
    if case.not_checked:
        said.append(f"A live check does not run {', '.join(case.not_checked)}")
    elif case.outcome == "unchecked" and not case.checks:
        said.append("The case expects nothing")
    return said


def caveat(found: LiveCheck) -> str:
    more = f"{formatting.count(found.left_out, 'more case')} did not run. " * bool(found.left_out)
    return f"{more}So few cases cannot tell two models apart: for that, use `signaldb-cli evals run`."
