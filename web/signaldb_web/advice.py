"""The service advises in the CLI's terms. On a page, the same advice points at the pages' own controls."""

import re
import shlex

_COMMAND = re.compile(r"run: signaldb-cli evals evaluators set (.*)", re.DOTALL)
_PHRASES = {
    "Close it, or gate with --expect-cases.": "Once all have, mark it as finished on its page.",
    "with `signaldb-cli evals evaluators set`": "on Evaluators",
    "set it under [evaluators] in the policy, or run:": "run:",
    "with `signaldb-cli evals pin RUN`": "on Runs",
}
# Each flag's field in the dialog on Evaluators, and how many values it takes.
_FIELDS = {
    "--direction": ("Direction", 1),
    "--scale": ("Scores from", 2),
    "--pass-threshold": ("Pass threshold", 1),
    "--pass-label": ("Labels that pass", 1),
    "--fail-label": ("Labels that fail", 1),
}


def advised(message: str) -> str:
    for phrase, own in _PHRASES.items():
        message = message.replace(phrase, own)
    return _COMMAND.sub(_as_fields, message)


def _as_fields(found: re.Match[str]) -> str:
    """Leaves alone what is not a command of ours, as a user's own text may be."""
    try:
        words = shlex.split(found[1])
    except ValueError:
        return found[0]
    if len(words) < 3:
        return found[0]
    name, flags = (words[-1], words[:-2]) if words[-2] == "--" else (words[0], words[1:])
    values: dict[str, list[str]] = {}
    while flags:
        if flags[0] not in _FIELDS:
            return found[0]
        field, count = _FIELDS[flags[0]]
        values.setdefault(field, []).append(" to ".join(flags[1 : count + 1]))
        flags = flags[count + 1 :]
    settings = "; ".join(f"{field} {', '.join(own)}" for field, own in values.items())
    return f"give {'it' if name == 'NAME' else name} these settings on Evaluators: {settings}."
