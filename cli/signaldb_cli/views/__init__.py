"""How each answer looks in a terminal. Views print through `output` and `tables`, and do no I/O besides.

Commands write `views.runs.show_runs`, which imports `runs` only then, so that `--help` need not wait for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        return import_module(f"{__name__}.{name}")
