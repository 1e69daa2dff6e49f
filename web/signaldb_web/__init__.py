"""The Evaluate pages, rendered on the server from the query service's own functions."""

from signaldb_web.routes import add_pages
from signaldb_web.views.sign_in import sign_in_link

__all__ = ["add_pages", "sign_in_link"]
