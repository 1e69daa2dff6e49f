"""How each answer looks in a terminal. Views print through `output` and `tables`, and do no I/O besides.

Commands write `views.runs.show_runs`, which imports `runs` only then, so that `--help` need not wait for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import accounts, cases, comparison, doctor, drift, eval_sets, gate, harness  # noqa: F401, I001
    from . import decisions, judging, members, overviews, processors, reviews, runs, traces  # noqa: F401
    from . import monitors, ranking, webhooks  # noqa: F401
    from . import live, scoring  # noqa: F401
    from . import set_audit  # noqa: F401
    from . import production  # noqa: F401
else:

    def __getattr__(name: str) -> object:
        return import_module(f"{__name__}.{name}")
