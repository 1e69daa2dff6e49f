"""The secrets in this process's own environment, which no pattern is needed to find."""

import os
import re

from signaldb_core.text import clean

MODEL_KEY = "SIGNALDB_MODEL_KEY"
OUR_KEYS = frozenset(
    {"SIGNALDB_API_KEY", "SIGNALDB_ADMIN_KEY", MODEL_KEY}
    | {f"{provider}_API_KEY" for provider in ("OPENAI", "GEMINI", "DEEPSEEK", "ANTHROPIC")}
)

_SECRET_NAME = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# A shorter value may be an ordinary word, and a longer one is a file.
_SECRET_LENGTHS = range(12, 4096)


def secrets_in_environment(*, only_ours: bool = False) -> frozenset[str]:
    return frozenset(
        clean(value.strip())
        for name, value in os.environ.items()
        if (name in OUR_KEYS or (not only_ours and _SECRET_NAME.search(name)))
        and len(value) in _SECRET_LENGTHS
    )
