"""A judge beside people: random samples of its verdicts, and what their reviews show."""
