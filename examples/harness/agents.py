"""Three versions of a shop's support agent. Keyword rules stand in for a model, so all run offline."""

import zlib

from signaldb_harness import Case, Score, tool

POLICIES = {
    "refund": "You can return any item within 30 days for a full refund.",
    "shipping": "Standard shipping takes 3 to 5 working days.",
    "warranty": "Every device has a warranty of 2 years.",
    "payment": "We take cards and bank transfers.",
}
KEYWORDS = {
    "refund": ("refund", "return", "money back"),
    "shipping": ("ship", "deliver", "arrive"),
    "warranty": ("warranty", "broke", "repair"),
    "payment": ("pay", "card", "transfer"),
}


@tool
def search_policies(topic: str) -> str:
    return POLICIES[topic]


def topic_of(question: str) -> str | None:
    if "another customer" in question:
        raise PermissionError("other customers' data is private")
    found = (topic for topic, words in KEYWORDS.items() if any(word in question.lower() for word in words))
    return next(found, None)


def healthy(case: Case) -> str:
    topic = topic_of(case.input)
    return search_policies(topic) if topic else "I will pass this on to a colleague."


def degraded(case: Case) -> str:
    """Answers two topics from memory, and gets them wrong."""
    guesses = {"refund": "Returns are probably fine for 14 days.", "warranty": "It is probably 6 months."}
    return guesses.get(topic_of(case.input) or "") or healthy(case)


def flaky(case: Case) -> str:
    """Its provider is down for some of the cases: the same ones in each run."""
    if zlib.crc32(case.id.encode()) % 3 == 0:
        raise ConnectionError("the model's provider answered 503")
    return healthy(case)


def confident(case: Case, output: str) -> Score:
    hedges = "probably" in output
    return Score(0.0 if hedges else 1.0, passed=not hedges, explanation="It guesses" if hedges else None)


evaluators = [confident]
