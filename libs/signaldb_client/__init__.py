"""The Python SDK: a typed client of the HTTP API. Answers are the models in `signaldb_core.models`."""

from signaldb_client.client import Client
from signaldb_core.errors import SignalDBError

__all__ = ["Client", "SignalDBError"]
