"""Does at a process's start what its first exports would otherwise wait for."""

import sys
from importlib import import_module
from importlib.util import find_spec


def preload(*also: str) -> None:
    """Only for our own processes, since it changes how a missing library fails to import."""
    # Arrow tries this import at most conversions, and each failure searches the whole path.
    if "dateutil" not in sys.modules and not find_spec("dateutil"):
        sys.modules["dateutil"] = None  # type: ignore[assignment]
    for name in ("numpy.ma", *also):
        import_module(name)
