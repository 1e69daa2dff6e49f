"""The Evaluate pages, rendered on the server from the query service's operations."""

from signaldb_web.routes import add_pages

__all__ = ["add_pages"]
