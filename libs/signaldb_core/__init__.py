"""The rules for reading and comparing eval results, free of I/O.

Nothing heavy is imported here, so that the CLI starts quickly.
"""

__version__ = "0.2.0"
