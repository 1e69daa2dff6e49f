"""The rules for reading and comparing eval results, free of I/O.

Nothing heavy is imported here, so that the CLI starts quickly.
"""

from signaldb_core.errors import SignalDBError

__version__ = "0.2.0"
__all__ = ["SignalDBError", "__version__"]
