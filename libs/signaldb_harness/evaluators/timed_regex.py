"""The `regex` check of a stored set, whose pattern may have been written to take for ever."""

import json
import subprocess
import sys

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_harness.evaluators.checks import Regex
from signaldb_harness.values import PASSED, Score, failed

MAX_PATTERN_CHARACTERS = 10_000
MAX_SECONDS = 10.0

_CHOICES = frozenset("*+?{|")  # Without any, a search never goes back.
# The watchdog ends it even if the harness was killed meanwhile.
_SEARCH = """
import faulthandler, json, re, sys
pattern, answer, seconds = json.load(sys.stdin)
faulthandler.dump_traceback_later(seconds, exit=True)
print(int(bool(re.search(pattern, answer))))
"""


class TimedRegex(Regex):
    """Searches in a process of its own: `re` holds the interpreter's lock, so no timeout could stop it."""

    def __init__(self, pattern: str) -> None:
        if isinstance(pattern, str) and len(pattern) > MAX_PATTERN_CHARACTERS:
            raise BadData(f"a stored set's regex may have at most {MAX_PATTERN_CHARACTERS:,} characters")
        super().__init__(pattern)
        self.extra_seconds = MAX_SECONDS

    def evaluate_text(self, case: Case, answer: str) -> Score:
        pattern = self._pattern.pattern
        if _CHOICES.isdisjoint(pattern):
            return super().evaluate_text(case, answer)
        found = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _SEARCH],
            input=json.dumps([pattern, answer, self.extra_seconds]).encode(),
            capture_output=True,
            check=False,
        )
        if found.returncode:
            return Score(error=f"the search for the regex did not end within {self.extra_seconds:g} s")
        return PASSED if int(found.stdout) else failed(f"No match for {pattern}")
