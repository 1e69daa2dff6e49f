"""What each kind of lead is called, and what to do about one."""

from signaldb_core.models.set_audit import LeadKind

TITLES: dict[LeadKind, str] = {
    "unsolved": "Nobody solves",
    "solved_by_all": "Everybody solves",
    "negative": "Weaker runs pass more",
    "flaky": "Flaky",
    "duplicates": "Duplicates",
    "giveaways": "Input gives it away",
}
ADVICE: dict[LeadKind, str] = {
    "unsolved": "The reference or the check may be wrong, or the case just hard: read a strong run's answer.",
    "solved_by_all": "These guard against regressions, but tell no runs apart. See that a bad answer fails.",
    "negative": "The check may reward a wrong answer, or refuse a better one.",
    "flaky": "The agent or the judge is unsteady here. Run more trials, or sharpen the case.",
    "duplicates": "A copy counts one question twice, and makes intervals look narrower than they are.",
    "giveaways": "An agent could pass by repeating its input.",
}
